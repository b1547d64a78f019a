"""The two error bounds and the planner, against known values, long arithmetic, quadrature and simulation."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import montecert as mc
from montecert.chains.scores import Problem, plan_proximal
from montecert.chains.scores._bounds import CallError, folded_theta, lemma_bound, sharp_at, sharp_bound
from montecert.chains.scores._proximal_plan import chain_errors
from montecert.chains.scores._rejection_turn import arc


def problem(condition, dimension, tolerance=1e-3, metric="total_variation", start_gradient=0.0):
    return Problem(1 / condition, 1.0, dimension, metric, tolerance, start_gradient, ())


def plain(*arguments):
    return plan_proximal(problem(*arguments), tuned=False)


def plan(condition, dimension, **options):
    return mc.plan_score(strong_convexity=1 / condition, smoothness=1, dimension=dimension, **options)


@pytest.mark.parametrize(
    ("theta", "dimension", "expected"),
    [
        (0.01, 10, (12.5, 8.46291202, 5.5072899e-5, 3.2537795e-6)),
        (0.004, 100, (15.625, 8.96238208, 2.4197343e-6, 1.3499393e-7)),
    ],
)
def test_the_lemmas_values(theta, dimension, expected):
    found = lemma_bound(theta, dimension)
    assert (found.exponent, found.order, found.mean_error, found.total_variation) == pytest.approx(expected, rel=1e-7)
    assert found.divergence == pytest.approx(math.log1p(expected[2]) / (expected[1] - 1), rel=1e-7)


def test_the_lemma_refuses_a_long_step_or_a_loose_centre():
    assert lemma_bound(0.03, 10).total_variation == lemma_bound(0.01, 10, residual=1.1).total_variation == math.inf
    assert lemma_bound(1 / math.sqrt(64 * 24) * (1 - 1e-9), 10).mean_error == pytest.approx(0.32, abs=0.005)


def test_the_sharp_bounds_values():
    assert sharp_at(0.03, 10, 14) == pytest.approx(1.3644454e-6, rel=1e-7)
    assert sharp_at(0.012, 100, 20) == pytest.approx(3.7817539e-7, rel=1e-7)
    best = sharp_bound(0.012, 100)
    assert (best.total_variation, best.order) == (
        pytest.approx(3.0872234e-7, rel=1e-7),
        pytest.approx(22.449, abs=1e-3),
    )
    assert sharp_bound(0.7, 1).total_variation == math.inf


def test_a_given_plan_is_checked():
    theta = folded_theta(0.1, 1, 0.55, 0.026)
    call = sharp_at(theta, 100, 23)
    mixing, clipping = chain_errors(problem(10, 100), 0.026, 3710, CallError(call, call, 23))
    expected = 0.011535049, 1.2210918e-7, 4.9694671e-4, 9.4997175e-4
    assert (theta, call, mixing, mixing + clipping) == pytest.approx(expected, rel=1e-7)


def test_planned_values():
    lemma = plan_proximal(problem(2, 10), "lemma", folded=False, tuned=False)
    assert (lemma.step_size, lemma.steps) == (pytest.approx(0.00846193, rel=1e-6), 1866)
    assert plain(2, 10).certificate.upper == pytest.approx(9.7611e-4, rel=1e-5)
    for found, theta, step_size, steps in [
        (plain(2, 10), 0.0335873, 0.149404, 110),
        (plain(10, 100), 0.0115973, 0.0261423, 3688),
        (plain(10, 100, 1e-2 * math.sqrt(10), "wasserstein"), 0.0109515, 0.0246667, 3255),
    ]:
        assert (found.theta, found.step_size) == pytest.approx((theta, step_size), rel=5e-6)
        assert found.steps == steps
    assert [plain(10, 100, one).steps for one in (1e-2, 1e-6, 1e-9)] == [2486, 8191, 13891]


@pytest.mark.parametrize(
    ("dimension", "condition", "counts"),
    [
        (10, 2, [8279, 1841, 2307, 488]),
        (10, 10, [49419, 20972, 13607, 5648]),
        (100, 2, [20169, 4778, 6677, 1517]),
        (100, 10, [112871, 49414, 38101, 16362]),
        (1000, 2, [74450, 17808, 23705, 5559]),
        (1000, 10, [412494, 181447, 133070, 57990]),
    ],
)
def test_planned_gradients(dimension, condition, counts):
    plans = [
        plan_proximal(problem(condition, dimension), bound, folded=folded, tuned=False)
        for bound in ("lemma", "sharp")
        for folded in (False, True)
    ]
    assert [round(one.gradients) for one in plans] == counts
    assert 0.95 * counts[-1] < plan(condition, dimension).gradients < min(counts[-1], counts[0] / 7)


def test_a_nearly_gaussian_target_takes_one_call():
    for dimension, theta in [(1, 0.095), (10, 0.054), (100, 0.020), (1000, 0.0066)]:
        near, far = (plan((1 + share * theta) / (1 - share * theta), dimension) for share in (0.97, 1.03))
        assert (near.steps, near.step_size) == (1, math.inf)
        assert far.steps > 1
    assert plan(1, 5).steps == plan(1, 5, bound="lemma").steps == plan(1, 5, wasserstein=1e-9).steps == 1


def test_the_certificate_names_its_bound():
    assert "sharp" in plan(2, 10).certificate.theorem
    assert "lemma" in plan(2, 10, bound="lemma").certificate.theorem
    assert plan(2, 10).certificate.grade == "assumed"
    assert "109 steps" in str(plan(2, 10))


def test_a_w2_tolerance_is_in_the_targets_units():
    wide = mc.plan_score(strong_convexity=1e-5, smoothness=1e-4, dimension=100, wasserstein=math.sqrt(10))
    narrow = plan(10, 100, wasserstein=1e-2 * math.sqrt(10))
    assert (wide.steps, wide.certificate.quantity) == (narrow.steps, "wasserstein")
    assert wide.step_size == pytest.approx(1e4 * narrow.step_size, rel=1e-9)


@settings(max_examples=40)
@given(
    st.floats(0, 9),
    st.integers(1, 10**6),
    st.floats(-12, -0.1),
    st.sampled_from(["total_variation", "wasserstein"]),
    st.floats(0, 1e3),
)
def test_a_plans_bound_holds_in_long_arithmetic(condition, dimension, tolerance, metric, start_gradient):
    asked = problem(10**condition, dimension, 10**tolerance, metric, start_gradient)
    found = plan_proximal(asked)
    with mpmath.workdps(60):
        low, fold, order, step = map(
            mpmath.mpf, (asked.strong_convexity, found.fold, found.call.order, found.step_size)
        )
        share = (mpmath.pi * order * max(1 - fold, fold - low) / (1 / step + fold) / 2) ** 2
        call = (order - 1) ** (order - 1) / order**order * mpmath.exp(1 - order) / (1 - share) ** (dimension / 2)
        call *= mpmath.exp(found.residual**2 * dimension * share / (2 * (1 - share)))
        start = -dimension * mpmath.log(low) / 2 + start_gradient**2 / (2 * low)
        left = mpmath.sqrt(start) / (1 + low * step) ** found.steps
        if metric == "total_variation":
            distance = left / mpmath.sqrt(2) + found.steps * call
        else:
            distance = (left + mpmath.sqrt(call * (1 + 1 / (low * step)))) * mpmath.sqrt(2 / low)
        assert distance <= found.certificate.upper <= asked.tolerance


def estimates(gradient, centre, step_size, offsets, others, angles):
    """W, for a proposal whose mean is at 0. The last axis is the dimension."""
    points, velocities = arc(offsets, math.sqrt(step_size) * others, np.sin(angles), np.cos(angles))
    return (velocities * (gradient(centre) - gradient(points))).sum(axis=-1)


@pytest.mark.parametrize("gradient", [np.positive, np.sin])
@pytest.mark.parametrize(("dimension", "clip"), [(1, 0.25), (1, 1.0), (10, 0.25)])
def test_the_lemmas_three_inequalities(gradient, dimension, clip):
    # Both conditions are tight: the step's at order 2, and the centre's at a residual of 1.
    step_size = (1 - 1e-9) / math.sqrt(64 * (2 * dimension / clip + 4))
    bound, generator = lemma_bound(step_size, dimension, clip, 1.0), np.random.default_rng(0)
    offsets = math.sqrt(step_size) * generator.normal(size=(1000, 1, dimension))
    others, angles = generator.normal(size=(1000, 150, dimension)), generator.uniform(0, math.pi / 2, (1000, 150, 1))
    values = estimates(gradient, np.full(dimension, math.sqrt(step_size)), step_size, offsets, others, angles)
    clipped = values.clip(-clip, clip)
    excess, error = np.abs(values - clipped).mean(axis=1), np.abs((values - clipped).mean(axis=1))
    weights = np.exp(clipped.mean(axis=1))
    assert bound.order == pytest.approx(2)
    assert excess.any() or clip == 1
    assert np.expm1(4 * excess).mean() <= 2 * math.exp(-bound.exponent)
    assert np.average(np.expm1(4 * excess), weights=weights) <= bound.mean_error
    assert np.average(np.expm1(4 * error), weights=weights) <= bound.mean_error


@pytest.mark.parametrize("gradient", [np.positive, np.negative, np.sin])
@pytest.mark.parametrize("step_size", [0.12, 0.3])
def test_the_sharp_bound_against_quadrature(gradient, step_size):
    grid, angles = np.linspace(-8, 8, 161), (np.arange(24) + 0.5) * math.pi / 48
    normal = np.exp(-(grid**2) / 2) / np.exp(-(grid**2) / 2).sum()
    deviation = math.sqrt(step_size)
    offsets, others = deviation * grid[:, None, None, None], grid[:, None, None]
    values = estimates(gradient, deviation / 4, step_size, offsets, others, angles[:, None])
    exact, clipped = (normal * np.exp(one.mean(axis=2) @ normal) for one in (values, values.clip(-1, 1)))
    exact, clipped = exact / exact.sum(), clipped / clipped.sum()
    bound = sharp_bound(step_size, 1)
    assert bound.total_variation / 200 < np.abs(exact - clipped).sum() / 2 < bound.total_variation
    assert clipped @ np.log(clipped / exact) < bound.divergence


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strong_convexity": 0}, "strong_convexity must be a positive"),
        ({"strong_convexity": 2}, "cannot exceed"),
        ({"strong_convexity": 1e-13}, "past the limit"),
        ({"smoothness": math.nan}, "smoothness must be"),
        ({"smoothness": 1e200}, "must lie between"),
        ({"dimension": 0}, "dimension"),
        ({"dimension": 10**400}, "dimension"),
        ({"total_variation": 1}, "total_variation"),
        ({"total_variation": 1e-13}, "cannot resolve less than 1e-12"),
        ({"total_variation": 0.1, "wasserstein": 0.1}, "not both"),
        ({"wasserstein": -1}, "wasserstein"),
        ({"method": "proximl"}, "Did you mean 'proximal'"),
        ({"bound": "tight"}, "no bound"),
        ({"bound": "lemma", "method": "picard"}, "bound applies only"),
        ({"noise": "uniform"}, "only to the method 'langevin'"),
    ],
)
def test_bad_plans_are_refused(options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.plan_score(**{"strong_convexity": 0.5, "smoothness": 1, "dimension": 3} | options)
