"""PAC-Bayes and hold-out bounds, as numbers and as certificates. Each is rounded up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.special import rel_entr

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.confidence import inverse_divergence, proportion_interval
from montecert.errors import InputError
from montecert.options import chosen, fraction, positive, whole
from montecert.rounding import FUNCTION_ERROR, Floats

UP = 1 + FUNCTION_ERROR
INDEPENDENT_ROWS = Hypothesis("the rows are i.i.d. draws from the law that new rows will follow", Status.DECLARED)
COVERS = {
    "average": "the posterior's average risk, with a fresh draw for each prediction",
    "draw": "the risk of one drawn model",
}
_THEOREMS = {
    "kl": "the PAC-Bayes kl bound, with Maurer's exact constant",
    "linear": "the linear PAC-Bayes bound",
    "grid": "the linear PAC-Bayes bound",
    "catoni": "Catoni's PAC-Bayes bound",
}
# The share of the allowed failure that goes to estimating the empirical risk from draws.
_MONTE_CARLO_SHARE = 0.2


@cache
def maurer_constant(examples: int) -> float:
    """At least E exp(m kl(r, R)), which for a 0-1 loss is the sum over k of m! / ((m - k)! m^k)."""
    if examples > 10**8:
        # Term k is at most exp(-(k - 1)^2 / 2m).
        return UP * (2 + math.sqrt(math.pi * examples / 2))
    terms = np.cumprod(1 - np.arange(min(examples, 12 * math.isqrt(examples))) / examples)
    # The allowance covers rounding and the terms left out, which are below 1e-30 each.
    return (1 + float(terms.sum())) * (1 + 1e-10)


@dataclass(frozen=True)
class Form:
    """A PAC-Bayes inequality for a loss in [0, 1], with all that must be fixed before the rows are seen."""

    method: str
    examples: int
    miss: float
    # The values of lambda, which share `miss`.
    temperatures: tuple[float, ...]

    @classmethod
    def checked(cls, method: str, examples: int, miss: float, temperatures: object, loss_bound: float) -> Self:
        """The form that a user's options name. Their lambda applies to the loss on its own scale."""
        chosen(method, "method", _THEOREMS)
        if temperatures is None:
            defaults = {
                "kl": [],
                "linear": [5 * math.sqrt(examples)],
                "grid": [2.0**power for power in range(2, (4 * examples - 1).bit_length() + 1)],
                "catoni": [float(examples)],
            }
            return cls(method, examples, miss, tuple(defaults[method]))
        if method == "kl":
            raise InputError("The kl form has no inverse_temperature. Name the method 'linear', 'grid' or 'catoni'.")
        values = np.asarray(temperatures, dtype=object).ravel().tolist() or [temperatures]
        scaled = (positive(positive(one, "inverse_temperature") * loss_bound, "inverse_temperature") for one in values)
        return cls(method, examples, miss, tuple(scaled))

    @property
    def theorem(self) -> str:
        """The inequality's name."""
        grid = f", at the best of {len(self.temperatures)} values of lambda" if len(self.temperatures) > 1 else ""
        return _THEOREMS[self.method] + grid

    @property
    def price(self) -> float:
        """What is added to the divergence, in nats."""
        factor = maurer_constant(self.examples) if self.method == "kl" else len(self.temperatures)
        return math.log(factor) - math.log(self.miss)

    def upper(self, risk: float, divergence: float) -> float:
        """The bound on the true risk. `divergence` is a KL divergence, or the log density ratio at a drawn model."""
        cost = UP * (max(divergence, 0.0) + self.price)
        if self.method == "kl":
            return inverse_divergence(risk, cost / self.examples)
        bounds = []
        for temperature in self.temperatures:
            rate = temperature / self.examples
            if self.method != "catoni":
                bounds.append(risk + rate / 8 + cost / temperature)
            elif rate > 1e-300:
                bounds.append(math.expm1(-rate * risk - cost / self.examples) / math.expm1(-rate))
        return min(1.0, UP * min(bounds, default=1.0))


def mean_above(losses: Floats) -> float:
    """A number at least the mean of losses in [0, 1]."""
    return min(1.0, UP * math.fsum(losses.tolist()) / len(losses))


def moved(upper: float, observed: float, higher: float) -> float:
    """The bound for a higher empirical risk, with the same margin in the divergence of Bernoulli laws."""
    if upper >= 1:
        return upper
    margin = float(rel_entr(observed, upper) + rel_entr(1 - observed, 1 - upper))
    return max(upper, inverse_divergence(min(higher, 1.0), max(margin, 0.0)))


def hold_out_upper(losses: Floats, miss: float, *, binary: bool) -> float:
    """The bound on the risk of one model from rows that it never saw. `binary` says that any loss is 0 or 1."""
    if binary:
        return proportion_interval(int(losses.sum()), len(losses), 2 * miss)[1]
    return inverse_divergence(mean_above(losses), -UP * math.log(miss) / len(losses))


