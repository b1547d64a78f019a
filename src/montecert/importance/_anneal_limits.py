"""What the weights of independent annealing runs say of the integral that is their mean."""

import math

import numpy as np
from scipy.special import logsumexp, softmax, stdtrit

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.confidence import log_mean_lower_limit
from montecert.errors import InputError
from montecert.rounding import Floats

# Weights that are worth fewer runs than this say nothing of their own variance.
_LEAST_WORTH = 10
# An allowance for the rounding of a log weight, relative to its size.
_ROUNDING = 1e-11
# The largest rounding error of the log density that is trusted, and the share of the weight that may have more.
MOST_NOISE, _NOISY_SHARE = 0.01, 1e-3
# The runs miss up to this multiple of the mass that is seen just beyond them. Past the second share, anything may be.
_FAR_FACTOR, _MOST_FAR = 15, 0.05
# Skewed weights usually run low, and show too little variance. The upper end allows for a few more like the largest.
_UNSEEN = 3
_FROZEN = (
    Hypothesis("the runs start independently from a normalised reference", Status.CHECKED),
    Hypothesis("the temperatures and the Metropolis moves were fixed before the runs", Status.CHECKED),
)


def without_noise(log_weights: Floats, noise: Floats) -> Floats:
    """The log weights, but zero where cancellation spoils the density, since one huge value would lift the limit."""
    if (noisy := noise > MOST_NOISE).any() and softmax(log_weights)[noisy].sum() > _NOISY_SHARE:
        raise InputError(
            f"The evidence cannot be certified: where the runs ended, rounding moves the log density by "
            f"{noise.max():.2g}. Narrow a reference that lets a parameter grow huge, and centre large numbers."
        )
    return np.where(noisy, -math.inf, log_weights)


def evidence_certificate(
    log_weights: Floats, confidence: float, *, estimate: bool, far_share: float = 0.0
) -> Certificate:
    """The proved lower limit on the log of the integral, or an estimated interval around the log mean weight."""
    miss, count = 1 - confidence, len(log_weights)
    if not estimate:
        lower = log_mean_lower_limit(log_weights, miss)
        theorem = "annealed importance weights are unbiased, and betting bounds their mean from below"
        return Certificate("log_evidence", lower - _ROUNDING * (1 + abs(lower)), math.inf, confidence, theorem, _FROZEN)
    centre = float(logsumexp(log_weights)) - math.log(count)
    worth = count / float(np.exp(2 * (log_weights - centre)).mean()) if centre > -math.inf else 0.0
    if far_share > _MOST_FAR or worth < _LEAST_WORTH:
        ends = evidence_certificate(log_weights, confidence, estimate=False).lower, math.inf
        statement = f"the {count:,} runs are worth only {worth:.2g} equal ones, too few to estimate an upper end"
        if far_share > _MOST_FAR:
            statement = "the density has mass beyond the runs' reach, so there is no upper end"
    else:
        error = float(np.exp(log_weights - centre).std(ddof=1)) / math.sqrt(count)
        radius = -float(stdtrit(worth - 1, miss / 2)) * error + _ROUNDING * (1 + abs(centre))
        unseen = _FAR_FACTOR * far_share + _UNSEEN * math.expm1(log_weights.max() - centre) / count
        ends = centre - radius, centre + radius + math.log1p(unseen)
        statement = f"the {count:,} runs, which seem worth {worth:,.0f} equal ones, have missed no rare large weight"
    theorem = "the central limit theorem for the mean of annealed importance weights"
    hypotheses = (*_FROZEN, Hypothesis(statement, Status.APPROXIMATE))
    return Certificate("log_evidence", *ends, confidence, theorem, hypotheses)
