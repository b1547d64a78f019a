"""Error, gamma and Bessel functions of intervals."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import jax.numpy as jnp
from jax import lax

from montecert.intervals._arithmetic import negate, spanned
from montecert.intervals._budgets import budget
from montecert.intervals._elementary import Monotone, distance
from montecert.intervals._interval import Array, Faults, Interval, at_both, down, outward, signed, up

erfc = Monotone("erfc", lax.erfc, (0, 1), image=(0, 2), increasing=False)
_erf = Monotone("erf", lax.erf, image=(-1, 1))
_erf_inv = Monotone("erf_inv", lax.erf_inv, domain=(-1, 1), poles=True)
_bessel_i0e = Monotone("bessel_i0e", lax.bessel_i0e, (0, 1), image=(0, math.inf), increasing=False)

HIGHEST_POLYGAMMA = 6
_BERNOULLI = [Fraction(text) for text in ("1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510")]
# Where phi(x) / Phi(x) switches from erfc to its continued fraction.
_TAIL = -4.0


def erf(value: Interval) -> Interval:
    """The error function. The float32 kernel can pass 1, so its bounds may too."""
    return (_erf if value.dtype == jnp.float64 else replace(_erf, image=(-math.inf, math.inf)))(value)


def erf_inv(value: Interval) -> Interval:
    """The inverse of erf. Near 1 the kernel gives the value at a nearby argument, so the argument is padded too."""
    moved = signed(outward(value.lower, value.upper, 4), value.lower >= 0, value.upper <= 0)
    return replace(_erf_inv(moved), faults=_erf_inv(value).faults)


def turning(
    kernel: Callable[[Array], Array], value: Interval, allowed: float, extrema: list[tuple[float, float]]
) -> Interval:
    """A function that is monotone between its extrema, which are (place, height) to within a few eps.

    An extremum just inside an end and missed is covered by the pad, since the function is flat there.
    """
    corners = list(at_both(kernel, value.lower, value.upper))
    corners += [jnp.where(value.holds(place), height, corners[0]) for place, height in extrema]
    return spanned(corners, allowed).marked(value.faults)


def bessel_i0e(value: Interval) -> Interval:
    """exp(-|x|) I0(x)."""
    return _bessel_i0e(distance(value)).marked(Faults(nonsmooth=value.holds(0)))


def bessel_i1e(value: Interval) -> Interval:
    """exp(-|x|) I1(x)."""
    extrema = [(sign * 1.5451272579925427, sign * 0.21909197495053097) for sign in (1, -1)]
    bounds = turning(lax.bessel_i1e, value, budget("bessel_i1e", value.dtype), extrema)
    return signed(bounds, value.lower >= 0, value.upper <= 0).marked(Faults(nonsmooth=value.holds(0)))


def _positive(value: Interval) -> tuple[Array, Array]:
    """The ends, moved to where the gamma kernels give numbers."""
    limits = jnp.finfo(value.dtype)
    return jnp.clip(value.lower, limits.tiny, limits.max), jnp.clip(value.upper, limits.tiny, limits.max)


def _on_half_line(bounds: Interval, value: Interval) -> Interval:
    """The bounds of a gamma function, which are given up left of zero."""
    return bounds.unbounded(value.lower < 0).marked(value.faults, Faults(undefined=value.lower <= 0))


def lgamma(value: Interval) -> Interval:
    """The logarithm of the gamma function, for positive x."""
    first, last = at_both(lax.lgamma, *_positive(value))
    lower = jnp.where(value.holds(1.4616321449683623), -0.1214862905358496, jnp.minimum(first, last))
    upper = jnp.where((value.lower <= 0) | (value.upper == jnp.inf), jnp.inf, jnp.maximum(first, last))
    return _on_half_line(outward(lower, upper, budget("lgamma", value.dtype), floor=1), value)


def digamma(value: Interval) -> Interval:
    """The derivative of lgamma, for positive x."""
    first, last = at_both(lax.digamma, *_positive(value))
    lower, upper = jnp.where(value.lower <= 0, -jnp.inf, first), jnp.where(value.upper == jnp.inf, jnp.inf, last)
    return _on_half_line(outward(lower, upper, budget("digamma", value.dtype), floor=1), value)


def _zeta(order: int, x: Array) -> Array:
    """The sum of (x + k) ** -(order + 1) over k >= 0, by Euler and Maclaurin. XLA's own fails for huge x."""
    terms = 24
    shifted = x[..., None] + lax.broadcasted_iota(x.dtype, (*x.shape, terms), x.ndim)
    head = lax.integer_pow(1 / shifted, order + 1).sum(-1)
    ratio, series = 1 / (x + terms), jnp.zeros_like(x)
    for k, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        weight = bernoulli * math.perm(order + 2 * k - 1, 2 * k - 1) / math.factorial(2 * k)
        series = (series + float(weight)) * ratio * ratio
    return head + lax.integer_pow(ratio, order) * (1 / order + ratio / 2 + series)


def polygamma(value: Interval, order: int) -> Interval:
    """A derivative of digamma, for positive x, where its size decreases."""
    limits, scale = jnp.finfo(value.dtype), math.factorial(order)
    first, last = at_both(lambda end: scale * _zeta(order, jnp.abs(end)), value.lower, value.upper)
    size = signed(outward(last, first, 64, floor=float(scale * limits.tiny / limits.eps)), True, False)
    return _on_half_line(size if order % 2 else negate(size), value)


def _hazard(x: Array) -> tuple[Array, Array]:
    """r = phi(x) / Phi(x), and x + r without the cancellation in the left tail."""
    depth, near = jnp.maximum(-x, -_TAIL), jnp.clip(x, _TAIL, 64)
    gap = lax.fori_loop(0, 48, lambda k, rest: jnp.asarray(48 - k, x.dtype) / (depth + rest), jnp.zeros_like(x))
    ratio = math.sqrt(2 / math.pi) * jnp.exp(-near * near / 2) / lax.erfc(-near * math.sqrt(0.5))
    return jnp.where(x < _TAIL, depth + gap, ratio), jnp.where(x < _TAIL, gap, near + ratio)


def log_ndtr_kernel(x: Array, order: int) -> Array:
    """log Phi(x), or its first or second derivative."""
    ratio, gap = _hazard(x)
    if order == 1:
        return ratio
    if order == 2:
        return jnp.where(x < -1e15, -1, -ratio * gap)
    tail = lax.erfc(jnp.abs(x) * math.sqrt(0.5)) / 2
    far = -(x / 2) * x - math.log(2 * math.pi) / 2 - jnp.log(ratio)
    return jnp.where(x < _TAIL, far, jnp.where(x < 0, jnp.log(tail), jnp.log1p(-tail)))


def log_ndtr(value: Interval, order: int) -> Interval:
    """log Phi(x) and its second derivative increase and are negative; its first decreases and is positive."""
    limits = jnp.finfo(value.dtype)
    # The budget of erfc, and as much again for each rounding of its argument in the tails.
    allowed = 4 * budget("erfc", value.dtype) + sum(budget(name, value.dtype) for name in ("exp", "log", "log1p"))
    floor = float(limits.tiny / limits.eps)
    first, last = at_both(lambda end: log_ndtr_kernel(end, order), value.lower, value.upper)
    least, most = [(-math.inf, 0), (0, math.inf), (-1, 0)][order]
    lower, upper = (last, first) if order == 1 else (first, last)
    return Interval(down(lower, allowed, floor), up(upper, allowed, floor), value.faults).clipped(least, most)
