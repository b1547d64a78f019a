"""The ladder against quadrature and MCMC, and what happens where it does not apply."""

import math
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from quadrature import assert_matches, integrate
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit, ndtr

import montecert as mc
from montecert.exact import _ladder_building
from montecert.exact._ladder_spacing import Spacing
from montecert.models import ScalePrior

DRAWS = 10_000
SCALE_PRIORS = {
    "half-normal(2.5)": stats.halfnorm(scale=2.5),
    "half-normal(1.5)": stats.halfnorm(scale=1.5),
    "half-normal(0.3)": stats.halfnorm(scale=0.3),
    "half-cauchy(5)": stats.halfcauchy(scale=5),
    "log-normal(0, 3)": stats.lognorm(3),
    "gamma(0.7, 2)": stats.gamma(0.7, scale=0.5),
}
COEFFICIENT_PRIORS = {
    "normal(0.5, 1.5)": stats.norm(0.5, 1.5),
    "laplace(0.5, 1)": stats.laplace(0.5),
    "student-t(7, 0.5, 1)": stats.t(7, 0.5),
}
CHANCES = {
    "logit": lambda row, mean: math.comb(row.n, row.y) * expit(mean) ** row.y * expit(-mean) ** (row.n - row.y),
    "probit": lambda row, mean: math.comb(row.n, row.y) * ndtr(mean) ** row.y * ndtr(-mean) ** (row.n - row.y),
    "log": lambda row, mean: np.exp(row.y * mean - np.exp(np.minimum(mean, 50))) / math.factorial(row.y),
}
NORMAL, SLOPES = "normal(0.5, 1.5)", [1, -1, 0, 2, 0.5, 1]
COEFFICIENTS, SCALES = np.linspace(-8, 9, 241), np.geomspace(1e-8, 1e8, 700)
EFFECTS = 1e-9 * np.sinh(np.linspace(-43, 43, 1501))
# Floors keep denormal numbers, which are slow, out of the products.
EFFECT_WEIGHTS = np.exp(-np.minimum((EFFECTS[:, None] / SCALES) ** 2, 400) / 2) * np.gradient(EFFECTS)[:, None]
EFFECT_WEIGHTS /= EFFECT_WEIGHTS.sum(axis=0)


def groups(counts, trials=6, levels="aabcde"):
    return pd.DataFrame({"y": counts, "n": trials, "g": list(levels), "x": SLOPES})


# The link, the terms, the table, and the priors of the coefficient and of the scale.
GROUPED = {
    "near zero": ("logit", "1 + (1|g)", groups([9, 10, 11, 10, 9, 10], 20), NORMAL, "half-normal(2.5)"),
    "large": ("logit", "1 + (1|g)", groups([0, 0, 6, 6, 0, 5]), NORMAL, "half-cauchy(5)"),
    "no level confined": ("logit", "1 + (1|g)", groups([0, 0, 1, 1, 0, 1], 1), NORMAL, "half-normal(1.5)"),
    "probit": ("probit", "1 + (1|g)", groups([1, 3, 6, 2, 0, 4]), "laplace(0.5, 1)", "half-normal(0.3)"),
    "counts": ("log", "0 + x + (1|g)", groups([9, 3, 0, 9, 0, 2]), "student-t(7, 0.5, 1)", "half-cauchy(5)"),
    "counts near zero": ("log", "1 + (1|g)", groups([2, 1, 2, 0, 3, 2]), NORMAL, "half-normal(2.5)"),
    "slopes": ("log", "1 + (0 + x|g)", groups([0, 1, 2, 2, 0, 2]), NORMAL, "half-normal(0.3)"),
}


def cases(names, mild):
    """The mild cases are also run with a single rung, so that every draw comes from one of the unbounded ends."""
    return pytest.mark.parametrize(
        ("case", "rungs"), [*product(names, ["many"]), *product(mild, ["one"])], indirect=["rungs"]
    )


@pytest.fixture
def rungs(request, monkeypatch):
    if request.param == "one":
        monkeypatch.setattr(Spacing, "cheapest", lambda spacing, *_: ([spacing.peak], 1.0))


def level_likelihoods(link, terms, table, coefficients, power=0):
    """For each level, the mean of effect^power times its likelihood, by coefficient and scale."""
    weights = EFFECT_WEIGHTS * EFFECTS[:, None] ** power
    fixed, varying = terms.startswith("0 + x"), "x|g" in terms
    for _, rows in table.groupby("g"):
        means = (
            (row, coefficients[:, None] * (row.x if fixed else 1) + EFFECTS * (row.x if varying else 1))
            for row in rows.itertuples()
        )
        yield np.maximum(np.prod([CHANCES[link](*pair) for pair in means], axis=0), 1e-100) @ weights


