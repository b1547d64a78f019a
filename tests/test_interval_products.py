"""Sums, dots and convolutions against exact rationals, and the failures of other libraries."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from interval_oracle import DTYPES, assert_holds, exact, hard_boxes, points_in
from jax import lax

from montecert import InputError
from montecert.intervals import _products, enclose, enclosure, trace
from montecert.intervals._windows import convolve_by_dots


def scaled(random, shape, dtype):
    return (random.normal(size=shape) * 10 ** random.uniform(-6, 6, shape)).astype(dtype)


def boxes(random, size, dtype):
    """A point, a narrow box, a nonnegative one, a tiny one, and some with huge and infinite ends."""
    centre = scaled(random, size, dtype).astype(np.float64)
    tiny = centre * 1e-6 * float(np.finfo(dtype).tiny)
    yield from [(centre, centre), (centre, centre + 1e-3), (0 * centre, abs(centre)), (tiny, tiny)]
    yield from (hard_boxes(random, size, dtype) for _ in range(4))


def assert_exactly_sound(function, reference, size, dtype):
    random, bound = np.random.default_rng(0), enclosure(function, np.zeros(size), dtype=dtype)
    for lower, upper in boxes(random, size, dtype):
        bounds = bound(lower, upper)
        assert not bounds.maybe_undefined
        for point in points_in(random, lower, upper, 3):
            assert_holds(bounds, reference(exact(point)))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("few", np.float64), ("nonnegative", np.float64), ("on the right", np.float32), ("inexact", np.float32)],
)
def test_a_product_with_weights_holds_the_exact_one(kind, dtype, monkeypatch):
    monkeypatch.setattr(_products, "_FEW_WITH_DATA", 0)
    weights = scaled(
        np.random.default_rng(1), (2 if kind == "few" else 9, 12), np.float64 if kind == "inexact" else dtype
    )
    weights = abs(weights) if kind == "nonnegative" else weights
    weights[0, :6] = 0
    function = (lambda x: x @ weights.T) if kind == "on the right" else lambda x: weights @ x
    assert_exactly_sound(function, lambda x: exact(weights) @ x, 12, dtype)


@pytest.mark.parametrize(("few", "dtype"), [(0, np.float32), (0, np.float64), (1000, np.float64)])
def test_a_product_of_two_intervals_holds_the_exact_one(few, dtype, monkeypatch):
    def function(x):
        return x[:10].reshape(2, 5) @ x[10:].reshape(5, -1)

    monkeypatch.setattr(_products, "_FEW", few)
    assert_exactly_sound(function, function, 15 if few else 20, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_hold_the_exact_ones(dtype):
    groups = np.array([0, 1, 0, 2, 2, 0, 1, 0])

    def function(x):
        window = lax.reduce_window(x, 0.0, lax.add, (4,), (4,), "VALID")
        return jnp.concatenate([x.sum()[None], jnp.cumsum(x), jnp.zeros(3).at[groups].add(x), window, (x @ x)[None]])

    def reference(x):
        return np.array(
            [x.sum(), *np.cumsum(x), *(x[groups == at].sum() for at in range(3)), *x.reshape(2, 4).sum(1), x @ x]
        )

    assert_exactly_sound(function, reference, 8, dtype)
    most = float(np.finfo(dtype).max)
    cancelling = np.array([most] * 4 + [-most] * 4)
    assert_holds(enclose(function, cancelling, cancelling, dtype=dtype), reference(exact(cancelling)))


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.float64), (2, np.float32)])
def test_a_convolution_holds_the_exact_one(channels, dtype):
    kernel = scaled(np.random.default_rng(3), (3, channels, 2, 2), dtype)

    def function(x):
        return lax.conv(x.reshape(1, -1, 3, 4), kernel, (1, 1), "VALID")[0]

    def reference(x):
        windows = np.lib.stride_tricks.sliding_window_view(x.reshape(-1, 3, 4), (2, 2), (1, 2))
        return np.array([(windows * exact(one)[:, None, None]).sum((0, 3, 4)) for one in kernel])

    assert_exactly_sound(function, reference, 12 * channels, dtype)


@pytest.mark.parametrize(("channels", "features", "batches"), [(1, 1, 1), (4, 2, 1), (1, 1, 2)])
def test_each_way_to_convolve_is_the_same_convolution(channels, features, batches):
    random = np.random.default_rng(0)
    image, kernel = (
        random.integers(-9, 9, shape) * 1.0 for shape in ((4, 5, 6, channels), (2, 3, channels // features, 6))
    )
    parameters = {
        "window_strides": (2, 1),
        "padding": ((1, 0), (-1, 2)),
        "lhs_dilation": (1, 2),
        "rhs_dilation": (2, 1),
        "dimension_numbers": lax.conv_dimension_numbers(image.shape, kernel.shape, ("NHWC", "HWIO", "CWNH")),
        "feature_group_count": features,
        "batch_group_count": batches,
    }
    (step,) = trace(lambda pair: lax.conv_general_dilated(*pair, **parameters), (image, kernel)).program.steps
    ways = jax.jit(lambda *pair: (convolve_by_dots(*pair, parameters), _products.product(step)(*pair)))
    for ours in ways(image, kernel):
        np.testing.assert_array_equal(ours, lax.conv_general_dilated(image, kernel, **parameters))


def test_unbounded_inputs_leave_one_sided_and_untouched_rows():
    weights = np.zeros((9, 12))
    weights[0, 0], weights[1, 0], weights[2, 1:3] = 2, -3, (1, -1)
    bounds = enclose(lambda x: weights @ x, np.ones(12), np.r_[np.inf, np.full(11, 2)])
    np.testing.assert_allclose(bounds.lower[:4], [2, -np.inf, -1, 0])
    np.testing.assert_allclose(bounds.upper[:4], [np.inf, -3, 1, 0])


def network(dtype, scale):
    random, widths = np.random.default_rng(0), [20, 24, 5]
    shapes = zip(widths[1:], widths, strict=False)
    return [(scale(random, shape).astype(dtype), scale(random, shape[0]).astype(dtype)) for shape in shapes]


def forward(layers, x, maximum=jnp.maximum):
    for weights, bias in layers[:-1]:
        x = maximum(weights @ x + bias, 0)
    return layers[-1][0] @ x + layers[-1][1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_badly_scaled_network_holds_its_exact_values(dtype):
    layers = network(dtype, lambda random, shape: scaled(random, shape, dtype))
    rational = [tuple(map(exact, layer)) for layer in layers]
    assert_exactly_sound(lambda x: forward(layers, x), lambda x: forward(rational, x, np.maximum), 20, dtype)


def test_a_network_is_as_tight_as_plain_propagation():
    layers = network(np.float64, lambda random, shape: random.normal(size=shape))
    centre, radius = np.linspace(-1, 1, 20), np.full(20, 1e-3)
    bounds = enclose(lambda x: forward(layers, x), centre - radius, centre + radius)
    for weights, bias in layers:
        middle, reach = weights @ centre + bias, abs(weights) @ radius
        lower, upper = np.maximum(middle - reach, 0), np.maximum(middle + reach, 0)
        centre, radius = (lower + upper) / 2, (upper - lower) / 2
    np.testing.assert_allclose(bounds.upper - bounds.lower, 2 * reach, rtol=1e-9)


def test_a_sum_or_power_too_long_for_float32_is_refused():
    with pytest.raises(InputError, match="too high to bound in float32"):
        enclose(lambda x: x**10**8, 0, 1, dtype=np.float32)
    with pytest.raises(InputError, match="too long to bound in float32"):
        enclose(jnp.sum, np.zeros(200_000), np.ones(200_000), dtype=np.float32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cases_that_other_libraries_get_wrong(dtype):
    def bound(function, lower, upper):
        bounds = enclose(function, lower, upper, dtype=dtype)
        return mp.mpf(bounds.lower.item()), mp.mpf(bounds.upper.item())

    large = 2.0 ** (np.finfo(dtype).nmant + 1)
    for rows in (1, 30):
        bounds = enclose(lambda x, rows=rows: np.ones((rows, 5)) @ x, *[[large, 1, -large, 0, 0]] * 2, dtype=dtype)
        assert_holds(bounds, Fraction(1))
    assert -1.00001 < bound(lambda x: np.ones((1, 1)) @ x, [-1], [1e8])[0] <= -1
    with mp.workprec(100):
        assert 0.9999 < bound(jnp.tanh, 10, 11)[0] <= mp.tanh(10)
        lower, upper = bound(jnp.sin, -832573.9375, -832573.5625)
        assert lower == -1
        assert max(mp.sin(-832573.5625), mp.sin(-832573.9375)) <= upper < -0.7
        assert mp.cos(-643220.4375) <= bound(jnp.cos, -643220.625, -643220.4375)[1] < 0.1
        assert mp.cos(-643220.625) <= bound(jnp.cos, -643220.625, -643220.4375)[1]
    lower, upper = bound(lambda x: jnp.where(x < 0, 1 + 0 * x, 0 * x), -2, 3)
    assert lower == 0
    assert 1 <= upper < 1.00001
