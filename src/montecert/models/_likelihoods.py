"""Count and binary likelihoods as ridge sums, with every normalising constant kept."""

import numpy as np
from scipy.special import betaln, gammaln

from montecert.models._ridges import Ridge, RidgeSum
from montecert.models._shapes import CentredExponential, Exponential, Probit, Shape, Softplus
from montecert.rounding import UNIT, Floats, Mask


def _merge(design: Floats, offset: Floats, *counts: Floats) -> tuple[Floats, ...]:
    """Add up the counts of identical rows."""
    columns = np.cos(np.arange(design.shape[1]) + 1.0) / np.maximum(np.abs(design).max(axis=0), 1e-300)
    # Sorting by one number brings copies together; the comparison below is exact.
    order = np.argsort(np.einsum("ij,j->i", design, columns) + offset, kind="stable")
    design, offset = design[order], offset[order]
    starts = np.flatnonzero(np.r_[True, (design[1:] != design[:-1]).any(axis=1) | (offset[1:] != offset[:-1])])
    return design[starts], offset[starts], *(np.add.reduceat(count[order], starts) for count in counts)


def _ridge(shape: Shape, rows: Mask, design: Floats, offset: Floats, weight: Floats, tilt: Floats) -> Ridge:
    return Ridge(shape, design, offset[:, None], weight[:, None], tilt[:, None])[rows]


def _sum(ridges: list[Ridge], log_constant: float, counts: Floats) -> RidgeSum:
    """Move rows that no coefficient enters into the constant, whose terms are the size of log factorials."""
    dimension = ridges[0].design.shape[1]
    kept = []
    for ridge in ridges:
        varying = np.asarray(ridge.design.any(axis=1))
        log_constant -= float(ridge[~varying].value(np.zeros((1, 1))).sum())
        if varying.any():
            kept.append(ridge if varying.all() else ridge[varying])
    rounding = 32 * UNIT * (float(counts @ np.log(counts + 2)) + abs(log_constant))
    return RidgeSum(tuple(kept), log_constant, dimension, rounding)


def binomial_likelihood(design: Floats, offset: Floats, successes: Floats, trials: Floats, link: str) -> RidgeSum:
    """The binomial likelihood under the logit or the probit link."""
    failures = trials - successes
    mixed = (successes > 0) & (failures > 0)
    log_constant = -float((np.log1p(trials[mixed]) + betaln(successes[mixed] + 1, failures[mixed] + 1)).sum())
    design, offset, successes, failures = _merge(design, offset, successes, failures)
    if link == "probit":
        untilted = np.zeros_like(offset)
        ridges = [
            _ridge(Probit(), successes > 0, design, offset, successes, untilted),
            _ridge(Probit(), failures > 0, -design, -offset, failures, untilted),
        ]
        return _sum(ridges, log_constant, successes + failures)
    # Counting the rarer outcome keeps well-predicted rows free of cancellation.
    sign = np.where(successes > failures, -1.0, 1.0)
    design *= sign[:, None]
    trials, rarer = successes + failures, np.minimum(successes, failures)
    return _sum([_ridge(Softplus(), trials > 0, design, sign * offset, trials, rarer)], log_constant, trials)


def poisson_likelihood(design: Floats, offset: Floats, counts: Floats) -> RidgeSum:
    """The Poisson likelihood under the log link."""
    log_constant = -float(gammaln(counts + 1).sum())
    design, offset, counts, copies = _merge(design, offset, counts, np.ones_like(counts))
    log_rate = np.log(np.maximum(counts, 1) / copies)
    log_constant += float((counts * (log_rate - 1)).sum())
    ridges = [
        _ridge(CentredExponential(), counts > 0, design, offset - log_rate, counts, counts),
        _ridge(Exponential(), counts == 0, design, offset, copies, counts),
    ]
    return _sum(ridges, log_constant, counts)
