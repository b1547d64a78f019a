"""For each family, a convex likelihood of the coefficients alone that is collinear or separated when the real one is.

It finds those faults, and says roughly where the coefficients lie. For binomial and Poisson outcomes it is exact.
"""

from dataclasses import dataclass

import numpy as np

from montecert.errors import InputError
from montecert.formulas import MOST_CELLS, Outcome
from montecert.models._likelihoods import assemble, binomial_likelihood, binomial_rows, poisson_likelihood
from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import Ridge
from montecert.models._shapes import CentredExponential
from montecert.rounding import Floats

_AMPLE_CELLS = 10_000_000


@dataclass(frozen=True)
class Likeness:
    """`data` is a likelihood, or for least squares a matrix whose last column is the outcome."""

    data: RidgeSum | Floats
    # Whether it has a row for each observation, and is right only up to a factor that their scatter gives.
    dispersed: bool = False
    separable: bool = True
    # If it leaves rows out, it cannot show that the whole table is collinear or separated.
    whole: bool = True
    # The weight that all its rows were divided by.
    mean_weight: float = 1.0


def _contrasts(design: Floats, offset: Floats, outcome: Outcome, link: str, *, whole: bool) -> Likeness:
    """An outcome with several levels as many binary ones: its level against each other, or against each threshold."""
    cuts, columns = len(outcome.levels) - 1, design.shape[1]
    cells = len(design) * cuts * (columns + cuts if outcome.ordered else columns * cuts)
    if whole and cells > MOST_CELLS:
        raise InputError("The model is too large to check that flat priors give a proper posterior. Use normal priors.")
    stride = 1 if whole else 1 + cells // _AMPLE_CELLS
    rows = np.repeat(np.argsort(outcome.values, kind="stable")[::stride], cuts)
    codes, turns = outcome.values[rows].astype(np.intp), np.arange(len(rows)) % cuts
    # Each observation is used several times.
    weights = outcome.copies[rows] * (2 * stride / (cuts + 1))
    if outcome.ordered:
        design, offset, successes = np.c_[np.eye(cuts)[turns], -design[rows, 1:]], -offset[rows], codes <= turns
    else:
        indicators = np.eye(cuts + 1)[:, 1:]
        signs = indicators[codes] - indicators[turns + (turns >= codes)]
        design = (design[rows, :, None] * signs[:, None]).reshape(len(rows), -1)
        offset, successes = offset[rows] * signs.sum(axis=1), np.ones(len(rows), bool)
    return Likeness(binomial_likelihood(design, offset, weights * successes, weights, link), whole=stride == 1)


def likeness_of(family: str, link: str, design: Floats, offset: Floats, outcome: Outcome, *, whole: bool) -> Likeness:
    """The family's likeness. Unless it must be `whole`, a very large one keeps only some rows."""
    values, copies = outcome.values, outcome.copies
    # The scatter is estimated for each row, so there the weights must average 1.
    mean_weight = float(copies.mean())
    shares = copies / mean_weight
    if link == "identity":
        return Likeness(
            np.c_[design, values - offset] / (outcome.noise / np.sqrt(shares))[:, None], mean_weight=mean_weight
        )
    if outcome.levels:
        return _contrasts(design, offset, outcome, link, whole=whole)
    if outcome.trials is not None:
        return Likeness(binomial_likelihood(design, offset, values, outcome.trials, link, copies=copies))
    if family == "poisson":
        return Likeness(poisson_likelihood(design, offset, values, copies))
    if family == "gamma":
        column = shares[:, None]
        pieces = [
            (shares > 0, Ridge(CentredExponential(), -np.ones_like(column), np.log(values)[:, None], column, column))
        ]
    else:
        # With alpha = 1, a negative binomial count is the number of successes before one failure.
        pieces = binomial_rows(shares * values, shares * (1 - values) if family == "beta" else shares, "logit")
    data = RidgeSum(tuple(assemble(pieces, design, offset)), 0.0, design.shape[1])
    return Likeness(data, dispersed=True, separable=family == "negative-binomial", mean_weight=mean_weight)
