"""The affine steps of a program, and products, as forms."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from montecert.intervals._interval import Array, Interval
from montecert.intervals._movement import MOVES
from montecert.intervals._products import Product, product, terms
from montecert.intervals._program import Step
from montecert.intervals.linear._convolution import Convolution
from montecert.intervals.linear._graph import Form
from montecert.intervals.linear._nodes import Affine, Identity, Map, Matrix, Node, Shape, Slopes, added
from montecert.intervals.linear._rounding import middle, pinned, radius

_MOVES = MOVES | {"gather", "scatter", "dynamic_slice", "dynamic_update_slice"}
_SUMS = {"reduce_sum", "reduce_window_sum", "cumsum", "scatter-add"}
PRODUCTS = {"mul", "div", "dot_general", "conv_general_dilated"}
WEIGHTS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}


def weighted(weights: Sequence[int], dtype: Any) -> Form:
    """A sum of nodes of one shape, with weights that multiply exactly."""

    def total(weights: Sequence[int], *arrays: Array) -> Array:
        return added(array if weight == 1 else weight * array for weight, array in zip(weights, arrays, strict=True))

    maps = [Identity() if weight == 1 else Slopes(*[np.asarray(weight, dtype)] * 2) for weight in weights]
    return Form(functools.partial(total, weights), functools.partial(total, list(map(abs, weights))), maps, 1)


def unweighted(function: Callable[..., Array], operands: Sequence[Node], terms: int, mixes: bool = False) -> Form:
    """A function that only moves, copies and adds its operands' entries."""
    shapes = [operand.shape for operand in operands]
    maps = [Affine(function, shapes[:index], shapes[index + 1 :]) for index in range(len(shapes))]
    # A gather fills in a number of either sign where an index is out of range.
    return Form(function, lambda *arrays: jnp.abs(function(*arrays)), maps, terms, mixes=mixes, copies=terms > 1)


