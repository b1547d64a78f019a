"""Curvature constants against exact Hessians."""

import bare_functions
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import montecert as mc
from montecert.exact.curvature import box_curvature, ridge_curvature
from montecert.models import Absolute, Exponential, Probit, Ridge, RidgeSum, Softplus, Square, StudentLog

GENERATOR = np.random.default_rng(0)
DESIGN, OUTCOMES = GENERATOR.normal(size=(200, 5)), GENERATOR.integers(2, size=200)


def logistic(w):
    return (OUTCOMES * (DESIGN @ w) - jax.nn.softplus(DESIGN @ w)).sum() - w @ w / 2


def rows(shape, design, offset=0.0, weight=1.0):
    zeros = np.zeros((len(design), 1))
    return Ridge(shape, design, zeros + offset, zeros + weight, zeros)


def eigenvalues(diagonal):
    return np.linalg.eigvalsh(np.eye(5) + (DESIGN.T * diagonal) @ DESIGN)


def test_a_logistic_regression_is_strongly_convex_only_in_the_structured_form():
    least = eigenvalues(Softplus().curvature(np.abs(DESIGN).sum(axis=1)))[0]
    most = eigenvalues(np.full(200, 0.25))[-1]
    found = mc.curvature(logistic, init=np.zeros(5), lower=-1, upper=1)
    assert 3 < least - 1e-9 < found.strong_convexity.lower <= least
    assert most <= found.smoothness.upper < most + 1e-9
    assert (found.smoothness.grade, found.smoothness.confidence) == ("proved", 1)
    everywhere = mc.curvature(logistic, init=np.zeros(5))
    assert 1 - 1e-9 < everywhere.strong_convexity.lower <= 1
    assert most <= everywhere.smoothness.upper < most + 1e-9
    entrywise = box_curvature(logistic, -np.ones(5), np.ones(5))
    assert -60 < entrywise.strong_convexity.lower < 0
    assert most <= entrywise.smoothness.upper < 120


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_no_hessian_of_a_random_sum_is_outside_the_bounds(seed):
    generator = np.random.default_rng(seed)
    shapes = [Softplus(), Probit(), Exponential(), Square(), StudentLog(generator.uniform(0.5, 9))]
    ridges = tuple(
        rows(shape, generator.normal(size=(4, 3)), generator.normal(size=(4, 1)), generator.exponential(size=(4, 1)))
        for shape in generator.choice(shapes, 2)
    )
    middle, radii = generator.normal(size=3), 10 ** generator.uniform(-6, 1) * generator.random(3)
    target = RidgeSum(ridges, 0.0, 3)
    found = ridge_curvature(target, middle - radii, middle + radii)
    for point in middle + radii * generator.uniform(-2, 2, (20, 3)).clip(-1, 1):
        hessian = target.gram(
            [one.weight * one.shape.curvature(one.offset + one.moves(point[:, None])) for one in ridges]
        )
        values = np.linalg.eigvalsh(hessian)
        assert found.strong_convexity.lower <= values[0] + 1e-15 * np.abs(values).max()
        assert np.abs(values).max() <= found.smoothness.upper


def test_rounding_is_absorbed_for_nearly_collinear_rows():
    generator = np.random.default_rng(1)
    for _ in range(20):
        design = generator.normal(size=(6, 1)) + 10 ** generator.uniform(-9, -4) * generator.normal(size=(6, 3))
        found = ridge_curvature(RidgeSum((rows(Square(), design),), 0.0, 3))
        with mpmath.workdps(50):
            values = mpmath.eigsy(mpmath.matrix(design).T * mpmath.matrix(design), eigvals_only=True)
            assert 0 <= found.strong_convexity.lower <= values[0] < found.strong_convexity.lower + 1e-11
            assert values[2] <= found.smoothness.upper < values[2] + 1e-11


def test_kinks_and_exponentials_have_no_smoothness_constant_where_they_reach():
    for shape, most in ((Absolute(), 0.0), (Exponential(), np.exp(2))):
        target = RidgeSum((rows(shape, np.eye(1)),), 0.0, 1)
        assert ridge_curvature(target).smoothness.upper == np.inf
        assert ridge_curvature(target).strong_convexity.lower == 0
        assert ridge_curvature(target, 1, 2).smoothness.upper == pytest.approx(most, abs=1e-12)
    heavy = ridge_curvature(RidgeSum((rows(StudentLog(1.0), np.eye(1)),), 0.0, 1))
    assert -0.25 - 1e-12 < heavy.strong_convexity.lower <= -0.25
    assert 2 <= heavy.smoothness.upper < 2 + 1e-12


def test_any_smooth_function_on_a_box():
    # The Hessian of the energy is [[2, 2y], [2y, 2 + 2x]].
    found = box_curvature(lambda x: -(x @ x) - x[0] * x[1] ** 2, [0, -0.5], [0.5, 0.5])
    assert 0.9 < found.strong_convexity.lower <= 1
    assert 2.5 + np.sqrt(1.25) <= found.smoothness.upper < 3.7


@pytest.mark.parametrize(
    ("function", "upper", "words"),
    [
        (lambda x: -jnp.abs(x[0]) - x @ x / 2, [3], "kink"),
        (lambda x: jnp.log(x[0]), [3], "undefined"),
        (jnp.sum, [np.inf], "finite box"),
        (jnp.sum, np.ones(201), "at most 200"),
        (lambda x: jnp.sin(x[:, None] * np.ones(1000)).sum(), np.ones(200), "too many operations"),
        (jnp.sin, [3], "one number"),
        (jnp.sum, [-3], "lower end"),
    ],
)
def test_what_a_hessian_cannot_show_is_refused(function, upper, words):
    with pytest.raises(mc.InputError, match=words):
        box_curvature(function, np.full(len(upper), -2), upper)


def test_curvature_of_a_regression_and_of_any_function_in_a_box():
    model, design = bare_functions.regression(bare_functions.logistic), bare_functions.X
    found = mc.curvature(model, init=np.zeros(2))
    assert found.strong_convexity.grade == "proved"
    assert 0.25 - 1e-9 < found.strong_convexity.lower <= 0.25
    assert 0 <= found.smoothness.upper - (np.linalg.eigvalsh(design.T @ design)[-1] + 1) / 4 < 1e-6
    assert mc.curvature(model, init=np.zeros(2), lower=-1, upper=1).strong_convexity.lower > 1

    named = mc.curvature(lambda p: -jnp.exp(p["b[1]"]), init={"b[1]": 0.0}, lower={"b[1]": 0}, upper=1)
    assert (named.strong_convexity.lower, named.smoothness.upper) == pytest.approx((1, np.e))

    def twisted(p):
        return -(p["a"] ** 2) - p["b"] ** 2 + (p["a"] * p["b"]) ** 2

    with pytest.raises(mc.InputError, match="Give lower and upper"):
        mc.curvature(twisted, init={"a": 0, "b": 0})
    found = mc.curvature(twisted, init={"a": 0, "b": 0}, lower=-0.5, upper={"a": 0.5, "b": 0.5})
    assert 0 < found.strong_convexity.lower <= 0.5
    assert 2.5 <= found.smoothness.upper < 3.5
