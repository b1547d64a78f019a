"""Each elementwise rule, and random compositions of them, against mpmath."""

import math
from functools import cache, partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from interval_oracle import DTYPES, hard_boxes, in_one_program, points_in, truth, uncompiled
from interval_references import BINARY, UNARY
from jax import lax

from montecert import EnvelopeError, Status
from montecert.intervals import _budgets, _self_test, enclose, engine_hypothesis

POINTS = np.array([0.375, 0.8125, 1.3125, 5.625])


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workprec(160):
        yield


def assert_true_values_held(bounds, reference, lower, upper, extra=1):
    """Each column is a box. One where the function has no value must be flagged."""
    checked = 0
    for points in points_in(np.random.default_rng(1), lower, upper, extra):
        for at, point in enumerate(points.T):
            value, box = truth(reference, *point), (lower[:, at], upper[:, at], point)
            if value is None:
                assert bounds.maybe_undefined[at], box
            else:
                assert mp.mpf(bounds.lower[at]) <= value <= mp.mpf(bounds.upper[at]), box
                checked += 1
    assert checked > lower.shape[1] / 2


def of_table(table, lower, upper, dtype):
    functions = {name: lambda x, function=function: function(*x) for name, (function, _) in table.items()}
    return lower, upper, in_one_program(functions, list(lower), list(upper), dtype)


@cache
def unary(dtype):
    lower, upper = (np.r_[POINTS, ends][None] for ends in hard_boxes(np.random.default_rng(0), 80, dtype))
    return of_table(UNARY, lower, upper, dtype)


