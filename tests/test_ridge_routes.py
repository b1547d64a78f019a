"""Transport and the ellipsoid against quadrature."""

import numpy as np
import pandas as pd
import pytest
from quadrature import assert_matches, integrate
from scipy import special, stats

import montecert as mc
from montecert.exact._transport import TransportEnvelope
from montecert.models.regression import build_regression

PRIORS = {
    "normal(0.5, 2)": stats.norm(0.5, 2),
    "laplace(0, 1)": stats.laplace(0, 1),
    "laplace(0.2, 0.1)": stats.laplace(0.2, 0.1),
    "student-t(3, 0, 1)": stats.t(3, 0, 1),
    "cauchy(0, 2.5)": stats.cauchy(0, 2.5),
}
MODELS = {
    "logit": ("y ~ x", "bernoulli", lambda row, mean: stats.bernoulli.logpmf(row.y, special.expit(mean))),
    "probit": ("y ~ x", "bernoulli", lambda row, mean: stats.norm.logcdf((2 * row.y - 1) * mean)),
    "binomial logit": (
        "p(k, n) ~ x",
        "binomial",
        lambda row, mean: stats.binom.logpmf(row.k, row.n, special.expit(mean)),
    ),
    "binomial probit": (
        "cbind(k, n - k) ~ x",
        "binomial",
        lambda row, mean: stats.binom.logpmf(row.k, row.n, stats.norm.cdf(mean)),
    ),
    "log": (
        "k ~ x + offset(log(n))",
        "poisson",
        lambda row, mean: stats.poisson.logpmf(row.k, row.n * np.exp(mean)),
    ),
}


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(5)
    x, n = np.round(generator.normal(0.5, 1, 40), 1), generator.integers(1, 4, 40)
    chance = special.expit(0.9 * x - 0.8)
    return pd.DataFrame({"x": x, "n": n, "y": generator.binomial(1, chance), "k": generator.binomial(n, chance)})


def reference_for(table, likelihood, prior, reach=6):
    def log_density(intercept, slope):
        total = stats.norm.logpdf(intercept, -1, 3) + prior.logpdf(slope)
        return total + sum(likelihood(row, intercept + slope * row.x) for row in table.itertuples())

    grid = np.sinh(np.linspace(-2, 2, 401)) * reach / np.sinh(2)
    return integrate(log_density, {"Intercept": grid, "x": grid})


@pytest.mark.parametrize(
    ("model", "prior"),
    [*((model, "normal(0.5, 2)") for model in MODELS), *(("logit", prior) for prior in list(PRIORS)[1:])],
)
def test_both_routes_match_quadrature(table, model, prior):
    formula, family, likelihood = MODELS[model]
    reference = reference_for(table, likelihood, PRIORS[prior])
    for method in ("transport", "ellipsoid"):
        priors = {"Intercept": "normal(-1, 3)", "x": prior}
        link = model.split()[-1]
        posterior = mc.fit(formula, table, family=family, link=link, priors=priors, draws=40_000, method=method, seed=1)
        assert (posterior.method, posterior.grade) == (method, "proved")
        assert_matches(posterior, reference)
        if method == "transport" and prior.startswith(("student", "cauchy")):
            with pytest.raises(mc.InputError, match="cannot be certified"):
                posterior.mean("x")
            continue
        mean = posterior.mean("x", confidence=0.9999)
        assert mean.lower < reference.mean("x") < mean.upper < mean.lower + 0.2 * reference.sd("x")


def test_separated_data_follow_the_prior_and_get_a_note():
    table = pd.DataFrame({"x": [-2, -1, -0.5, 0.5, 1, 3], "y": [0, 0, 0, 1, 1, 1]})
    priors = {"Intercept": "normal(-1, 3)", "x": "normal(0, 10)"}
    posterior = mc.fit("y ~ x", table, family="bernoulli", priors=priors, draws=40_000, seed=2)
    with np.errstate(divide="ignore"):
        assert_matches(posterior, reference_for(table, MODELS["logit"][2], stats.norm(0, 10), reach=55))
    assert any("separated" in note and "'x'" in note and "prior decides" in note for note in posterior.notes)


def test_default_intercept_prior_applies_at_the_means(table):
    table = table.assign(x=table.x + 4)
    posterior = mc.fit("y ~ x", table, family="bernoulli", draws=40_000, seed=3)
    width = float(f"{2.5 / table.x.std(ddof=0):.4g}")
    assert posterior.priors == {
        "Intercept": "normal(0, 2.5) at the predictors' means",
        "x": f"normal(0, {width})",
    }

    def log_density(intercept, slope):
        total = stats.norm.logpdf(intercept + slope * table.x.mean(), 0, 2.5) + stats.norm.logpdf(slope, 0, width)
        return total + sum(
            special.log_expit((2 * row.y - 1) * (intercept + slope * row.x)) for row in table.itertuples()
        )

    assert_matches(
        posterior,
        integrate(log_density, {"Intercept": np.linspace(-22, 8, 600), "x": np.linspace(-2, 5, 600)}),
    )