def hold_out_theorem(*, binary: bool) -> str:
    """The name of that bound."""
    return "the exact binomial (Clopper-Pearson) bound" if binary else "Hoeffding's kl bound"


def rescaled(upper: float, loss_bound: float) -> float:
    """A bound for the loss over `loss_bound`, as one for the loss."""
    return upper if loss_bound == 1 else min(loss_bound, UP * upper * loss_bound)


def loss_range(loss_bound: float) -> Hypothesis:
    """No sample shows that a loss is bounded."""
    return Hypothesis(f"the loss lies in [0, {loss_bound:g}] on every possible row", Status.DECLARED)


def _real(value: object, role: str, low: float, high: float) -> float:
    array = np.asarray(value, dtype=object if isinstance(value, Sequence) else None)
    if array.shape or array.dtype.kind not in "iuf" or not low <= float(array) <= high:
        raise InputError(f"{role} must be one number from {low:g} to {high:g}, not {value!r}.")
    return float(array)


def bound(
    empirical_risk: float,
    kl: float,
    examples: int,
    *,
    confidence: float = 0.95,
    method: str = "kl",
    inverse_temperature: float | Sequence[float] | None = None,
    loss_bound: float = 1.0,
    draws: int | None = None,
    covers: str = "average",
) -> Certificate:
    """A PAC-Bayes certificate for the risk on new rows, from numbers that you computed.

    The rows must be i.i.d., and the prior and every option must have been chosen without them. The posterior may
    depend on the rows in any way.

    Args:
        empirical_risk: The mean loss on the rows.
        kl: KL(posterior || prior) in nats. Infinity gives the vacuous bound.
        examples: The number of rows, m.
        confidence: The chance, over the rows and any draws, that the bound holds.
        method: "kl" with Maurer's constant, "linear" for a fixed lambda, "grid" for the linear bound at the best of
            the powers of two from 4 to 4m, or "catoni".
        inverse_temperature: Lambda, or several values, which then share the confidence. Catoni's constant is
            lambda `loss_bound` / m, and 1 by default. The linear bound has 5 sqrt(m) / `loss_bound` by default.
        loss_bound: The loss lies in [0, `loss_bound`].
        draws: If `empirical_risk` is a mean over this many independent draws of the posterior, their error is added.
        covers: "average" bounds the posterior's average risk. "draw" bounds the risk of one model drawn from it once;
            `empirical_risk` is then that model's, and `kl` is the log of posterior over prior density at it.

    Raises:
        InputError: A number is out of range, or lambda is the optimum for this `kl`, and so depends on the rows.
    """
    chosen(covers, "kind of cover", COVERS)
    loss_bound, confidence = positive(loss_bound, "loss_bound"), fraction(confidence, "confidence")
    risk = _real(empirical_risk, "empirical_risk", 0, loss_bound)
    kl = _real(kl, "kl", -math.inf if covers == "draw" else 0, math.inf)
    examples, miss = whole(examples, "examples", 1), (1 - confidence) / UP
    risk = risk if loss_bound == 1 else min(1.0, UP * risk / loss_bound)
    hypotheses = [
        INDEPENDENT_ROWS,
        loss_range(loss_bound),
        Hypothesis("the prior, any preprocessing and the bound's options were chosen without them", Status.DECLARED),
    ]
    if covers == "draw":
        hypotheses.append(Hypothesis("the model was drawn once, after the posterior was fixed", Status.DECLARED))
    if draws is not None:
        if covers == "draw":
            raise InputError("draws applies to the posterior's average risk. One drawn model has no Monte Carlo error.")
        draws = whole(draws, "draws", 1)
        risk = inverse_divergence(risk, -UP * math.log(_MONTE_CARLO_SHARE * miss) / draws)
        miss *= 1 - _MONTE_CARLO_SHARE
        statement = (
            f"the {draws:,} draws are independent, and were made after the posterior and their number were fixed"
        )
        hypotheses.append(Hypothesis(statement, Status.DECLARED))
    form = Form.checked(method, examples, miss, inverse_temperature, loss_bound)
    optimum = math.sqrt(8 * examples * (max(kl, 0) - math.log(miss)))
    tuned = inverse_temperature is not None and any(math.isclose(one, optimum) for one in form.temperatures)
    if tuned and kl > 0 and method != "catoni":
        raise InputError(
            "inverse_temperature is the optimum for this kl, so it depends on the rows and the theorem does not apply. "
            "Fix it beforehand, or use the method 'grid' or 'kl'."
        )
    theorem = f"{form.theorem}{' and a Monte Carlo term' if draws else ''}. It covers {COVERS[covers]}"
    return Certificate("risk", 0, rescaled(form.upper(risk, kl), loss_bound), confidence, theorem, tuple(hypotheses))
