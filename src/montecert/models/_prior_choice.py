"""Match a user's priors to parameters, and fill the gaps with defaults on the data's scale."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import logit, logsumexp

from montecert.errors import InputError, suggestion
from montecert.formulas import INTERVAL, NONE, Design, Outcome
from montecert.models._families import Family
from montecert.models._identification import Estimates
from montecert.models._layout import coefficient_names
from montecert.models._priors import (
    CoefficientPrior,
    CorrelationPrior,
    ScalePrior,
    parse_coefficient_prior,
    parse_correlation_prior,
    parse_scale_prior,
)
from montecert.rounding import Floats

_WIDTH = 2.5
_LEAST_BOUNDED_SHARE = 0.05


def _short(value: float, unit: float) -> float:
    """The value to four digits of `unit`, so that the printed prior is the applied one."""
    return round(float(value), 3 - math.floor(math.log10(unit)))


def _mean(values: Floats, weights: Floats | None) -> float:
    return float(np.average(values, weights=weights))


def root_mean_square(values: Floats, weights: Floats | None = None) -> float:
    """The typical size of the values."""
    return math.sqrt(_mean(values * values, weights))


def _median(values: Floats, weights: Floats) -> float:
    low, high = (np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1))
    return float(low - high) / 2


def _deviation(values: Floats, weights: Floats | None) -> float:
    """The standard deviation; for a constant, its size, or else 1."""
    if values.min() == values.max():
        return abs(float(values[0])) or 1.0
    return root_mean_square(values - _mean(values, weights), weights)


def _outcome_scale(outcome: Outcome, offset: Floats, family: str, link: str) -> tuple[float, float]:
    """Where the linear predictor roughly lies, and how widely it may vary."""
    values, weights, copies = outcome.values, outcome.weights, outcome.copies
    if family == "gamma":
        return float(logsumexp(np.log(values) - offset, b=weights)) - math.log(copies.sum()), 1.0
    if family == "beta":
        return float(logit(_mean(values, weights))) - _mean(offset, weights), 1.0
    if outcome.ordered:
        return _mean(offset, weights), 1.0
    if link == "log":
        return math.log(copies @ values + min(0.5, copies.mean() / 2)) - float(logsumexp(offset, b=weights)), 1.0
    if link != "identity":
        return 0.0 - _mean(offset, weights), 1.0
    unit = max(_deviation(values - offset, weights), 0.0 if outcome.errors is None else _median(outcome.errors, copies))
    if outcome.censoring is not None:
        # Values that are cut off at a limit scatter less than the true ones.
        unit /= max(
            _LEAST_BOUNDED_SHARE, _mean(np.isin(outcome.censoring, (NONE, INTERVAL)).astype(np.float64), weights)
        )
    return _mean(values - offset, weights), unit


def _half_normal(size: float) -> ScalePrior:
    return ScalePrior("half-normal", (_short(_WIDTH * size, _WIDTH * size),))


def _own_default(name: str, outcome: Outcome, unit: float) -> ScalePrior:
    """The default prior of one of a family's own parameters."""
    if name == "sigma":
        return _half_normal(unit)
    if name == "nu":
        return ScalePrior("gamma", (2.0, 0.1))
    # A precision can have any magnitude. The outcome's moments give about the least that is plausible.
    mean, deviation = _mean(outcome.values, outcome.weights), _deviation(outcome.values, outcome.weights)
    precision = mean / deviation * (1 - mean if name == "kappa" else mean) / deviation
    return ScalePrior("log-normal", (round(math.log1p(precision), 2), 3.0))


