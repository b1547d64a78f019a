"""Compare a reading with the model's own code, at some of the draws and far into the tails."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from montecert.certificate import Hypothesis, Status
from montecert.errors import NoExactRouteError
from montecert.models import (
    BoundedDensity,
    GaussianModel,
    GroupedModel,
    NegativeBinomialModel,
    RidgeSum,
    ScalePrior,
    Target,
)
from montecert.rounding import MOST_ROUNDING, Floats
from montecert.structure._readings import Reading
from montecert.structure._scales import log_normaliser

READ = Hypothesis("the model's code, read in real arithmetic, has this form, and its values agree", Status.CHECKED)
_DEPARTURE = "from its meaning in real arithmetic, as when a formula overflows or loses its digits"
# The number of points in the tails, and the most that one is stretched.
_FAR, _FARTHEST = 128, 1e6
# The share of its fall by which a log density may err there. log(1 - p) errs by 2% just before it becomes infinite.
_COARSE = 0.1
# The fall below which a tail holds too little to miss.
_FAINT = 8.0


def _normal(values: Floats, scales: Floats | float) -> Floats:
    return np.asarray(-((values / scales) ** 2 / 2 + np.log(scales) + math.log(2 * math.pi) / 2).sum(axis=0))


def _scale(prior: ScalePrior, scales: Floats) -> Floats:
    law, logs = prior.distribution, np.log(scales)
    return np.asarray(law.log_density(logs) - logs - log_normaliser(law))


def _counts(model: GroupedModel, predictors: Floats) -> Floats:
    counts = model.counts[:, None]
    if model.trials is None:
        return np.asarray(counts * predictors - np.exp(predictors) - special.gammaln(counts + 1))
    failures, link = model.trials[:, None] - counts, special.log_expit if model.link == "logit" else special.log_ndtr
    ways = -np.log1p(counts + failures) - special.betaln(counts + 1, failures + 1)
    return np.asarray(ways + counts * link(predictors) + failures * link(-predictors))


def _hierarchy(model: GaussianModel | GroupedModel | NegativeBinomialModel, points: Floats) -> Floats:
    """The log density, normalised as the routes normalise it."""
    start = len(model.priors)
    total: Floats = np.full(points.shape[1], model.log_constant)
    for prior, values in zip(model.priors, points, strict=False):
        if prior.law != "flat":
            total += prior.log_peak - prior.shape.value((values - prior.location) / prior.scale)
    predictors = model.design @ points[:start]
    if isinstance(model, NegativeBinomialModel):
        shapes, counts = points[-1], model.counts[:, None]
        odds = predictors + model.offset[:, None] - np.log(shapes)
        rows = counts * special.log_expit(odds) + shapes * special.log_expit(-odds)
        rows -= np.log(counts + shapes) + special.betaln(shapes, counts + 1)
        return np.asarray(total + rows.sum(axis=0) + _scale(model.shape_prior, shapes))
    terms = model.terms if isinstance(model, GaussianModel) else (model.term,)
    for term, scales in zip(terms, points[len(points) - len(terms) :], strict=True):
        effects, start = points[start : start + term.levels], start + term.levels
        predictors += term.values[:, None] * effects[term.index]
        total += _normal(effects, scales) + _scale(term.prior, scales)
    if isinstance(model, GroupedModel):
        return np.asarray(total + _counts(model, predictors + model.offset[:, None]).sum(axis=0))
    residuals = model.outcome[:, None] - predictors
    if model.noise is None:
        return total + _normal(residuals, 1.0)
    return total + _normal(residuals, points[start]) + _scale(model.noise, points[start])


def log_density(target: Target, points: Floats) -> Floats:
    """The log density of a target that has a structure, at each column."""
    if isinstance(target, RidgeSum):
        return target.log_constant - target.energy(points)
    assert not isinstance(target, BoundedDensity)
    return _hierarchy(target, points)


def _far_points(points: Floats, scales: int) -> Floats:
    """The points, with some or all coordinates stretched from their centre. The last `scales` are so on a log scale."""
    generator, first = np.random.default_rng(0), len(points) - scales
    free = np.vstack([points[:first], np.log(points[first:])])[:, np.arange(_FAR) % points.shape[1]]
    # One coordinate alone may cross a threshold that the priors of all the others would hide.
    chosen = generator.random(free.shape) < generator.choice([2 / (len(free) + 1), 0.5, 1.0], _FAR)
    stretches = _FARTHEST ** (np.linspace(0.0, 1.0, _FAR) ** 2)
    moves = chosen * (free - np.median(free, axis=1, keepdims=True)) * (stretches - 1)
    return np.vstack([free[:first] + moves[:first], np.exp(free[first:] + np.clip(moves[first:], -10, 10))])


def audit(
    reading: Reading, points: Floats, code: Callable[[Floats], Floats], read: Callable[[Floats], Floats]
) -> tuple[float, float]:
    """The log of the model's density over the target's, and a bound on its error. A varying ratio refutes the reading.

    `code` is the model's log density at its positions, and `read` is the target's at its `points`, which are typical.
    """

    def both(points: Floats) -> tuple[Floats, Floats]:
        positions, log_jacobian = reading.positions(points)
        return code(positions) + log_jacobian, read(points)

    own, meant = both(points)
    # NaN refutes nothing: 0 * log(1 - p) gives it wherever p rounds to 1. But most of the draws must be compared.
    if (defined := ~np.isnan(own)).mean() > 0.5:
        own, meant = own[defined], meant[defined]
    if not (spread := float(np.ptp(own - meant))) <= MOST_ROUNDING:
        raise NoExactRouteError(f"the model's own log density departs by {spread:.2g} {_DEPARTURE}")
    constant, level = float(np.median(own - meant)), np.median(own)
    own, meant = both(_far_points(points, len(reading.hierarchy.scales) if reading.hierarchy else 0))
    own, meant = own - level, meant + constant - level
    # Far out, code may round coarsely and then overflow. It may not hold mass that the reading lacks, nor lack any.
    allowed = 1 + _COARSE * np.abs(np.fmax(own, meant))
    above = np.isfinite(own) & (own > meant + allowed)
    below = (meant > -_FAINT) & (own < meant - allowed) & (np.isfinite(own) | reading.walled)
    if (above | below).any():
        raise NoExactRouteError(f"the tails of the model's own log density depart {_DEPARTURE}")
    return constant, 4 * spread
