"""The interface of `enclose`: boxes, results, transforms, precision and data."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interval_oracle import DTYPES, assert_holds, exact

from montecert import InputError
from montecert.intervals import _compiled, enclose, enclosure


def test_the_result_is_float64_and_prints_outward():
    bounds = enclose(jnp.exp, 0, 1)
    assert (type(bounds.lower), type(bounds.upper)) == (np.float64, np.float64)
    assert bounds.lower == 1 < np.e < bounds.upper < np.e + 1e-13
    assert not jax.config.jax_enable_x64
    assert repr(bounds) == "Enclosure([1, 2.719])"
    assert str(enclose(jnp.abs, [-1, 2], [3, 2])) == "Enclosure([[0, 3], [2, 2]], maybe nonsmooth)"


def test_pytrees_go_in_and_out():
    def function(x):
        return {"sum": x["a"] + x["b"].sum(), "both": (x["a"] > 0, 2 * x["b"])}

    lower, upper = {"a": 1, "b": [0, 2.5]}, {"a": 2.0, "b": jnp.array([1, 2.5])}
    bounds = enclose(function, lower, upper)
    assert (bounds.lower["sum"], bounds.upper["sum"]) == pytest.approx((3.5, 5.5))
    assert bounds.lower["both"][0] == 1
    assert bounds.upper["both"][1] == pytest.approx([2, 5])
    curvature = enclose(lambda x: x["a"] * x["b"][1], lower, upper, derivative=2)
    assert curvature.lower["a"]["b"].tolist() == pytest.approx([0, 1])


def test_a_large_integer_beside_a_float_is_rounded_outward():
    numbers = [2**53 + 1, 0.5]
    assert_holds(enclose(lambda x: x, numbers, numbers), np.array(numbers, object))


def test_lists_of_arrays_stay_lists():
    bounds = enclose(lambda x: x[0].sum() * x[1].sum(), [np.ones(2), np.ones(3)], [np.ones(2), np.full(3, 2)])
    assert (bounds.lower, bounds.upper) == pytest.approx((6, 12))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "number", [Fraction(1, 3), 2**53 + 1, -(2**70) - 1, 5e-324, -5e-324, np.float32(-1e-45), 1e308, 0.1]
)
def test_an_end_that_the_format_cannot_hold_is_rounded_outward(number, dtype):
    assert_holds(enclose(lambda x: x, number, number, dtype=dtype), Fraction(np.asarray(number).item()))


@pytest.mark.parametrize(
    ("lower", "upper", "words"),
    [
        (1, 0, "is empty: x has lower bound 1"),
        ([0, np.nan], [1, 1], r"holds NaN: x\[1\]"),
        ({"a": np.inf}, {"a": np.inf}, r"is empty: x\['a'\]"),
        ([0, 0], [1, 1, 1], r"shape \(2,\), but the upper bounds \(3,\)"),
        ({"a": 0}, {"b": 1}, "nested differently"),
        ("0", "1", "real numbers"),
        (0j, 1j, "real numbers"),
        (0, 10**400, "float64 can hold"),
        (None, None, "no numbers"),
    ],
)
def test_a_bad_box_is_refused(lower, upper, words):
    with pytest.raises(InputError, match=words):
        enclose(lambda x: x, lower, upper)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (jnp.sin, {"derivative": 3}, "derivative is 0, 1 or 2"),
        (jnp.sin, {"method": "CROWN"}, "Did you mean 'crown'"),
        (jnp.sin, {"dtype": np.float16}, "dtype is float64 or float32"),
        (lambda x: x > 0, {"derivative": 1}, "real results"),
        (lambda x: x if x > 0 else -x, {}, "could not trace"),
        (3, {}, "must be callable"),
    ],
)
def test_a_bad_request_is_refused(function, options, words):
    with pytest.raises(InputError, match=words):
        enclose(function, 0, 1, **options)


def test_a_reusable_enclosure_takes_batches_and_checks_each_box():
    bound = enclosure(jnp.linalg.norm, np.zeros(2))
    lower = np.arange(-1.0, 11).reshape(2, 3, 2)
    bounds = bound(lower, lower + 1)
    np.testing.assert_allclose(bounds.upper, np.linalg.norm(np.maximum(-lower, lower + 1), axis=-1))
    assert bounds.maybe_nonsmooth.tolist() == [[True, False, False], [False] * 3]
    with pytest.raises(InputError, match=r"holds NaN: x\[0, 0, 1\]"):
        bound(np.where(lower == 0, np.nan, lower), lower)
    with pytest.raises(InputError, match="traced for"):
        bound(np.zeros(3), np.ones(3))


def test_large_boxes_are_taken_in_groups():
    points = np.random.default_rng(0).normal(size=(11, 30_000))
    bounds = enclosure(jnp.negative, points[0])(points, points + 1)
    np.testing.assert_array_equal([bounds.lower, bounds.upper], [-(points + 1), -points])


WEIGHTS = np.random.default_rng(0).normal(size=(4, 8))
TRANSFORMS = {
    "jit of vmap": lambda bound: jax.jit(jax.vmap(bound)),
    "vmap of jit": lambda bound: jax.vmap(jax.jit(bound)),
    "vmap": jax.vmap,
    "map": lambda bound: lambda *ends: jax.lax.map(lambda box: bound(*box), ends),
}


@pytest.mark.parametrize(("name", "wide"), [*((name, False) for name in TRANSFORMS), ("jit of vmap", True)])
def test_transforms_keep_the_bounds_sound(name, wide):
    points, weights = np.random.default_rng(1).normal(size=(5, 8)), WEIGHTS.copy()
    with jax.enable_x64(wide):
        bounds = TRANSFORMS[name](lambda *box: enclose(lambda x: weights @ x / 3, *box))(points, points)
    assert bounds.lower.dtype == (np.float64 if wide else np.float32)
    assert bounds.maybe_undefined.tolist() == [False] * 5
    assert_holds(bounds, exact(points) @ exact(WEIGHTS).T / 3)
    np.testing.assert_allclose(bounds.lower, bounds.upper, atol=1e-12 if wide else 1e-5)


@pytest.mark.parametrize("wide", [False, True])
def test_traced_data_and_half_traced_boxes(wide):
    def bound(scale, upper):
        return enclose(lambda x: scale * x, 0.1, upper)

    with jax.enable_x64(wide):
        bounds = jax.jit(jax.vmap(jax.vmap(bound, (0, None)), (None, 0)))(
            np.array([2.0, -1, np.nan]), np.array([1.0, 0])
        )
    np.testing.assert_allclose(np.asarray(bounds.lower)[0], [0.2, -1, -np.inf], rtol=1e-5)
    assert Fraction(float(np.asarray(bounds.upper)[0, 1])) >= -Fraction(0.1)
    assert bounds.maybe_undefined.tolist() == [[False, False, True], [True] * 3]


def test_a_known_box_inside_jit_is_bounded_at_once():
    assert jax.jit(lambda x: x * float(enclose(jnp.square, -2, 1).upper))(1.0) == 4


def test_changed_data_is_read_again_and_compiles_nothing():
    data = np.array([1.1, 2.2])
    for function in (lambda x: data @ x, jax.jit(lambda x: data @ x)):
        first = enclose(function, [1, 1], [1, 1])
        compilations = _compiled._executable.cache_info().misses
        data[:] *= 3
        assert enclose(function, [1, 1], [1, 1]).lower == pytest.approx(3 * first.lower)
        assert _compiled._executable.cache_info().misses == compilations


def test_float64_data_is_exact_beside_the_users_float32_calls():
    data = np.array([0.1, 0.7])
    inner = jax.jit(lambda x: data * x)
    for function in (inner, lambda x: inner(x)):
        assert inner(1.0).dtype == np.float32
        bounds = enclose(function, 1, 1)
        assert_holds(bounds, exact(data))
        assert (bounds.upper - bounds.lower < 1e-15).all()
    assert inner(1.0).dtype == np.float32

    def both(x):
        return data * x, enclose(lambda x: (x * data - data.tolist()[0]) * 1e9, x, x).lower

    assert jax.jit(both)(1.0)[1][0] <= 0


def test_float32_data_is_exact():
    data = np.array([0.1, 1e-45], np.float32)
    for held in (data, jnp.asarray(data)):
        bounds = enclose(lambda x, held=held: x * held, 1, 1)
        assert_holds(bounds, exact(data))
        np.testing.assert_allclose(bounds.lower, bounds.upper, rtol=1e-14)


def test_arithmetic_on_constants_is_rounded_outward():
    bounds = enclose(lambda x: x + (jnp.asarray(1e17) + 1 - 1e17) + jnp.asarray(0.1) * 3, 0, 0)
    assert_holds(bounds, 1 + Fraction(0.1) * 3)


@pytest.mark.parametrize("narrow", [np.float32, np.float16])
def test_a_cast_holds_both_the_number_and_its_rounding(narrow):
    points = np.array([0.1, -1 / 3, 1e-7, -1e-42, 1e300])
    bounds = enclose(lambda x: x.astype(narrow), points, points)
    with np.errstate(over="ignore"):
        for values in (points, points.astype(narrow).astype(np.float64)):
            assert_holds(bounds, values)
    assert bounds.upper[0] - bounds.lower[0] < np.finfo(narrow).eps
