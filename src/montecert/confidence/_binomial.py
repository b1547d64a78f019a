"""Exact intervals from counts. `miss` is the chance that an interval misses, split evenly between its ends."""

from bisect import bisect_left

from scipy.special import betainc, betainccinv, betaincinv

# Spending a hair less than the allowed level covers the error of the incomplete beta function.
_MARGIN = 1 - 1e-9


def proportion_interval(successes: int, trials: int, miss: float) -> tuple[float, float]:
    """The Clopper-Pearson interval, for a number of trials fixed beforehand."""
    level = _MARGIN * miss / 2
    failures = trials - successes
    lower = betaincinv(successes, failures + 1, level) if successes else 0.0
    upper = betainccinv(successes + 1, failures, level) if failures else 1.0
    return float(lower), float(upper)


def waiting_interval(successes: int, trials: int, miss: float) -> tuple[float, float]:
    """The exact interval for a chance of success, when trials stop at a fixed number of successes."""
    # At most t trials are needed exactly when t trials hold enough successes, and at least t
    # are needed exactly when t - 1 trials do not.
    lower = proportion_interval(successes, trials, miss)[0]
    upper = proportion_interval(successes - 1, trials - 1, miss)[1]
    return lower, upper


def quantile_ranks(count: int, level: float, miss: float) -> tuple[int, int]:
    """The ranks, counted from 1, of two order statistics that enclose a quantile.

    Rank 0 stands for minus infinity and rank `count + 1` for plus infinity.
    """
    ranks, allowed = range(1, count + 1), _MARGIN * miss / 2
    lower = bisect_left(ranks, True, key=lambda rank: bool(betainc(count - rank + 1, rank, 1 - level) > allowed))
    upper = bisect_left(ranks, True, key=lambda rank: bool(betainc(rank, count - rank + 1, level) <= allowed))
    return lower, upper + 1
