"""A formula model in the form that the exact routes need, where it has one."""

import math
from typing import Literal, cast

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel, GroupedModel, GroupTerm, NegativeBinomialModel, RidgeSum, Target
from montecert.models._parts import Parts
from montecert.rounding import Floats

_EXACT_FAMILIES = ("gaussian", "bernoulli", "binomial", "poisson", "negative-binomial")


def _terms(parts: Parts, factors: Floats | float = 1.0) -> tuple[GroupTerm, ...]:
    return tuple(
        GroupTerm(codes, int(codes.max()) + 1, values * factors, parts.priors.scales[f"{name}_sigma"])
        for name, codes, values in zip(parts.effects, parts.rows.codes, parts.rows.values, strict=True)
    )


def _gaussian(parts: Parts, columns: Floats) -> GaussianModel:
    """`columns` is the likeness: the design and then the outcome, with each row scaled by its error and weight."""
    outcome, priors = parts.outcome, tuple(parts.priors.coefficients.values())
    if outcome.weights is not None:
        columns = columns * math.sqrt(parts.likeness.mean_weight)
    return GaussianModel(
        outcome=columns[:, -1],
        design=columns[:, :-1],
        priors=priors,
        terms=_terms(parts, np.sqrt(outcome.copies) / outcome.noise),
        noise=parts.priors.scales.get("sigma"),
        log_constant=-float(outcome.copies @ np.log(outcome.noise)),
        total_weight=float(outcome.copies.sum()),
    )


def _counts(parts: Parts, likelihood: RidgeSum) -> Target:
    """`likelihood` is right for binomial and Poisson outcomes without group terms."""
    outcome, rows, priors = parts.outcome, parts.rows, tuple(parts.priors.coefficients.values())
    if len(parts.priors.scales) > 1:
        raise NoExactRouteError(
            f"No exact route: the model has {len(parts.priors.scales)} unknown scales or shapes "
            f"({', '.join(parts.priors.scales)}), and outside the gaussian family exact sampling covers one."
        )
    if parts.family.name == "negative-binomial":
        shape = parts.priors.scales["alpha"]
        return NegativeBinomialModel(outcome.values, rows.design, rows.offset, priors, shape, copies=outcome.copies)
    if parts.effects:
        link = cast(Literal["logit", "probit", "log"], parts.link)
        return GroupedModel(
            link,
            outcome.values,
            outcome.trials,
            rows.design,
            rows.offset,
            priors,
            _terms(parts)[0],
            copies=outcome.copies,
        )
    return likelihood.times(parts.coefficient_prior)


def exact_target(parts: Parts) -> Target:
    """The posterior as a ridge sum, or as one given a scale or shape, or as Gaussian given its variances."""
    if parts.family.name not in _EXACT_FAMILIES:
        raise NoExactRouteError(f"No exact route: the {parts.family.name} family has none.")
    if parts.outcome.censoring is not None:
        raise NoExactRouteError("No exact route: some outcomes are censored.")
    data = parts.likeness.data
    if isinstance(data, RidgeSum):
        return _counts(parts, data)
    for block in parts.blocks:
        if len(block.members) > 1:
            first, second = (parts.effects[at] for at in block.members[:2])
            raise NoExactRouteError(
                f"No exact route: the effects {first} and {second} have an unknown correlation "
                "(write || in place of | for independent ones)."
            )
    return _gaussian(parts, data)
