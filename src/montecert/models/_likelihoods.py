"""Count and binary likelihoods as ridge sums, with every normalising constant kept."""

from dataclasses import replace

import numpy as np
from scipy.special import betaln, gammaln

from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import Ridge
from montecert.models._rows import identical_rows
from montecert.models._shapes import CentredExponential, Exponential, Probit, Shape, Softplus
from montecert.rounding import UNIT, Floats, Mask

# Some rows, and their energy as a function of their own linear predictors: its design is a column of signs.
Piece = tuple[Mask, Ridge]


def merge_rows(design: Floats, offset: Floats, *counts: Floats) -> tuple[Floats, ...]:
    """Add up the counts of identical rows."""
    order, starts = identical_rows(design, offset)
    return design[order[starts]], offset[order[starts]], *(np.add.reduceat(count[order], starts) for count in counts)


def _piece(shape: Shape, rows: Mask, *columns: Floats | float) -> Piece:
    """The columns are the sign, offset, weight and tilt."""
    return rows, Ridge(shape, *(np.broadcast_to(column, rows.shape)[rows, None] for column in columns))


def assemble(pieces: list[Piece], design: Floats, offset: Floats) -> list[Ridge]:
    """The pieces as functions of the coefficients."""
    return [
        replace(ridge, design=ridge.design * design[rows], offset=ridge.offset + ridge.design * offset[rows, None])
        for rows, ridge in pieces
    ]


def sum_rows(ridges: list[Ridge], log_constant: float, counts: Floats) -> RidgeSum:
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


def binomial_rows(successes: Floats, failures: Floats, link: str) -> list[Piece]:
    """The binomial energy under the logit or the probit link."""
    if link == "probit":
        return [
            _piece(Probit(), successes > 0, 1.0, 0.0, successes, 0.0),
            _piece(Probit(), failures > 0, -1.0, 0.0, failures, 0.0),
        ]
    # Counting the rarer outcome keeps well-predicted rows free of cancellation.
    sign, trials = np.where(successes > failures, -1.0, 1.0), successes + failures
    return [_piece(Softplus(), trials > 0, sign, 0.0, trials, np.minimum(successes, failures))]


def binomial_constants(successes: Floats, trials: Floats) -> Floats:
    """Each row's log likelihood plus its energy."""
    constants, mixed = np.zeros_like(trials), (successes > 0) & (successes < trials)
    constants[mixed] = -np.log1p(trials[mixed]) - betaln(successes[mixed] + 1, (trials - successes)[mixed] + 1)
    return constants


def binomial_likelihood(
    design: Floats, offset: Floats, successes: Floats, trials: Floats, link: str, *, copies: Floats | float = 1.0
) -> RidgeSum:
    """The binomial likelihood of the coefficients, where each row counts `copies` times."""
    log_constant = float((copies * binomial_constants(successes, trials)).sum())
    design, offset, successes, failures = merge_rows(design, offset, copies * successes, copies * (trials - successes))
    return sum_rows(
        assemble(binomial_rows(successes, failures, link), design, offset), log_constant, successes + failures
    )


def _log_rates(counts: Floats, copies: Floats) -> Floats:
    return np.asarray(np.log(np.where(counts > 0, counts, 1) / copies))


def poisson_rows(counts: Floats, copies: Floats) -> list[Piece]:
    """The Poisson energy under the log link, where each count is the total of `copies` rows."""
    return [
        _piece(CentredExponential(), counts > 0, 1.0, -_log_rates(counts, copies), counts, counts),
        _piece(Exponential(), counts == 0, 1.0, 0.0, copies, 0.0),
    ]


def poisson_constants(counts: Floats, copies: Floats) -> Floats:
    """Each row's log likelihood plus its energy, before the log factorials of its copies are taken off."""
    return counts * (_log_rates(counts, copies) - 1)


def poisson_likelihood(design: Floats, offset: Floats, counts: Floats, copies: Floats | float = 1.0) -> RidgeSum:
    """The Poisson likelihood of the coefficients, where each row counts `copies` times."""
    copies = np.broadcast_to(copies, counts.shape)
    log_constant = -float((copies * gammaln(counts + 1)).sum())
    design, offset, counts, copies = merge_rows(design, offset, copies * counts, copies)
    log_constant += float(poisson_constants(counts, copies).sum())
    return sum_rows(assemble(poisson_rows(counts, copies), design, offset), log_constant, counts)
