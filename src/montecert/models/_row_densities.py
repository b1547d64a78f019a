"""Each family's log density of one row, in JAX, given the linear predictor."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import gammaln

from montecert.formulas import Outcome
from montecert.models._arrays import Values
from montecert.models._likelihoods import Piece, binomial_constants, binomial_rows, poisson_constants, poisson_rows
from montecert.models._shapes import Probit, Softplus, Square, StudentLog
from montecert.models._special import LOG_ROOT_TAU, log_beta
from montecert.models._stirling import stirling_error
from montecert.rounding import Floats

# The family's own parameters by name, and the thresholds of an ordinal one.
Own = Mapping[str, Values]
# Stands for the infinite thresholds at both ends, which would make gradients undefined.
_FAR = 1e9


def _from_pieces(pieces: list[Piece], constants: Floats, predictor: Values) -> Values:
    total = jnp.asarray(constants)
    for rows, ridge in pieces:
        index = np.flatnonzero(rows)
        total = total.at[index].add(-ridge.value(ridge.design * predictor[index, None])[:, 0])
    return total


def _binomial(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    assert outcome.trials is not None
    pieces = binomial_rows(outcome.values, outcome.trials - outcome.values, link)
    return _from_pieces(pieces, binomial_constants(outcome.values, outcome.trials), predictor)


def _poisson(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    counts, copies = outcome.values, np.ones_like(outcome.values)
    constants = poisson_constants(counts, copies) - gammaln(counts + 1)
    return _from_pieces(poisson_rows(counts, copies), constants, predictor)


def _gaussian(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    scale = own.get("sigma", outcome.noise)
    return -Square().value((predictor - outcome.values) / scale) - jnp.log(scale) - LOG_ROOT_TAU


def _student(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    scale, freedom = own["sigma"], own["nu"]
    constant = jnp.log(scale * jnp.sqrt(freedom)) + log_beta(np.float64(0.5), freedom / 2)
    return -StudentLog(freedom).value((predictor - outcome.values) * (1 / scale)) - constant


def negative_binomial_energy(counts: Floats, failures: Values, log_odds: Values) -> Values:
    """-counts log p - failures log(1 - p). No large terms cancel, whichever of the two is the larger."""
    positive = log_odds > 0
    size = jnp.where(positive, log_odds, -log_odds)
    return jnp.where(positive, failures, counts) * size + (counts + failures) * jnp.log1p(jnp.exp(-size))


def negative_binomial_constants(counts: Floats, alpha: Values) -> Values:
    """The log of the binomial coefficient, for positive counts."""
    return -log_beta(counts, alpha) - np.log(counts)


def _negative_binomial(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    counts, alpha = outcome.values, own["alpha"]
    constants = (counts > 0) * negative_binomial_constants(np.maximum(counts, 1), alpha)
    return constants - negative_binomial_energy(counts, alpha, predictor - jnp.log(alpha))


def _gamma(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    alpha, logs = own["alpha"], np.log(outcome.values)
    excess = logs - predictor
    constant = jnp.log(alpha) / 2 - stirling_error(alpha)
    return constant - alpha * (jnp.expm1(excess) - excess) - (logs + LOG_ROOT_TAU)


def _beta(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    kappa = own["kappa"]
    logs = np.stack([np.log(outcome.values), np.log1p(-outcome.values)])
    # Stirling's formula takes the large terms out of the log gamma functions before they can cancel.
    log_means = -Softplus().value(np.array([[-1.0], [1.0]]) * predictor)
    shapes = kappa * jnp.exp(log_means)
    sides = shapes * (logs - log_means) + log_means / 2 - stirling_error(shapes)
    return sides[0] + sides[1] + (jnp.log(kappa) / 2 + stirling_error(kappa)) - (logs.sum(axis=0) + LOG_ROOT_TAU)


def _indicators(outcome: Outcome) -> Floats:
    """A row for each level. A product with it has a far cheaper gradient than indexing has."""
    return np.asarray(np.arange(len(outcome.levels))[:, None] == outcome.values, dtype=np.float64)


def _categorical(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    top = jnp.maximum(lax.stop_gradient(predictor).max(axis=0), 0.0)
    total = jnp.exp(-top) + jnp.exp(predictor - top).sum(axis=0)
    return (_indicators(outcome)[1:] * predictor).sum(axis=0) - top - jnp.log(total)


def _ordinal(outcome: Outcome, link: str, predictor: Values, own: Own) -> Values:
    cuts, indicators = jnp.concatenate([np.array([-_FAR]), own["threshold"], np.array([_FAR])]), _indicators(outcome)
    lower, upper = cuts[:-1] @ indicators - predictor, cuts[1:] @ indicators - predictor
    if link == "logit":
        # For the logistic law, F(u) - F(l) = F(u) F(-l) (1 - exp(l - u)).
        widths, shape = jnp.log(-jnp.expm1(cuts[:-1] - cuts[1:])), Softplus().coarse
        return widths @ indicators - shape.value(-upper) - shape.value(lower)
    # The left tail keeps its digits, so an interval on the right is reflected.
    right = lower + upper > 0
    near, far = Probit().value(jnp.where(right, -lower, upper)), Probit().value(jnp.where(right, -upper, lower))
    return jnp.log(-jnp.expm1(near - far)) - near


ROW_DENSITIES: dict[str, Callable[[Outcome, str, Values, Own], Values]] = {
    "gaussian": _gaussian,
    "bernoulli": _binomial,
    "binomial": _binomial,
    "poisson": _poisson,
    "negative-binomial": _negative_binomial,
    "student-t": _student,
    "gamma": _gamma,
    "beta": _beta,
    "categorical": _categorical,
    "ordinal": _ordinal,
}
