"""Formula models written out again with scipy.stats, from the reported values and the printed priors."""

import re
from itertools import combinations

import jax
import numpy as np
import pandas as pd
from scipy import special, stats

import montecert as mc
from montecert.models.regression import build_regression

LAWS = {
    "normal": stats.norm,
    "laplace": stats.laplace,
    "student-t": stats.t,
    "half-normal": lambda scale: stats.halfnorm(0, scale),
    "half-cauchy": lambda scale: stats.halfcauchy(0, scale),
    "exponential": lambda rate: stats.expon(0, 1 / rate),
    "gamma": lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    "inverse-gamma": lambda shape, scale: stats.invgamma(shape, 0, scale),
    "log-normal": lambda log_median, deviation: stats.lognorm(deviation, 0, np.exp(log_median)),
}
FAMILIES = [
    ("gaussian", None),
    ("bernoulli", "logit"),
    ("binomial", "probit"),
    ("poisson", None),
    ("negative-binomial", None),
    ("student-t", None),
    ("gamma", None),
    ("beta", None),
    ("categorical", None),
    ("ordinal", "logit"),
    ("ordinal", "probit"),
]
TRUTH = {"sigma": 0.7, "nu": 4.0, "alpha": 3.0, "kappa": 12.0, "threshold": np.array([-0.8, 0.3, 1.2])}
TRIALS = 5


def outcome_law(family, link, mean, own):
    """A frozen law, or for an outcome with levels the chance of each in each row."""
    cdf = special.ndtr if link == "probit" else special.expit
    match family:
        case "gaussian":
            return stats.norm(mean, own["sigma"])
        case "bernoulli" | "binomial":
            return stats.binom(TRIALS if family == "binomial" else 1, cdf(mean))
        case "poisson":
            return stats.poisson(np.exp(mean))
        case "negative-binomial":
            return stats.nbinom(own["alpha"], own["alpha"] / (own["alpha"] + np.exp(mean)))
        case "student-t":
            return stats.t(own["nu"], mean, own["sigma"])
        case "gamma":
            return stats.gamma(own["alpha"], 0, np.exp(mean) / own["alpha"])
        case "beta":
            return stats.beta(cdf(mean) * own["kappa"], cdf(-mean) * own["kappa"])
        case "categorical":
            return special.softmax(np.c_[np.zeros(len(mean)), mean], axis=1)
    return np.diff(cdf(own["threshold"] - mean[:, None]), prepend=0, append=1, axis=1)


def row_log_likelihoods(law, values):
    if isinstance(law, np.ndarray):
        return np.log(law[np.arange(len(law)), values])
    return law.logpmf(values) if hasattr(law, "logpmf") else law.logpdf(values)


def predictors(rows, groups=6, seed=0):
    generator = np.random.default_rng(seed)
    columns = {"x": generator.normal(0.5, 1, rows), "z": generator.normal(size=rows), "o": generator.random(rows) / 3}
    levels = {"g": np.arange(rows) % groups, "h": generator.integers(3, size=rows)}
    return pd.DataFrame(columns | levels | {"f": generator.choice(["a", "b"], rows)})


def simulate(family, link, mean, seed=1):
    """In the categorical family, the third level's predictor is minus the second's."""
    generator, mean = np.random.default_rng(seed), np.asarray(mean)
    law = outcome_law(family, link, np.c_[mean, -mean] if family == "categorical" else mean, TRUTH)
    if isinstance(law, np.ndarray):
        return (generator.random((len(law), 1)) > law.cumsum(axis=1)).sum(axis=1)
    return law.rvs(random_state=generator)


def outcome_of(family):
    return f"p(y, {TRIALS})" if family == "binomial" else "y"


def _column(table, name):
    if name in ("Intercept", "1"):
        return np.ones(len(table))
    return np.asarray(table.f == name[2] if name.startswith("f[") else table[name], dtype=float)


def _correlation_matrix(named, variable):
    slopes = list(dict.fromkeys(slope for pair in variable.axes[0].labels for slope in pair.split(", ")))
    values = named[variable.name].reshape(variable.shape[0], -1)
    matrices = np.tile(np.eye(len(slopes)), (values.shape[1], 1, 1))
    for (first, second), value in zip(combinations(range(len(slopes)), 2), values, strict=True):
        matrices[:, first, second] = matrices[:, second, first] = value
    return slopes, matrices


