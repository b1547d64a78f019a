"""A prior times a bounded likelihood, drawn from a defensive mixture of the proposal and that prior."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError
from montecert.importance._bounds import Bounds, finite
from montecert.importance._laws import Law
from montecert.importance._sources import Batch, LogFunction, Pointwise, Source, evaluated
from montecert.options import fraction
from montecert.rounding import FUNCTION_ERROR


@dataclass(frozen=True, eq=False)
class Tilted:
    """The target prior(x) exp(log_likelihood(x)), whose normalising constant is the evidence.

    Attributes:
        prior: A SciPy distribution.
        log_likelihood: A function of points along the first axis, with one number for each.
        log_likelihood_bound: A number that it never exceeds. This is declared, so the grade is `assumed`. Without it
            the function must be written in JAX, and interval arithmetic proves a bound on the prior's support.
        defensive: The share of draws that come from the prior. No weight passes the likelihood's bound over this
            share, and the cost factor is at most the proposal's own over the remaining share.
    """

    prior: Any
    log_likelihood: LogFunction
    _: KW_ONLY
    log_likelihood_bound: float | None = None
    defensive: float = 0.2


class Mixture(Source):
    """With no proposal, every draw comes from the prior."""

    def __init__(self, target: Tilted, proposal: Any) -> None:
        self._prior = prior = Law(target.prior, "prior")
        self._share, self._likelihood = fraction(target.defensive, "defensive"), target.log_likelihood
        self._proposal, hypotheses = None if proposal is None else Law(proposal, "proposal"), [prior.hypothesis]
        if not callable(self._likelihood):
            raise InputError(f"log_likelihood must be a function, not {type(self._likelihood).__name__}.")
        if law := self._proposal:
            prior.check_space(law)
            self.notes = ("The cost factor is that of the defensive mixture, not of the proposal alone.",)
            statement = f"{100 * self._share:.10g}% of the mixture that is drawn from is the prior"
            hypotheses += [law.hypothesis, Hypothesis(statement, Status.CHECKED)]
        if target.log_likelihood_bound is None:
            from montecert.importance._ceiling import proved_ceiling

            self._likelihood, self._ceiling, proof = proved_ceiling(self._likelihood, prior)
            hypotheses += proof
        else:
            self._likelihood = Pointwise(self._likelihood, "The log likelihood")
            self._ceiling = finite(target.log_likelihood_bound, "log_likelihood_bound")
            hypotheses.append(Hypothesis(f"the log likelihood never exceeds {self._ceiling:.15g}", Status.DECLARED))
        bound = self._ceiling - (math.log(self._share) if law else 0.0)
        self.bounds = Bounds(tuple(hypotheses), log_weight=bound, rounding=FUNCTION_ERROR * (abs(bound) + 1000))

    def draw(self, generator: np.random.Generator, count: int) -> Batch:
        prior, law = self._prior, self._proposal
        if law:
            defended = generator.random(count) < self._share
            parts = prior.draw(generator, int(defended.sum())), law.draw(generator, int((~defended).sum()))
            points = np.empty((count, *prior.shape), np.result_type(*parts))
            points[defended], points[~defended] = parts
            with np.errstate(invalid="ignore"):
                odds = law.log_density(points) - prior.log_density(points)
            if np.isnan(odds).any():
                raise InputError(f"The proposal over the prior is undefined at {points[np.argmax(np.isnan(odds))]}.")
            log_weights = -np.logaddexp(math.log(self._share), math.log1p(-self._share) + odds)
        else:
            points, log_weights = prior.draw(generator, count), np.zeros(count)
        # The likelihood need not be defined where the prior is zero.
        live = log_weights > -math.inf
        likelihoods = evaluated(self._likelihood, points[live], "The log likelihood")
        if (top := likelihoods.max(initial=-math.inf)) > self._ceiling + self.bounds.rounding:
            self.bounds.refute(f"A log likelihood of {top:.15g} refutes the bound of {self._ceiling:.15g}.")
        log_weights[live] += likelihoods
        return Batch(points, log_weights)
