"""Annealed importance sampling against closed forms."""

import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import montecert as mc
from montecert.importance.annealing import Path, Schedule, evidence_certificate, run

SHAPES = np.array([0.7, 3.0, 10.0])
TRUTH = special.gammaln(SHAPES).sum()


def log_gammas(x):
    return (SHAPES * x - jnp.exp(x)).sum()


def skewed(points):
    return (SHAPES[:, None] * points - np.exp(points)).sum(axis=0), SHAPES[:, None] - np.exp(points)


def test_limits_and_weighted_points_match_the_closed_form():
    factor = np.array([[2.0, 0, 0], [0.5, 1, 0], [0, -0.3, 0.7]])
    result = mc.importance.anneal(log_gammas, [0, 1, 1], factor, budget=2, seed=1)
    limit, estimate = result.log_evidence(), result.log_evidence(estimate=True, confidence=0.99)
    assert (limit.grade, limit.upper, estimate.grade) == ("proved", math.inf, "estimated")
    assert TRUTH - 0.2 < limit.lower < TRUTH
    assert TRUTH - 0.2 < estimate.lower < TRUTH < estimate.upper < TRUTH + 0.2
    means = np.average(result.points, axis=0, weights=special.softmax(result.log_weights))
    np.testing.assert_allclose(means, special.digamma(SHAPES), atol=0.2)


@pytest.mark.parametrize(("size", "freedom"), [(1, None), (5, 2)])
def test_tails_that_the_runs_do_not_reach_are_allowed_for(size, freedom):
    runs = mc.importance.anneal(lambda x: -jnp.log1p(x * x).sum(), np.zeros(size), freedom=freedom, budget=1, seed=1)
    found, truth = runs.log_evidence(estimate=True), size * math.log(math.pi)
    assert truth - 0.6 < found.lower < truth < found.upper


def test_an_improper_density_has_no_upper_end():
    runs = mc.importance.anneal(lambda x: -jnp.log1p(x * x) / 2, 0.0, freedom=1, temperatures=20, seed=1)
    assert runs.log_evidence(estimate=True).upper == math.inf


def test_the_seed_alone_fixes_the_runs():
    options = {"freedom": 4, "runs": 50, "temperatures": 5, "seed": 2}
    with ThreadPoolExecutor(1) as pool:
        first, second = (mc.importance.anneal(log_gammas, np.ones(3), executor=one, **options) for one in (None, pool))
    assert np.array_equal(first.log_weights, second.log_weights)
    assert (len(np.unique(first.points)), len(first.temperatures)) == (150, 5)


@settings(max_examples=12)
@given(st.integers(1, 6), st.floats(0.05, 1.5), st.sampled_from([math.inf, 3.0]))
def test_weights_are_unbiased_under_any_tuning(count, size, freedom):
    def shifted(points):
        values, gradients = skewed(0.4 * points + np.log(SHAPES)[:, None] - 0.1)
        return np.where(abs(points).max(axis=0) < 2.5, values + 3 * math.log(0.4), -np.inf), 0.4 * gradients

    ends = SHAPES * np.exp([[-1.1], [0.9]])
    truth = TRUTH + np.log(np.diff(special.gammainc(SHAPES, ends), axis=0)).sum()
    schedule = Schedule(np.linspace(0, 1, count + 1)[1:], np.full(count, size), 3)
    with ThreadPoolExecutor(1) as pool:
        runs = run(Path(shifted, 3, freedom, 0.0), schedule, 20_000, np.random.SeedSequence(count), pool)
    weights = np.exp(runs.log_weights - truth)
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.06


@pytest.mark.parametrize("freedom", [1.0, 7.5, math.inf])
def test_the_reference_is_normalised(freedom):
    points = np.random.default_rng(0).normal(0, 3, (5, 4))
    expected = stats.multivariate_t(np.zeros(5), df=freedom).logpdf(points.T)
    np.testing.assert_allclose(Path(skewed, 5, freedom, 0.0).reference(points)[0], expected, rtol=1e-12)


def test_uneven_weights_keep_the_limit_and_lose_the_upper_end():
    generator = np.random.default_rng(0)
    limits = [evidence_certificate(generator.normal(-8, 4, 100), 0.8, estimate=False).lower for _ in range(100)]
    assert np.mean(np.array(limits) > 0) < 0.2
    assert evidence_certificate(generator.normal(-50, 10, 100), 0.95, estimate=True).upper == math.inf
    assert evidence_certificate(np.full(5, -np.inf), 0.95, estimate=True).lower == -math.inf


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (log_gammas, {"centre": [0, np.nan, 0]}, "finite"),
        (log_gammas, {"centre": "a"}, "real numbers"),
        (log_gammas, {"scale": [1, 2]}, "shaped"),
        (log_gammas, {"scale": -1}, "positive"),
        (log_gammas, {"scale": np.ones((3, 3))}, "singular"),
        (log_gammas, {"runs": 0}, "runs"),
        (log_gammas, {"freedom": 0}, "freedom"),
        (log_gammas, {"temperatures": 10**9}, "temperatures"),
        (log_gammas, {"executor": ProcessPoolExecutor}, "ThreadPoolExecutor"),
        (lambda x: x, {}, "one number"),
        (lambda x: jnp.log(x[0]), {}, "NaN"),
        (lambda x: jnp.where(x[0] > 50, -x[0], -jnp.inf), {}, "zero at all"),
    ],
)
def test_bad_input(function, options, cause):
    with pytest.raises(mc.InputError, match=cause):
        mc.importance.anneal(function, **{"centre": np.zeros(3), "seed": 0} | options)