@cases(GROUPED, ["no level confined", "counts near zero", "slopes"])
def test_a_group_term_matches_quadrature(case, rungs):
    link, terms, table, prior, scale_prior = GROUPED[case]
    name, effect = "x" if terms.startswith("0") else "Intercept", "x|g" if "x|g" in terms else "1|g"
    posterior = mc.fit(
        f"{'y' if link == 'log' else 'p(y, n)'} ~ {terms}",
        table,
        family="poisson" if link == "log" else "binomial",
        link=link,
        priors={name: prior, f"{effect}_sigma": scale_prior},
        draws=DRAWS,
        method="exact",
        seed=1,
    )
    assert (posterior.method, posterior.grade) == ("ladder", "proved")
    first, *others = level_likelihoods(link, terms, table, COEFFICIENTS)
    rest = np.prod(others, axis=0) * COEFFICIENT_PRIORS[prior].pdf(COEFFICIENTS)[:, None]
    rest *= SCALE_PRIORS[scale_prior].pdf(SCALES)
    reference = integrate(lambda *_: np.log(first * rest + 1e-300), {name: COEFFICIENTS, f"{effect}_sigma": SCALES})
    assert_matches(posterior, reference, moments="cauchy" not in scale_prior)
    if "cauchy" not in scale_prior:
        certificate = posterior.mean(f"{effect}_sigma", confidence=0.9999)
        assert certificate.lower < reference.mean(f"{effect}_sigma") < certificate.upper < certificate.lower + 0.6
        rest *= np.gradient(SCALES)
        mean = (next(level_likelihoods(link, terms, table, COEFFICIENTS, 1)) * rest).sum() / (first * rest).sum()
        effects = posterior.draws[effect][0, :, 0]
        assert abs(effects.mean() - mean) < 4.5 * effects.std() / np.sqrt(DRAWS)


def test_a_group_term_needs_no_coefficient():
    table = groups([3, 0, 0, 9, 1, 2])
    posterior = mc.fit("y ~ 0 + (1|g)", table, family="poisson", priors={"1|g_sigma": "half-normal(2.5)"}, seed=2)
    logs = np.log(np.prod(list(level_likelihoods("log", "(1|g)", table, np.zeros(1))), axis=0)[0] + 1e-300)
    assert_matches(posterior, integrate(lambda at: logs + stats.halfnorm.logpdf(at, scale=2.5), {"1|g_sigma": SCALES}))


class Uniform:
    """A law with a top, as a user's own model may have."""

    def chance(self, scales, *, above):
        return np.clip(1 - scales / 1.5 if above else scales / 1.5, 0, 1)

    def inverse(self, chances, *, above):
        return 1.5 * (1 - chances if above else chances)

    def mean_excess(self, scale):
        return 1.5

    def log_density(self, logs):
        return np.where(logs < np.log(1.5), logs, -np.inf)


def test_a_bounded_prior_may_cut_the_posterior_near_its_mode(monkeypatch):
    monkeypatch.setattr(ScalePrior, "distribution", Uniform())
    table = groups([3, 0, 0, 9, 1, 2])
    posterior = mc.fit("y ~ 0 + (1|g)", table, family="poisson", draws=DRAWS, seed=2)
    logs = np.log(np.prod(list(level_likelihoods("log", "(1|g)", table, np.zeros(1))), axis=0)[0] / 1.5)
    scales = np.linspace(1e-6, 1.5, 400_001)
    assert_matches(posterior, integrate(CubicSpline(SCALES, logs), {"1|g_sigma": scales}))


SHAPED = {
    "overdispersed": ([0, 14, 1, 0, 6, 30], NORMAL, "log-normal(0, 3)"),
    "poisson limit": ([3, 4, 2, 3, 5, 3], NORMAL, "log-normal(0, 3)"),
    "near zero": ([0, 0, 0, 0, 0, 3], "laplace(0.5, 1)", "gamma(0.7, 2)"),
    "all zero": ([0, 0, 0, 0, 0, 0], NORMAL, "half-normal(0.3)"),
    "heavy tail": ([1, 0, 2, 5, 1, 1], "student-t(7, 0.5, 1)", "half-cauchy(5)"),
}


@cases(SHAPED, ["poisson limit", "near zero", "heavy tail"])
def test_an_unknown_shape_matches_quadrature(case, rungs):
    counts, prior, shape_prior = SHAPED[case]
    table, priors = groups(counts).assign(x=[0.5, 0.5, 0, -1, 0, 0.5]), {"Intercept": prior, "alpha": shape_prior}
    posterior = mc.fit(
        "y ~ offset(x)", table, family="negative-binomial", priors=priors, draws=DRAWS, method="exact", seed=3
    )
    assert (posterior.method, posterior.grade) == ("ladder", "proved")

    def log_density(intercept, shape):
        total = COEFFICIENT_PRIORS[prior].logpdf(intercept) + SCALE_PRIORS[shape_prior].logpdf(shape)
        for row in table.itertuples():
            mean = np.exp(intercept + row.x)
            total = total + row.y * np.log(mean / (shape + mean)) - shape * np.log1p(mean / shape)
            total = total + sum(np.log((shape + at) / (at + 1)) for at in range(row.y))
        return total

    reference = integrate(log_density, {"Intercept": np.linspace(-9, 10, 401), "alpha": np.geomspace(1e-9, 1e8, 700)})
    assert_matches(posterior, reference, moments=shape_prior.startswith(("gamma", "half-normal")))
    for level in (0.05, 0.95):
        certificate = posterior.quantile("alpha", level, confidence=0.9999)
        assert certificate.lower < reference.quantile("alpha", level) < certificate.upper


