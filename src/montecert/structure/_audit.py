"""Compare a reading with the model's own code, at some of the draws."""

import math

import numpy as np
from scipy import special

from montecert.certificate import Hypothesis, Status
from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel, GroupedModel, NegativeBinomialModel, RidgeSum, ScalePrior, Target
from montecert.rounding import MOST_ROUNDING, Floats
from montecert.structure._scales import log_normaliser

READ = Hypothesis("the model's code, read in real arithmetic, has this form, and its values agree", Status.CHECKED)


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


def audit(target: Target, points: Floats, own: Floats) -> tuple[float, float]:
    """The log of the model's density over the target's, and a bound on its error.

    `own` is the model's log density there, in the target's coordinates. A varying ratio refutes the reading.
    """
    if isinstance(target, RidgeSum):
        ratios = own + target.energy(points) - target.log_constant
    elif isinstance(target, GaussianModel | GroupedModel | NegativeBinomialModel):
        ratios = own - _hierarchy(target, points)
    else:
        ratios = np.where(np.isfinite(own), 0.0, np.nan)
    if not (spread := float(np.ptp(ratios))) <= MOST_ROUNDING:
        raise NoExactRouteError(
            f"the model's own log density departs by {spread:.2g} from its meaning in real arithmetic, "
            "as it does when a formula overflows or loses its digits"
        )
    return float(np.median(ratios)), 4 * spread
