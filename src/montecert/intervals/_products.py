"""Dot products and convolutions of intervals."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from montecert.intervals._arithmetic import multiply, subtract
from montecert.intervals._elementary import finite_only
from montecert.intervals._interval import Array, Faults, Interval, signed, summing_error
from montecert.intervals._program import Step
from montecert.intervals._reductions import lessened, sum_along
from montecert.intervals._windows import ChannelsLast, convolve_by_dots

Product = Callable[[Array, Array], Array]

# A midpoint and a radius lose the small end of an interval whose other end is past this, and could overflow.
_MODERATE = 2.0**26
# Up to this many products, each is bounded on its own, which is the tightest way and the quickest to compile. Whole
# products are as tight if one side is data, and far faster if it is plain weights.
_FEW, _FEW_WITH_DATA, _FEW_WITH_WEIGHTS = 2**18, 2**12, 64
# So is each product of a sum this short, which then costs no more than the steps around it.
_SHORT = 4

# Whether a flag is set for any box of a batch. Its result is not batched, so a branch on it stays a branch.
_anywhere = Primitive("anywhere")
_anywhere.def_impl(lambda flag: flag)
_anywhere.def_abstract_eval(lambda flag: flag)
mlir.register_lowering(_anywhere, lambda context, flag: [flag])
batching.primitive_batchers[_anywhere] = lambda flags, axes: (_anywhere.bind(flags[0].any()), None)


def terms(step: Step) -> int:
    """How many products each entry of the result adds up."""
    shape, numbers = step.inputs[1].shape, step.parameters["dimension_numbers"]
    return math.prod(shape[axis] for axis in (numbers[0][1] if step.name == "dot_general" else numbers.rhs_spec[1:]))


def product(step: Step) -> Product:
    """The step on plain arrays, by a method whose error is that of a sum of products."""
    if step.name == "dot_general":
        return step.bind
    if jax.default_backend() == "cpu":
        layout = ChannelsLast(step)
        return lambda image, kernel: layout.result(layout.convolve(layout.image(image), layout.kernel(kernel)))
    return lambda image, kernel: convolve_by_dots(image, kernel, step.parameters)


def _lined_up(step: Step, side: int, array: Array) -> Array:
    """An operand of a dot, with its axes in the order of the result's and the summed ones last."""
    summed_axes, batch = (tuple(axes[side]) for axes in step.parameters["dimension_numbers"])
    free = [axis for axis in range(array.ndim) if axis not in summed_axes + batch]
    missing = len(step.outputs[0].shape) - len(batch) - len(free)
    start = len(batch) + (0 if side else len(free))
    return jnp.expand_dims(jnp.transpose(array, (*batch, *free, *summed_axes)), range(start, start + missing))


def _summed_axes(step: Step) -> tuple[int, ...]:
    rank = len(step.outputs[0].shape)
    return tuple(range(rank, rank + len(step.parameters["dimension_numbers"][0][0])))


def _term_by_term(step: Step, *operands: Interval) -> Interval:
    def lined_up(side: int, value: Interval) -> Interval:
        faults = value.faults.spread(value.shape, lambda mask: _lined_up(step, side, mask))
        return value.map(lambda end: _lined_up(step, side, end)).marked(faults)

    products = multiply(*itertools.starmap(lined_up, enumerate(operands)))
    return sum_along(products, _summed_axes(step))


def _faults(step: Step, side: int, value: Interval) -> Faults:
    if step.name != "dot_general":
        return finite_only(value).map(jnp.any)
    return finite_only(value).spread(value.shape, lambda mask: _lined_up(step, side, mask).any(_summed_axes(step)))


def _centred(value: Interval, error: float) -> tuple[Array, Array]:
    """A midpoint, and a radius that also covers the rounding of any sum of multiples of the two."""
    middle = value.lower / 2 + value.upper / 2
    radius = jnp.maximum(value.upper - middle, middle - value.lower)
    tiny = float(jnp.finfo(value.dtype).tiny)
    return middle, radius + (error * (jnp.abs(middle) + radius) + 4 * tiny) * (1 + 2 * error)


def _around(centre: Array, radius: Array, count: int) -> Interval:
    # The radius has spare terms for these last two roundings.
    reach = radius + 8 * (count + 1) * float(jnp.finfo(centre.dtype).tiny)
    return Interval(centre - reach, centre + reach)


