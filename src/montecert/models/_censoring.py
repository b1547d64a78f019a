"""The log likelihood of each row in JAX, where that of a censored row is the log chance of its range."""

import jax.numpy as jnp
import numpy as np

from montecert.formulas import COUNTS, INTERVAL, LEFT, NONE, RIGHT, Outcome
from montecert.models._arrays import Values
from montecert.models._row_densities import ROW_DENSITIES, Own
from montecert.models._tails import Tails, beta_tails, gamma_tails, log_complement, normal_tails, student_tails
from montecert.rounding import Floats


def _tails(family: str, cuts: Floats, noise: Floats, predictor: Values, own: Own) -> Tails:
    """The log chances of an outcome below the cut, and of one at or above it."""
    match family:
        case "gaussian":
            return normal_tails((cuts - predictor) / own.get("sigma", noise))
        case "student-t":
            return student_tails(own["nu"], (cuts - predictor) / own["sigma"])
        case "gamma":
            return gamma_tails(own["alpha"], np.log(cuts) - predictor)
        case "beta":
            first, second = (own["kappa"] * jnp.exp(-jnp.logaddexp(0.0, side)) for side in (-predictor, predictor))
            return beta_tails(first, second, np.log(cuts) - np.log1p(-cuts))
        case "poisson":
            # A count reaches k when the k-th arrival comes in time.
            return gamma_tails(cuts, predictor - np.log(cuts))[::-1]
    return beta_tails(cuts, own["alpha"], predictor - jnp.log(own["alpha"]))[::-1]


def _between(start: Tails, end: Tails) -> Values:
    """The log chance of an interval, as a difference of the smaller tails."""
    low = end[0] < start[1]
    larger, smaller = jnp.where(low, end[0], start[1]), jnp.where(low, start[0], end[1])
    return larger + log_complement(smaller - larger)


def row_likelihoods(family: str, outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    """Each row's log likelihood, before any weight."""
    if (statuses := outcome.censoring) is None:
        return ROW_DENSITIES[family](outcome, link, predictor, own)
    # A range of counts holds both its ends, and if it starts at 0 nothing lies below it.
    starts, ends = outcome.values, (outcome.values if outcome.upper is None else outcome.upper) + (family in COUNTS)
    has_start = np.isin(statuses, (RIGHT, INTERVAL)) & ((starts > 0) | (family not in COUNTS))
    has_end = np.isin(statuses, (LEFT, INTERVAL))
    single, double = np.flatnonzero(has_start != has_end), np.flatnonzero(has_start & has_end)
    # All the cuts share one call, so that it is compiled once.
    rows, cuts = (
        np.r_[single, double, double],
        np.r_[np.where(has_end, ends, starts)[single], starts[double], ends[double]],
    )
    tails = _tails(family, cuts, outcome.noise[rows], predictor[rows], own)
    alone, start, end = zip(*(jnp.split(one, [len(single), len(single) + len(double)]) for one in tails), strict=True)
    total = jnp.zeros(len(statuses)).at[single].set(jnp.where(has_end[single], *alone))
    if len(double):
        total = total.at[double].set(_between(start, end))
    if len(seen := np.flatnonzero(statuses == NONE)):
        total = total.at[seen].set(ROW_DENSITIES[family](outcome[seen], link, predictor[seen], own))
    return total
