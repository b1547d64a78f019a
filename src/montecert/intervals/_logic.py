"""Comparisons and choices. A boolean's lower end says that it is surely true, and its upper end that it may be."""

import functools

import jax.numpy as jnp
from jax import lax

from montecert.intervals._arithmetic import both, may_be, overlap
from montecert.intervals._interval import Array, Faults, Interval, either, extremes, is_float, jump


def _decision(surely: Array, possibly: Array, touching: Array, faults: Faults) -> Interval:
    """A test's result. It hides a kink in its operands, but NaN can turn it either way."""
    jumps = either(faults.discontinuous, touching)
    faults = faults._replace(infinite=None, nonsmooth=jumps, discontinuous=jumps)
    return Interval(surely, possibly, faults).unbounded(faults.undefined)


def _comparison(surely: Array, possibly: Array, first: Interval, second: Interval) -> Interval:
    touching = overlap(first, second) if is_float(first.dtype) else None
    exact = first.exact and second.exact
    return _decision(surely, surely if exact else possibly, touching, first.faults.join(second.faults))


def less(first: Interval, second: Interval) -> Interval:
    """x < y."""
    return _comparison(first.upper < second.lower, first.lower < second.upper, first, second)


def at_most(first: Interval, second: Interval) -> Interval:
    """x <= y."""
    return _comparison(first.upper <= second.lower, first.lower <= second.upper, first, second)


def equal(first: Interval, second: Interval) -> Interval:
    """x == y."""
    surely = (first.upper <= second.lower) & (second.upper <= first.lower)
    return _comparison(surely, overlap(first, second), first, second)


def invert(value: Interval) -> Interval:
    """not x, which also reverses the order of integers."""
    lower = ~value.upper
    return Interval(lower, lower if value.exact else ~value.lower, value.faults)


def _maybe(value: Interval, mask: Array) -> Interval:
    """A test that is false, except perhaps under the mask, which may be None."""
    never = jnp.zeros(value.shape, bool)
    return _decision(never, never if mask is None else never | mask, mask, value.faults)


def is_nan(value: Interval) -> Interval:
    """x != x."""
    return _maybe(value, None)


def is_infinity(value: Interval, sign: int) -> Interval:
    """x == sign * inf, which is false for a real number, however large."""
    return _maybe(value, may_be(value, sign * jnp.inf))


def is_finite(value: Interval) -> Interval:
    """Whether x is a real number."""
    return invert(_maybe(value, value.faults.infinite))


def signbit(value: Interval) -> Interval:
    """x < 0, except that zero has either sign."""
    return _decision(value.upper < 0, value.lower <= 0, value.holds(0), value.faults)


def select(which: Interval, *cases: Interval) -> Interval:
    """The hull of the cases that may be chosen. One that is ruled out adds no fault."""
    if which.dtype == bool:
        open_ = [~which.lower, which.upper]
    else:
        first, last = (jnp.clip(end, 0, len(cases) - 1) for end in (which.lower, which.upper))
        open_ = [(first <= at) & (at <= last) for at in range(len(cases))]
    faults = which.faults.join(
        *(case.faults.map(functools.partial(both, mask)) for mask, case in zip(open_, cases, strict=False))
    )
    if which.exact:
        lower, upper = cases[0].lower, cases[0].upper
        for mask, case in zip(open_[1:], cases[1:], strict=False):
            lower, upper = jnp.where(mask, case.lower, lower), jnp.where(mask, case.upper, upper)
        return Interval(lower, lower if all(case.exact for case in cases) else upper, faults)
    least, most = extremes(cases[0].dtype)
    lowers = (jnp.where(mask, case.lower, most) for mask, case in zip(open_, cases, strict=True))
    uppers = (jnp.where(mask, case.upper, least) for mask, case in zip(open_, cases, strict=True))
    return Interval(functools.reduce(jnp.minimum, lowers), functools.reduce(jnp.maximum, uppers), faults)


def given(value: Interval, limit: Interval, above: bool) -> Interval:
    """x, inside a branch that is taken only where x is above, or below, the limit."""
    if above:
        return Interval(jnp.maximum(value.lower, limit.lower), jnp.maximum(value.upper, limit.lower), value.faults)
    return Interval(jnp.minimum(value.lower, limit.upper), jnp.minimum(value.upper, limit.upper), value.faults)


def contenders(value: Interval, axes: tuple[int, ...], largest: bool) -> tuple[Array, Array]:
    """The entries that may be the largest, or the least, along the axes, and where there are several."""
    if largest:
        possible = value.upper >= jnp.max(value.lower, axes, keepdims=True)
    else:
        possible = value.lower <= jnp.min(value.upper, axes, keepdims=True)
    return possible, jnp.sum(possible, axes, keepdims=True, dtype=jnp.int32) > 1


def is_extreme(value: Interval, axes: tuple[int, ...], largest: bool) -> Interval:
    """x == max(x), or x == min(x), as in their derivatives."""
    possible, tied = contenders(value, axes, largest)
    faults = value.faults.spread(value.shape, lambda mask: mask.any(axes, keepdims=True))
    return _decision(possible & ~tied, possible, possible & tied, faults)


def place_of_extreme(value: Interval, axes: tuple[int, ...], largest: bool, index_dtype: object) -> Interval:
    """argmax or argmin."""
    (axis,), faults = axes, value.faults.spread(value.shape, lambda mask: mask.any(axes))
    possible, tied = contenders(value, axes, largest)
    # The first of equal entries wins, so those after the surest one must be able to beat it.
    sure, hopeful = (value.lower, value.upper) if largest else (value.upper, value.lower)
    best, leader = (
        one(sure, axis, keepdims=True) for one in ((jnp.max, jnp.argmax) if largest else (jnp.min, jnp.argmin))
    )
    possible &= (hopeful != best) | (lax.broadcasted_iota(leader.dtype, value.shape, axis) <= leader)
    # Integers change only by jumps, which are among their faults already.
    jumps = jump(jnp.squeeze(tied, axes) if is_float(value.dtype) else None)
    if faults.undefined is not None:
        possible |= jnp.broadcast_to(value.faults.undefined, value.shape).any(axes, keepdims=True)
    first = jnp.argmax(possible, axis).astype(index_dtype)
    last = (value.shape[axis] - 1 - jnp.argmax(jnp.flip(possible, axis), axis)).astype(index_dtype)
    return Interval(first, first if value.exact else last, faults.join(jumps))
