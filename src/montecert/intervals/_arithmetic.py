"""Sums, products and quotients of intervals. Every result carries the faults of its operands."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from montecert.errors import InputError
from montecert.intervals._interval import Array, Faults, Interval, at_both, either, is_float, jump, outward, signed


def point(array: Array) -> Interval:
    """A finite value, known exactly."""
    return Interval(array, array)


def number(value: float, like: Interval) -> Interval:
    """A round number, in the precision of another interval."""
    return point(jnp.asarray(value, like.dtype))


def hull(first: Interval, second: Interval) -> Interval:
    """The least interval that holds both."""
    lower, upper = jnp.minimum(first.lower, second.lower), jnp.maximum(first.upper, second.upper)
    return Interval(lower, upper, first.faults.join(second.faults))


def intersect(first: Interval, second: Interval) -> Interval:
    """What two enclosures of one value have in common, with the faults of the first."""
    return Interval(jnp.maximum(first.lower, second.lower), jnp.minimum(first.upper, second.upper), first.faults)


def choose(mask: Array, chosen: Interval, other: Interval) -> Interval:
    """The bounds of `chosen` where the mask is set, and of `other` elsewhere. The faults are left out."""
    return Interval(jnp.where(mask, chosen.lower, other.lower), jnp.where(mask, chosen.upper, other.upper))


def overlap(first: Interval, second: Interval) -> Array:
    """Where the two may be equal."""
    return (first.lower <= second.upper) & (second.lower <= first.upper)


def may_be(value: Interval, infinity: float) -> Array:
    """Where the value may be that infinity itself, or None if it is a real number everywhere."""
    if value.faults.infinite is None:
        return None
    return value.faults.infinite & ((value.upper if infinity > 0 else value.lower) == infinity)


def both(first: Array, second: Array) -> Array:
    """The intersection of two masks, either of which may be None."""
    return None if first is None or second is None else first & second


def negate(value: Interval) -> Interval:
    """-x."""
    lower = -value.upper
    return Interval(lower, lower if value.exact else -value.lower, value.faults)


def _traced_once(rule: Callable[[Interval, Interval], Interval]) -> Callable[[Interval, Interval], Interval]:
    """A rule that reads only ends. Tracing it for each step would take as long as compiling the program."""
    compiled = jax.jit(rule)
    return lambda *operands: compiled(*(Interval(one.lower, one.upper) for one in operands))


@_traced_once
def _sum(first: Interval, second: Interval) -> Interval:
    bounds = outward(first.lower + second.lower, first.upper + second.upper)
    return signed(bounds, first.lower >= -second.lower, first.upper <= -second.upper)


def add(first: Interval, second: Interval) -> Interval:
    """x + y."""
    clash = either(*(both(may_be(first, end), may_be(second, -end)) for end in (jnp.inf, -jnp.inf)))
    return _sum(first, second).marked(first.faults, second.faults, Faults(undefined=clash))


def subtract(first: Interval, second: Interval) -> Interval:
    """x - y."""
    return add(first, negate(second))


def ends(value: Interval) -> list[Array]:
    """Both ends, or the one if they are the same."""
    return [value.lower] if value.exact else [value.lower, value.upper]


def spanned(corners: list[Array], budget: float) -> Interval:
    """The hull of some rounded results."""
    return outward(functools.reduce(jnp.minimum, corners), functools.reduce(jnp.maximum, corners), budget)


@_traced_once
def _product(first: Interval, second: Interval) -> Interval:
    corners = [jnp.where((one == 0) | (other == 0), 0, one * other) for one in ends(first) for other in ends(second)]
    negative = ((first.lower < 0) & (second.upper > 0)) | ((first.upper > 0) & (second.lower < 0))
    positive = ((first.lower < 0) & (second.lower < 0)) | ((first.upper > 0) & (second.upper > 0))
    return signed(spanned(corners, 2), ~negative, ~positive)


def multiply(first: Interval, second: Interval) -> Interval:
    """x * y. An infinite end stands for ever larger numbers, so its product with zero is zero."""
    pairs = (first, second), (second, first)
    clash = either(*(one.faults.infinite & other.holds(0) for one, other in pairs if one.faults.infinite is not None))
    return _product(first, second).marked(first.faults, second.faults, Faults(undefined=clash))


def reciprocal(value: Interval) -> Interval:
    """1 / x."""
    nonnegative, nonpositive = value.lower >= 0, value.upper <= 0
    straddles = nonnegative == nonpositive
    least, most = at_both(lax.reciprocal, value.upper, value.lower)
    lower = jnp.where(straddles | (value.upper == 0), -jnp.inf, least)
    upper = jnp.where(straddles | (value.lower == 0), jnp.inf, most)
    bounds = signed(outward(lower, upper), nonnegative & ~nonpositive, nonpositive & ~nonnegative)
    return bounds.marked(value.faults, Faults(undefined=value.holds(0)))


def divide(first: Interval, second: Interval) -> Interval:
    """x / y, by way of the reciprocal, since XLA may turn a quotient into that product."""
    return multiply(first, reciprocal(second))


def absolute(value: Interval) -> Interval:
    """|x|."""
    nearest = value.nearest
    bounds = Interval(nearest, nearest if value.exact else value.farthest, value.faults)
    return bounds.marked(Faults(nonsmooth=value.holds(0)))


def integer_power(value: Interval, y: int) -> Interval:
    """x ** y for a whole number y."""
    if y < 0:
        return integer_power(reciprocal(value), -y)
    if y == 0:
        return point(jnp.ones_like(value.lower)).marked(value.faults)
    if y == 1:
        return value
    # Beyond this the error of repeated squaring is no longer under y eps.
    if y * jnp.finfo(value.dtype).eps > 1:
        raise InputError(f"A whole power of {y} is too high to bound in {value.dtype}. Write it as a float.")
    lower, upper = (value.lower, value.upper) if y % 2 else (value.nearest, value.farthest)
    bounds = signed(outward(lax.integer_pow(lower, y), lax.integer_pow(upper, y), y), lower >= 0, upper <= 0)
    # Keeping 1 in place keeps sqrt(1 - x * x) defined on [-1, 1].
    return Interval(bounds.lower, jnp.where(upper <= 1, jnp.minimum(bounds.upper, 1), bounds.upper), value.faults)


def square(value: Interval) -> Interval:
    """x * x."""
    return integer_power(value, 2)


def parabola(value: Interval) -> Interval:
    """x * (1 - x), which peaks at 1/2."""
    peak = jnp.clip(0.5, value.lower, value.upper)
    lower = jnp.minimum(*(end * (1 - end) for end in (value.lower, value.upper)))
    inside = (value.lower >= 0) & (value.upper <= 1)
    return signed(outward(lower, peak * (1 - peak), 4), inside, False).marked(value.faults)


def _extreme(function: Array, first: Interval, second: Interval) -> Interval:
    lower = function(first.lower, second.lower)
    upper = lower if first.exact and second.exact else function(first.upper, second.upper)
    kink = overlap(first, second) if is_float(first.dtype) else None
    return Interval(lower, upper, first.faults.join(second.faults, Faults(nonsmooth=kink)))


def maximum(first: Interval, second: Interval) -> Interval:
    """max(x, y)."""
    return _extreme(jnp.maximum, first, second)


def minimum(first: Interval, second: Interval) -> Interval:
    """min(x, y)."""
    return _extreme(jnp.minimum, first, second)


def staircase(function: Array, value: Interval) -> Interval:
    """An exact, increasing step function such as floor. An end that touches a step counts as a jump."""
    beyond = outward(value.lower, value.upper)
    return value.map(function).marked(value.faults, jump(function(beyond.lower) != function(beyond.upper)))


def remainder(first: Interval, second: Interval) -> Interval:
    """x - y * trunc(x / y), which has the sign of x and is smaller than both."""
    bounds = subtract(first, multiply(second, staircase(jnp.trunc, divide(first, second))))
    least = jnp.maximum(jnp.minimum(first.lower, 0), -second.farthest)
    return bounds.clipped(least, jnp.minimum(jnp.maximum(first.upper, 0), second.farthest))
