"""Recognise a chain of matrices and ReLUs in a traced network."""

import math
from typing import NamedTuple

import numpy as np

from montecert.intervals import Step, Traced, Value
from montecert.rounding import Floats

_WIDEST = 4096


class Layer(NamedTuple):
    """`h @ weights + biases`. Weights with one axis stand for a diagonal matrix.

    Scalings and shifts are merged into it, with so many `roundings` in all. Their error is relative to the weights,
    and to `bias_sizes`, which adds up the absolute values of the biases' terms.
    """

    weights: Floats
    biases: Floats
    bias_sizes: Floats
    roundings: int


def _identity(size: int) -> Layer:
    return Layer(np.ones(size), np.zeros(size), np.zeros(size), 0)


def _filled(layer: Layer) -> Layer:
    return layer._replace(weights=np.diag(layer.weights)) if layer.weights.ndim == 1 else layer


def _multiplied(layer: Layer, step: Step, side: int, matrix: Floats) -> Layer | None:
    summed, batches = step.parameters["dimension_numbers"]
    if layer.weights.ndim > 1 or batches[0] or len(summed[0]) != 1:
        return None
    matrix = np.moveaxis(matrix, summed[1 - side][0], 0)
    if len(matrix) != len(layer.weights):
        return None
    matrix = np.ascontiguousarray(matrix.reshape(len(matrix), -1))
    weights, roundings = layer.weights[:, None] * matrix, layer.roundings + len(matrix)
    # Unlike a matrix product, an entrywise one reports underflow.
    biases, sizes = (layer.biases[:, None] * matrix).sum(0), (layer.bias_sizes[:, None] * np.abs(matrix)).sum(0)
    return Layer(weights, biases, sizes, roundings)


def _followed(layer: Layer, step: Step, side: int, constant: Floats) -> Layer | None:
    """The layer and then a step, whose operand on this side varies."""
    if step.name == "dot_general":
        return _multiplied(layer, step, side, constant)
    weights, biases, sizes, roundings = layer
    constant = np.broadcast_to(constant, step.outputs[0].shape).ravel()
    if len(constant) != len(biases):
        return None
    if step.name in ("add", "sub"):
        own, other = (1, 1) if step.name == "add" else (-1, 1) if side else (1, -1)
        return Layer(own * weights, own * biases + other * constant, sizes + np.abs(constant), roundings + 1)
    if step.name == "mul" or (step.name == "div" and side == 0):
        factors = constant if step.name == "mul" else 1 / constant
        return Layer(weights * factors, biases * factors, sizes * np.abs(factors), roundings + 2)
    return None


def _keeps_order(step: Step) -> bool:
    reshapes = step.name in ("reshape", "squeeze", "broadcast_in_dim") and _size(step.inputs[0]) == _size(*step.outputs)
    return reshapes and (step.name != "reshape" or step.parameters["dimensions"] is None)


def _size(value: Value) -> int:
    return math.prod(value.shape)


def _chain(traced: Traced) -> list[Layer] | None:
    program, data = traced.program, dict(zip(traced.program.constants, traced.data, strict=True))
    (current,) = program.inputs
    if not all(0 < _size(value) <= _WIDEST for step in program.steps for value in (current, *step.outputs)):
        return None
    layers, layer = [], _identity(_size(current))
    for step in program.steps:
        if [value for value in step.inputs if value.varying] != [current] or len(step.outputs) != 1:
            return None
        side, (current,) = step.inputs.index(current), step.outputs
        if _keeps_order(step):
            continue
        if step.name == "neg":
            layer = layer._replace(weights=-layer.weights, biases=-layer.biases)
            continue
        if len(step.inputs) != 2:
            return None
        other = step.inputs[1 - side]
        constant = data.get(other) if other.literal is None else np.full(other.shape, other.literal)
        if not isinstance(constant, np.ndarray) or constant.dtype != np.float64 or not np.isfinite(constant).all():
            return None
        if step.name == "max" and other.literal == 0 and _size(current) == len(layer.biases):
            layers.append(layer)
            layer = _identity(_size(current))
        elif step.name in ("dot_general", "add", "sub", "mul", "div") and (
            after := _followed(layer, step, side, constant)
        ):
            layer = after
        else:
            return None
    return [*layers, layer] if program.outputs == (current,) and _size(current) <= _WIDEST else None


def perceptron(traced: Traced, most_neurons: int) -> list[Layer] | None:
    """The network's layers, with a ReLU after each but the last, or None if it is of another kind or too large."""
    try:
        with np.errstate(all="raise"):
            layers = _chain(traced)
    except FloatingPointError:
        return None
    if layers is None or sum(len(layer.biases) for layer in layers[:-1]) > most_neurons:
        return None
    return list(map(_filled, layers))