class PriorChoice:
    """The prior of each parameter. Those that are `centred` are intercepts, and apply at the predictors' means."""

    def __init__(
        self, given: Mapping[str, str] | None, design: Design, outcome: Outcome, family: Family, link: str
    ) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError("priors must map names to text, like {'sigma': 'half-normal(5)'}.")
        given, self._censored = given or {}, outcome.censoring is not None
        location, unit = _outcome_scale(outcome, design.offset, family.name, link)
        # With no intercept, the other terms must carry the outcome's level too.
        self.unit = unit if design.has_intercept else math.hypot(unit, location)
        self.own = family.parameters if outcome.errors is None else ()
        self.scales = {name: _own_default(name, outcome, self.unit) for name in self.own}
        for one in design.groupings:
            size = root_mean_square(one.values, outcome.weights) or 1.0
            self.scales[f"{one.name}_sigma"] = _half_normal(self.unit / size)
        self.correlations = {
            block.correlation: CorrelationPrior("lkj", (2.0,)) for block in design.blocks if len(block.members) > 1
        }
        others = [*self.scales, *self.correlations]
        columns = coefficient_names(design, outcome)
        # The names that can give a coefficient its prior, the most specific first.
        keys = {str(one): [str(one), str(design.coefficients[at]), one.term] for one, at in columns}
        if outcome.ordered:
            keys = {name: names[::2] for name, names in keys.items()}
        known = dict.fromkeys([*(name for names in keys.values() for name in names), *others])
        for name in given:
            if name not in known and name != "*":
                raise InputError(
                    f"There is a prior for {name!r}, but no parameter that takes one has that name. "
                    f"{suggestion(f'{name}_sigma' if f'{name}_sigma' in known else str(name), known)}"
                )
        self.scales |= {name: parse_scale_prior(given[name], name) for name in self.scales if name in given}
        self.correlations |= {
            name: parse_correlation_prior(given[name], name) for name in self.correlations if name in given
        }
        parsed = {name: parse_coefficient_prior(text, name) for name, text in given.items() if name not in others}
        self.defaults: list[str] = []
        self.coefficients: dict[str, CoefficientPrior] = {}
        intercepts = [str(one) for one, at in columns if design.has_intercept and at == 0]
        for coefficient, at in columns:
            name = str(coefficient)
            if chosen := [key for key in (*keys[name], "*") if key in parsed]:
                self.coefficients[name] = parsed[chosen[0]]
                continue
            middle = _short(location, self.unit) if name in intercepts else 0.0
            width = _WIDTH * self.unit / _deviation(design.matrix[:, at], outcome.weights)
            self.coefficients[name] = CoefficientPrior("normal", (middle, _short(width, width)))
            self.defaults.append(name)
        self.centred = [name for name in intercepts if name in self.defaults and len(design.coefficients) > 1]
        if self.centred and self.centred != intercepts:
            raise InputError(
                f"Give a prior for {self.centred[0]!r} too, or for none of {columns[0][0].term!r}: "
                "yours apply where the predictors are zero, and the defaults at their means."
            )
        self.defaults += [name for name in others if name not in given]
        # With nu free to approach 0, a few equal outcomes are enough to make the posterior improper.
        self.floors = {"nu": 1.0} if "nu" in self.own and "nu" not in given else {}

    def confront(self, estimates: Estimates | None) -> list[str]:
        """Notes on normal priors that the data contradict. Defaults are widened instead of left to bias the fit."""
        if estimates is None:
            return []
        contradicted, tight = {}, {}
        for (name, prior), value, error in zip(
            self.coefficients.items(), estimates.values, estimates.errors, strict=True
        ):
            gap, spread = abs(value - prior.location), math.hypot(prior.scale, error)
            if prior.law == "normal" and gap > 3 * spread and gap / spread * error / spread > 0.5:
                contradicted[name] = value
            if name in self.defaults and gap > prior.scale:
                tight[name] = CoefficientPrior("normal", (prior.location, _short(_WIDTH * gap, _WIDTH * gap)))
        notes = [
            f"The prior for {name!r} conflicts with the data, which alone put it near {value:.3g}."
            for name, value in contradicted.items()
            # The estimates take censored values for observed ones, which is too rough to blame a prior on.
            if name not in self.defaults and not self._censored
        ][:5]
        if contradicted.keys() & self.defaults:
            self.coefficients |= tight
            notes.append(
                f"The data contradict the default priors for {', '.join(map(repr, tight))}, so those were widened."
            )
        return notes

    def as_applied(self) -> dict[str, str]:
        """Each prior in words."""
        priors = self.coefficients | self.scales | self.correlations
        remarks = dict.fromkeys(self.centred, " at the predictors' means")
        remarks |= {name: f" above {floor:g}" for name, floor in self.floors.items()}
        return {name: f"{prior}{remarks.get(name, '')}" for name, prior in priors.items()}