def broadcast(operand: Node, shape: Shape) -> Form:
    """The operand repeated to fill the shape."""
    return unweighted(lambda array: jnp.broadcast_to(array, shape), [operand], math.prod(shape) // operand.size)


def narrowed(operand: Node, exponent_bits: int, mantissa_bits: int) -> Form:
    """A cast to fewer bits, which may flush a small number to zero."""
    tiny = 2.0 ** (2 - 2 ** (exponent_bits - 1))
    slack = jnp.maximum(-operand.lower, operand.upper) * 2.0 ** (-1 - mantissa_bits) + tiny
    return weighted([1], operand.lower.dtype)._replace(slack=slack)


def moves_or_sums(step: Step) -> bool:
    """Whether the step, at fixed indices, is an unweighted function. Which of two updates wins is not specified."""
    return step.name in _MOVES | _SUMS and (step.name != "scatter" or step.parameters["unique_indices"])


def moved(step: Step, output: int, operands: Sequence[Node], indices: Mapping[int, Array]) -> Form:
    """One output of such a step, as a function of its real operands. `indices` gives the others by their place."""
    changes = _checked_indexing(step)

    def function(*arrays: Array) -> Array:
        reals = iter(arrays)
        result = step.bind(*(indices[i] if i in indices else next(reals) for i in range(len(step.inputs))), **changes)
        return result[output] if isinstance(result, list | tuple) else result

    first, made = operands[0].size, math.prod(step.outputs[output].shape)
    if step.name in ("broadcast_in_dim", "tile", "reduce_sum"):
        longest = max(first // made, made // first)
    elif step.name == "reduce_window_sum":
        longest = math.prod(step.parameters["window_dimensions"])
    elif step.name in ("gather", "scatter-add"):
        longest = 1 + indices[1].size
    elif step.name == "cumsum" or (step.name == "pad" and operands[1].varying):
        longest = made
    else:
        longest = 0
    return unweighted(function, operands, longest, mixes=step.name in _SUMS)


def _checked_indexing(step: Step) -> dict[str, Any]:
    """Out of range, XLA clamps a gather and drops a scatter. Their transposes do the same only when told to."""
    modes = lax.GatherScatterMode
    promised = step.parameters.get("mode") == modes.PROMISE_IN_BOUNDS
    return {"mode": modes.CLIP if step.name == "gather" else modes.FILL_OR_DROP} if promised else {}


def scaled(step: Step, side: int, operand: Node, weights: Interval) -> Form:
    """A product whose operand on the given side varies, while the other is the constant `weights`."""

    def times(factor: Array, array: Array) -> Array:
        return _multiply(step)(*((array, factor) if side == 0 else (factor, array)))

    factor = weights.lower if weights.exact else pinned(middle(weights.lower, weights.upper))
    size = jnp.abs(factor) if weights.magnitude is None else weights.magnitude
    slack = 0.0
    if not weights.exact:
        slack = times(radius(weights.lower, weights.upper, factor), jnp.maximum(-operand.lower, operand.upper))
    apply, mixes = functools.partial(times, factor), step.name not in ("mul", "div")
    how = _weights_map(step, side, factor) or Affine(apply)
    return Form(apply, functools.partial(times, size), [how], _longest_sum(step, side), slack, mixes)


def midpoints(left: Node, right: Node) -> tuple[Array, Array]:
    """The points about which a product of two varying nodes is expanded."""
    return pinned((middle(left.lower, left.upper), middle(right.lower, right.upper)))


def multiplied(step: Step, left: Node, right: Node, points: tuple[Array, Array]) -> Form:
    """About points a and b, x y = x b + a (y - b) + (x - a)(y - b). The form's operands are x, y and b."""
    multiply, (a, b) = _multiply(step), points
    slack = multiply(radius(left.lower, left.upper, a), radius(right.lower, right.upper, b))
    maps = [
        _weights_map(step, 0, b) or Affine(lambda x: multiply(x, b)),
        _weights_map(step, 1, a) or Affine(lambda y: multiply(a, y)),
        Identity(),
    ]
    return Form(
        lambda x, y, point: multiply(x, b) + multiply(a, y - point),
        lambda x, y, point: multiply(x, jnp.abs(b)) + multiply(jnp.abs(a), y + point),
        maps,
        2 + max(_longest_sum(step, 0), _longest_sum(step, 1)),
        slack,
    )


def _multiply(step: Step) -> Product:
    """A quotient is given the reciprocal of its divisor."""
    multiply: Product = jnp.multiply if step.name in ("mul", "div") else product(step)
    return multiply


def _longest_sum(step: Step, side: int) -> int:
    """The most products in an entry of the result, or in a coefficient on the given side."""
    if step.name in ("mul", "div"):
        return 1
    made, own, other = (math.prod(value.shape) for value in (step.outputs[0], step.inputs[side], step.inputs[1 - side]))
    if step.name == "dot_general":
        return max(terms(step), made * terms(step) // own)
    features = step.inputs[1].shape[step.parameters["dimension_numbers"].rhs_spec[1]]
    return max(terms(step), other // features if side == 0 else made)


def _weights_map(step: Step, side: int, weights: Array) -> Map | None:
    """A map that is faster than the general one, for entrywise factors, a matrix on a vector or a plain convolution."""
    shape, parameters = step.inputs[side].shape, step.parameters
    if step.name in ("mul", "div"):
        return Slopes(weights, weights)
    if step.name == "dot_general":
        contracted, batches = parameters["dimension_numbers"]
        if batches[0] or terms(step) != math.prod(shape):
            return None
        summed = [axis for _, axis in sorted(zip(contracted[side], contracted[1 - side], strict=True))]
        free = [axis for axis in range(weights.ndim) if axis not in summed]
        return Matrix(jnp.transpose(weights, free + summed).reshape(-1, terms(step)))
    numbers = parameters["dimension_numbers"]
    spreads = {*parameters["lhs_dilation"], *parameters["rhs_dilation"]}
    spreads |= {parameters["feature_group_count"], parameters["batch_group_count"]}
    if side == 1 or spreads != {1} or numbers.lhs_spec != numbers.out_spec:
        return None
    before = tuple(int(low) for low, _ in parameters["padding"])
    return Convolution(jnp.transpose(weights, numbers.rhs_spec), numbers.lhs_spec, parameters["window_strides"], before)


def pooled_entries(step: Step) -> NDArray[np.intp] | None:
    """For each entry of a greatest or least value, the flat indices of those it is taken over. None if irregular."""
    parameters, shape, made = step.parameters, step.inputs[0].shape, step.outputs[0].shape
    places = np.arange(math.prod(shape)).reshape(shape)
    if "axes" in parameters:
        return np.moveaxis(places, parameters["axes"], range(-len(parameters["axes"]), 0)).reshape(*made, -1)
    if set(parameters["base_dilation"]) != {1} or np.min(parameters["padding"]) < 0:
        return None
    gaps = parameters["window_dilation"]
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(parameters["window_dimensions"], gaps, strict=True))
    windows = sliding_window_view(np.pad(places, parameters["padding"], constant_values=-1), spans)
    entries = windows[tuple(slice(None, None, gap) for gap in (*parameters["window_strides"], *gaps))].reshape(
        *made, -1
    )
    # Padding never wins, so an entry of the same window takes its place.
    entries = np.where(entries < 0, entries.max(-1, keepdims=True), entries)
    return entries if entries.min() >= 0 else None
