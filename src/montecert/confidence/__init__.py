"""Scalar confidence intervals that hold at every sample size."""

from montecert.confidence._binomial import proportion_interval, quantile_ranks, waiting_interval
from montecert.confidence._means import bounded_mean_interval, log_concave_mean_interval

__all__ = [
    "bounded_mean_interval",
    "log_concave_mean_interval",
    "proportion_interval",
    "quantile_ranks",
    "waiting_interval",
]
