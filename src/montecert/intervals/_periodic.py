"""Sine, cosine and tangent of intervals."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from montecert.intervals._arithmetic import choose, intersect, spanned
from montecert.intervals._budgets import budget
from montecert.intervals._elementary import finite_only
from montecert.intervals._interval import Array, Faults, Interval, at_both, down, outward, signed, up


def may_reach(value: Interval, period: float, phase: float) -> Array:
    """Where the interval may hold `period * (k + phase)` for a whole number k."""
    turns = outward(value.lower * (1 / period), value.upper * (1 / period), 4)
    return jnp.ceil(down(turns.lower - phase)) <= up(turns.upper - phase)


def _finite(value: Interval) -> tuple[Array, Array]:
    limits = jnp.finfo(value.dtype)
    return jnp.maximum(value.lower, limits.min), jnp.minimum(value.upper, limits.max)


def _wave(kernel: Callable[[Array], Array], name: str, crest: float, value: Interval) -> Interval:
    """The hull of the ends and of any extremum between them, within what slope 1 allows from the midpoint.

    The second rule decides huge narrow boxes, where the first cannot place the extrema.
    """
    allowed, (first, last) = budget(name, value.dtype), _finite(value)
    at_ends = spanned(list(at_both(kernel, first, last)), allowed)
    lower = jnp.where(may_reach(value, 2 * math.pi, crest - 0.5), -1, at_ends.lower)
    upper = jnp.where(may_reach(value, 2 * math.pi, crest), 1, at_ends.upper)
    middle = first / 2 + last / 2
    radius, centre = up(jnp.maximum(value.upper - middle, middle - value.lower)), kernel(middle)
    sloped = outward(centre - radius, centre + radius, allowed + 2, floor=1)
    return intersect(Interval(lower, upper, finite_only(value)), sloped).clipped(-1, 1)


def sin(value: Interval) -> Interval:
    """The sine."""
    near = value.farthest <= 3
    return signed(_wave(lax.sin, "sin", 0.25, value), near & (value.lower >= 0), near & (value.upper <= 0))


def cos(value: Interval) -> Interval:
    """The cosine."""
    return _wave(lax.cos, "cos", 0, value)


def tan(value: Interval) -> Interval:
    """The tangent, which increases between its poles."""
    first, last = _finite(value)
    pole = may_reach(value, math.pi, 0.5) & (value.lower < value.upper)
    bounds = outward(*at_both(lax.tan, first, last), budget("tan", value.dtype))
    bounds = choose(value.farthest <= 1.5, signed(bounds, first >= 0, last <= 0), bounds)
    return bounds.unbounded(pole).marked(finite_only(value), Faults(undefined=pole))
