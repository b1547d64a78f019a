"""Mistakes that JAX lets through, found in the graph before sampling."""

import math
from collections.abc import Mapping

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


def _extent(step: Step, extents: Mapping[Value, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape of a step's result, with 1 along the axes over which it is only broadcast."""
    shape, inputs = step.outputs[0].shape, [extents.get(value, value.shape) for value in step.inputs]
    if step.name == "broadcast_in_dim":
        lengths = dict(zip(step.equation.params["broadcast_dimensions"], inputs[0], strict=True))
        return tuple(lengths.get(axis, 1) for axis in range(len(shape)))
    if _entrywise(step):
        return tuple(max(one[axis] for one in inputs if one) for axis in range(len(shape)))
    return shape


def _entrywise(step: Step) -> bool:
    rank = len(step.outputs[0].shape)
    ranks = {len(value.shape) for value in step.inputs}
    return (step.name in ELEMENTWISE or step.name == "custom_jvp_call") and rank in ranks and ranks <= {0, rank}


def _check_broadcasts(graph: Graph) -> None:
    """Refuse an n by n table, of a column of observations against a row or the reverse, that is only added up."""
    extents = {value: array.shape for value, array in graph.data.items()}
    extents |= {one: one.literal.shape for step in graph.steps for one in step.inputs if one.literal is not None}
    # What entrywise steps have made from data, and each such table with the step that made it and its side.
    observed, crossed = set(graph.data), dict[Value, tuple[Step, int]]()
    for step in graph.steps:
        result = step.outputs[0]
        extents[result] = extent = _extent(step, extents)
        inherited = [crossed[value] for value in step.inputs if value in crossed]
        if inherited and step.name == "reduce_sum":
            crossed[result] = (origin, count) = inherited[0]
            if math.prod(result.shape) == 1:
                raise InputError(
                    f"An array shaped ({count}, 1) meets one shaped ({count},) at {origin.source}, so each "
                    f"observation would count {count} times. Flatten the first with .ravel()."
                )
        if not _entrywise(step) and step.name != "broadcast_in_dim":
            continue
        if any(value in observed and extents[value] == extent for value in step.inputs) or not result.varying:
            observed.add(result)
        sides = {extents.get(value, value.shape): value for value in step.inputs if value not in crossed}
        if len(extent) != 2 or not 2 < extent[0] == extent[1] or extent in sides or not result.varying:
            continue
        column, row = sides.get((extent[0], 1)), sides.get((1, extent[0]))
        if inherited:
            crossed[result] = inherited[0]
        elif column and row and (column in observed or not row.varying):
            crossed[result] = step, extent[0]


def check_graph(graph: Graph) -> None:
    """Refuse float32 arithmetic on the parameters, and observations that a broadcast repeats."""
    _check_precision(graph)
    _check_broadcasts(graph)
