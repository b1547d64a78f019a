"""Certificates at the edges of float64, and of the options."""

import numpy as np
import pandas as pd
import pytest
from quadrature import integrate
from scipy import stats

import montecert as mc
from benchmarks.calibration import ranks
from benchmarks.calibration.study import RankStudy
from benchmarks.calibration.tally import tally
from montecert.confidence import bounded_mean_interval
from montecert.exact._boxes import BoxEnvelope
from montecert.models.regression import build_regression

TABLE = pd.DataFrame({"x": [-1.5, -1.0, -0.2, 0.4, 1.1, 2.0], "y": [-1, 0.5, -0.7, 4, 0.2, 1.9], "e": 1.0})


@pytest.mark.parametrize("unit", [1e-180, 1e180])
def test_a_mean_interval_follows_the_unit(unit):
    values = np.random.default_rng(0).random(1000)
    scaled = bounded_mean_interval(unit * values, 0, unit, 0.05)
    np.testing.assert_allclose(np.divide(scaled, unit), bounded_mean_interval(values, 0, 1, 0.05))


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_a_prior_narrower_than_rounding_is_refused(method):
    """Every draw would be 1.1 itself, and the chance of x > 1.1, which is a half, would be proved near 0."""
    with pytest.raises(mc.InputError, match="for float64"):
        mc.fit("y ~ x", TABLE, priors={"x": "normal(1.1, 1e-20)"}, method=method, seed=0)


@pytest.mark.parametrize(("location", "width"), [(1.1, 1e-10), (0, 1e-90)])
def test_a_narrow_prior_that_float64_resolves_is_kept(location, width):
    posterior = mc.fit("y ~ x", TABLE, priors={"x": f"normal({location}, {width})"}, method="exact", seed=0)
    chance = posterior.probability(f"x > {location}", confidence=0.999)
    assert 0.45 < chance.lower < 0.5 < chance.upper < 0.55


def test_a_heavy_tailed_ellipsoid_pins_down_a_mean():
    table, priors = {"y": [4, 9, 0, 7, 12, 8]}, {"Intercept": "student-t(3, 0, 0.3)"}
    posterior = mc.fit("y ~ 1", table, family="poisson", priors=priors, method="ellipsoid", draws=20_000, seed=0)
    reference = integrate(
        lambda at: stats.t(3, 0, 0.3).logpdf(at) + 40 * at - 6 * np.exp(at), {"at": np.linspace(0, 3, 1001)}
    )
    mean = posterior.mean("Intercept")
    assert mean.lower < reference.mean("at") < mean.upper < mean.lower + 0.2 * reference.sd("at")


@pytest.mark.parametrize("options", [{}, {"time_limit": 60}])
@pytest.mark.parametrize("confidence", [1e-300, 1 - 1e-16])
def test_two_draws_leave_the_far_quantiles_open(confidence, options):
    posterior = mc.fit("se(y, e) ~ x", TABLE, draws=2, confidence=confidence, seed=0, **options)
    assert posterior.quantile("x", 5e-324).lower == posterior.mean("x").lower == -np.inf
    assert posterior.quantile("x", 1 - 1e-16).upper == posterior.mean("x").upper == np.inf


@pytest.mark.slow
def test_ranks_catch_a_sampler_that_ignores_the_weights(monkeypatch):
    study = RankStudy("weights", ranks.Model("poisson", "ellipsoid", feature="weights").trial, 50)
    assert tally(study)[0].passed
    monkeypatch.setattr("montecert.formulas._outcomes.read_weights", lambda *_: None)
    assert not tally(study)[0].passed


@pytest.mark.parametrize(("rows", "outcome"), [(25, "y"), (60, "weighted(y, w)"), (60, "se(y, w)")])
def test_diagonal_proposals_are_those_of_the_factorisation(rows, outcome):
    generator = np.random.default_rng(rows)
    table = pd.DataFrame(generator.normal(3, 1, (rows, 20)) * np.logspace(-1, 1, 20)).add_prefix("x")
    formula = f"{outcome} ~ {' + '.join(table)}"
    table = table.assign(y=generator.normal(size=rows), w=generator.exponential(2, rows))
    model = build_regression(formula, table, priors={"*": "normal(0.3, 1)"}).target()
    envelope = BoxEnvelope(model, 4000, 20)
    variances = np.exp(generator.uniform(-5, 5, (50, len(model.scale_priors))))
    assert envelope.diagonal.serves(variances)
    assert not model.noise or not envelope.diagonal.serves(np.array([[1e30]]))
    quick, full = (one.sample(np.random.default_rng(0), variances) for one in (envelope.diagonal, envelope.marginal))
    for one, other in zip(quick, full, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-8)
