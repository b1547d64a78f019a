"""Match a user's priors to parameters, and fill the gaps with defaults on the data's scale."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import logsumexp

from montecert.errors import InputError, suggestion
from montecert.models._design import Design
from montecert.models._identification import Estimates
from montecert.models._outcomes import Outcome
from montecert.models._priors import (
    CoefficientPrior,
    ScalePrior,
    parse_coefficient_prior,
    parse_scale_prior,
)
from montecert.rounding import Floats

_WIDTH = 2.5


def _short(value: float, unit: float) -> float:
    """The value to four digits of `unit`, so that the printed prior is the applied one."""
    return round(float(value), 3 - math.floor(math.log10(unit)))


def _root_mean_square(values: Floats) -> float:
    return math.sqrt(float(values @ values) / len(values))


def _deviation(values: Floats) -> float:
    """The standard deviation; for a constant, its size, or else 1."""
    return float(values.std()) if values.min() < values.max() else abs(float(values[0])) or 1.0


def _outcome_scale(outcome: Outcome, offset: Floats, link: str) -> tuple[float, float]:
    """Where the linear predictor roughly lies, and how widely it may vary."""
    if link == "log":
        return math.log(outcome.values.sum() + 0.5) - float(logsumexp(offset)), 1.0
    if link != "identity":
        return 0.0 - float(offset.mean()), 1.0
    values = outcome.values - offset
    return float(values.mean()), max(
        _deviation(values), 0.0 if outcome.errors is None else float(np.median(outcome.errors))
    )


class PriorChoice:
    """The prior of each coefficient and each scale. A default intercept prior is `centred` on the predictors."""

    def __init__(self, given: Mapping[str, str] | None, design: Design, outcome: Outcome, link: str) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError("priors must map names to text, like {'sigma': 'half-normal(5)'}.")
        given = given or {}
        location, unit = _outcome_scale(outcome, design.offset, link)
        if not design.has_intercept:
            # The other terms must then carry the outcome's level too.
            unit = math.hypot(unit, location)
        sizes = {"sigma": unit} if link == "identity" and outcome.errors is None else {}
        sizes |= {f"{one.name}_sigma": unit / (_root_mean_square(one.values) or 1.0) for one in design.groupings}
        self.defaults: list[str] = []
        self.scales: dict[str, ScalePrior] = {}
        self.coefficients: dict[str, CoefficientPrior] = {}
        self.centred = False

        known = [*(name for one in design.coefficients for name in (str(one), one.term)), *sizes]
        for name in given:
            if name not in known and name != "*":
                raise InputError(
                    f"There is a prior for {name!r}, but no parameter that takes one has that name. "
                    f"{suggestion(f'{name}_sigma' if f'{name}_sigma' in sizes else str(name), dict.fromkeys(known))}"
                )
        parsed = {name: parse_coefficient_prior(text, name) for name, text in given.items() if name not in sizes}
        for at, coefficient in enumerate(design.coefficients):
            name, column = str(coefficient), design.matrix[:, at]
            if keys := [key for key in (name, coefficient.term, "*") if key in parsed]:
                self.coefficients[name] = parsed[keys[0]]
                continue
            middle, width = 0.0, _WIDTH * unit / _deviation(column)
            if design.has_intercept and at == 0:
                middle, self.centred = _short(location, unit), len(design.coefficients) > 1
            self.coefficients[name] = CoefficientPrior("normal", (middle, _short(width, width)))
            self.defaults.append(name)
        for name, size in sizes.items():
            if name in given:
                self.scales[name] = parse_scale_prior(given[name], name)
                continue
            width = _WIDTH * size
            self.scales[name] = ScalePrior("half-normal", (_short(width, width),))
            self.defaults.append(name)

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
            if name not in self.defaults
        ][:5]
        if contradicted.keys() & self.defaults:
            self.coefficients |= tight
            notes.append(
                f"The data contradict the default priors for {', '.join(map(repr, tight))}, so those were widened."
            )
        return notes

    def as_applied(self) -> dict[str, str]:
        """Each prior in words."""
        texts = {name: str(prior) for name, prior in (self.coefficients | self.scales).items()}
        if self.centred:
            texts["Intercept"] += " at the predictors' means"
        return texts
