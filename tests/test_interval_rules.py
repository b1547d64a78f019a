"""Each elementwise rule, and random compositions of them, against mpmath."""

import math
import operator

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from interval_oracle import DTYPES, hard_boxes, points_in, truth
from jax import lax
from jax.scipy import special

from montecert import EnvelopeError, Status
from montecert.intervals import _budgets, _self_test, enclose, enclosure, engine_hypothesis, rewritten


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workprec(160):
        yield


def tame(reference, reach=1e5):
    """mpmath is slow on huge arguments, where these functions are monotone and far past the range of floats."""
    return lambda x: reference(max(min(x, reach), -reach))


def softplus(x):
    return max(x, 0) + mp.log1p(tame(mp.exp)(-abs(x)))


def logistic(x):
    return 1 / (1 + tame(mp.exp)(-x))


def hazard(x):
    return mp.npdf(x) / mp.ncdf(x) if abs(x) < 1e6 else -x - 1 / x + 2 / x**3 if x < 0 else mp.npdf(1e6)


def log_ndtr(x):
    if x < -1e6:
        return -x * x / 2 - mp.log(2 * mp.pi) / 2 - mp.log(hazard(x))
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-tame(mp.ncdf)(-x))


def log_ndtr_curvature(x):
    return -hazard(x) * (x + hazard(x)) if x > -1e6 else -1 + 1 / x**2


def bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def positive(reference):
    return lambda x: reference(x) if x > 0 else None


def derived(function, order):
    """An elementwise derivative, taken after the rewrites."""

    def derivative(x):
        result = rewritten(function, 0.0)
        for _ in range(order):
            result = jax.grad(result)
        return jax.vmap(result)(x)

    return derivative


