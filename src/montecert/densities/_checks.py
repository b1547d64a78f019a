"""Mistakes that JAX lets through, found in the graph before sampling."""

import math

import jax
import numpy as np

from montecert.densities._batching import ELEMENTWISE
from montecert.densities._graph import Graph, Step, Value, every_step
from montecert.errors import InputError


def _check_precision(graph: Graph) -> None:
    for step in every_step(graph.steps):
        narrow = [
            value.dtype
            for value in step.outputs
            if value.varying and jax.numpy.issubdtype(value.dtype, np.floating) and value.dtype != np.float64
        ]
        if narrow and any(value.varying and value.dtype == np.float64 for value in step.inputs):
            raise InputError(
                f"The model rounds its parameters to {narrow[0]} at {step.source}. Remove the cast, and make "
                "any array that they are written into inside the model, so that it is float64."
            )


def _check_broadcasts(graph: Graph) -> None:
    """Refuse an n by n table, of a column of data against a row of parameters or the reverse, that is only added up."""
    crossed: dict[Value, Step] = {}
    for step in graph.steps:
        shape = step.outputs[0].shape
        inherited = [crossed[value] for value in step.inputs if value in crossed]
        if inherited and step.name == "reduce_sum" and math.prod(shape) == 1:
            count = step.inputs[0].shape[0]
            raise InputError(
                f"An array shaped ({count}, 1) meets one shaped ({count},) at {inherited[0].source}, so each "
                f"observation would count {count} times. Flatten the first with .ravel()."
            )
        if (
            (step.name not in ELEMENTWISE and step.name != "custom_jvp_call")
            or len(shape) != 2
            or not 2 < shape[0] == shape[1]
        ):
            continue
        sides = {value.shape: value.varying for value in step.inputs}
        if any(value.shape == shape and value.varying and value not in crossed for value in step.inputs):
            continue
        if inherited:
            crossed[step.outputs[0]] = inherited[0]
        elif {sides.get((shape[0], 1)), sides.get((1, shape[0]))} == {True, False} and step.name in ("sub", "mul"):
            crossed[step.outputs[0]] = step


def check_graph(graph: Graph) -> None:
    """Refuse float32 arithmetic on the parameters, and observations that a broadcast repeats."""
    _check_precision(graph)
    _check_broadcasts(graph)