def _group_prior(description, named):
    total, alone = 0.0, {one.name for one in description.variables if one.role == "effects"}
    for variable in (one for one in description.variables if one.name.endswith("_correlation")):
        slopes, matrices = _correlation_matrix(named, variable)
        names = [f"{slope}|{variable.name.removesuffix('_correlation')}" for slope in slopes]
        alone -= set(names)
        effects = np.array([named[name].reshape(-1, len(matrices)) for name in names]).T
        scales = np.array([named[f"{name}_sigma"].ravel() for name in names]).T
        for matrix, effect, scale in zip(matrices, effects, scales, strict=True):
            total += stats.multivariate_normal(cov=matrix * np.outer(scale, scale)).logpdf(effect).sum()
            total += (float(description.priors[variable.name][4:-1]) - 1) * np.linalg.slogdet(matrix)[1]
    return total + sum(stats.norm.logpdf(named[name], 0, named[f"{name}_sigma"]).sum() for name in alone)


def reference(description, table, values):
    """Each row's log likelihood, and the log prior up to a constant."""
    named = {one.name: values[one.span].reshape(one.shape) for one in description.variables}
    scalars = {name: values[at] for one in description.variables for at, name in enumerate(one.scalars, one.start)}
    fixed, varying = np.zeros((len(table), 2 if description.family == "categorical" else 1)), 0.0
    for variable in description.variables:
        value = named[variable.name].reshape(-1, fixed.shape[1]) if variable.role != "scale" else None
        if variable.role == "effects":
            slope, group = variable.name.split("|")
            labels = table[group.split(":")].astype(str).agg(":".join, axis=1)
            varying += _column(table, slope)[:, None] * value[list(map(variable.axes[0].labels.index, labels))]
        elif variable.role == "coefficient" and variable.name not in ("threshold", "Intercept"):
            fixed += _column(table, "f[b]" if variable.name == "f" else variable.name)[:, None] * value
    mean = fixed + varying + named.get("Intercept", 0) + ("offset" in description.formula) * table[["o"]].to_numpy()
    law = outcome_law(description.family, description.link, mean.squeeze(), {"sigma": table.get("error")} | named)
    prior, shifts = _group_prior(description, named), list(fixed.mean(axis=0))
    for name, text in description.priors.items():
        if not text.startswith("lkj"):
            kind, arguments, centred = re.fullmatch(r"([a-z-]+)\((.*)\)(.*)", text).groups()
            shift = 0 if "means" not in centred else -shifts[0] if "threshold" in name else shifts.pop(0)
            value = scalars.get(name, named.get(name))
            prior += LAWS[kind](*map(float, arguments.split(","))).logpdf(value + shift).sum()
    return row_log_likelihoods(law, table.y.to_numpy()), prior


def check_density(formula, table, **options):
    """The density, its pointwise terms and its gradient all agree with the reference, Jacobian included."""
    regression = build_regression(formula, table, **options)
    with jax.enable_x64(True):
        density, observed = regression.density(), regression.observed()

        @jax.jit
        def evaluate(position):
            values = density.values(position)
            jacobian = jax.jacfwd(density.values)(position)
            return values, jacobian, observed.log_likelihood(values), *jax.value_and_grad(density.log_density)(position)

        step = np.random.default_rng(2).uniform(-0.7, 0.7, len(density.start))
        results = [list(map(np.asarray, evaluate(density.start + size * step))) for size in (0, 1e-5, -1e-5, 1, -1)]
    gaps = []
    for values, jacobian, rows, log_density, _ in results[2:]:
        expected, prior = reference(regression.description, table, values)
        np.testing.assert_allclose(rows, expected, rtol=1e-7, atol=1e-8)
        gaps.append(log_density - expected.sum() - prior - np.linalg.slogdet(jacobian)[1])
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-6, rtol=0)
    np.testing.assert_allclose(results[0][4] @ step, (results[1][3] - results[2][3]) / 2e-5, rtol=1e-5, atol=1e-5)
    return regression.description


def assert_agrees(formula, table, **options):
    """MCMC gives the exact route's names, priors, means and deviations, to within its own error."""
    exact, chains = (mc.fit(formula, table, method=one, draws=8000, seed=1, **options) for one in ("exact", "mcmc"))
    assert (exact.grade, chains.grade, chains.reliable) == ("proved", "estimated", True)
    assert (list(chains.draws), chains.priors) == (list(exact.draws), exact.priors)
    for name in exact.draws:
        expected, found = exact.draws[name], chains.draws[name]
        deviation = expected.std(axis=(0, 1))
        assert (np.abs(found.mean(axis=(0, 1)) - expected.mean(axis=(0, 1))) < 0.1 * deviation).all(), name
        np.testing.assert_allclose(found.std(axis=(0, 1)), deviation, rtol=0.1, err_msg=name)
