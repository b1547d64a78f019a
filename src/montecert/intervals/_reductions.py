"""Sums, extremes and sorting along axes."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._arithmetic import both, choose, may_be, negate
from montecert.intervals._interval import Array, Faults, Interval, is_float, jump, summing_error
from montecert.intervals._logic import contenders
from montecert.intervals._program import Step
from montecert.intervals._windows import patches

# Wider pooling windows are not searched for ties.
_WIDEST_WINDOW = 64
_INFINITIES = (math.inf, -math.inf)


def lessened(end: Array, terms: int) -> Array:
    """Lower ends, each less its share of the error of a sum, so that their rounded sum is a lower bound.

    Only a negative term can cause an underflow that matters, so a sum without one stays nonnegative. The cap keeps a
    partial sum from overflowing upward.
    """
    limits, error = jnp.finfo(end.dtype), summing_error(terms, end.dtype)
    capped = jnp.minimum(end, float(limits.max) / (2 * terms + 2))
    return jnp.where(end < 0, end * (1 + error) - 4 * terms * float(limits.tiny), capped * (1 - error))


def gathered(function: Callable[..., Array], operands: Sequence[Interval], masks: Sequence[Array]) -> Array:
    """Where a sum, or another increasing function of whole arrays, takes in an entry under one of the masks."""
    if all(mask is None for mask in masks):
        return None
    marks = [
        jnp.broadcast_to(False if mask is None else mask, operand.shape).astype(jnp.float32)
        for operand, mask in zip(operands, masks, strict=True)
    ]
    return function(*marks) > 0


def _gathered_faults(function: Callable[..., Array], operands: Sequence[Interval]) -> Faults:
    kinds = zip(*(operand.faults for operand in operands), strict=True)
    return Faults(*(gathered(function, operands, masks) for masks in kinds))


def summed(function: Callable[..., Array], terms: int, *operands: Interval) -> Interval:
    """A function whose every result adds at most `terms` entries of its operands, in any order."""
    lower = function(*(lessened(operand.lower, terms) for operand in operands))
    upper = 0 - function(*(lessened(-operand.upper, terms) for operand in operands))
    rising, falling = (gathered(function, operands, [may_be(one, end) for one in operands]) for end in _INFINITIES)
    return Interval(lower, upper, _gathered_faults(function, operands).join(Faults(undefined=both(rising, falling))))


def sum_along(value: Interval, axes: Sequence[int]) -> Interval:
    """The sum along some axes. One reduction takes both ends and every mask, so their formula is compiled once."""
    terms = math.prod(value.shape[axis] for axis in axes)
    masks = [*value.faults, *(may_be(value, end) for end in _INFINITIES)]
    arrays = [lessened(value.lower, terms), lessened(-value.upper, terms)]
    arrays += [jnp.broadcast_to(mask, value.shape) for mask in masks if mask is not None]
    zeros = [np.zeros((), array.dtype) for array in arrays]
    lower, upper, *found = lax.reduce(arrays, zeros, lambda *pair: jax.tree.map(jnp.add, *pair), tuple(axes))
    *faults, rising, falling = (None if mask is None else found.pop(0) for mask in masks)
    return Interval(lower, 0 - upper, Faults(*faults).join(Faults(undefined=both(rising, falling))))


def total(step: Step, value: Interval) -> Interval:
    """reduce_sum, cumsum and reduce_window_sum."""
    if step.name == "reduce_sum":
        return sum_along(value, step.parameters["axes"])
    sizes = step.parameters.get("window_dimensions") or [value.shape[step.parameters["axis"]]]
    return summed(step.bind, math.prod(sizes), value)


def scatter_add(step: Step, target: Interval, indices: Array, updates: Interval) -> Interval:
    """Updates added at fixed places, which may repeat."""
    return summed(lambda one, other: step.bind(one, indices, other), math.prod(indices.shape[:-1]) + 1, target, updates)


def scatter_extreme(step: Step, target: Interval, indices: Array, updates: Interval) -> Interval:
    """scatter-max and scatter-min. Any place that is updated may have a kink."""
    lower, upper = step.bind(target.lower, indices, updates.lower), step.bind(target.upper, indices, updates.upper)

    def added(one: Array, other: Array) -> Array:
        return lax.scatter_add(one, indices, other, **step.parameters)

    kink = Faults(nonsmooth=gathered(added, [target, updates], [None, True]))
    return Interval(lower, upper, _gathered_faults(added, [target, updates]).join(kink))


def extreme(step: Step, value: Interval) -> Interval:
    """reduce_max and reduce_min, and reduce_or and reduce_and of booleans."""
    axes = tuple(step.parameters["axes"])
    faults = value.faults.spread(value.shape, lambda mask: mask.any(axes))
    if is_float(value.dtype):
        _, tied = contenders(value, axes, largest=step.name == "reduce_max")
        faults = faults.join(Faults(nonsmooth=jnp.squeeze(tied, axes)))
    return value.map(step.bind).marked(faults)


def pool(step: Step, value: Interval) -> Interval:
    """reduce_window_max and reduce_window_min."""
    window = step.parameters
    if step.name == "reduce_window_min":
        return negate(_largest_in_window(window, negate(value)))
    return _largest_in_window(window, value)


def _largest_in_window(window: Array, value: Interval) -> Interval:
    def largest(array: Array) -> Array:
        return lax.reduce_window_max_p.bind(array, **window)

    bounds, tied = value.map(largest), jnp.asarray(True)
    if math.prod(window["window_dimensions"]) <= _WIDEST_WINDOW:
        tied = sum((one >= bounds.lower).astype(jnp.int8) for one in patches(value.upper, -math.inf, window)) > 1
    # A window that sees only padding gives -inf.
    empty = largest(jnp.zeros_like(value.lower)) < 0 if _may_be_empty(window) else None
    bounds = Interval(bounds.lower, jnp.maximum(bounds.upper, jnp.finfo(value.dtype).min))
    return bounds.marked(_gathered_faults(largest, [value]), Faults(infinite=empty, nonsmooth=tied))


def _may_be_empty(window: Array) -> bool:
    spaced = max(window["base_dilation"] + window["window_dilation"], default=1) > 1
    return spaced or any(
        max(pads) >= size for pads, size in zip(window["padding"], window["window_dimensions"], strict=True)
    )


def sort(step: Step, key: Interval, *carried: Interval) -> list[Interval]:
    """Order statistics increase with every entry. What the key carries is known only in rows whose order is."""
    axis = step.parameters["dimension"]
    ordered = key.map(lambda end: lax.sort(end, dimension=axis))
    ahead, behind = (
        lax.slice_in_dim(ordered.lower, 1, None, axis=axis),
        lax.slice_in_dim(ordered.upper, 0, -1, axis=axis),
    )
    tied = (behind >= ahead).any(axis, keepdims=True)

    def in_row(value: Interval) -> Faults:
        return value.faults.spread(value.shape, lambda mask: mask.any(axis, keepdims=True))

    results = [ordered.marked(in_row(key), Faults(nonsmooth=tied))]
    for value in carried:
        moved = value.map(lambda end: lax.sort_key_val(key.lower, end, dimension=axis)[1])
        if not key.exact:
            anywhere = Interval(value.lower.min(axis, keepdims=True), value.upper.max(axis, keepdims=True))
            moved = choose(tied, anywhere, moved)
        results.append(moved.marked(in_row(key), in_row(value), jump(tied)))
    return results
