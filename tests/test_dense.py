"""The NumPy engine for chains of matrices and ReLUs, against rational arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from montecert.intervals import trace
from montecert.networks._dense import Dense, _Relaxed
from montecert.networks._perceptron import perceptron

exact = np.vectorize(Fraction, otypes=[object])


def network(library, constants, x):
    """The outputs and the neurons. Every kind of step that a layer absorbs is here."""
    shift, scale, first, second, third, bias = constants
    one = ((shift - x) / scale).reshape(1, 3) @ first * scale[0] - bias[None]
    two = second @ (scale[1] * library.maximum(one, 0).reshape(4) + bias)
    three = -(library.maximum(two, 0) + bias)
    return library.maximum(three, 0) @ third, (one, two, three)


def engine_of(constants):
    return Dense(perceptron(trace(lambda x: network(jnp, constants, x)[0], np.zeros(3)), 99), few_inputs=True)


def random_constants(generator, orders):
    shapes = 3, 3, (3, 4), (4, 4), (4, 2), 4
    return [generator.normal(size=shape) * 10 ** generator.uniform(-orders, orders, shape) for shape in shapes]


def relaxed_on(engine, lower, upper):
    return _Relaxed(engine, lower, upper, [np.tile(end, (len(lower), 1)) for end in engine.layers.unbounded])


@pytest.mark.parametrize(("orders", "reach"), [(0, 1), (0, 1e-310), (3, 1), (12, 1e9), (40, 1e-100), (40, 1e250)])
def test_every_bound_holds_in_exact_arithmetic(orders, reach):
    generator = np.random.default_rng(orders)
    constants = random_constants(generator, orders)
    lower = reach * generator.normal(size=(30, 3))
    upper = lower + reach * np.repeat([0, 1e-15, 3], 10)[:, None]
    rows, extra, slopes = generator.normal(size=(30, 2)), generator.normal(size=(30, 12)), generator.random((30, 12))
    with np.errstate(all="ignore"):
        relaxed = relaxed_on(engine_of(constants), lower, upper)
        lines = relaxed.line(rows, extra, slopes)[0]
    assert reach > 1e200 or np.isfinite(lines.offsets).all()
    for at, point in enumerate(np.where(lines.coefficients > 0, lower, upper)):
        outputs, neurons = network(np, list(map(exact, constants)), exact(point))
        neurons = np.concatenate(neurons, axis=None)
        for values, (low, high) in ((outputs, relaxed.outputs), (neurons, relaxed.neurons)):
            assert all(a <= b <= c for a, b, c in zip(low[at].tolist(), values, high[at].tolist(), strict=True))
        rest = exact(rows[at]) @ outputs + exact(extra[at]) @ neurons - exact(lines.coefficients[at]) @ exact(point)
        assert lines.offsets[at].item() <= rest


def test_leaving_out_the_neurons_that_are_off_changes_no_bound():
    generator = np.random.default_rng(2)
    engine, lower = engine_of(random_constants(generator, 0)), generator.normal(size=(30, 3))
    upper = lower + np.geomspace(0.01, 3, 30)[:, None]
    together = np.array(relaxed_on(engine, lower, upper).neurons)
    alone = np.hstack([relaxed_on(engine, lower[[at]], upper[[at]]).neurons for at in range(30)])
    off, opened = together[1] <= 0, (together[0] < 0) & (together[1] > 0)
    assert (off[:, :4].any(axis=1) & opened[:, 4:].any(axis=1)).any()
    np.testing.assert_allclose(alone[:, opened], together[:, opened], rtol=1e-9)
    np.testing.assert_array_equal(alone[1] <= 0, off)


def test_the_derivatives_of_a_bound_match_its_differences():
    generator = np.random.default_rng(1)
    relaxed = relaxed_on(engine_of(random_constants(generator, 0)), -np.ones((1, 3)), np.ones((1, 3)))
    choices, point = [generator.normal(size=(1, 2)), *generator.random((2, 1, 12))], generator.random((1, 3))

    def height(*choices):
        lines = relaxed.line(*choices)[0]
        return (np.vecdot(lines.coefficients, point) + lines.offsets).item()

    for at, derivative in enumerate(relaxed.line(*choices)[1](point)):
        moved = [
            *choices[:at],
            choices[at] + (step := 1e-7 * generator.normal(size=derivative.shape)),
            *choices[at + 1 :],
        ]
        assert height(*moved) - height(*choices) == pytest.approx((derivative * step).sum(), rel=1e-4)
        assert derivative.any()


SQUARE = np.arange(16.0).reshape(4, 4)
OTHERS = {
    "a residual": lambda x: x + jnp.maximum(x, 0),
    "another floor": lambda x: jnp.maximum(x, 1.0),
    "a varying divisor": lambda x: 3 / x,
    "a zero divisor": lambda x: x / np.arange(4.0),
    "a permutation": lambda x: jax.lax.reshape(x.reshape(2, 2), (4,), (1, 0)),
    "several rows": lambda x: x.reshape(2, 2) @ SQUARE[:2],
    "a broadcast": lambda x: x[:, None] + SQUARE,
    "two matrices": lambda x: x @ SQUARE @ SQUARE,
    "underflow": lambda x: x * 1e-200 * 3e-200,
    "overflow": lambda x: x * 1e200 * 3e200,
    "an unused result": lambda x: [x * 3, x * 3 + 1][0],
}


@pytest.mark.parametrize("function", OTHERS.values(), ids=OTHERS)
def test_other_networks_are_left_to_the_compiled_engine(function):
    assert perceptron(trace(function, np.zeros(4)), 99) is None
