"""Weighted and censored outcomes have the likelihoods that SciPy gives them."""

import jax
import numpy as np
import pytest
from formula_oracle import FAMILIES, outcome_law, outcome_of, predictors, simulate
from quadrature import assert_matches, integrate
from scipy import special, stats

import montecert as mc
from montecert.models.regression import build_regression

TABLE = predictors(40).assign(w=[1, 3, 2, 0, 5] * 8, status=["none", "Right", "none", "left"] * 10)


def table_for(family, link=None):
    return TABLE.assign(y=simulate(family, link, 0.2 + 0.6 * TABLE.x))


def probe(model):
    """At two positions: each row's log likelihood, their total as it is sampled, and the reported values."""
    with jax.enable_x64(True):
        density = model.density()
        name = model.description.recipe.outcome
        program = jax.jit(lambda at: (density.observed.log_likelihood(at), density.terms(at)[name], density.values(at)))
        positions = 0.3 * np.random.default_rng(0).normal(size=(2, len(density.start)))
        program = program.lower(positions[0]).compile({"xla_backend_optimization_level": 0})
        return [tuple(map(np.asarray, program(position))) for position in positions]


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_the_sampled_total_weights_each_row(family, link):
    formula = f"weighted({outcome_of(family)}, w / 7) ~ x + (1|f)"
    first, second = probe(build_regression(formula, table_for(family, link), family=family, link=link))
    assert first[1] - second[1] == pytest.approx(first[0].sum() - second[0].sum(), abs=1e-7)


def test_weighted_and_censored_rows_match_scipy():
    table = table_for("gaussian")
    found, table = probe(build_regression("weighted(censored(y, status), w) ~ x", table)), table[table.w > 0]
    for rows, total, (intercept, slope, sigma) in found:
        law = stats.norm(intercept + slope * table.x, sigma)
        sides = [table.status == "Right", table.status == "left"]
        expected = table.w * np.select(sides, [law.logsf(table.y), law.logcdf(table.y)], law.logpdf(table.y))
        np.testing.assert_allclose(rows, expected, atol=1e-8)
        assert total == pytest.approx(expected.sum() + table.w[table.status == "none"].sum() * np.log(2 * np.pi) / 2)


def test_the_constant_makes_the_density_a_weighted_joint_one():
    table = table_for("poisson")
    model = build_regression("weighted(y, w / 7) ~ 0 + x", table, family="poisson", priors={"x": "normal(0, 2)"})
    with jax.enable_x64(True):
        density, (low, high) = model.density(), model.log_constant()
        slope, other = (float(density.values(np.array([at]))[0]) for at in (0.0, 1.0))
        sampled = float(density.log_density(np.zeros(1)))
    joint = table.w / 7 @ stats.poisson(np.exp(slope * table.x)).logpmf(table.y) + stats.norm(0, 2).logpdf(slope)
    assert low <= joint + np.log(abs(other - slope)) - sampled <= high < low + 1e-6


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_default_priors_are_those_of_repeated_rows(family, link):
    table, outcome, right = table_for(family, link), outcome_of(family), "x + offset(o) + (z|f)"
    weighted = build_regression(f"weighted({outcome}, w) ~ {right}", table, family=family, link=link)
    repeated = build_regression(
        f"{outcome} ~ {right}", table.loc[table.index.repeat(table.w)], family=family, link=link
    )
    assert weighted.description.priors == repeated.description.priors
    np.testing.assert_allclose(weighted.description.uncentring, repeated.description.uncentring)


@pytest.mark.parametrize("method", ["ellipsoid", "transport"])
@pytest.mark.parametrize(("family", "link"), [("binomial", "logit"), ("binomial", "probit"), ("poisson", None)])
def test_fractional_weights_have_the_evidence_of_quadrature(family, link, method):
    table, slopes = table_for(family, link), np.linspace(-2, 2, 401)
    options = {"family": family, "link": link, "priors": {"x": "normal(0, 2)"}, "method": method, "seed": 1}
    posterior = mc.fit(f"weighted({outcome_of(family)}, w / 17) ~ 0 + x", table, **options)
    law = outcome_law(family, link, np.outer(slopes, table.x), {})
    logs = law.logpmf(table.y.to_numpy()) @ (table.w / 17) + stats.norm(0, 2).logpdf(slopes)
    (evidence,) = (one for one in posterior.certificates if one.quantity == "log_evidence")
    assert evidence.lower <= special.logsumexp(logs) + np.log(0.01) <= evidence.upper < evidence.lower + 0.2


def test_weights_of_one_change_nothing_and_others_are_other_data():
    outcomes = ("y", "weighted(y, 1)", "weighted(y, 2)", "weighted(y, w + 1)")
    found = [build_regression(f"{outcome} ~ x", table_for("gaussian")).description for outcome in outcomes]
    for digests in ([one.outcome_digest for one in found], [one.data_digest for one in found]):
        assert digests[0] == digests[1]
        assert len(set(digests)) == 3


