"""Smoothed Picard HMC: known values, its exact law on Gaussians, its draws, and the runs that must fail."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lockstep_targets import DRAWS, PRECISION, distribution_along, run, score_of
from picard_law import phase_map, recursion_variance, smoothed_variance, unsmoothed_variance
from scipy import stats
from scipy.optimize import brentq

import montecert as mc
from montecert.chains.scores._bounds import folded_theta, sharp_bound
from montecert.chains.scores._picard import run_picard
from montecert.chains.scores._picard_phase import Frame, Queries, proximal_point, weights
from montecert.chains.scores._picard_plan import Stage, schedule
from montecert.chains.scores._score import Field
from montecert.errors import EnvelopeError

ONES = np.ones(8)


def plan(condition, dimension, **tolerance):
    constants = {"strong_convexity": 1 / condition, "smoothness": 1, "dimension": dimension}
    return mc.plan_score(**constants, method="picard", **tolerance)


def sample(score, **options):
    defaults = {"strong_convexity": 0.4, "smoothness": 1.4, "total_variation": 0.05, "draws": DRAWS, "seed": 0}
    return mc.sample_score(score, **({"init": [3.0, -2.0], "method": "picard"} | defaults | options))


def test_known_weights():
    times, twice, once = weights(3)
    assert times == pytest.approx([0, 1 / 2, 1])
    assert twice == pytest.approx(np.array([[0, 0, 0], [7 / 96, 1 / 16, -1 / 96], [1 / 6, 1 / 3, 0]]))
    assert once == pytest.approx([1 / 6, 2 / 3, 1 / 6])


def test_a_known_phase_and_its_stationary_law():
    assert phase_map(ONES, 1, 0.5)[0, :, 0] == pytest.approx([0.90166667, -0.30113630], abs=1e-8)
    stage = Stage(pull=0, condition=1, length=0.5, phases=1000, accuracy=1)
    assert smoothed_variance(ONES, stage) == pytest.approx(1.29241138, abs=1e-8)
    assert unsmoothed_variance(ONES, stage) == pytest.approx(1.07714329, abs=1e-8)


def test_a_known_schedule():
    stages = schedule(10, 40, lambda pull, condition: Stage(pull, condition, math.sqrt(0.1), 1, 1))
    expected = [0.099010, 0.294480, 0.677295, 1.420163, 9.487373, 44.445281]
    assert [stage.next_pull for stage in stages] == pytest.approx(expected, abs=1e-6)


def test_the_variance_bias_is_a_quarter_of_the_cube_of_the_length():
    assert smoothed_variance(ONES, Stage(0, 1, 0.02, 10**5, 1)) / 1.0004 - 1 == pytest.approx(0.02**3 / 4, rel=0.05)


@jax.jit
def nearest(centres, pull, tolerance):
    field = Field(lambda x: [-x / 2 - jnp.tanh(x - 1) / 2], 0.75, 0.25, 0.0)
    queries = Queries(centres, centres, jnp.zeros((3, 5)), jnp.int64(0), jnp.bool_(False))
    return proximal_point(field, Frame(0.0, 1.0, 0.0, 0.5), queries, centres, pull, tolerance)[1][0]


@pytest.mark.parametrize("pull", [0.0, 5.0])
@pytest.mark.parametrize("tolerance", [0.1, 1e-9])
def test_proximal_points_are_within_tolerance_and_ignore_the_other_chains(pull, tolerance):
    centres = np.array([-30, -1, 0.3, 2, 50])
    with jax.enable_x64(True):
        found, alone = (np.asarray(nearest(one[None], pull, tolerance)) for one in (centres, np.full(5, 0.3)))
    exact = [brentq(lambda x, y=y: (x + np.tanh(x - 1)) / 2 + pull * (x - y), -99, 99) for y in centres]
    assert found == pytest.approx(exact, abs=tolerance)
    assert found[2] == alone[2]


@settings(max_examples=40)
@given(st.floats(-2, 3), st.integers(1, 10**4), st.floats(-6, -0.3))
def test_the_recursion_keeps_gaussians_within_a_quarter_of_the_tolerance(excess, dimension, exponent):
    condition, tolerance = 1 + 10**excess, 10**exponent
    stages, curvatures = plan(condition, dimension, total_variation=tolerance).stages, np.geomspace(1 / condition, 1, 8)
    ratio = np.exp(np.abs(np.log(curvatures * recursion_variance(curvatures, stages))).max())
    crossing = dimension * math.log(ratio) / (1 - 1 / ratio)
    assert stats.chi2.cdf(crossing, dimension) - stats.chi2.cdf(crossing / ratio, dimension) <= tolerance / 4
    last_pull = stages[-1].next_pull
    theta = folded_theta(1 / condition, 1, (1 + 1 / condition) / 2, 1 / last_pull)
    assert sharp_bound(theta, dimension).total_variation <= tolerance / 4
    assert len(stages) <= 8 * math.log(math.e * condition * (1 + last_pull))
    assert max(stage.length for stage in stages) ** 2 < 0.25


@settings(max_examples=150)
@given(st.floats(-3, 3), st.integers(1, 10**4), st.floats(-5, 0.5))
def test_one_stage_keeps_gaussians_within_the_tolerance_in_w2(excess, dimension, exponent):
    condition, tolerance = 1 + 10**excess, 10**exponent * math.sqrt(dimension)
    (stage,), curvatures = plan(condition, dimension, wasserstein=tolerance).stages, np.geomspace(1 / condition, 1, 8)
    gaps = np.sqrt(unsmoothed_variance(curvatures, stage)) - curvatures**-0.5
    assert math.sqrt(dimension) * np.abs(gaps).max() <= 0.8 * tolerance


@pytest.mark.parametrize("tolerance", [{}, {"total_variation": None, "wasserstein": 0.02}])
def test_a_skewed_target_matches_quadrature(tolerance):
    posterior = sample(score_of(bend=0.5), **tolerance)
    draws = posterior.draws["x"].reshape(DRAWS, 2)
    for direction in ([1, 0], [0, 1], [1, 1]):
        assert stats.kstest(draws @ direction, distribution_along(direction, 0.5)).pvalue > 0.001
    assert (posterior.grade, posterior.method, len(np.unique(draws[:, 0]))) == ("estimated", "picard", DRAWS)
    assert posterior.gradient_evaluations == pytest.approx(DRAWS * posterior.plan.gradients, rel=0.25)


def test_a_narrow_gaussian_far_from_the_origin():
    options = {"strong_convexity": 0.4e6, "smoothness": 0.85e6}
    draws = sample(score_of(1e6 * PRECISION, centre=[500, -7]), **options).draws["x"].reshape(DRAWS, 2)
    whitened = (draws - [500, -7]) @ np.linalg.cholesky(1e6 * PRECISION)
    assert stats.kstest(whitened.ravel(), stats.norm.cdf).pvalue > 0.001
    assert np.cov(whitened.T) == pytest.approx(np.eye(2), abs=0.08)


def test_the_oracle_restores_what_a_short_recursion_leaves():
    whole = plan(2, 2, total_variation=0.05)
    draws = run(run_picard, score_of(np.eye(2) / 2), replace(whole, stages=whole.stages[:1]), 0.5, 1)
    assert draws.var() == pytest.approx(2, rel=0.05)


def test_a_phase_that_is_far_too_long_shows_its_bias():
    stage = Stage(pull=0, condition=1, length=1.0, phases=20, accuracy=1)
    draws = run(run_picard, score_of(np.eye(2)), replace(plan(1, 2, wasserstein=1), stages=(stage,)), 1, 1)
    assert draws.var() == pytest.approx(unsmoothed_variance(ONES, stage)[0], rel=0.05)
    assert draws.var() > 1.4


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        (score_of(), {"smoothness": 0.7}, "refutes"),
        (score_of(), {"strong_convexity": 1.4}, "refutes"),
        (score_of(), {"total_variation": 1e-300}, "cannot resolve"),
        (score_of(edge=4.0), {}, "NaN or infinite"),
        (score_of(), {"strong_convexity": 1e-6}, r"predicted to take .* gradients in all"),
    ],
)
def test_runs_that_must_fail(score, options, message):
    with pytest.raises(mc.InputError, match=message):
        sample(score, init=[0.0, 0.0], **options)


def test_a_search_that_rounding_stalls_fails_the_run():
    unreachable = replace(plan(2, 2, wasserstein=1), stages=(Stage(0, 3.5, 0.3, 1, 1e-30),))
    with pytest.raises(EnvelopeError, match="stalled"):
        run(run_picard, score_of(bend=0.5, centre=1e6), unreachable, 0.4, 1.4, start=1e6)


@pytest.mark.slow
def test_a_gaussian_in_a_thousand_dimensions():
    curvatures = np.linspace(1, 2, 1000)
    options = {"strong_convexity": 1, "smoothness": 2, "total_variation": 0.1, "draws": 31}
    draws = sample(lambda x: -curvatures * (x - 1), init=np.zeros(1000), **options).draws["x"]
    assert stats.kstest(((draws - 1) * np.sqrt(curvatures)).ravel(), stats.norm.cdf).pvalue > 0.001
