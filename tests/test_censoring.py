"""Censored outcomes have SciPy's chances in every family that takes them, and gradients far into the tails."""

import jax
import numpy as np
import pandas as pd
import pytest
from formula_oracle import outcome_law, predictors, row_log_likelihoods, simulate
from scipy import optimize, special, stats

import montecert as mc
from montecert.formulas import Outcome
from montecert.models._censoring import row_likelihoods
from montecert.models._tails import beta_tails, gamma_tails
from montecert.models.regression import build_regression

CENSORABLE = ["gaussian", "student-t", "gamma", "beta", "poisson", "negative-binomial"]
FORMULA = "weighted(censored(y, upper, status), w) ~ x"


def table_for(family):
    """Each row stands twice, so that rows are merged, and only intervals have an upper end."""
    table = predictors(40).assign(status=["none", "right", "interval", "left"] * 10, w=[1, 2.5, 0.3, 4, 1] * 8)
    values = simulate(family, None, 0.2 + 0.6 * table.x)
    upper = np.where(table.status == "interval", (1 + values) / 2 if family == "beta" else values + 2, np.nan)
    table = table.assign(y=values, upper=upper)
    return pd.concat([table, table, table.assign(status="none")], ignore_index=True)


def run(function, *arguments):
    with jax.enable_x64(True):
        program = jax.jit(function).lower(*arguments).compile({"xla_backend_optimization_level": 0})
        return jax.tree.map(np.asarray, program(*arguments))