@pytest.mark.parametrize(
    ("family", "outcome", "right"),
    [
        ("gaussian", "y", "x + (1|f)"),
        ("gaussian", "se(y, o + 1)", "x"),
        ("binomial", outcome_of("binomial"), "x"),
        ("poisson", "y", "x"),
        ("poisson", "y", "x + (1|f)"),
        ("negative-binomial", "y", "x"),
    ],
)
def test_whole_weights_give_the_posterior_of_repeated_rows(family, outcome, right):
    table, options = table_for(family), {"family": family, "method": "exact", "seed": 1, "draws": 1000}
    weighted = mc.fit(f"weighted({outcome}, w) ~ {right}", table, **options)
    repeated = mc.fit(f"{outcome} ~ {right}", table.loc[table.index.repeat(table.w)], **options)
    assert "Left out 8 row(s) of weight 0." in weighted.notes
    for one, other in zip(weighted.certificates, repeated.certificates, strict=True):
        assert max(one.lower, other.lower) < min(one.upper, other.upper), one.quantity


@pytest.mark.parametrize("factor", [0.01, 0.3, 1e6])
def test_gaussian_weights_of_any_size_have_the_evidence_of_quadrature(factor):
    table = table_for("gaussian").query("w > 0").assign(w=lambda table: factor * table.w)
    posterior = mc.fit("weighted(y, w) ~ 0", table, priors={"sigma": "log-normal(0, 1)"}, method="exact", seed=1)
    total, squares = table.w.sum(), table.w @ table.y**2

    def joint(sigma):
        return stats.lognorm(1).logpdf(sigma) - total * np.log(2 * np.pi * sigma**2) / 2 - squares / (2 * sigma**2)

    sigmas = np.sqrt(squares / total) * np.exp(np.linspace(-8, 8, 4001) / np.sqrt(1 + total))
    assert_matches(posterior, integrate(joint, {"sigma": sigmas}))


def test_weights_lost_in_rounding_leave_the_prior():
    table = {"y": [1, 3, 2], "x": [1, 2, 3], "e": 1}
    posterior = mc.fit("weighted(se(y, e), 1e-20) ~ 0 + x", table, priors={"x": "normal(5, 1)"}, seed=0)
    for certificate, truth in (posterior.mean("x"), 5), (posterior.log_evidence(), 0):
        assert truth - 0.3 < certificate.lower < truth < certificate.upper < truth + 0.3


@pytest.mark.parametrize(
    ("weights", "cause"), [([0.5, 0.5], "weights add up to less"), ([1.5, 1], "can fit the outcome exactly")]
)
def test_weights_that_break_the_bound_on_sigma_are_refused(weights, cause):
    with pytest.raises(mc.NoExactRouteError, match=cause):
        mc.fit("weighted(y, w) ~ x", {"y": [1, 3], "x": [0, 1], "w": weights}, method="exact")


@pytest.mark.parametrize(("family", "inverse"), [("gaussian", np.positive), ("bernoulli", special.expit)])
def test_averages_follow_the_weights(family, inverse):
    posterior = mc.fit("weighted(y, w) ~ x + o", table_for(family), family=family, seed=1, draws=50)
    intercept, x, o = (posterior.draws[name].reshape(-1, 1) for name in ("Intercept", "x", "o"))
    rest = intercept + o * TABLE.o.to_numpy()
    expected = np.average(inverse(rest + x) - inverse(rest), axis=1, weights=TABLE.w)
    np.testing.assert_allclose(posterior.contrast({"x": 1}, {"x": 0}).draws["contrast"].ravel(), expected)
    assert len(posterior.predict({"x": 1, "o": 0})) == 1


def test_a_censored_fit_matches_quadrature():
    values = np.random.default_rng(2).normal(1, 2, 60)
    table = {"y": np.minimum(values, 1), "status": np.where(values > 1, "right", "none")}
    priors = {"Intercept": "normal(0, 5)", "sigma": "half-normal(5)"}
    posterior = mc.fit("censored(y, status) ~ 1", table, priors=priors, seed=1)
    mean, sigma = np.meshgrid(np.linspace(-2, 6, 200), np.linspace(0.5, 7, 200))
    law = stats.norm(mean, sigma)
    logs = law.logpdf(values[values <= 1, None, None]).sum(axis=0) + (values > 1).sum() * law.logsf(1)
    masses = special.softmax(logs - (mean**2 + sigma**2) / 50)
    for name, grid in (("Intercept", mean), ("sigma", sigma)):
        assert posterior.draws[name].mean() == pytest.approx((masses * grid).sum(), abs=0.04)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("weighted(y, w - 1) ~ x", {}, "-1 in row 4 .* a weight"),
        ("weighted(y, 0) ~ x", {}, "every row the weight 0"),
        ("weighted(y, 2) ~ C(x)", {"method": "mcmc"}, "fits 'y' exactly"),
        ("weighted(y, exp(9 * x)) ~ x", {"family": "student-t"}, "half of the weight"),
        ("weighted(y, 1e11) ~ x", {}, "in row 11 .* add up to 1e12"),
        ("censored(y, w) ~ x", {}, "'1' in row 1 .* 'none'"),
        ("censored(y, status) ~ x", {"method": "exact"}, "outcomes are censored"),
        ("censored(y, status) ~ x", {"family": "ordinal"}, "not ordinal"),
        ("censored(y, status) ~ x", {"priors": {"x": "flat"}}, "improper"),
    ],
)
def test_refusals_name_the_cause(formula, options, cause):
    with pytest.raises(mc.InputError, match=cause):
        mc.fit(formula, table_for("gaussian"), **options)
