"""The facts about each scalar energy that the proofs trust, against 60-digit arithmetic."""

import mpmath
import numpy as np
import pytest

from montecert.exact._expansion import cubic_minorant
from montecert.models import Ridge, _shapes
from montecert.models._priors import parse_coefficient_prior, parse_scale_prior
from montecert.rounding import FUNCTION_ERROR, SINGLE_FUNCTION_ERROR, least_eigenvalue_bound

SHAPES = [
    (_shapes.Softplus(), lambda t: mpmath.log1p(mpmath.exp(t))),
    (_shapes.Exponential(), mpmath.exp),
    (_shapes.CentredExponential(), mpmath.expm1),
    (_shapes.Probit(), lambda t: -mpmath.log1p(-mpmath.ncdf(-t)) if t > 0 else -mpmath.log(mpmath.ncdf(t))),
    (_shapes.Square(), lambda t: t * t / 2),
    (_shapes.StudentLog(1.0), lambda t: mpmath.log1p(t * t)),
    (_shapes.StudentLog(7.0), lambda t: 4 * mpmath.log1p(t * t / 7)),
]
each_shape = pytest.mark.parametrize(("shape", "function"), SHAPES, ids=[type(shape).__name__ for shape, _ in SHAPES])


def derivatives(function, points):
    with mpmath.workdps(60):
        return np.array([[float(one) for one in mpmath.diffs(function, mpmath.mpf(point), 4)] for point in points]).T


@each_shape
def test_values_and_slopes_stay_within_the_error_budget(shape, function):
    points = np.random.default_rng(1).normal(size=150) * np.geomspace(1e-3, 30, 150)
    value, slope, curvature = derivatives(function, points)[:3]
    assert (
        np.abs(shape.value(points) - value) <= FUNCTION_ERROR / 4 * (np.abs(value) + np.abs(slope * points)) + 1e-60
    ).all()
    assert (
        np.abs(shape.slope(points) - slope) <= FUNCTION_ERROR / 4 * (np.abs(slope) + np.abs(curvature * points)) + 1e-60
    ).all()
    assert (curvature >= -1e-50).all() == shape.convex


@each_shape
def test_higher_derivatives_and_their_ranges(shape, function):
    points = np.linspace(-12, 12, 241)
    curvature, third, fourth = derivatives(function, points)[2:]
    assert (np.abs(shape.curvature(points) - curvature) <= 100 * FUNCTION_ERROR * np.abs(curvature) + 1e-15).all()
    assert (
        np.abs(shape.third(points) - third) <= 500 * FUNCTION_ERROR * (np.abs(curvature) + np.abs(third)) + 1e-50
    ).all()
    for start, stop in np.sort(np.random.default_rng(2).integers(241, size=(300, 2))):
        ends, inside = (points[[start]], points[[stop]]), slice(start, stop + 1)
        least, most = shape.fourth_range(*ends)
        slack = 1e-11 * np.abs(fourth[inside]) + 1e-15
        assert (least <= fourth[inside] + slack).all()
        assert (most >= fourth[inside] - slack).all()
        assert shape.least_curvature(*ends) <= (curvature[inside] + 1e-11 * np.abs(curvature[inside]) + 1e-15).min()


@each_shape
@pytest.mark.parametrize("damping", [0, 0.11, 1e3])
def test_the_cubic_minorant_lies_below_each_row(shape, function, damping):
    generator = np.random.default_rng(4)
    offset, reach = generator.normal(0, 5, (500, 1)), np.geomspace(0.3, 40, 500)[:, None]
    ones = np.ones_like(offset)
    second, third = cubic_minorant(Ridge(shape, ones, offset, ones, 0 * ones), reach, damping)
    moves = reach * np.linspace(-1, 1, 401)
    values, tangent = shape.value(offset + moves), shape.value(offset) + shape.slope(offset) * moves
    assert (
        tangent + second * moves**2 / 2 + third * moves**3 / 6
        <= values + 1e-13 * (1 + np.abs(values) + np.abs(tangent))
    ).all()


def test_float32_functions_stay_within_their_error_budget():
    points = np.random.default_rng(5).uniform(-80, 80, 2_000_000).astype(np.float32)
    for function, arguments in (
        (np.exp, points),
        (np.log, 1 + np.exp(points)),
        (np.log, 1 + np.exp(points / 10)),
    ):
        exact = function(arguments.astype(np.float64))
        assert (np.abs(function(arguments) - exact) <= SINGLE_FUNCTION_ERROR / 2 * exact).all()


@pytest.mark.parametrize("text", ["half-normal(3)", "exponential(0.2)", "half-cauchy(2)", "half-student-t(3, 5)"])
def test_scale_laws_keep_their_digits_in_both_tails(text):
    law, chances = parse_scale_prior(text, "sigma").distribution, np.geomspace(1e-100, 0.5, 60)
    for above in (True, False):
        assert law.chance(law.inverse(chances, above=above), above=above) == pytest.approx(chances, rel=1e-10, abs=0)


@pytest.mark.parametrize("text", ["half-normal(3)", "exponential(0.2)", "half-student-t(3, 5)"])
@pytest.mark.parametrize("start", [0.1, 4.0, 30.0])
def test_mean_excess_is_an_upper_bound(text, start):
    law, grid = parse_scale_prior(text, "sigma").distribution, np.geomspace(start, 1e7, 200_000)
    survival = law.chance(grid, above=True)
    assert np.trapezoid(survival, grid) / survival[0] <= law.mean_excess(start) * (1 + 1e-6)


def test_priors_are_read_in_common_spellings():
    assert str(parse_scale_prior(" HalfNormal( 5 ) ", "sigma")) == "half-normal(5)"
    assert str(parse_coefficient_prior("student_t(3,0,2.5)", "x")) == "student-t(3, 0, 2.5)"


def test_least_eigenvalue_bound_is_below_the_truth_and_close():
    generator = np.random.default_rng(3)
    for size in (1, 3, 12):
        matrix = generator.normal(size=(size, size))
        matrix += matrix.T
        with mpmath.workdps(40):
            truth = min(mpmath.eigsy(mpmath.matrix(matrix.tolist()), eigvals_only=True))
            assert truth - 1e-9 < least_eigenvalue_bound(matrix) <= truth
    assert least_eigenvalue_bound(np.full((2, 2), np.nan)) == -np.inf