def _by_weights(apply: Product, count: int, weights: Interval, value: Interval) -> Interval:
    """Two products: of the ends if no weight is negative, and else of a midpoint and a radius."""
    if weights.magnitude is weights.lower:
        flushed = 8 * (count + 1) * float(jnp.finfo(value.dtype).tiny)
        lower, upper = (apply(weights.lower, lessened(end, count)) - flushed for end in (value.lower, -value.upper))
        return signed(Interval(lower, -upper), (value.lower >= 0).all(), (value.upper <= 0).all())
    middle, radius = _centred(value, summing_error(count, value.dtype))
    return _around(apply(weights.lower, middle), apply(weights.magnitude, radius), count)


def _by_midpoints(apply: Product, count: int, left: Interval, right: Interval) -> Interval:
    """Three products, and at most 1.5 times too wide."""
    error = summing_error(count, left.dtype)
    (left_middle, left_radius), (right_middle, right_radius) = _centred(left, error), _centred(right, error)
    radius = apply(jnp.abs(left_middle), right_radius) + apply(left_radius, jnp.abs(right_middle) + right_radius)
    bounds = _around(apply(left_middle, right_middle), radius, count)
    return signed(bounds, (left.lower >= 0).all() & (right.lower >= 0).all(), False)


def _by_ends(apply: Product, count: int, left: Interval, right: Interval) -> Interval:
    """The sum of the positive products less that of the negative ones, for ends of any size.

    Each sum is bounded from the near ends, and from the far ones. A third pass multiplies codes for zero, finite and
    infinite, and so finds the sums that are exactly zero or are unbounded.
    """
    limits, error, infinite = jnp.finfo(left.dtype), summing_error(count, left.dtype), 2.0**40
    passes = [(one, one * sign, kind) for kind in range(3) for sign in (1, -1) for one in (1, -1)]

    def part(value: Interval, sign: Array, kind: Array) -> Array:
        size = jnp.maximum(sign * jnp.where((kind > 0) == (sign > 0), value.upper, value.lower), 0)
        return jnp.where(kind == 2, jnp.where(size == jnp.inf, infinite, jnp.sign(size)), jnp.minimum(size, limits.max))

    sums = lax.map(
        lambda row: apply(part(left, row[0], row[2]), part(right, row[1], row[2])), np.array(passes, left.dtype)
    )
    near, far, codes = sums.reshape(3, 2, 2, *sums.shape[1:]).sum(2)
    flushed = 8 * (count + 1) * float(limits.tiny)
    lower = jnp.maximum(jnp.minimum(near, limits.max) * (1 - error) - flushed, 0)
    upper = jnp.where(codes == 0, 0, jnp.where(codes >= infinite, jnp.inf, far * (1 + error) + flushed))
    return subtract(Interval(lower[0], upper[0]), Interval(lower[1], upper[1]))


def _in_bulk(apply: Product, count: int, left: Interval, right: Interval) -> Interval:
    """By whole products: a few if every end is of moderate size, and else a dozen."""

    def quickly(left: Interval, right: Interval) -> Interval:
        if left.magnitude is not None:
            return _by_weights(apply, count, left, right)
        if right.magnitude is not None:
            return _by_weights(lambda one, other: apply(other, one), count, right, left)
        return _by_midpoints(apply, count, left, right)

    unchecked = [one for one in (left, right) if one.magnitude is None] or [right]
    size = functools.reduce(jnp.maximum, (jnp.max(one.farthest, initial=0) for one in unchecked))
    bounds: Interval = lax.cond(_anywhere.bind(size > _MODERATE), partial(_by_ends, apply, count), quickly, left, right)
    return bounds


def _is_small(step: Step, *operands: Interval) -> bool:
    if any(one.faults.infinite is not None for one in operands) or all(one.varying for one in step.inputs):
        few = _FEW
    else:
        few = _FEW_WITH_DATA if all(one.magnitude is None for one in operands) else _FEW_WITH_WEIGHTS
    return terms(step) <= _SHORT or terms(step) * math.prod(step.outputs[0].shape) <= few


def bilinear(step: Step, left: Interval, right: Interval) -> Interval:
    """dot_general and conv_general_dilated."""
    if step.name == "dot_general" and _is_small(step, left, right):
        return _term_by_term(step, left, right)
    count = terms(step)
    operands = [replace(one, faults=Faults()) for one in (left, right)]
    if step.name == "dot_general" or jax.default_backend() != "cpu":
        bounds = _in_bulk(product(step), count, *operands)
    else:
        # Outside the branches, the transposes between one layer and the next cancel.
        layout = ChannelsLast(step)
        image, kernel = jax.tree.map(layout.image, operands[0]), jax.tree.map(layout.kernel, operands[1])
        bounds = _in_bulk(layout.convolve, count, image, kernel).map(layout.result)
    return bounds.marked(_faults(step, 0, left), _faults(step, 1, right))