def simulated(family, rows=400, levels=40, scale=0.7):
    generator = np.random.default_rng(4)
    table = pd.DataFrame({"x": generator.normal(3, 2, rows), "g": generator.integers(levels, size=rows)})
    table["z"] = generator.normal(size=levels)[table.g]
    mean = 0.3 * table.x - 0.5 * table.z - 1 + generator.normal(0, scale, levels)[table.g]
    return table.assign(
        y=generator.binomial(1, expit(mean)) if family == "bernoulli" else generator.poisson(np.exp(mean))
    )


@pytest.mark.parametrize(("family", "terms"), [("bernoulli", "x + z + (1|g)"), ("negative-binomial", "x + z")])
def test_the_default_fit_is_proved_and_agrees_with_chains(family, terms):
    exact, chains = (
        mc.fit(f"y ~ {terms}", simulated(family), family=family, method=one, seed=5) for one in ("auto", "mcmc")
    )
    assert (exact.method, exact.grade, exact.notes) == ("ladder", "proved", ())
    ours, theirs = exact.summary(), chains.summary()
    error = np.sqrt(1 / ours["ess"] + 1 / theirs["ess"])
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * ours["sd"] * error).all()
    assert (abs(ours["sd"] / theirs["sd"] - 1) < 6 * error).all()
    # The posterior is not log-concave, and only the scale's tails are bounded.
    means = [one.quantity for one in exact.certificates if one.quantity.startswith("mean")]
    assert means == ["mean[alpha]" if family == "negative-binomial" else "mean[1|g_sigma]"]


@pytest.mark.parametrize(
    ("family", "terms", "priors", "cause"),
    [
        ("bernoulli", "x + (1|g)", {"Intercept": "flat"}, "scale goes to infinity"),
        ("poisson", "x + (1|g)", {"Intercept": "cauchy(0, 2)"}, "scale goes to infinity"),
        ("negative-binomial", "x", {"x": "flat"}, "shape goes to 0"),
        ("negative-binomial", "x + (1|g)", {}, "2 unknown scales or shapes"),
        ("poisson", "(x||g)", {}, "2 unknown scales or shapes"),
        ("poisson", "x + (1|g)", {"1|g_sigma": "gamma(0.001, 0.001)"}, "mass beyond 1e-100"),
        ("negative-binomial", "x", {"alpha": "inverse-gamma(0.001, 0.001)"}, "mass beyond 1e-100 or 1e100"),
    ],
)
def test_what_is_not_proved_is_refused_with_the_cause(family, terms, priors, cause):
    with pytest.raises(mc.NoExactRouteError, match=cause):
        mc.fit(f"y ~ {terms}", simulated(family, 30, 3, 0.0), family=family, priors=priors, method="exact", seed=6)


@pytest.mark.parametrize(
    ("size", "most", "cause"),
    [((60_000, 50, 0.5), 0, "size limit"), ((3000, 900, 3.0), 0, "few of its proposals"), ((250, 9000, 1), 2, "rungs")],
)
def test_a_model_past_the_budget_costs_at_most_two_rungs(monkeypatch, size, most, cause):
    """In the last, nearly every row has a level to itself. Rungs then do well at the mode and badly in the tail."""
    built, build = [], _ladder_building._Building._build
    monkeypatch.setattr(_ladder_building._Building, "_build", lambda *given: built.append(1) or build(*given))
    with pytest.raises(mc.NoExactRouteError, match=f"within the budget.*{cause}"):
        mc.fit("y ~ x + (1|g)", simulated("bernoulli", *size), family="bernoulli", method="exact", seed=7)
    assert len(built) <= most


def test_auto_falls_back_to_chains_and_says_why():
    posterior = mc.fit("y ~ (1|g)", groups([3, 0, 0, 9, 1, 2]), family="poisson", priors={"Intercept": "flat"}, seed=8)
    assert (posterior.method, posterior.grade) == ("mcmc", "estimated")
    assert "scale goes to infinity" in posterior.notes[0]


def test_the_ladder_does_not_load_jax():
    code = (
        "import sys, montecert as mc\n"
        "for family, terms in [('poisson', '(1|g)'), ('negative-binomial', 'g')]:\n"
        "    assert mc.fit('y ~ ' + terms, {'y': [0, 3, 9, 4], 'g': list('aabb')}, family=family).certificates\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
