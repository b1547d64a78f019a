"""Funnels in bare functions, whose layers must be found from gradients alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_chains import by_chains
from jax.scipy import stats as laws
from scipy import stats

from montecert.chains import _preparing

normal = laws.norm.logpdf
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
# Each maps a coordinate to tau and the log of its Jacobian.
TRANSFORMS = {
    "log": (0.0, lambda h: (jnp.exp(h), h)),
    "log precision": (0.0, lambda h: (jnp.exp(-h / 2), -h / 2)),
    "softplus": (0.0, lambda h: (jax.nn.softplus(h), jax.nn.log_sigmoid(h))),
    "logistic": (-3.0, lambda h: (200 * jax.nn.sigmoid(h), jax.nn.log_sigmoid(h) + jax.nn.log_sigmoid(-h))),
    "plain": (1.0, lambda h: (jnp.abs(h), jnp.where(h > 0, 0.0, -jnp.inf))),
}


def assert_near(posterior, values, mean, sd):
    assert posterior.reliable, posterior.notes
    assert abs(values.mean() - mean) < 4.5 * sd / np.sqrt(posterior.summary()["ess"].min())


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMS)
def test_centred_eight_schools(name):
    start, transform = TRANSFORMS[name]

    def log_density(p):
        tau, jacobian = transform(p["h"])
        prior = normal(p["theta"], p["mu"], tau).sum() + normal(p["mu"], 0, 5) + laws.cauchy.logpdf(tau, 0, 5)
        return normal(EFFECTS, p["theta"], ERRORS).sum() + prior + jacobian

    posterior = by_chains(log_density, init={"theta": np.zeros(8), "mu": 0.0, "h": start}, draws=200_000, seed=1)
    with jax.enable_x64(True):
        tau = np.asarray(transform(posterior.draws["h"])[0])
    assert posterior.reliable, posterior.notes
    assert np.log(tau).mean() == pytest.approx(0.802, abs=0.025)
    assert np.mean(tau < 0.1) == pytest.approx(0.020, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "law", "seed"),
    [(2, normal, 2), (100, normal, 0), (100, normal, 1), (10, lambda x, *rest: laws.t.logpdf(x, 4, *rest), 2)],
)
def test_a_funnel_with_no_data(size, law, seed):
    posterior = by_chains(
        lambda x: normal(x[0], 0, 3) + law(x[1:], 5, jnp.exp(x[0] / 2)).sum(), init=np.zeros(size), seed=seed
    )
    height = posterior.draws["x"][..., 0]
    assert_near(posterior, height, 0, 3)
    assert_near(posterior, height < -6, stats.norm.cdf(-2), 0.15)


@pytest.mark.slow
def test_a_random_walk_against_quadrature():
    values, steps = np.random.default_rng(3).normal(size=12), np.arange(12)

    def log_density(p):
        walk = normal(p["x"][0], 0, 5) + normal(jnp.diff(p["x"]), 0, jnp.exp(p["h"])).sum()
        return walk + normal(values, p["x"]).sum() + p["h"] - jnp.exp(2 * p["h"]) / 2

    grid = np.linspace(-14, 2, 400)
    covariances = (25 + np.exp(2 * h) * np.minimum.outer(steps, steps) + np.eye(12) for h in grid)
    weights = np.array([stats.multivariate_normal.pdf(values, cov=one) for one in covariances])
    weights *= np.exp(grid - np.exp(2 * grid) / 2)
    posterior = by_chains(log_density, init={"x": np.zeros(12), "h": 0.0}, draws=20_000, seed=3)
    assert_near(posterior, posterior.draws["h"], np.average(grid, weights=weights), 1.2)


def test_scales_that_multiply():
    def log_density(p):
        return normal(p["b"], 0, jnp.exp(p["local"] + p["all"])).sum() + normal(p["local"]).sum() + normal(p["all"])

    posterior = by_chains(log_density, init={"b": np.zeros(6), "local": np.zeros(6), "all": 0.0}, seed=4)
    assert_near(posterior, posterior.draws["all"], 0, 1)
    assert_near(posterior, posterior.draws["local"][..., 0] < -2, stats.norm.cdf(-2), 0.15)
    assert posterior.gradient_evaluations < 200_000


@pytest.mark.parametrize("pressing", [False, True])
def test_a_mild_funnel_is_undone_only_beside_a_pressing_one(pressing, monkeypatch):
    values, find_layers, found = 1.2 * stats.norm.ppf((np.arange(40) + 0.5) / 40), _preparing.find_layers, []

    def log_density(x):
        mild = normal(x[0]) + normal(x[1:41], 0, jnp.exp(x[0])).sum() + normal(values, x[1:41], 0.6).sum()
        # Its skew makes the warm-up look for funnels.
        rest = normal(x[41], 0, 1.5) + normal(x[42:], 0, jnp.exp(x[41])).sum() if pressing else skewed(x[41:])
        return mild + rest

    def skewed(x):
        return (0.3 * x - jnp.exp(x)).sum()

    def stop_once_found(*arguments):
        found.extend(at for layer in find_layers(*arguments) for at in layer.indices)
        raise InterruptedError

    monkeypatch.setattr(_preparing, "find_layers", stop_once_found)
    with pytest.raises(InterruptedError):
        by_chains(log_density, init=np.zeros(50), seed=1)
    assert sorted(found) == ([*range(1, 41), *range(42, 50)] if pressing else [])


@pytest.mark.slow
def test_a_funnel_that_is_not_undone_is_unreliable_and_named():
    def log_density(p):
        # No linear form gives this location.
        return (
            normal(p["height"], 0, 3) + normal(p["a"]) + normal(p["b"], jnp.sin(3 * p["a"]), jnp.exp(p["height"])).sum()
        )

    posterior = by_chains(log_density, init={"a": 0.0, "b": np.zeros(3), "height": 0.0}, seed=5, budget=1)
    assert not posterior.reliable
    assert "height" in " ".join(posterior.notes)
