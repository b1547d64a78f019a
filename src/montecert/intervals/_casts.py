"""Changes of dtype in compiled code, rounded outward."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._arithmetic import choose, staircase
from montecert.intervals._interval import Array, Faults, Interval, down, either, extremes, is_float, outward, signed


def below(array: Array, dtype: Any) -> Array:
    """A valid lower end in the dtype, for any floats but NaN. A subnormal one is told from zero by its bits."""
    source, target = jnp.finfo(array.dtype), jnp.finfo(dtype)
    bits = lax.bitcast_convert_type(array, np.dtype(f"int{source.bits}"))
    negative = (bits < 0) & (bits > np.iinfo(bits.dtype).min)
    lower = array.astype(dtype)
    if source.bits > target.bits:
        exact = lax.reduce_precision(array, target.nexp, target.nmant) == array
        lower = jnp.where(exact, lower, jnp.where(negative, down(lower), jnp.maximum(down(lower), 0)))
    # Compiled code keeps the subnormal numbers of half precision, which are normal in any wider dtype.
    tiny = max(float(target.tiny), float(np.finfo(np.float32).tiny if source.bits < 32 else source.tiny))
    flushed = jnp.where(negative, -tiny, 0).astype(dtype)
    return jnp.where(jnp.abs(lower) < tiny, flushed, jnp.minimum(lower, target.max))


def between(lower: Array, upper: Array, dtype: Any) -> Interval:
    """The interval in the dtype that holds everything between two arrays of numbers."""
    if not is_float(lower.dtype) or not is_float(upper.dtype):
        ends = [end if is_float(end.dtype) else to_float(Interval(end, end), np.float64) for end in (lower, upper)]
        return between(getattr(ends[0], "lower", lower), getattr(ends[1], "upper", upper), dtype)
    return Interval(below(lower, dtype), 0 - below(-upper, dtype))


def read(array: Array, dtype: Any) -> Interval:
    """Data whose numbers are not known until the program runs."""
    if not is_float(array.dtype):
        return Interval(array, array)
    undefined = jnp.isnan(array)
    return between(array, array, dtype).unbounded(undefined).marked(Faults(undefined, jnp.isinf(array)))


def to_float(value: Interval, dtype: Any) -> Interval:
    """Integers or booleans as real numbers."""
    cast, digits = value.map(lambda end: end.astype(dtype)), jnp.finfo(dtype).nmant
    if 8 * value.dtype.itemsize > digits:
        padded = signed(outward(cast.lower, cast.upper), cast.lower >= 0, cast.upper <= 0)
        cast = choose(cast.farthest < 2.0**digits, cast, padded)
    return cast.marked(value.faults)


def _fitted(whole: Interval, dtype: Any) -> Interval:
    """Whole float64 ends as integers. Anything may come of a number that does not fit."""
    least, most = extremes(dtype)
    outside = (whole.lower < max(int(least), -(2**53))) | (whole.upper > min(int(most), 2**53))
    cast = whole.map(lambda end: end.astype(dtype)).unbounded(either(outside, whole.faults.undefined))
    return cast.marked(whole.faults)


def to_integer(value: Interval, dtype: Any) -> Interval:
    """Numbers as integers, truncated toward zero."""
    if not is_float(value.dtype):
        return _fitted(to_float(value, np.float64), dtype)
    whole = staircase(jnp.trunc, value)
    return _fitted(whole.map(lambda end: end.astype(np.float64)).marked(whole.faults), dtype)


def through_floats(rule: Callable[..., Interval], dtype: Any, *operands: Interval) -> Interval:
    """A rule for real numbers, applied to integers."""
    result = rule(*(to_float(operand, np.float64) for operand in operands))
    return _fitted(Interval(jnp.ceil(result.lower), jnp.floor(result.upper), result.faults), dtype)


def narrow(value: Interval, exponent_bits: int, mantissa_bits: int) -> Interval:
    """A cast to fewer bits, whose bounds hold both the number itself and what it is rounded to."""
    tiny = 2.0 ** (2 - 2 ** (exponent_bits - 1))

    def lessened(end: Array) -> Array:
        rounded = jnp.minimum(end, lax.reduce_precision(end, exponent_bits, mantissa_bits))
        return jnp.where(jnp.abs(end) < tiny, jnp.where(end < 0, -tiny, 0).astype(end.dtype), rounded)

    lower, upper = lessened(value.lower), 0 - lessened(-value.upper)
    overflow = (jnp.isinf(lower) & jnp.isfinite(value.lower)) | (jnp.isinf(upper) & jnp.isfinite(value.upper))
    return Interval(lower, upper, value.faults.join(Faults(infinite=overflow)))
