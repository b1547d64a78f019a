"""Finite-sample intervals for means."""

import math

import numpy as np

from montecert.confidence._binomial import proportion_interval
from montecert.rounding import Floats


def bounded_mean_interval(values: Floats, low: float, high: float, miss: float) -> tuple[float, float]:
    """The empirical Bernstein interval (Maurer and Pontil, 2009) for i.i.d. values in [low, high]."""
    count = len(values)
    if count < 2:
        return low, high
    logarithm = math.log(4 / miss)
    radius = math.sqrt(2 * float(values.var(ddof=1)) * logarithm / count)
    radius += 7 * (high - low) * logarithm / (3 * (count - 1))
    mean = float(values.mean())
    return max(low, mean - radius), min(high, mean + radius)


def _excess_bound(values: Floats, near: float, far: float, miss: float) -> float:
    """Bound E max(X - far, 0): a log-concave survival function lies below its chord, extended."""
    count = len(values)
    # Only one end of each interval is used, so each costs half of `miss`.
    beyond_near = proportion_interval(int(np.count_nonzero(values > near)), count, miss)[0]
    beyond_far = proportion_interval(int(np.count_nonzero(values > far)), count, miss)[1]
    if not (near < far and beyond_far < beyond_near):
        return math.inf
    return beyond_far * (far - near) / math.log(beyond_near / beyond_far)


def log_concave_mean_interval(values: Floats, pilot: Floats, miss: float) -> tuple[float, float]:
    """An interval for the mean of a log-concave law. `pilot` must be independent of `values`."""
    far_low, near_low, near_high, far_high = map(float, np.quantile(pilot, [0.01, 0.1, 0.9, 0.99]))
    lower, upper = bounded_mean_interval(np.clip(values, far_low, far_high), far_low, far_high, 0.8 * miss)
    lower -= _excess_bound(-values, -near_low, -far_low, 0.1 * miss)
    upper += _excess_bound(values, near_high, far_high, 0.1 * miss)
    return lower, upper
