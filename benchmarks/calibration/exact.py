"""The certificates of `fit` on each exact route, against quasi-Monte Carlo integrals of SciPy's densities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
from scipy import special, stats

import montecert as mc

from .study import Claim, Study

_LAWS = {
    "normal": stats.norm,
    "laplace": stats.laplace,
    "student-t": stats.t,
    "half-normal": partial(stats.halfnorm, 0),
    "half-cauchy": partial(stats.halfcauchy, 0),
    "log-normal": lambda median, deviation: stats.lognorm(deviation, scale=np.exp(median)),
}
_MEANS = {"identity": np.positive, "log": np.exp, "logit": special.expit, "probit": special.ndtr}


def _law(prior):
    return _LAWS[prior[0]](*prior[1:])


class Marginal:
    """The law of one quantity, from its values at weighted points."""

    def __init__(self, values, masses):
        order = np.argsort(values)
        self.values, self.below, self.mean = values[order], np.cumsum(masses[order]), masses @ values
        # The standard deviation of a normal law with these quartiles, since some have none of their own.
        self.unit = (self.quantile(0.75) - self.quantile(0.25)) / 1.349

    def quantile(self, level):
        return np.interp(level, self.below, self.values)

    def claim(self, certificate):
        label = certificate.quantity.partition("[")[0]
        return Claim(certificate, self.mean if label == "mean" else self.quantile(float(label[1:]) / 100), self.unit)


@dataclass
class Problem:
    """`rows(table, mean, parameters)` is the log likelihood. The points of the integrals come from the priors."""

    name: str
    method: str
    formula: str
    family: str
    link: str
    table: pd.DataFrame
    priors: dict
    rows: Callable

    def fit(self, seed, priors=None, **options):
        texts = {name: f"{law}({str(rest)[1:-1]})" for name, (law, *rest) in (priors or self.priors).items()}
        options |= {"family": self.family, "link": self.link, "method": self.method, "seed": seed}
        return mc.fit(self.formula, self.table, priors=texts, **options)

    def _means(self, points, slopes):
        predictor = points.get("Intercept", 0.0) + points["x"] * np.broadcast_to(slopes, len(self.table))[:, None]
        if "g" in self.table:
            predictor = predictor + np.array([points[f"1|g[{level}]"] for level in self.table.g])
        return _MEANS[self.link](predictor)

    @cached_property
    def _integral(self):
        """Points, and the logs of their shares of the evidence."""
        levels = self.table.g.unique() if "g" in self.table else []
        cube = iter(stats.qmc.Sobol(len(self.priors) + len(levels), bits=52, rng=0).random_base2(19).T)
        points = {name: _law(prior).ppf(next(cube)) for name, prior in self.priors.items()}
        points |= {f"1|g[{level}]": points["1|g_sigma"] * special.ndtri(next(cube)) for level in levels}
        columns = {name: column.to_numpy()[:, None] for name, column in self.table.items()}
        with np.errstate(all="ignore"):
            rows = self.rows(columns, self._means(points, self.table.x), points) * columns.get("w", 1)
        logs = rows.sum(axis=0) - np.log(rows.shape[1])
        # This also drops the points so far out that their means overflow.
        kept = logs > np.nanmax(logs) - 40
        return {name: values[kept] for name, values in points.items()}, logs[kept]

    @cached_property
    def log_evidence(self):
        return special.logsumexp(self._integral[1])

    @cached_property
    def marginals(self):
        (points, logs), slopes, step = self._integral, self.table.x, 1e-6 * self.table.x.std()
        masses = special.softmax(logs)
        assert masses @ masses < 1e-4, "too few points lie where the posterior does"

        def average(slopes):
            return np.average(self._means(points, slopes), axis=0, weights=self.table.get("w"))

        derived = {
            "contrast": average(slopes.max()) - average(slopes.min()),
            "effect[x]": (average(slopes + step) - average(slopes - step)) / (2 * step),
        }
        return {name: Marginal(values, masses) for name, values in (points | derived).items()}

    @cached_property
    def rival(self):
        """Priors with a slope half as wide, and the log Bayes factor against them."""
        (points, logs), prior = self._integral, self.priors["x"]
        narrow = (*prior[:-1], prior[-1] / 2)
        evidence = special.logsumexp(logs + _law(narrow).logpdf(points["x"]) - _law(prior).logpdf(points["x"]))
        return self.priors | {"x": narrow}, self.log_evidence - evidence

    def _claims(self, certificates):
        return [
            Claim(one, self.log_evidence)
            if one.quantity == "log_evidence"
            else self.marginals[one.quantity.partition("[")[2][:-1]].claim(one)
            for one in certificates
        ]

    def _queries(self, posterior):
        slope, listed = self.marginals["x"], posterior.certificates
        found = {
            "the listed ones, together": self._claims(listed),
            "quantile 0.99": slope.claim(posterior.quantile("x", 0.99)),
            "probability of 0.002": Claim(posterior.probability(f"x < {slope.quantile(0.002)}"), 0.002, 0.002),
            "log evidence": Claim(posterior.log_evidence(), self.log_evidence),
        }
        if means := [one.quantity[5:-1] for one in listed if one.quantity.startswith("mean[")]:
            found["mean"] = self.marginals[means[0]].claim(posterior.mean(means[0]))
        return found

    def whole(self, seed):
        posterior, (priors, log_factor) = self.fit(2 * seed), self.rival
        contrast = posterior.contrast({"x": self.table.x.max()}, {"x": self.table.x.min()})
        factor = posterior.bayes_factor(self.fit(2 * seed + 1, priors, draws=500))
        return self._queries(posterior) | {
            "Bayes factor": Claim(factor, np.exp(log_factor), np.exp(log_factor)),
            "contrast of predictions": self._claims(contrast.certificates),
            "marginal effect": self._claims(posterior.marginal_effects("x").certificates),
        }

    def stopped(self, seed, **options):
        return self._queries(self.fit(seed, **options))


def _poisson(table, mean, _):
    return stats.poisson.logpmf(table["y"], mean)


def _binomial(table, mean, _):
    return stats.binom.logpmf(table["y"], table.get("n", 1), mean)


def _normal(table, mean, parameters):
    return stats.norm.logpdf(table["y"], mean, parameters["sigma"])


def _negative_binomial(table, mean, parameters):
    return stats.nbinom.logpmf(table["y"], parameters["alpha"], 1 / (1 + mean / parameters["alpha"]))


_X = np.array([-1.5, -1.0, -0.2, 0.4, 1.1, 2.0])
_WEIGHTS = [0.3, 2.5, 1.0, 0.05, 4.2, 1.7]
PROBLEMS = [
    Problem(
        "separated logistic, 6 rows",
        "transport",
        "y ~ x",
        "bernoulli",
        "logit",
        pd.DataFrame({"x": _X, "y": [0, 0, 0, 1, 1, 1]}),
        {"Intercept": ("normal", 0, 10), "x": ("laplace", 0, 20)},
        _binomial,
    ),
    Problem(
        "40 events in 6e9 trials, x near 1e30",
        "ellipsoid",
        "p(y, n) ~ x",
        "binomial",
        "probit",
        pd.DataFrame({"x": 1e30 * _X, "y": [4, 9, 0, 7, 12, 8], "n": 10**9}),
        {"Intercept": ("normal", -5.7, 0.2), "x": ("student-t", 3, 0, 1e-31)},
        _binomial,
    ),
    Problem(
        "3 rows, half-Cauchy noise",
        "variance-boxes",
        "y ~ x",
        "gaussian",
        "identity",
        pd.DataFrame({"x": [-1, 0.2, 1], "y": [0.4, -1.3, 2.1]}),
        {"Intercept": ("normal", 0, 2), "x": ("student-t", 2, 0, 1), "sigma": ("half-cauchy", 1)},
        _normal,
    ),
    Problem(
        "fractional weights, y near 1e-40",
        "variance-boxes",
        "weighted(y, w) ~ 0 + x",
        "gaussian",
        "identity",
        pd.DataFrame({"x": _X, "y": 1e-40 * np.array([-1, 0.5, -0.7, 4, 0.2, 1.9]), "w": _WEIGHTS}),
        {"x": ("normal", 0, 1e-40), "sigma": ("half-normal", 1e-40)},
        _normal,
    ),
    Problem(
        "two groups, one of zeros",
        "ladder",
        "y ~ 0 + x + (1|g)",
        "poisson",
        "log",
        pd.DataFrame({"x": _X, "y": [1, 0, 2, 0, 3, 0], "g": list("ababab")}),
        {"x": ("normal", 0, 0.5), "1|g_sigma": ("half-normal", 1)},
        _poisson,
    ),
    Problem(
        "weighted negative binomial, vague shape",
        "ladder",
        "weighted(y, w) ~ 0 + x",
        "negative-binomial",
        "log",
        pd.DataFrame({"x": _X, "y": [0, 2, 0, 40, 1, 9], "w": _WEIGHTS}),
        {"x": ("normal", 0, 1), "alpha": ("log-normal", 0, 3)},
        _negative_binomial,
    ),
]


@cache
def _wide():
    """A table and its priors, then the log evidence and the law of sigma, from the outcome's covariance."""
    generator, widths = np.random.default_rng(0), np.r_[100, 100, np.logspace(-30, 2, 18)]
    design = generator.normal(size=(30, 20))
    design[:, 1] = design[:, 0] + 1e-8 * design[:, 1]
    table, outcome = pd.DataFrame(design).add_prefix("x"), design[:, 0] + generator.normal(size=30)
    priors = {name: f"normal(0, {width})" for name, width in zip(table, widths, strict=True)}
    axes, sizes, _ = np.linalg.svd(design * widths)
    sigmas, step = np.linspace(0.01, 6, 20_000, retstep=True)
    deviations = np.hypot(np.pad(sizes, (0, 10)), sigmas[:, None])
    logs = stats.norm.logpdf(outcome @ axes, 0, deviations).sum(axis=1) + stats.halfnorm.logpdf(sigmas)
    return table.assign(y=outcome), priors, special.logsumexp(logs, b=step), Marginal(sigmas, special.softmax(logs))


def _many_coefficients(seed):
    table, priors, log_evidence, sigma = _wide()
    priors = priors | {"sigma": "half-normal(1)"}
    posterior = mc.fit("y ~ 0 + .", table, priors=priors, method="variance-boxes", seed=seed)
    return {"log evidence": Claim(posterior.log_evidence(), log_evidence), "mean": sigma.claim(posterior.mean("sigma"))}


def _studies():
    yield Study("variance-boxes: 20 collinear coefficients, priors from 1e-30 to 100", _many_coefficients, 60)
    for problem in PROBLEMS:
        yield Study(f"{problem.method}: {problem.name}", problem.whole, 30 if problem.method == "ladder" else 100)
    for problem in {one.method: one for one in PROBLEMS}.values():
        at_precision = partial(problem.stopped, draws=1000, precision=0.25)
        yield Study(f"{problem.method}, stopped at a precision", at_precision, 20 if problem.method == "ladder" else 60)
        yield Study(f"{problem.method}, stopped by time", partial(problem.stopped, draws=300_000, time_limit=1e-3), 6)


STUDIES = list(_studies())