UNARY = {
    **{
        name: (getattr(lax, name), tame(getattr(mp, name)))
        for name in ["exp", "expm1", "sinh", "cosh", "tanh", "erf", "erfc"]
    },
    **{
        name: (getattr(lax, name), getattr(mp, name))
        for name in ["log", "log1p", "sqrt", "sin", "cos", "tan", "floor", "ceil", "sign"]
    },
    **{name: (getattr(lax, name), getattr(mp, name)) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    "exp2": (lax.exp2, tame(lambda x: 2**x)),
    "log2": (jnp.log2, lambda x: mp.log(x, 2)),
    "logistic": (lax.logistic, logistic),
    "rsqrt": (lax.rsqrt, lambda x: 1 / mp.sqrt(x)),
    "cbrt": (lax.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "abs": (lax.abs, abs),
    "round": (jnp.round, mp.nint),
    "square": (lambda x: x * x, lambda x: x * x),
    "cube": (lambda x: x**3, lambda x: x**3),
    "tenth power": (lambda x: x**10, lambda x: x**10),
    "inverse square": (lambda x: x**-2, lambda x: x**-2),
    "parabola": (lambda x: x * (1 - x), lambda x: x * mp.fsub(1, x, exact=True)),
    "by a constant": (lambda x: x / 3, lambda x: x / 3),
    "by a huge constant": (lambda x: x / 1.5e308, lambda x: x / 1.5e308),
    "regrouped constants": (lambda x: ((x + 1e16) - 1e16) * 1e-30 * 1e30, lambda x: x * 1e-30 * 1e30),
    "erf_inv": (lax.erf_inv, lambda x: mp.erfinv(x) if abs(x) > 1e-25 else x * mp.sqrt(mp.pi) / 2),
    "lgamma": (lax.lgamma, positive(mp.loggamma)),
    "digamma": (lax.digamma, positive(mp.digamma)),
    "trigamma": (lambda x: lax.polygamma(1.0, x), positive(lambda x: mp.psi(1, x))),
    "polygamma 6": (lambda x: lax.polygamma(6.0, x), positive(lambda x: mp.psi(6, x))),
    "i0e": (lax.bessel_i0e, bessel(0)),
    "i1e": (lax.bessel_i1e, bessel(1)),
    "softplus": (jax.nn.softplus, softplus),
    "softplus 2": (derived(jax.nn.softplus, 2), lambda x: logistic(x) * logistic(-x)),
    "softplus 3": (derived(jax.nn.softplus, 3), lambda x: -logistic(x) * logistic(-x) * tame(mp.tanh)(x / 2)),
    "log_ndtr": (special.log_ndtr, log_ndtr),
    "log_ndtr 1": (derived(special.log_ndtr, 1), hazard),
    "log_ndtr 2": (derived(special.log_ndtr, 2), log_ndtr_curvature),
    "leaky": (lambda x: jnp.where(x > 0.5, jnp.sqrt(x), x / 8), lambda x: mp.sqrt(x) if x > 0.5 else x / 8),
}


def power(x, y):
    if x == 0 or (x < 0 and y != mp.floor(y)):
        return x**y if x == 0 else None
    size = tame(mp.exp)(y * mp.log(abs(x)))
    return -size if x < 0 and int(y) % 2 else size


BINARY = {
    "add": (operator.add, lambda x, y: mp.fadd(x, y, exact=True)),
    "sub": (operator.sub, lambda x, y: mp.fsub(x, y, exact=True)),
    "mul": (operator.mul, operator.mul),
    "div": (operator.truediv, operator.truediv),
    "rem": (lax.rem, lambda x, y: mp.mpf(math.fmod(x, y))),
    "max": (lax.max, max),
    "min": (lax.min, min),
    "pow": (lax.pow, power),
    "atan2": (lax.atan2, mp.atan2),
    "logaddexp": (jnp.logaddexp, lambda x, y: max(x, y) + softplus(-abs(x - y))),
    **{
        test.__name__: (test, lambda x, y, test=test: mp.mpf(int(test(x, y))))
        for test in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    },
}


def assert_true_values_held(function, reference, lower, upper, dtype, extra=1):
    """Each column is a box. One where the function has no value must be flagged."""
    bound = enclosure(lambda x: function(*x), lower[:, :1], dtype=dtype, where_defined=True)
    bounds = bound(lower.T[..., None], upper.T[..., None])
    checked = 0
    for points in points_in(np.random.default_rng(1), lower, upper, extra):
        for at, point in enumerate(points.T):
            value, box = truth(reference, *point), (lower[:, at], upper[:, at], point)
            if value is None:
                assert bounds.maybe_undefined[at], box
            else:
                assert mp.mpf(bounds.lower[at, 0]) <= value <= mp.mpf(bounds.upper[at, 0]), box
                checked += 1
    assert checked > lower.shape[1] / 2
    return bounds


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_a_unary_rule_holds_the_truth_and_is_tight_at_points(name, dtype):
    function, reference = UNARY[name]
    points = np.array([0.375, 0.8125, 1.3125, 5.625])
    lower, upper = (np.r_[points, ends][None] for ends in hard_boxes(np.random.default_rng(0), 70, dtype))
    bounds = assert_true_values_held(function, reference, lower, upper, dtype)
    for at, point in enumerate(points):
        if (value := truth(reference, point)) is not None and "constant" not in name:
            assert bounds.upper[at, 0] - bounds.lower[at, 0] <= 3e4 * np.finfo(dtype).eps * abs(value)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_a_binary_rule_holds_the_truth(name, dtype):
    lower, upper = (ends.reshape(2, -1) for ends in hard_boxes(np.random.default_rng(2), 500, dtype))
    lower[:, 0] = upper[:, 0] = 2.75, 1.5
    bounds = assert_true_values_held(*BINARY[name], lower, upper, dtype, extra=2)
    assert bounds.upper[0, 0] - bounds.lower[0, 0] <= 1e3 * np.finfo(dtype).eps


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


@pytest.mark.parametrize("seed", range(12))
def test_a_random_composition_holds_the_truth(seed):
    random, dtype = np.random.default_rng(seed), DTYPES[seed % 2]
    function, reference = random_expression(random, 4)
    centres, radii = (
        random.uniform(-1, 3, (3, 60)),
        10 ** random.uniform(-12, 0.5, (3, 60)) * random.integers(2, size=60),
    )
    hard = [np.clip(ends, -200, 200).reshape(3, -1) for ends in hard_boxes(random, 60, dtype)]
    with mp.workprec(1200):
        lower, upper = np.hstack([centres - radii, hard[0]]), np.hstack([centres + radii, hard[1]])
        assert_true_values_held(function, reference, lower, upper, dtype)


@pytest.mark.parametrize(
    ("function", "lower", "upper", "expected"),
    [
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
    ],
)
def test_known_ranges(function, lower, upper, expected):
    bounds = enclose(function, lower, upper)
    np.testing.assert_allclose([bounds.lower, bounds.upper], expected, rtol=1e-12, atol=1e-13)
    assert not bounds.maybe_undefined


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


def test_nothing_is_bounded_if_a_kernel_breaks_its_budget(monkeypatch):
    monkeypatch.setitem(_self_test._KERNELS, "tanh", lambda x: jnp.tanh(x) * (1 + 1e-13))
    monkeypatch.setattr(_self_test, "_failures", _self_test.cache(_self_test._failures.__wrapped__))
    for attempt in (engine_hypothesis, lambda: enclose(jnp.exp, 0, 1)):
        with pytest.raises(EnvelopeError, match="self-test of tanh"):
            attempt()
