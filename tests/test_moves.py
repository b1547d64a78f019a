"""The chains' moves keep the posterior: leaps through heavy tails, and trajectories that skip the density's value."""

# ruff: noqa: F811
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_chains import by_chains
from jax.scipy import stats as laws
from local_cluster import cluster  # noqa: F401
from scipy import stats

from montecert.chains import _drawing, _program
from montecert.chains._kernel import Tuning
from montecert.chains._metric import Dense
from montecert.chains._tails import Tails
from montecert.chains.engine import oracle_of


def test_leaps_keep_a_law_that_is_off_their_centre():
    generator, law = np.random.default_rng(0), stats.t(2, 0.7)

    def slope(points):
        return -3 * (points - 0.7) / (2 + (points - 0.7) ** 2)

    kernel = SimpleNamespace(evaluate=lambda _, points: (law.logpdf(points).sum(axis=0), slope(points)))
    tails = Tails(np.array([[1.0, 0.5], [2.0, 1.0], [0.0, -1.0]]), np.eye(3, 2))
    points = start = law.rvs((3, 8000), random_state=generator)
    for _ in range(10):
        points = tails.leap(kernel, None, points, generator)
    assert (points != start).mean() > 0.9
    assert min(stats.kstest(row, law.cdf).pvalue for row in points) > 0.001


def test_a_large_centre_leaves_the_jacobian_of_a_leap_exact(monkeypatch):
    heavy_tails, found = _drawing.heavy_tails, []
    monkeypatch.setattr(_drawing, "heavy_tails", lambda modes: found.append(heavy_tails(modes)))
    by_chains(lambda x: -jnp.log1p((x[0] - 1e12) ** 2), init=np.r_[1e12], budget=0.01, seed=1)
    assert (found[0].lines * found[0].gauges).sum() == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize("heavy", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_neither_a_scan_nor_a_leap_ends_on_a_plateau_of_rounding_error(heavy):
    def log_density(x):
        # As where a negative binomial's log-gammas have cancelled in its value, but not in its gradient.
        plateau = jnp.where(x[0] > 35, 150 + 100 * (x[0] - jax.lax.stop_gradient(x[0])), 0)
        other = laws.cauchy.logpdf(x[1]) if heavy else laws.norm.logpdf(x[1])
        return plateau + laws.logistic.logpdf(x[0]) + other

    posterior = by_chains(log_density, init=np.zeros(2), budget=1, seed=1)
    assert not posterior.modes
    assert posterior.draws["x[0]"].max() < 20
    assert posterior.draws["x[0]"].std() == pytest.approx(stats.logistic.std(), rel=0.1)


@pytest.mark.slow
def test_leaps_keep_a_funnel_around_a_heavy_tailed_location():
    def log_density(x):
        effects = laws.norm.logpdf(x[2:], x[0], jnp.exp(x[1])).sum()
        return laws.cauchy.logpdf(x[0]) + laws.norm.logpdf(x[1], 0, 1.5) + effects

    draws = by_chains(log_density, init=np.zeros(8), draws=12_000, budget=0.1, seed=1).draws["x"]
    assert (np.abs(draws[..., 0]) > stats.cauchy.isf(0.05)).mean() == pytest.approx(0.1, abs=0.025)
    assert draws[..., 1].std() == pytest.approx(1.5, abs=0.07)


@pytest.mark.slow
def test_leaps_give_the_same_draws_on_a_cluster(cluster):
    there, here = (
        by_chains(lambda x: -jnp.log1p(x**2).sum(), init=np.zeros(1), chains=32, budget=0.1, seed=1, executor=one)
        for one in (cluster.client, None)
    )
    np.testing.assert_array_equal(there.draws["x"], here.draws["x"])


@pytest.mark.parametrize("outside", [-np.inf, *(pytest.param(one, marks=pytest.mark.slow) for one in (np.nan, -1e4))])
def test_skipping_the_value_changes_no_move(outside, monkeypatch):
    def log_density(x):
        # The gradient shows nothing of the edge.
        return -jnp.logaddexp(x, -x).sum() + jnp.where(x[0] < 1, 0.0, outside)

    def moves(worth_a_branch):
        monkeypatch.setattr(_program, "_WORTH_A_BRANCH", worth_a_branch)
        kernel, failures = oracle_of(log_density, 2, 16)[0].kernel, []
        with jax.enable_x64(True):
            (block,) = kernel.blocks(0, kernel.identity, np.zeros((2, 16)), Tuning(0.4, 2.0), 30, failures)
        return block

    (lazy, taken), (eager, expected) = moves(0), moves(np.inf)
    assert 0.05 < np.mean(~(lazy.errors < 1000)) < 0.5
    assert lazy.points[:, 0].max() < 1
    np.testing.assert_array_equal(taken, expected)
    for one, other in zip(lazy, eager, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-8)


@pytest.mark.parametrize("width", [16, 64])
def test_gradients_under_a_metric_do_not_depend_on_the_number_of_chains(width):
    generator = np.random.default_rng(1)
    centre, matrix, points = (generator.normal(size=(3, columns)) for columns in (1, 3, 70))
    kernel = oracle_of(lambda x: jnp.sin(x).sum(), 3, width)[0].kernel
    with jax.enable_x64(True):
        values, gradients = kernel.evaluate(Dense(centre, matrix, np.linalg.inv(matrix)), points)
    np.testing.assert_allclose(values, np.sin(centre + matrix @ points).sum(axis=0), atol=1e-13)
    np.testing.assert_allclose(gradients, matrix.T @ np.cos(centre + matrix @ points), atol=1e-13)