@cache
def binary(dtype):
    lower, upper = (ends.reshape(2, -1) for ends in hard_boxes(np.random.default_rng(2), 500, dtype))
    lower[:, 0] = upper[:, 0] = 2.75, 1.5
    return of_table(BINARY, lower, upper, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_a_unary_rule_holds_the_truth_and_is_tight_at_points(name, dtype):
    (lower, upper, bounds), reference = unary(dtype), UNARY[name][1]
    assert_true_values_held(bounds[name], reference, lower, upper)
    for at, point in enumerate(POINTS):
        if (value := truth(reference, point)) is not None and "constant" not in name:
            assert bounds[name].upper[at] - bounds[name].lower[at] <= 3e4 * np.finfo(dtype).eps * abs(value)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_a_binary_rule_holds_the_truth(name, dtype):
    lower, upper, bounds = binary(dtype)
    assert_true_values_held(bounds[name], BINARY[name][1], lower, upper, extra=2)
    assert bounds[name].upper[0] - bounds[name].lower[0] <= 1e3 * np.finfo(dtype).eps


def random_expression(random, depth):
    """A function of three numbers, for JAX and for mpmath."""
    if depth == 0:
        at, constant = random.integers(4), float(random.choice([0.1, -3, 1, 1e-3, 7.3]))
        return (lambda *x: x[at] if at < 3 else jnp.full_like(x[0], constant)), lambda *x: (*x, mp.mpf(constant))[at]
    table, names = UNARY, ["exp", "log1p", "sqrt", "sin", "cos", "tanh", "abs", "square", "softplus", "logistic", "erf"]
    if random.random() < 0.6:
        table, names = BINARY, ["add", "sub", "mul", "div", "max"]
    function, reference = table[random.choice(names)]
    parts = [random_expression(random, depth - 1) for _ in range(1 + (table is BINARY))]

    def real(*x):
        values = [part(*x) for _, part in parts]
        if not all(isinstance(value, mp.mpf) and mp.isfinite(value) for value in values):
            raise ValueError
        return reference(*values)

    return (lambda *x: function(*(part(*x) for part, _ in parts))), real


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_compositions_hold_the_truth(dtype):
    random, table = np.random.default_rng(np.dtype(dtype).itemsize), {}
    centres, scales = random.uniform(-1, 3, (3, 40)), 10 ** random.uniform(-12, 0.5, (3, 40))
    radii = scales * random.integers(2, size=40)
    hard = [np.clip(ends, -200, 200).reshape(3, -1) for ends in hard_boxes(random, 45, dtype)]
    lower, upper = np.hstack([centres - radii, hard[0]]), np.hstack([centres + radii, hard[1]])
    with mp.workprec(1200):
        while len(table) < 3:
            function, reference = random_expression(random, 4)
            if sum(truth(reference, *point) is not None for point in centres.T) > 20:
                table[len(table)] = function, reference
        for name, bounds in of_table(table, lower, upper, dtype)[2].items():
            assert_true_values_held(bounds, table[name][1], lower, upper)


RANGES = [
    (jnp.sin, 1, 2, (math.sin(1), 1)),
    (jnp.cos, math.pi / 2, 5 * math.pi / 2, (-1, 1)),
    (jnp.sin, -math.pi / 2, 3 * math.pi / 2, (-1, 1)),
    (jnp.cos, 3, 4, (-1, math.cos(4))),
    (jnp.sin, 1e22, 1e22, (-0.8522008497671888,) * 2),
    (jnp.sin, 2.0**1000, 2.0**1000, (-0.15920170308624243,) * 2),
    (jnp.sin, -np.inf, 0, (-1, 1)),
    (lax.lgamma, 1, 3, (-0.1214862905358496, math.log(2))),
    (lambda x: 1 / x, -4, -2, (-0.5, -0.25)),
    (lambda x: x**3.0, -2, 1, (-8, 1)),
    (lambda x: x**12.0, -2, 1, (0, 4096)),
    (lambda x: jnp.sqrt(1 - x * x), -1, 1, (0, 1)),
    (jnp.exp, -np.inf, 0, (0, 1)),
    (jax.nn.leaky_relu, -2, 3, (-0.02, 3)),
    (jax.nn.elu, -2, 3, (math.expm1(-2), 3)),
]


@pytest.mark.parametrize(("function", "lower", "upper", "expected"), RANGES)
def test_known_ranges(function, lower, upper, expected, monkeypatch):
    uncompiled(monkeypatch)
    bounds = enclose(function, lower, upper)
    np.testing.assert_allclose([bounds.lower, bounds.upper], expected, rtol=1e-12, atol=1e-13)
    assert not bounds.maybe_undefined


def test_functions_of_data_hold_the_truth():
    data, names = 10 ** np.random.default_rng(0).uniform(-30, 30, 300), ["log", "log1p", "sqrt", "lgamma", "digamma"]
    bounds = enclose(lambda x: [UNARY[name][0](data) for name in names], 0, 0)
    for name, lower, upper in zip(names, bounds.lower, bounds.upper, strict=True):
        for low, number, high in zip(lower, data, upper, strict=True):
            assert mp.mpf(low) < truth(UNARY[name][1], number) < mp.mpf(high) < low + 1e-12 * (1 + abs(low))
    assert enclose(lambda x: x + jnp.log(-data), 0, 0).maybe_undefined


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_self_test_has_true_references_for_every_budget(dtype):
    assert _budgets.WORST_POINTS.keys() == _budgets._BUDGETS.keys()
    references = {name: reference for name, (_, reference) in UNARY.items()}
    references |= {"pow": lambda x: x**x, "atan2": lambda x: mp.atan2(x, 1 - x)}
    for name, rows in _budgets.WORST_POINTS.items():
        point, stored = rows[dtype == np.float64]
        value = truth(references[name.removeprefix("bessel_")], dtype(point))
        assert abs(value - stored) <= np.finfo(dtype).eps / 2 * abs(value)
    hypothesis = engine_hypothesis(dtype)
    assert hypothesis.status == Status.CHECKED
    assert f"{jax.lib.__version__} on {jax.default_backend()} in {np.dtype(dtype)}" in hypothesis.statement


def test_nothing_is_bounded_by_a_kernel_that_breaks_its_budget(monkeypatch):
    monkeypatch.setitem(_budgets._KERNELS, "tanh", lambda x: jnp.tanh(x) * (1 + 1e-13))
    for name in ("kernel", "_keeps_its_budget"):
        monkeypatch.setattr(_budgets, name, getattr(_budgets, name).__wrapped__)
    for transform in (lambda function: function, jax.jit):
        with pytest.raises(EnvelopeError, match="self-test of tanh"):
            transform(lambda *box: enclose(jnp.tanh, *box))(np.zeros(7), np.ones(7))


def test_nothing_is_bounded_if_rounding_fails(monkeypatch):
    monkeypatch.setattr(_self_test, "down", lambda value: value)
    monkeypatch.setattr(_self_test, "_assumptions", partial(_self_test._assumptions))
    monkeypatch.setattr(_self_test, "_failures", cache(_self_test._failures.__wrapped__))
    for attempt in (engine_hypothesis, lambda: enclose(jnp.negative, 0, 1)):
        with pytest.raises(EnvelopeError, match="self-test of outward rounding, overflow"):
            attempt()
