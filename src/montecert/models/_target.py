"""A formula model in the form that the exact routes need, where it has one."""

from dataclasses import replace

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models import GaussianModel, GroupTerm, RidgeSum, Target
from montecert.models._parts import Parts
from montecert.rounding import Floats

_EXACT_FAMILIES = ("gaussian", "bernoulli", "binomial", "poisson")


def _gaussian(parts: Parts, columns: Floats) -> GaussianModel:
    """`columns` is the design and then the outcome, with each row divided by its known error."""
    errors, scales = parts.outcome.noise, parts.priors.scales
    terms = tuple(
        GroupTerm(codes, int(codes.max()) + 1, values / errors, scales[f"{name}_sigma"])
        for name, codes, values in zip(parts.effects, parts.rows.codes, parts.rows.values, strict=True)
    )
    priors = tuple(parts.priors.coefficients.values())
    return GaussianModel(
        columns[:, -1], columns[:, :-1], priors, terms, scales.get("sigma"), -float(np.log(errors).sum())
    )


def exact_target(parts: Parts) -> Target:
    """The posterior as a ridge sum, or as Gaussian given its variances."""
    if parts.family.name not in _EXACT_FAMILIES:
        raise NoExactRouteError(f"No exact route: the {parts.family.name} family has none.")
    data = parts.likeness.data
    if isinstance(data, RidgeSum):
        if parts.effects:
            raise NoExactRouteError(
                f"No exact route: the group term ({parts.effects[0]}) is covered only in the gaussian family."
            )
        prior = parts.coefficient_prior
        return replace(data, ridges=data.ridges + prior.ridges, log_constant=data.log_constant + prior.log_constant)
    for block in parts.blocks:
        if len(block.members) > 1:
            first, second = (parts.effects[at] for at in block.members[:2])
            raise NoExactRouteError(
                f"No exact route: the effects {first} and {second} have an unknown correlation "
                "(write || in place of | for independent ones)."
            )
    return _gaussian(parts, data)