@pytest.mark.parametrize(
    "family",
    [one if one in ("gaussian", "poisson") else pytest.param(one, marks=pytest.mark.slow) for one in CENSORABLE],
)
def test_rows_and_their_sampled_total_match_scipy(family):
    table = table_for(family)
    with jax.enable_x64(True):
        density = build_regression(FORMULA, table, family=family).density()
    positions = 0.3 * np.random.default_rng(0).normal(size=(2, len(density.start)))
    probe = jax.vmap(lambda at: (density.observed.log_likelihood(at), density.terms(at)["y"], density.values(at)))
    rows, totals, points = run(probe, positions)
    for found, point in zip(rows, points, strict=True):
        own = dict(zip(density.coordinates, point, strict=True))
        law = outcome_law(family, None, own["Intercept"] + own["x"] * table.x, own)
        start = table.y - hasattr(law, "logpmf")
        chances = law.logsf(start), law.logcdf(table.y), np.log(law.sf(start) - law.sf(table.upper))
        sides = [table.status == side for side in ("right", "left", "interval")]
        expected = np.select(sides, chances, row_log_likelihoods(law, table.y))
        np.testing.assert_allclose(found, table.w * expected, atol=1e-8)
    assert totals[0] - totals[1] == pytest.approx(rows[0].sum() - rows[1].sum(), abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("family", CENSORABLE)
def test_gradients_match_differences_far_into_the_tails(family):
    start, end = (0.5, 0.75) if family == "beta" else (3.0, 5.0)
    far = [-1e4, -50, 0, 3, 4, 50, 1e4] if family in CENSORABLE[:2] else [-200, -9, 0, 1, np.log(3), 4, 9]
    statuses, predictor = np.repeat([-1.0, 1.0, 2.0], 7), np.tile(far, 3)
    outcome = Outcome(np.full(21, start), censoring=statuses, upper=np.where(statuses == 2, end, start))

    def logs(moves):
        own = dict.fromkeys(("nu", "alpha", "kappa"), 2.5 + moves[1]) | {"sigma": 1.2 + moves[2]}
        return row_likelihoods(family, outcome, "", predictor + moves[0], own)

    values, slopes = run(jax.vmap(lambda at: (logs(at), jax.jacrev(logs)(at))), np.r_[np.eye(3), -np.eye(3)] * 1e-5)
    assert np.isfinite(slopes).all()
    assert values.min() < -20
    differences = (values[:3] - values[3:]) / 2e-5
    np.testing.assert_allclose((slopes[0] + slopes[3]).T / 2, differences, rtol=1e-4, atol=1e-6)


def test_tails_hold_for_small_and_large_shapes():
    grid = np.meshgrid(*[[0.01, 0.5, 30, 1e6]] * 2, [-8, -2, -1e-3, 0, 0.5, 8])
    first, second, scores = (one.ravel() for one in grid)
    excess = scores * np.minimum(first**-0.5, 0.5)
    expected = [tail(first, first * np.exp(excess)) for tail in (special.gammainc, special.gammaincc)]
    np.testing.assert_allclose(run(gamma_tails, first, excess), np.log(expected), atol=1e-8)
    log_odds = np.log(first / second) + scores * np.minimum(np.sqrt(1 / first + 1 / second), 0.5)
    point, rest = special.expit([log_odds, -log_odds])
    left = special.betainc(first, second, point), special.betaincc(first, second, point)
    right = special.betaincc(second, first, rest), special.betainc(second, first, rest)
    expected = np.where(log_odds < 0, left, right)
    np.testing.assert_allclose(run(beta_tails, first, second, log_odds), np.log(expected), atol=1e-8)


def test_the_constant_makes_the_density_a_censored_joint_one():
    table = table_for("poisson").query("status != 'interval'")
    model = build_regression("censored(y, status) ~ 0 + x", table, family="poisson", priors={"x": "normal(0, 2)"})
    with jax.enable_x64(True):
        density, (low, high) = model.density(), model.log_constant()
    sampled, (slope,), (other,) = run(
        lambda at: (density.log_density(at), density.values(at), density.values(at + 1)), np.zeros(1)
    )
    law, sides = stats.poisson(np.exp(slope * table.x)), [table.status == "right", table.status == "left"]
    rows = np.select(sides, [law.logsf(table.y - 1), law.logcdf(table.y)], law.logpmf(table.y))
    truth = rows.sum() + stats.norm(0, 2).logpdf(slope) + np.log(abs(other - slope)) - sampled
    allowance = 1e-6 * (table.status != "none").sum()
    assert low + allowance <= truth + 1e-7
    assert truth - 1e-7 <= high - allowance < low + allowance + 1e-5


def test_statuses_and_ends_are_part_of_the_data():
    table = table_for("gaussian")
    tables = [table, table.assign(upper=table.upper + 1), table.replace("left", "right"), table.assign(status="none")]
    found = [build_regression("censored(y, upper, status) ~ x", one, drop_missing=True).description for one in tables]
    found.append(build_regression("y ~ x", table).description)
    assert {one.rows for one in found} == {120}
    for digests in ([one.outcome_digest for one in found], [one.data_digest for one in found]):
        assert digests[3] == digests[4]
        assert len(set(digests)) == 4


@pytest.mark.slow
def test_a_heavily_censored_fit_is_saved_and_predicts(tmp_path):
    generator = np.random.default_rng(1)
    x = generator.normal(size=600)
    values = generator.normal(x, 2)
    table = {"x": x, "y": np.maximum(values, 3), "status": np.where(values < 3, "left", "none")}
    mc.fit("censored(y, status) ~ x", table, seed=1).save(tmp_path / "fit.nc")
    posterior = mc.load(tmp_path / "fit.nc")

    def energy(point):
        law = stats.norm(point[0] + point[1] * x, point[2])
        return -np.where(values < 3, law.logcdf(3), law.logpdf(values)).sum()

    # The default priors must not hold the fit near the recorded values, nine in ten of which are 3.
    best = optimize.minimize(energy, [0, 1, 2], method="Nelder-Mead").x
    for name, value in zip(("Intercept", "x", "sigma"), best, strict=True):
        assert abs(posterior.draws[name].mean() - value) < 0.5 * posterior.draws[name].std()
    assert len(posterior.predict({"x": [0, 1]}, kind="outcome")) == 2


@pytest.mark.parametrize(
    ("outcome", "family", "cause"),
    [
        ("censored(y, status)", "gaussian", "'interval' in row 3 .* upper end"),
        ("censored(y, y, status)", "gaussian", "in row 3 .* above its start"),
        ("censored(y, y + 0.5, status)", "poisson", "in row 3 .* whole number"),
        ("censored(y, 1, status)", "beta", "1 in row 3 .* below 1"),
        ("censored(y, gaps, status)", "gaussian", "in row 7 .* missing"),
        ("censored(y, late)", "gamma", "every row as censored on the same side"),
        ("censored(y)", "gaussian", r"like censored\(y, status\)"),
    ],
)
def test_refusals_name_the_row(outcome, family, cause):
    table = table_for(family)
    with pytest.raises(mc.InputError, match=cause):
        mc.fit(f"{outcome} ~ x", table.assign(gaps=table.upper.drop(6), late="right"), family=family)
