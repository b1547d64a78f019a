"""From a linear predictor to each family's mean, that mean's rate of change, and new outcomes.

Arrays are shaped (row, category, draw). Only categorical and ordinal outcomes have more than one category.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr, softmax

from montecert.rounding import Floats

# Beyond this mean, a Poisson count is normal to within 1e-8 in distribution, and NumPy's sampler nears its end.
_LARGEST_RATE = 1e15
_TINY = np.finfo(np.float64).tiny


def _inverse(link: str, values: Floats) -> Floats:
    if link == "logit":
        return np.asarray(expit(values))
    return np.asarray(np.exp(values) if link == "log" else ndtr(values) if link == "probit" else values)


def _derivative(link: str, values: Floats) -> Floats:
    if link == "logit":
        odds = np.exp(-np.abs(values))
        return np.asarray(odds / (1 + odds) ** 2)
    if link == "probit":
        return np.asarray(np.exp(-(values**2) / 2) / np.sqrt(2 * np.pi))
    return np.exp(values) if link == "log" else np.ones_like(values)


def _with_reference(values: Floats) -> Floats:
    return np.pad(values, ((0, 0), (1, 0), (0, 0)))


def _counts(rates: Floats, random: np.random.Generator) -> Floats:
    counts = random.poisson(np.minimum(rates, _LARGEST_RATE)).astype(np.float64)
    large = rates > _LARGEST_RATE
    counts[large] = np.round(rates[large] * (1 + random.standard_normal(large.sum()) / np.sqrt(rates[large])))
    return counts


@dataclass(frozen=True)
class Response:
    """A family and its link. `own` holds the draws of the family's own parameters, and of any thresholds."""

    family: str
    link: str
    own: Mapping[str, Floats]

    def mean(self, linear: Floats) -> Floats:
        """The mean: for trials the chance of a success, and for levels the chance of each."""
        if self.family == "categorical":
            return np.asarray(softmax(_with_reference(linear), axis=1))
        if self.family == "ordinal":
            return np.diff(_inverse(self.link, self.own["threshold"] - linear), axis=1, prepend=0, append=1)
        return _inverse(self.link, linear)

    def slope(self, linear: Floats, change: Floats) -> Floats:
        """The derivative of `mean`, when that of the predictor is `change`."""
        if self.family == "categorical":
            chances, change = self.mean(linear), _with_reference(change)
            return np.asarray(chances * (change - (chances * change).sum(axis=1, keepdims=True)))
        if self.family == "ordinal":
            densities = _derivative(self.link, self.own["threshold"] - linear)
            return -change * np.diff(densities, axis=1, prepend=0, append=0)
        return change * _derivative(self.link, linear)

    def outcomes(self, linear: Floats, given: Mapping[str, Floats], random: np.random.Generator) -> Floats:
        """New outcomes, with levels counted from 0. `given` has the rows' "trials" or "errors", where they apply."""
        own, shape = self.own, linear.shape
        match self.family:
            case "gaussian":
                scale = given["errors"][:, None, None] if "errors" in given else own["sigma"]
                return linear + scale * random.standard_normal(shape)
            case "student-t":
                return linear + own["sigma"] * random.standard_t(own["nu"], shape)
            case "bernoulli" | "binomial" if "trials" not in given:
                return (random.random(shape) < self.mean(linear)).astype(np.float64)
            case "bernoulli" | "binomial":
                trials = given["trials"].astype(np.int64)[:, None, None]
                return random.binomial(trials, self.mean(linear)).astype(np.float64)
            case "poisson":
                return _counts(np.exp(linear), random)
            case "gamma" | "negative-binomial":
                values = np.exp(linear + np.log(random.standard_gamma(own["alpha"], shape) / own["alpha"]))
                return values if self.family == "gamma" else _counts(values, random)
            case "beta":
                return random.beta(*(np.maximum(own["kappa"] * self.mean(side), _TINY) for side in (linear, -linear)))
        below = np.cumsum(self.mean(linear)[:, :-1], axis=1)
        return np.asarray((random.random(below[:, :1].shape) >= below).sum(axis=1, keepdims=True), np.float64)
