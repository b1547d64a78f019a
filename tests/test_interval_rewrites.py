"""Forms that are bounded as a whole, derivatives, and the flags."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from interval_oracle import DTYPES, hard_boxes, points_in, uncompiled, unoptimised
from jax import lax, nn
from jax.scipy import special
from scipy.special import expit

from montecert.intervals import enclose, enclosure, rewritten

SOFTPLUS, SLOPE, BELL = np.log1p(np.exp([-2, 3])), expit([-2, 3]), np.array([expit(3) * expit(-3), 0.25])
LOG_SIGMOID, TANH_SLOPE = np.log(SLOPE), [1 - np.tanh(3) ** 2, 1]


@pytest.fixture(autouse=True)
def _unoptimised(monkeypatch):
    unoptimised(monkeypatch)


def bernoulli(x):
    return dist.Bernoulli(logits=x).log_prob(1)


@pytest.mark.parametrize(
    ("function", "derivative", "expected"),
    [
        (lambda x: x * x, 0, [0, 9]),
        (lambda x: -0.5 * x * x, 0, [-4.5, 0]),
        (nn.softplus, 0, SOFTPLUS),
        (nn.softplus, 1, SLOPE),
        (nn.softplus, 2, BELL),
        (jax.grad(nn.softplus), 0, SLOPE),
        (lambda x: jnp.logaddexp(0, x), 2, BELL),
        (lambda x: jnp.log(1 + jnp.exp(x)), 2, BELL),
        (nn.log_sigmoid, 0, LOG_SIGMOID),
        (nn.log_sigmoid, 2, -BELL[::-1]),
        (nn.sigmoid, 1, BELL),
        (jax.grad(nn.sigmoid), 0, BELL),
        (nn.sigmoid, 2, np.array([-1, 1]) / (6 * np.sqrt(3))),
        (jnp.tanh, 1, TANH_SLOPE),
        (jax.grad(jnp.tanh), 0, TANH_SLOPE),
        (bernoulli, 0, LOG_SIGMOID),
        (bernoulli, 2, -BELL[::-1]),
        (special.ndtr, 0, [0.022750131948179195, 0.9986501019683699]),
        (special.log_ndtr, 0, [-3.7831843336820317, -0.0013508099647481925]),
        (special.log_ndtr, 2, [-0.8857208995859187, -0.013333211541740806]),
    ],
)
def test_the_true_range_is_found_and_is_smooth(function, derivative, expected, monkeypatch):
    uncompiled(monkeypatch)
    bounds = enclose(function, -2, 3, derivative=derivative)
    np.testing.assert_allclose([bounds.lower, bounds.upper], expected, rtol=1e-10)
    assert not bounds.maybe_nonsmooth


@pytest.mark.parametrize("axis", [0, None])
def test_logsumexp_and_softmax_have_their_true_ranges(axis):
    def function(x):
        kept = nn.logsumexp(x, axis, keepdims=True)
        slope = jax.grad(lambda x: nn.logsumexp(x, axis).sum())(x)
        return nn.logsumexp(x, axis), kept, nn.softmax(x, axis), jnp.exp(nn.log_softmax(x, axis)), slope

    count = {0: 2, None: 6}[axis]
    bounds = enclose(function, -np.ones((2, 3)), np.ones((2, 3)))
    for end, sign in ((bounds.lower, -1), (bounds.upper, 1)):
        for part, expected in zip(
            end, [np.log(count) + sign] * 2 + [expit(2 * sign - np.log(count - 1))] * 3, strict=True
        ):
            np.testing.assert_allclose(part, expected, rtol=1e-11)
    assert not bounds.maybe_nonsmooth


def test_the_hessian_of_logsumexp_has_the_right_signs_and_peak():
    bounds = enclose(nn.logsumexp, -np.ones(3), np.ones(3), derivative=2)
    np.testing.assert_allclose(np.diag(bounds.lower), 0.06337893833303762 * (1 - 0.06337893833303762))
    np.testing.assert_allclose(np.diag(bounds.upper), 0.25)
    assert (bounds.upper[~np.eye(3, dtype=bool)] < 0).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_logsumexp_and_softmax_hold_the_truth_on_hard_boxes(dtype):
    random = np.random.default_rng(0)
    lower, upper = (ends.reshape(-1, 3) for ends in hard_boxes(random, 360, dtype))
    bounds = enclosure(lambda x: jnp.r_[nn.logsumexp(x), nn.softmax(x), nn.log_softmax(x)], lower[0], dtype=dtype)(
        lower, upper
    )
    assert not bounds.maybe_undefined.any()
    for points in points_in(random, lower, upper, 2):
        for point, low, high in zip(points, bounds.lower, bounds.upper, strict=True):
            with mp.workprec(200):
                gaps = sorted(shifted := [mp.mpf(x) - point.max() for x in point])
                excess = mp.log1p(sum(mp.exp(max(gap, -1e5)) for gap in gaps[:-1]))
                logs = [gap - excess for gap in shifted]
                values = [point.max() + excess, *(mp.exp(max(log, -1e5)) for log in logs), *logs]
            assert all(mp.mpf(a) <= value <= mp.mpf(b) for a, value, b in zip(low, values, high, strict=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.exp(x) / jnp.exp(x).sum(1),
        lambda x: jnp.log(jnp.exp(x - x.max(1)).sum(1)) + x.max(1),
        lambda x: jnp.log(jnp.exp(x - x.max(1, keepdims=True)).sum(1)) + x.max(0),
        lambda x: jnp.log(jnp.exp(x - x.max(1, keepdims=True)).sum(1, keepdims=True)) + x.max(1),
        lambda x: x - nn.logsumexp(x, 1),
        lambda x: (x == x.max(1)) * 1.0,
        lambda x: jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x.T))),
        lambda x: nn.softplus(x) - 3 * x,
        lambda x: x @ x,
        lambda x: jnp.stack([x, 1 - x]).sum(1),
        lambda x: jnp.stack([x, 1 - x.T]).sum(0),
        lambda x: jnp.log(lax.broadcast_in_dim(jnp.exp(x[..., None] * x[0]).sum(2), (3, 3), (1, 0))),
        lambda x: nn.softmax(x, where=np.eye(3) == 0),
    ],
)
def test_a_near_miss_is_not_rewritten_wrongly(function):
    centre = np.random.default_rng(0).normal(size=(3, 3))
    with jax.enable_x64(True):
        both = jax.jit(lambda x: (rewritten(function, centre)(x), function(x))).lower(centre).compile()
        np.testing.assert_allclose(*both(centre), rtol=1e-12)


def test_a_name_alone_is_not_recognised():
    @jax.custom_jvp
    def log_ndtr(x):
        return x + 10

    log_ndtr.defjvps(lambda tangent, *_: tangent)
    assert enclose(log_ndtr, 0, 1).lower == pytest.approx(10)


def test_derivatives_are_the_true_ones_whatever_the_rules_say():
    @jax.custom_vjp
    def lying(x):
        return 3 * x

    lying.defvjp(lambda x: (3 * x, None), lambda _, cotangent: (100 * cotangent,))

    def function(x):
        return lying(x) + lax.stop_gradient(2 * x)

    assert enclose(function, 0, 1, derivative=1).upper == pytest.approx(5)
    assert enclose(jax.grad(function), 0, 1).lower == pytest.approx(100)
    assert enclose(bernoulli, 0, 0, derivative=1).lower == pytest.approx(0.5)
    with jax.enable_x64(True):
        assert jax.jit(jax.grad(rewritten(bernoulli, 0.0)))(0.0) == 0.5


def test_a_logistic_regression_has_bounded_curvature_on_the_whole_space():
    random = np.random.default_rng(0)
    design, outcomes = random.normal(size=(200, 5)), random.integers(2, size=200)

    def energy(weights):
        return weights @ weights / 2 - dist.Bernoulli(logits=design @ weights).log_prob(outcomes).sum()

    bounds = enclose(energy, np.full(5, -np.inf), np.full(5, np.inf), derivative=2)
    assert not bounds.maybe_nonsmooth
    np.testing.assert_allclose(np.diag(bounds.upper), 1 + (design**2).sum(0) / 4)
    np.testing.assert_allclose(np.diag(bounds.lower), 1)


SMOOTH, KINK, JUMP, UNDEFINED = range(4)


@pytest.mark.parametrize(
    ("function", "cases"),
    [
        (jnp.abs, {(1, 2): SMOOTH, (-1, 2): KINK, (0, 2): KINK}),
        (nn.relu, {(-2, -1): SMOOTH, (-1, 2): KINK}),
        (jnp.floor, {(1.25, 1.5): SMOOTH, (1, 1.5): JUMP, (0.5, 1.5): JUMP}),
        (jnp.sign, {(1, 2): SMOOTH, (0, 2): JUMP}),
        (jnp.sqrt, {(1, 2): SMOOTH, (0, 2): KINK, (-1, 2): UNDEFINED}),
        (jnp.log, {(1, np.inf): SMOOTH, (0, 2): UNDEFINED}),
        (jnp.tan, {(-1, 1): SMOOTH, (1, 2): UNDEFINED}),
        (lambda x: jnp.tanh(1 / x), {(-2, -1): SMOOTH, (-1, 1): UNDEFINED, (0, 1): UNDEFINED}),
        (lambda x: x * jnp.log(x), {(1, 2): SMOOTH, (0, 1): UNDEFINED}),
        (lambda x: x**1.5, {(1, 2): SMOOTH, (0, 1): KINK, (-1, 1): UNDEFINED}),
        (lambda x: jnp.where(x > 1, jnp.log(x), jnp.abs(x)), {(2, 3): SMOOTH, (-1, 0.5): KINK, (-1, 2): JUMP}),
        (lambda x: lax.cond(x > 1, jnp.log, jnp.sin, x), {(-2, -1): SMOOTH, (0.5, 2): JUMP}),
        (lambda x: jnp.where(jnp.isfinite(x) & (x < jnp.inf), x, jnp.nan), {(-np.inf, np.inf): SMOOTH}),
        (lambda x: jnp.where(jnp.log(x) > 0, 1.0, 2.0), {(2, 3): SMOOTH, (-2, -1): UNDEFINED}),
        (lambda x: jnp.log(jnp.stack([x, -x]))[0], {(1, 2): SMOOTH}),
        (lambda x: jnp.max(jnp.stack([x, 1 - x])), {(1, 2): SMOOTH, (0, 1): KINK}),
        (lambda x: jnp.sort(jnp.stack([x, 1 - x]))[0], {(1, 2): SMOOTH, (0, 1): KINK}),
        (lambda x: jnp.linalg.norm(jnp.stack([x, x - 1])), {(2, 3): SMOOTH, (-1, 2): KINK}),
        (lambda x: lax.scan(lambda c, y: (jnp.abs(c - y), None), x, np.ones(2))[0], {(3, 4): SMOOTH, (1.5, 4): KINK}),
        (jax.hessian(lambda x: -jnp.abs(x) - x * x / 2), {(1, 3): SMOOTH, (-2, 3): JUMP}),
        (jax.grad(jnp.log), {(1, 2): SMOOTH, (-2, -1): UNDEFINED}),
    ],
)
def test_the_flags(function, cases, monkeypatch):
    uncompiled(monkeypatch)
    bound = enclosure(function, 0.0)
    for box, level in cases.items():
        bounds = bound(*box)
        assert int(bounds.maybe_nonsmooth) + bounds.maybe_discontinuous + bounds.maybe_undefined == level, box


def test_a_derivative_carries_the_flags_of_its_function():
    bounds = enclose(lambda x: -jnp.abs(x) - x * x / 2, -2, 3, derivative=2)
    assert (bounds.lower, bounds.upper) == pytest.approx((-1, -1))
    assert bounds.maybe_nonsmooth
    bounds = enclose(jnp.log, -2, -1, derivative=1)
    assert (bounds.lower, bounds.upper, bounds.maybe_undefined) == (-np.inf, np.inf, True)


def test_only_the_entries_that_may_be_undefined_lose_their_bounds():
    bounds = enclose(jnp.log, [-1, 0, 1], [1, 1, 1])
    assert bounds.lower.tolist() == [-np.inf, -np.inf, 0]
    assert bounds.upper.tolist() == [np.inf, 0, 0]
    assert enclose(jnp.log, [-1, 0, 1], [1, 1, 1], where_defined=True).upper.tolist() == [0, 0, 0]


def test_data_that_is_not_finite():
    data = np.array([np.nan, np.inf, -np.inf, 1])
    bounds = enclose(lambda x: (x + data, jnp.where(np.isnan(data), 0, jnp.exp(x - abs(data))), x * data), 0, 1)
    assert bounds.lower[0][[0, 2]].tolist() == [-np.inf, -np.inf]
    assert bounds.lower[0][1] > 1e308
    np.testing.assert_allclose(bounds.upper[1], [0, 0, 0, 1], atol=1e-300)
    assert bounds.upper[2][:3].tolist() == [np.inf] * 3
    assert bounds.maybe_undefined
