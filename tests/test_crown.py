"""CROWN through `enclose`: known ranges, a plain reference implementation, and what intervals are left to do."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import lax

import montecert as mc
from montecert.intervals import enclosure


def crown(function, lower, upper, **options):
    return mc.enclose(function, np.asarray(lower, float), np.asarray(upper, float), method="crown", **options)


def assert_range(found, lower, upper, slack=1e-11):
    assert np.all(found.lower <= lower)
    assert np.all(found.upper >= upper)
    np.testing.assert_allclose([found.lower, found.upper], [lower, upper], rtol=0, atol=slack)


def assert_holds_samples(found, function, lower, upper):
    share = np.random.default_rng(0).random((400, *np.shape(lower)))
    share[:200] = share[:200].round()
    with jax.enable_x64(True):
        values = np.asarray(jax.jit(jax.vmap(function))(lower + share * (np.asarray(upper) - lower)))
    assert np.all(found.lower <= values)
    assert np.all(found.upper >= values)


def plain_crown(layers, lower, upper):
    """The textbook algorithm, intersected with intervals. A layer is a (matrix, bias) pair, or None for a ReLU."""
    steps, low, high = [], lower, upper
    for layer in [*layers, None]:
        if layer is not None:
            middle, radius = layer[0] @ (high + low) / 2 + layer[1], np.abs(layer[0]) @ (high - low) / 2
            low, high = middle - radius, middle + radius
            steps.append(layer)
            continue
        rows, total = np.vstack([np.eye(len(low)), -np.eye(len(low))]), 0
        for step in steps[::-1]:
            if len(step) == 2:
                rows, total = rows @ step[0], total + rows @ step[1]
            else:
                rows, total = rows * np.where(rows > 0, step[0], step[1]), total + np.minimum(rows, 0) @ step[2]
        best = total + np.minimum(rows * lower, rows * upper).sum(1)
        least, most = np.maximum(low, best[: len(low)]), np.minimum(high, -best[len(low) :])
        low, high = np.maximum(least, 0), np.maximum(most, 0)
        chord = (high - low) / (most - least)
        steps.append((most > -least, chord, low - chord * least))
    return least, most


def convolve(x, kernel, strides=(1, 1), padding="VALID", **options):
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def convolution_layers(generator):
    first, second, third = (generator.normal(size=shape) / 3 for shape in [(2, 1, 3, 2), (3, 2, 2, 3), (2, 3, 2, 2)])
    bias, last = generator.normal(size=(1, 3, 1, 1)) / 4, generator.normal(size=(2 * 8 * 7, 2))
    return (14 * 13,), [
        lambda x: convolve(x.reshape(1, 1, 14, 13), first, (2, 1), [(1, 2), (0, 1)]),
        None,
        lambda x: convolve(x, second, (1, 2), [(1, 0), (2, 1)]) + bias,
        lambda x: convolve(x, third, padding=[(1, 0), (0, 1)]),
        None,
        lambda x: x.ravel() @ last,
    ]


def test_a_convolutional_network_gets_the_bounds_of_the_textbook_algorithm():
    generator = np.random.default_rng(1)
    shape, layers = convolution_layers(generator)

    def network(x):
        for layer in layers:
            x = (layer or jax.nn.relu)(x)
        return x

    matrices, zero = [], np.zeros(shape)
    with jax.enable_x64(True):
        for layer in layers:
            if layer is None:
                matrices.append(None)
                continue
            basis = np.concatenate([zero[None], np.eye(zero.size).reshape(-1, *zero.shape)])
            bias, *images = np.asarray(jax.jit(jax.vmap(layer))(basis))
            matrices.append(((images - bias).reshape(zero.size, -1).T, bias.ravel()))
            zero = np.zeros(bias.shape)
    for radius in (0.003, 0.05, 0.2):
        centre = generator.normal(size=shape)
        found = crown(network, centre - radius, centre + radius)
        assert_range(found, *plain_crown(matrices, centre - radius, centre + radius), slack=1e-9)


def test_affine_functions_get_their_true_range():
    generator = np.random.default_rng(2)
    kernel, matrix = generator.normal(size=(2, 1, 2, 2)), generator.normal(size=(4, 2, 3))

    def function(x):
        image = x[None]
        last = {"dimension_numbers": ("NHWC", "OIHW", "NHWC")}
        parts = [
            convolve(image, kernel, feature_group_count=2, rhs_dilation=(1, 2)),
            convolve(x[..., None], kernel, (2, 3), [(-1, 2), (1, 1)], **last),
            convolve(kernel, x[:, None, :2, :1]),
            lax.reduce_window(x, 0.0, lax.add, (1, 2, 2), (1, 1, 2), "SAME") / 3,
            jnp.einsum("abc,cad->bd", x, matrix),
            jnp.einsum("ac,cad->d", x[:, 0], matrix),
            jnp.pad(x[0, ::2, ::-1], 1, constant_values=x[1, 1, 1]).T,
            x[1, :, jnp.array([0, 0, 3, 9])],
            x[0].at[1].set(x[1, 0]).at[jnp.array([2, 2])].add(x[1, 1:]),
            jnp.where(matrix[:, 0] > 0, x[0].T, -x[1].T) * matrix[0, 1] - x.mean(),
            jnp.cumsum(jnp.split(x, 2, axis=2)[1], axis=1),
        ]
        flat = jnp.concatenate([part.ravel() for part in parts])
        return np.random.default_rng(3).normal(size=(3, flat.size)) @ flat

    centre, radius = generator.normal(size=(2, 3, 4)), generator.random((2, 3, 4))
    with jax.enable_x64(True):
        moves = np.diag(radius.ravel()).reshape(-1, 2, 3, 4)
        value, *moved = np.asarray(jax.jit(jax.vmap(function))(np.concatenate([centre[None], centre + moves])))
    spread = np.abs(moved - value).sum(0)
    assert_range(crown(function, centre - radius, centre + radius), value - spread, value + spread, slack=1e-9)


def test_pools_products_and_extremes_hold_their_values_and_beat_intervals():
    generator = np.random.default_rng(4)
    matrix = generator.normal(size=(3, 12))

    def function(x):
        image = (x @ matrix).reshape(3, 4)
        pooled = lax.reduce_window(image, -jnp.inf, lax.max, (2, 2), (2, 1), "SAME")
        return jnp.stack(
            [
                pooled.sum() - 2 * image[0].sum() + image.min(),
                (image[0] @ image[1] - x[0] * x[1]) / 2,
                (jnp.maximum(image[0], image[1]) - jnp.minimum(image[2], 0.1)).sum(),
            ]
        )

    for radius in (0.02, 0.3, 1.0):
        centre = generator.normal(size=3)
        box = centre - radius, centre + radius
        found, plain = crown(function, *box), mc.enclose(function, *box)
        assert_holds_samples(found, function, *box)
        assert np.all((plain.lower <= found.lower) & (found.upper <= plain.upper))
        assert radius > 0.1 or np.all(found.upper - found.lower < 0.8 * (plain.upper - plain.lower))


def test_kinks_jumps_and_casts_get_lines():
    def function(x):
        kinks = [jnp.abs(x) - x, jax.nn.leaky_relu(x, 0.5) - x, jnp.where(x < 1, 0, x - 1) - x]
        jump = jnp.where(x > 0, x + 0.5, 0) - x
        return jnp.stack([*kinks, jump, x.astype(np.float32) - x])

    # On [-1, 3]: x <= relu(x) <= 3(x + 1)/4, 0 <= relu(-x) <= (3 - x)/4 and 0 <= relu(x - 1) <= (x + 1)/2.
    found = crown(function, -1, 3)
    assert_range(found, [0, -0.5, -3, 0, -3 * 2.0**-24], [2, 1, 1, 1.5, 3 * 2.0**-24])


def test_vector_times_matrix_and_a_product_of_coordinates():
    def function(x):
        return jnp.stack([x[0] * x[1], (x @ np.array([[1.0, -1.0], [2.0, 1.0]])).sum()])

    assert_range(crown(function, [1, 3], [2, 5]), [3, 9], [10, 15])
    assert_range(crown(function, [1, 3], [2, 3]), [3, 9], [6, 9])


def test_other_operations_get_intervals_of_tightened_operands():
    def function(x):
        one = x[0] + 1 - x[0]
        total = lax.scan(lambda carry, _: (carry + one, None), 0 * one, length=3)[0]
        rough = jnp.exp(x[1])
        return jnp.stack([jnp.log(one), 1 / one, total, 3 * rough - 2 * rough])

    found = crown(function, [-5, 0], [5, 1])
    assert_range(found, [0, 1, 3, 1], [0, 1, 3, np.e])
    assert not found.maybe_undefined
    assert mc.enclose(function, np.array([-5.0, 0]), np.array([5.0, 1])).maybe_undefined


def test_undefined_and_unbounded_entries_spoil_only_what_reads_them():
    def function(x):
        root = jnp.sqrt(x[0])
        return jnp.stack([root - root, 2 * x[1] - x[1], jnp.tanh(x[2]) + x[1] - x[1], 3 * x[2] - x[2]])

    for end in (np.inf, 1e308, 1e200):
        found = crown(function, [-1, 1, -end], [1, 2, end])
        assert found.maybe_undefined
        np.testing.assert_allclose(found.lower[:3], [-np.inf, 1, -1])
        np.testing.assert_allclose(found.upper[:3], [np.inf, 2, 1])
        assert found.lower[3] <= -2 * end
        assert found.upper[3] >= 2 * end


def test_a_layer_on_an_unbounded_box_keeps_what_intervals_know():
    matrix = np.array([[1.0, -1, 0], [0, 1, -2]])
    found = crown(lambda x: jnp.sqrt(matrix @ x), [5, 2, 0], [np.inf, 4, 0.5])
    np.testing.assert_allclose([found.lower, found.upper], [[1, 1], [np.inf, 2]])
    assert not found.maybe_undefined


def test_weights_that_are_not_numbers_give_no_bound():
    for weight in (np.nan, np.inf):
        found = crown(lambda x, weight=weight: jax.nn.relu(x * np.array([weight, 2])) - x, [-1, -1], [1, 1])
        assert found.maybe_undefined
        np.testing.assert_allclose([found.lower, found.upper], [[-np.inf, -1], [np.inf, 1]])


def test_coefficients_that_underflow_or_overflow():
    def function(x):
        small = (x[0] * 1e-200 + x[1]) * 1e-200
        return jnp.stack([small * 1e300 + x[1], ((x[1] * 1e-300 + x[1] * 1e-300) * 1e200) * 1e200])

    for size in (1e100, 1e300):
        found = crown(function, [-size, 0], [size, 1e-120])
        assert found.lower[0] <= -0.999 * size * 1e-100
        assert found.upper[0] >= 0.999 * size * 1e-100
        assert found.lower[1] <= 0 < 1.999e-20 <= found.upper[1]


def test_a_long_entrywise_function_is_bounded_entry_by_entry():
    centre = np.linspace(-0.5, 0.5, 20_000)
    found = crown(lambda x: jnp.tanh(x) - x, centre - 0.01, centre + 0.01)
    least, most = np.tanh(centre + 0.01) - centre - 0.01, np.tanh(centre - 0.01) - centre + 0.01
    assert_range(found, least, most, slack=5e-5)


def test_it_composes_with_jit_and_vmap():
    def function(x):
        return jax.nn.relu(x + 1 - x / 2) - x / 2

    def bounds(lower, upper):
        found = mc.enclose(function, lower, upper, method="crown")
        return found.lower, found.upper

    lower, upper = jax.jit(jax.vmap(bounds))(jnp.array([[-1.0], [-8.0]]), jnp.array([[1.0], [-4.0]]))
    assert np.all((lower.ravel() <= np.array([1, 2])) & (upper.ravel() >= np.array([1, 4])))
    np.testing.assert_allclose([lower.ravel(), upper.ravel()], [[1, 2], [1, 4]], rtol=1e-5)


def test_a_wide_dense_network_gets_the_textbook_bounds_alone_and_in_a_batch():
    generator = np.random.default_rng(5)
    first, second, third = (generator.normal(size=(b, a)) / a**0.5 for a, b in [(3, 8), (8, 256), (256, 1)])
    layers = [(first, np.zeros(8)), None, (second, np.zeros(256)), None, (third, np.zeros(1))]
    centre = generator.normal(size=3)
    bound = enclosure(lambda x: third @ jax.nn.relu(second @ jax.nn.relu(first @ x)), centre, method="crown")
    for middle in (centre, np.stack([centre, centre])):
        found = bound(middle - 0.5, middle + 0.5)
        ends = plain_crown(layers, centre - 0.5, centre + 0.5)
        assert_range(found, *(np.broadcast_to(end, found.lower.shape) for end in ends), slack=1e-9)


def test_cases_that_other_libraries_get_wrong_in_float32():
    lower = np.array([2.0**24, 1, -(2.0**24), -1, 10, -832573.9375, -643220.625])
    upper = np.array([2.0**24, 1, -(2.0**24), 1e8, 11, -832573.5625, -643220.4375])

    def function(x):
        # The second term of each sum cancels the first, so that the lines decide and not the intervals.
        values = jnp.stack([np.ones(3) @ x[:3], x[3], jnp.tanh(x[4]), jnp.sin(x[5]), jnp.cos(x[6])])
        return 2 * values - values

    found = crown(function, lower, upper, dtype=np.float32)
    truths = [(1, 1), (-1, 1e8), (mpmath.tanh(10), mpmath.tanh(11)), (-1, -0.9470166123)]
    truths.append((mpmath.cos(lower[6]), mpmath.cos(upper[6])))
    for low, high, values in zip(found.lower, found.upper, truths, strict=True):
        assert all(float(low) <= value <= float(high) for value in values)