@pytest.mark.parametrize("method", ["transport", "ellipsoid"])
@pytest.mark.parametrize("counts", [[0, 3, 1, 2], [10**9, 10**9 + 31_000]])
def test_flat_poisson_rate_is_gamma(method, counts):
    priors = {"Intercept": "flat"}
    posterior = mc.fit("y ~ 1", {"y": counts}, family="poisson", priors=priors, draws=20_000, method=method, seed=4)
    law = stats.gamma(sum(counts), scale=1 / len(counts))
    assert stats.kstest(np.exp(posterior.draws["Intercept"][0]), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("method", ["transport", "ellipsoid"])
def test_saturated_flat_logit_is_a_product_of_betas(method):
    generator = np.random.default_rng(6)
    trials = generator.integers(60, 200, 8)
    table = pd.DataFrame({"g": list("abcdefgh"), "n": trials, "k": generator.binomial(trials, 0.3)})
    posterior = mc.fit(
        "p(k, n) ~ 0 + g", table, family="binomial", priors={"*": "flat"}, draws=20_000, method=method, seed=5
    )
    for row in table.itertuples():
        chances = special.expit(posterior.draws[f"g[{row.g}]"][0])
        assert stats.kstest(chances, stats.beta(row.k, row.n - row.k).cdf).pvalue > 1e-4


def test_the_two_routes_agree_on_a_real_table(election):
    formula = "vote ~ age + income + education + news + party"
    first, second = (
        mc.fit(formula, election, family="bernoulli", draws=20_000, method=method, confidence=0.9999, seed=6)
        for method in ("transport", "ellipsoid")
    )
    for one, other in zip(first.certificates, second.certificates, strict=True):
        assert max(one.lower, other.lower) < min(one.upper, other.upper), one.quantity


@pytest.mark.parametrize("prior", ["normal(0, 2.5)", "normal(0, 50)", "laplace(0, 0.1)", "laplace(0, 3)"])
def test_many_correlated_predictors_that_separate_the_outcome(prior):
    """Integration by parts gives E[b_j dU/db_j] = 1 for the energy U, with no reference needed."""
    generator = np.random.default_rng(7)
    design = generator.normal(size=(150, 12)) + 2 * generator.normal(size=(150, 1))
    outcome = design @ np.linspace(-1, 2, 12) > 0
    table = pd.DataFrame(design).add_prefix("x").assign(y=outcome)
    posterior = mc.fit("y ~ 0 + .", table, family="bernoulli", priors={"*": prior}, seed=7)
    points = np.vstack(list(posterior.draws.values())).T
    scale = float(prior[:-1].split(",")[1])
    gradient = (special.expit(points @ design.T) - outcome) @ design
    gradient += points / scale**2 if "normal" in prior else np.sign(points) / scale
    products = (points - points.mean(axis=0)) * gradient
    assert (np.abs(products.mean(axis=0) - 1) < 4.5 * stats.sem(products)).all()


def tall_table(columns):
    generator = np.random.default_rng(8)
    design = generator.standard_t(5, size=(1500, columns))
    return pd.DataFrame(design).add_prefix("x").assign(y=generator.logistic(size=1500) < design[:, 0] - 2)


def test_transport_through_its_tensor_matches_quadrature():
    table, prior = tall_table(1).rename(columns={"x0": "x"}), stats.norm(0.5, 2)

    def log_density(intercept, slope):
        rows = (special.log_expit((2 * row.y - 1) * (intercept + slope * row.x)) for row in table.itertuples())
        return prior.logpdf(intercept) + prior.logpdf(slope) + sum(rows)

    reference = integrate(log_density, {"Intercept": np.linspace(-2.9, -1.3, 200), "x": np.linspace(0.4, 1.7, 200)})
    priors = {"*": "normal(0.5, 2)"}
    posterior = mc.fit("y ~ x", table, family="bernoulli", priors=priors, draws=50_000, method="transport", seed=8)
    assert_matches(posterior, reference)


def test_the_tensor_is_the_same_map_and_leaves_far_points_to_the_tables():
    target = build_regression("y ~ .", tall_table(6), family="bernoulli").target()
    envelope = TransportEnvelope(target, *target.laplace())
    shortcut, tables = envelope.maps

    class Wide:
        def standard_normal(self, shape):
            return 2 * np.random.default_rng(9).standard_normal(shape)

    solved = sum(len(group.places) for group in shortcut.invert(Wide().standard_normal((7, 400)))[0])
    assert 100 < solved < 380
    both = envelope.propose(Wide(), np.full(400, np.nan))
    envelope.maps = [tables]
    alone = envelope.propose(Wide(), np.full(400, np.nan))
    np.testing.assert_allclose(both.points, alone.points, atol=1e-8, rtol=0)
    np.testing.assert_allclose(both.log_weights, alone.log_weights, atol=1e-7, rtol=0)

    tables.steps = 1
    with pytest.raises(mc.EnvelopeError, match="did not solve"):
        envelope.propose(Wide(), np.zeros(400))


def test_a_separated_rare_level_in_a_tall_table_is_affordable():
    generator = np.random.default_rng(10)
    rare, x = np.arange(80_000) < 8, generator.normal(size=80_000)
    table = {"y": (generator.logistic(size=80_000) < x) | rare, "x": x, "rare": rare}
    priors = {"rare": "normal(0, 800)"}
    posterior = mc.fit("y ~ x + rare", table, family="bernoulli", priors=priors, budget=1.5, seed=9)
    assert stats.kstest(posterior.draws["rare"][0], stats.halfnorm(0, 800).cdf).statistic < 0.03
