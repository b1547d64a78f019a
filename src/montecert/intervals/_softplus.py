"""Softplus, logsumexp and softmax, whose formulas would give wide bounds if taken one operation at a time."""

import math
from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
from jax import lax

from montecert.intervals._arithmetic import may_be, negate, subtract
from montecert.intervals._budgets import budget
from montecert.intervals._elementary import logistic
from montecert.intervals._interval import Array, Faults, Interval, at_both, either, outward, signed
from montecert.intervals._special import turning

Axes = tuple[int, ...]


def softplus_kernel(x: Array, order: int) -> Array:
    """log(1 + exp(x)), or its second or third derivative. The first is the logistic function."""
    decay = jnp.exp(-jnp.abs(x))
    if order == 0:
        return jnp.maximum(x, 0) + jnp.log1p(decay)
    bell = decay / jnp.square(1 + decay)
    return bell if order == 2 else -bell * jnp.tanh(x / 2)


def softplus(value: Interval, order: int = 0) -> Interval:
    """Softplus increases, its second derivative falls away from 1/4 at zero, and its third has two extrema."""
    allowed = 3 * budget("exp", value.dtype) + budget("tanh" if order else "log1p", value.dtype)
    if order == 3:
        extrema = [(-sign * math.log(2 + math.sqrt(3)), sign / (6 * math.sqrt(3))) for sign in (1, -1)]
        bounds = turning(lambda x: softplus_kernel(x, 3), value, allowed, extrema)
        return signed(bounds, value.upper <= 0, value.lower >= 0)
    first, last = (value.farthest, value.nearest) if order else (value.lower, value.upper)
    bounds = outward(*at_both(lambda end: softplus_kernel(end, order), first, last), allowed)
    return bounds.clipped(0, 0.25 if order else jnp.inf).marked(value.faults)


def logsumexp_kernel(x: Array, axes: Axes) -> Array:
    """log(sum(exp(x))), shifted so that the largest term is 1."""
    peak = jnp.max(x, axes, keepdims=True, initial=-jnp.inf)
    shift = jnp.where(jnp.isfinite(peak), peak, 0)
    return jnp.log(jnp.sum(jnp.exp(x - shift), axes)) + jnp.squeeze(shift, axes)


def _logsumexp_of_others(x: Array, axes: Axes) -> Array:
    """For each entry, the logsumexp without it. Only the largest entry cannot safely be subtracted from the total."""
    peak = jnp.max(x, axes, keepdims=True)
    top = x == peak
    alone = top & (jnp.sum(top, axes, keepdims=True) == 1)
    terms = jnp.exp(x - peak)
    rest = jnp.where(jnp.isfinite(peak), peak + jnp.log(jnp.sum(terms, axes, keepdims=True) - terms), peak)
    return jnp.where(alone, jnp.expand_dims(logsumexp_kernel(jnp.where(top, -jnp.inf, x), axes), axes), rest)


def _increasing(kernel: Callable[[Array, Axes], Array], value: Interval, axes: Axes) -> Interval:
    """The sum under the logarithm is at least 1 and has a small relative error, so the result's error is absolute."""
    terms, dtype = math.prod(value.shape[axis] for axis in axes), value.dtype
    error = 4 * terms + 4 * budget("exp", dtype) + budget("log", dtype) * math.log(terms + 2)
    error *= float(jnp.finfo(dtype).eps)
    from_last = tuple(axis - len(value.shape) for axis in axes)
    near = outward(*at_both(lambda ends: kernel(ends, from_last), value.lower, value.upper))
    return outward(near.lower - error, near.upper + error)


def logsumexp(value: Interval, axes: Axes) -> Interval:
    """It increases in every argument, and is -inf only if they all are."""
    faults = value.faults.spread(value.shape, lambda mask: mask.any(axes))
    if faults.infinite is not None:
        faults = faults._replace(infinite=_swamped(value, axes))
    return replace(_increasing(logsumexp_kernel, value, axes), faults=faults)


def _swamped(value: Interval, axes: Axes) -> Array:
    """Where the logsumexp may be infinite."""
    return may_be(value, jnp.inf).any(axes) | may_be(value, -jnp.inf).all(axes)


def logaddexp(first: Interval, second: Interval) -> Interval:
    """log(exp(x) + exp(y))."""
    shape = lax.broadcast_shapes(first.shape, second.shape)

    def stacked(*pair: Array) -> Array:
        return jnp.stack([jnp.broadcast_to(False if one is None else one, shape) for one in pair])

    masks = zip(first.faults, second.faults, strict=True)
    faults = Faults(*(None if either(*pair) is None else stacked(*pair) for pair in masks))
    return logsumexp(Interval(stacked(first.lower, second.lower), stacked(first.upper, second.upper), faults), (0,))


def _log_odds(value: Interval, axes: Axes) -> Interval:
    """Each entry less the logsumexp of the others. No entry appears twice, so the bounds are attained."""
    faults = value.faults.spread(value.shape, lambda mask: mask.any(axes, keepdims=True))
    if faults.infinite is not None:
        faults = faults.join(Faults(undefined=jnp.expand_dims(_swamped(value, axes), axes)))
        faults = faults._replace(infinite=value.faults.infinite)
    return replace(subtract(value, _increasing(_logsumexp_of_others, value, axes)), faults=faults)


def softmax(value: Interval, axes: Axes) -> Interval:
    """exp(x) / sum(exp(x))."""
    return logistic(_log_odds(value, axes))


def log_softmax(value: Interval, axes: Axes) -> Interval:
    """x - logsumexp(x)."""
    return negate(softplus(negate(_log_odds(value, axes))))
