"""What can be read from a NumPyro distribution: its mask, its constraints and the form of its prior."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from operator import and_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from numpyro import distributions
from numpyro.distributions import constraints

from montecert.densities._ideal import binomial, failures_before
from montecert.densities.sites import Keep, Prior

_WRAPPERS = (distributions.ExpandedDistribution, distributions.Independent, distributions.MaskedDistribution)
_SHIFTED = (
    distributions.Normal,
    distributions.StudentT,
    distributions.Cauchy,
    distributions.Laplace,
    distributions.Logistic,
    distributions.LogNormal,
)
# Breaking one of these already makes the density NaN or zero, and checking it costs a pass over the rows or a
# factorisation.
_SELF_EVIDENT = (constraints.real, constraints.positive_definite, constraints.lower_cholesky, constraints.corr_matrix)


def masks_of(law: Any) -> list[Any]:
    """The masks among the distribution's wrappers, each shaped to broadcast against a value."""
    masks = []
    while isinstance(law, _WRAPPERS):
        if isinstance(law, distributions.MaskedDistribution):
            mask = law._mask if isinstance(law._mask, Tracer) else np.asarray(law._mask)
            masks.append(mask.reshape(mask.shape + (1,) * law.event_dim))
        law = law.base_dist
    return masks


def unwrapped(law: Any) -> tuple[Any, Any]:
    """The distribution inside any wrappers, and which entries of a value count: None if all do."""
    masks = masks_of(law)
    while isinstance(law, _WRAPPERS):
        law = law.base_dist
    return law, reduce(and_, masks) if masks else None


def ideal_law(base: Any) -> Callable[[Any], Any] | None:
    """The mathematical log probability, for a law whose own code hides its form."""
    if type(base) in (distributions.BernoulliProbs, distributions.BinomialProbs):
        return lambda value: binomial(value, base.probs, getattr(base, "total_count", 1))
    if type(base) in (distributions.GammaPoisson, distributions.NegativeBinomial2):
        return lambda value: failures_before(value, lax.logistic(jnp.log(base.rate)), base.concentration)
    if type(base) is distributions.NegativeBinomialLogits:
        return lambda value: failures_before(value, jax.nn.sigmoid(-base.logits), base.total_count)
    return None


def unchecked(law: Any, *, masked: bool = True, ideal: bool = False) -> Any:
    """A copy that does not check its value against its support, which need not be done at every position."""
    if isinstance(law, distributions.MaskedDistribution) and not masked:
        return unchecked(law.base_dist, masked=False)
    law = copy(law)
    law._validate_args = False
    if isinstance(law, _WRAPPERS):
        law.base_dist = unchecked(law.base_dist, masked=masked, ideal=ideal)
    elif ideal and (log_probability := ideal_law(law)):
        law.log_prob = log_probability
    return law


def excused(valid: Any, base: Any, counted: Any) -> Any:
    """`valid`, which has an entry for each event of `base`, with the masked events passed."""
    return valid if counted is None else valid | ~counted.reshape(counted.shape[: counted.ndim - base.event_dim])


def parameter_conditions(base: Any, counted: Any) -> Iterator[Any]:
    """Arrays that are true where the distribution's parameters are valid."""
    for name, parameter in base.get_args().items():
        constraint = base.arg_constraints[name]
        if parameter is None or constraints.is_dependent(constraint):
            continue
        if any(getattr(constraint, "base_constraint", constraint) is other for other in _SELF_EVIDENT):
            continue
        valid = constraint(parameter if isinstance(parameter, Tracer) else np.asarray(parameter))
        if counted is None or constraint.event_dim >= base.event_dim:
            yield excused(valid, base, counted)
    if counted is None:
        # Mixtures, truncations and transformed distributions hold others.
        for held in vars(base).values():
            for part in held if isinstance(held, list | tuple) else [held]:
                if isinstance(part, distributions.Distribution):
                    yield from parameter_conditions(*unwrapped(part))


def prior_of(base: Any, keep: Keep) -> Prior | None:
    """The prior in unconstrained coordinates, if it has one of the forms that make a layer."""
    if type(base) in _SHIFTED:
        return Prior("shifted", keep(base.loc), keep(base.scale))
    if type(base) is distributions.ZeroSumNormal:
        return Prior("shifted", keep(0.0), keep(base.scale))
    if type(base) in (distributions.HalfNormal, distributions.HalfCauchy):
        return Prior("stretched", keep(0.0), keep(base.scale))
    if type(base) in (distributions.Exponential, distributions.Gamma):
        return Prior("stretched", keep(0.0), keep(jnp.reciprocal(base.rate))) if isinstance(base.rate, Tracer) else None
    if type(base) in (distributions.MultivariateNormal, distributions.MultivariateStudentT):
        return Prior("correlated", keep(base.loc), keep(base.scale_tril))
    return None
