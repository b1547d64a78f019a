"""Elementary functions of intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax

from montecert.intervals._arithmetic import choose, hull, negate, spanned
from montecert.intervals._budgets import budget
from montecert.intervals._interval import Array, Faults, Interval, at_both, either, jump, outward, paired, signed

_LINE = (-math.inf, math.inf)
_HALF_LINE = (0.0, math.inf)
_UNIT = (-1.0, 1.0)


@dataclass(frozen=True)
class Monotone:
    """A monotone function, bounded by its values at the ends.

    It passes exactly through `anchor`, so bounds on one side of that point stay there. It is not smooth at a finite
    end of its `domain`, and is infinite there if it has `poles`.
    """

    name: str
    kernel: Callable[[Array], Array]
    anchor: tuple[float, float] = (0.0, 0.0)
    domain: tuple[float, float] = _LINE
    image: tuple[float, float] = _LINE
    increasing: bool = True
    poles: bool = False

    def __call__(self, value: Interval) -> Interval:
        """The function of an interval."""
        inside, faults = self._restricted(value)
        at, level = self.anchor
        first, last = (inside.lower, inside.upper) if self.increasing else (inside.upper, inside.lower)
        above, below = (first >= at, last <= at) if self.increasing else (first <= at, last >= at)
        bounds = outward(*at_both(self.kernel, first, last), budget(self.name, value.dtype))
        lower = jnp.maximum(bounds.lower, jnp.where(above, level, self.image[0]).astype(value.dtype))
        upper = jnp.minimum(bounds.upper, jnp.where(below, level, self.image[1]).astype(value.dtype))
        return Interval(lower, upper, value.faults.join(faults))

    def _restricted(self, value: Interval) -> tuple[Interval, Faults]:
        if self.domain == _LINE:
            return value, Faults()
        least, most = self.domain
        outside, touching = value.lower < least, value.lower <= least
        if most < math.inf:
            outside, touching = outside | (value.upper > most), touching | (value.upper >= most)
        # A selection, since the larger of 0 and -0 could be either.
        inside = value.map(lambda end: jnp.where(end <= least, least, jnp.minimum(end, most)))
        return inside, Faults(undefined=outside, infinite=touching if self.poles else None, nonsmooth=touching)


exp = Monotone("exp", lax.exp, (0, 1), image=_HALF_LINE)
exp2 = Monotone("exp2", lax.exp2, (0, 1), image=_HALF_LINE)
expm1 = Monotone("expm1", lax.expm1, image=(-1, math.inf))
log = Monotone("log", lax.log, (1, 0), _HALF_LINE, poles=True)
log2 = Monotone("log2", jnp.log2, (1, 0), _HALF_LINE, poles=True)
log1p = Monotone("log1p", lax.log1p, domain=(-1, math.inf), poles=True)
tanh = Monotone("tanh", lax.tanh, image=_UNIT)
logistic = Monotone("logistic", lax.logistic, (0, 0.5), image=(0, 1))
sqrt = Monotone("sqrt", lax.sqrt, (1, 1), _HALF_LINE, _HALF_LINE)
sinh = Monotone("sinh", lax.sinh)
asinh = Monotone("asinh", lax.asinh)
acosh = Monotone("acosh", lax.acosh, (1, 0), (1, math.inf), _HALF_LINE)
atanh = Monotone("atanh", lax.atanh, domain=_UNIT, poles=True)
atan = Monotone("atan", lax.atan)
asin = Monotone("asin", lax.asin, domain=_UNIT)
acos = Monotone("acos", lax.acos, (1, 0), _UNIT, _HALF_LINE, increasing=False)
_rsqrt = Monotone("rsqrt", lax.rsqrt, (1, 1), _HALF_LINE, _HALF_LINE, increasing=False)
_cbrt = Monotone("cbrt", lax.cbrt)
_cosh = Monotone("cosh", lax.cosh, (0, 1), image=(1, math.inf))


def rsqrt(value: Interval) -> Interval:
    """1 / sqrt(x)."""
    return _rsqrt(value).marked(Faults(undefined=value.lower <= 0))


def cbrt(value: Interval) -> Interval:
    """The cube root."""
    return _cbrt(value).marked(Faults(nonsmooth=value.holds(0)))


def distance(value: Interval) -> Interval:
    """|x| as the argument of a smooth even function, which has no kink."""
    return Interval(value.nearest, value.farthest, value.faults)


def cosh(value: Interval) -> Interval:
    """The hyperbolic cosine."""
    return _cosh(distance(value))


def _from_corners(kernel: Callable[[Array, Array], Array], name: str, first: Interval, second: Interval) -> Interval:
    """A function of two arguments whose extremes are at corners."""
    one, other, low, high = jnp.broadcast_arrays(first.lower, first.upper, second.lower, second.upper)
    rows, columns = paired(one, other), paired(low, high)
    if second.exact:
        corners = list(kernel(rows, columns))
    else:
        corners = [corner for row in kernel(rows[:, None], columns[None]) for corner in row]
    return spanned(corners, budget(name, first.dtype))


def _positive_power(base: Interval, exponent: Interval) -> Interval:
    """The power of the base's positive part. It is monotone in each argument, so its extremes are at corners."""
    sizes = base.map(lambda end: jnp.abs(jnp.maximum(end, 0)))
    return signed(_from_corners(lax.pow, "pow", sizes, exponent), True, False)


def power(base: Interval, exponent: Interval) -> Interval:
    """x ** y. A negative base needs a whole exponent."""
    first, last = jnp.ceil(exponent.lower), jnp.floor(exponent.upper)
    odd, several = lax.rem(first, jnp.full_like(first, 2)) != 0, first < last
    mirrored = _positive_power(negate(base), exponent)
    reflected = choose(several, hull(mirrored, negate(mirrored)), choose(odd, negate(mirrored), mirrored))
    plain = _positive_power(base, exponent)
    negative = (base.lower < 0) & (first <= last)
    bounds = choose(negative, choose(base.upper < 0, reflected, hull(plain, reflected)), plain)
    whole, zero = (exponent.lower == exponent.upper) & (first == last), base.holds(0)
    undefined = ((base.lower < 0) & ~whole) | (zero & (exponent.lower < 0))
    faults = Faults(undefined=undefined, nonsmooth=zero & ~whole, discontinuous=zero & ~whole & exponent.holds(0))
    return bounds.marked(base.faults, exponent.faults, faults)


def atan2(height: Interval, width: Interval) -> Interval:
    """The angle of (width, height). A box clear of the cut has its extreme angles at corners."""
    cut = height.holds(0) & (width.lower <= 0)
    half_turn = jnp.asarray(math.pi, height.dtype)
    bounds = choose(cut, outward(-half_turn, half_turn), _from_corners(lax.atan2, "atan2", height, width))
    return bounds.marked(height.faults, width.faults, jump(cut))


def finite_only(value: Interval) -> Faults:
    """The faults of a function that has no value at infinity."""
    return value.faults._replace(undefined=either(value.faults.undefined, value.faults.infinite))
