"""Finite-sample intervals for means."""

import math

import numpy as np

from montecert.confidence._binomial import proportion_interval
from montecert.confidence._sequences import bounded_mean_sequence
from montecert.rounding import FUNCTION_ERROR, Floats, Mask


def bounded_mean_interval(values: Floats, low: float, high: float, miss: float) -> tuple[float, float]:
    """The empirical Bernstein interval (Maurer and Pontil, 2009) for i.i.d. values in [low, high]."""
    count = len(values)
    if count < 2 or low == high:
        return low, high
    # The variance of the values themselves could underflow or overflow.
    logarithm, shares = math.log(4 / miss), (values - low) / (high - low)
    radius = math.sqrt(2 * float(shares.var(ddof=1)) * logarithm / count) + 7 * logarithm / (3 * (count - 1))
    mean, radius = float(values.mean()), (high - low) * radius + FUNCTION_ERROR * max(abs(low), abs(high))
    return max(low, mean - radius), min(high, mean + radius)


def _chance(truths: Mask, miss: float, *, sequential: bool) -> tuple[float, float]:
    if sequential:
        return bounded_mean_sequence(truths.astype(float), 0.0, 1.0, miss)
    return proportion_interval(int(np.count_nonzero(truths)), len(truths), miss)


def _excess_bound(values: Floats, near: float, far: float, miss: float, *, sequential: bool) -> float:
    """Bound E max(X - far, 0): a log-concave survival function lies below its chord, extended."""
    # Only one end of each interval is used, so each costs half of `miss`.
    beyond_near = _chance(values > near, miss, sequential=sequential)[0]
    beyond_far = _chance(values > far, miss, sequential=sequential)[1]
    if not (near < far and beyond_far < beyond_near):
        return math.inf
    return beyond_far * (far - near) / math.log(beyond_near / beyond_far)


def log_concave_mean_interval(
    values: Floats, pilot: Floats, miss: float, *, sequential: bool = False
) -> tuple[float, float]:
    """An interval for the mean of a log-concave law. `pilot` must be independent of `values`.

    A `sequential` one holds for every number of values at once.
    """
    far_low, near_low, near_high, far_high = map(float, np.quantile(pilot, [0.01, 0.1, 0.9, 0.99]))
    bounded = bounded_mean_sequence if sequential else bounded_mean_interval
    lower, upper = bounded(np.clip(values, far_low, far_high), far_low, far_high, 0.8 * miss)
    lower -= _excess_bound(-values, -near_low, -far_low, 0.1 * miss, sequential=sequential)
    upper += _excess_bound(values, near_high, far_high, 0.1 * miss, sequential=sequential)
    return lower, upper
