"""Hard boxes, and the truth on them: from mpmath, from exact rationals, or from JAX at sampled points."""

from fractions import Fraction
from functools import partialmethod

import jax
import mpmath
import numpy as np

from montecert.intervals import Enclosure, _compiled, enclosure, load, round_down, round_up, trace
from montecert.intervals._interpreter import propagate
from montecert.intervals._interval import Interval, either

DTYPES = [np.float64, np.float32]
_QUICK = {"xla_backend_optimization_level": 0}
exact = np.vectorize(lambda number: Fraction(float(number)), otypes=[object])


def hard_numbers(random, count, dtype):
    """Numbers of every size, with the edges of the format and of the functions' domains."""
    limits = np.finfo(dtype)
    edges = [0, 1, 2, 0.5, np.inf, limits.max, limits.tiny, limits.smallest_subnormal, 1 - limits.epsneg, np.pi / 2]
    reach = np.log10(float(limits.max)) - 0.01
    kinds = [
        random.choice(np.array(edges, np.float64), count),
        10 ** random.uniform(-reach, reach, count),
        10 ** random.uniform(-3, 3, count),
        random.uniform(0, 1, count),
        random.uniform(0, 6, count),
        random.uniform(0, 40, count),
    ]
    return (np.choose(random.integers(len(kinds), size=count), kinds) * random.choice([-1, 1, 1], count)).astype(dtype)


def hard_boxes(random, count, dtype):
    """Points, narrow boxes and wide ones."""
    most = np.finfo(dtype).max
    first, other = np.clip(hard_numbers(random, count, dtype), -most, most), hard_numbers(random, count, dtype)
    with np.errstate(over="ignore"):
        near = (first * (1 + 10 ** random.uniform(-16, 0, count))).astype(dtype)
    second = np.choose(random.integers(3, size=count), [first, near, other])
    return np.minimum(first, second).astype(np.float64), np.maximum(first, second).astype(np.float64)


def points_in(random, lower, upper, count):
    """Both corners, the point nearest zero, and random points, some of them at corners."""
    most = np.finfo(np.float64).max
    lower, upper = np.maximum(lower, -most), np.minimum(upper, most)
    shares = np.clip(random.uniform(-0.3, 1.3, (count, *np.shape(lower))), 0, 1)
    with np.errstate(over="ignore"):
        inside = np.clip(lower * (1 - shares) + upper * shares, lower, upper)
    return np.concatenate([[lower, upper, np.clip(0.0, lower, upper)], inside])


def uncompiled(monkeypatch):
    """Run the rules one operation at a time, on kernels that all tests of scalars share."""
    monkeypatch.setattr(_compiled, "_executable", lambda plan, *_: _compiled._batched(plan))


def unoptimised(monkeypatch):
    """Compile programs in two thirds of the time, for tests that are not about rounding."""
    monkeypatch.setattr(jax.stages.Lowered, "compile", partialmethod(jax.stages.Lowered.compile, _QUICK))


def in_one_program(functions, lower, upper, dtype):
    """Named functions' bounds wherever they are defined, with flags for each entry."""
    traced = trace(lambda box: [function(box) for function in functions.values()], lower)
    constants = load(traced.program, traced.data, dtype)

    def entries(value):
        undefined = either(np.zeros(value.shape, bool), value.faults.undefined, value.faults.infinite)
        flags = either(undefined, value.faults.nonsmooth), either(undefined, value.faults.discontinuous)
        return Enclosure(value.lower, value.upper, undefined, *flags)

    def run(constants, box):
        scope = propagate(traced.program, constants, box)
        return [entries(scope[value]) for value in traced.program.outputs]

    sides = zip(jax.tree.leaves(lower), jax.tree.leaves(upper), strict=True)
    with jax.enable_x64(True):
        found = jax.jit(run)(
            constants, [Interval(round_down(low, dtype), round_up(high, dtype)) for low, high in sides]
        )
    return dict(zip(functions, jax.tree.map(lambda array: np.asarray(array, np.float64), found), strict=True))


def truth(reference, *arguments):
    """The real value, or None where there is none."""
    try:
        value = reference(*(mpmath.mpf(float(argument)) for argument in arguments))
    except ZeroDivisionError, ValueError:
        return None
    return value if isinstance(value, mpmath.mpf) and mpmath.isfinite(value) else None


def assert_holds(bounds, values):
    """Python compares a float with a fraction exactly."""
    lower, upper = (np.asarray(end, np.float64).astype(object) for end in (bounds.lower, bounds.upper))
    missed = ~np.asarray((lower <= values) & (values <= upper), bool)
    assert not missed.any(), f"{missed.sum()} values lie outside {bounds}"


def assert_encloses(function, lower, upper, *, derivative=0, reference=None):
    """The bounds hold JAX's own values on the box, to within JAX's rounding, and close in on a point."""
    lower, upper = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    points = points_in(np.random.default_rng(0), lower, upper, 40)
    somewhere = lower + (upper - lower) * np.linspace(0.31, 0.73, lower.size).reshape(lower.shape)
    bound = enclosure(function, lower, derivative=derivative)
    wide, narrow = bound(lower, upper), bound(somewhere, somewhere)
    bounds = jax.tree.map(lambda *pair: np.stack(pair), wide, narrow)
    reference = reference or [function, jax.jacobian(function), jax.hessian(function)][derivative]
    with jax.enable_x64(True):
        values = jax.jit(jax.vmap(reference), compiler_options=_QUICK)(np.concatenate([[somewhere], points]))
    for low, high, value in zip(*map(jax.tree.leaves, (bounds.lower, bounds.upper, values)), strict=True):
        value = np.asarray(value, np.float64)
        slack = 1e-12 * (1 + np.abs(value))
        assert np.isfinite(low[0]).all()
        assert np.isfinite(high[0]).all()
        assert (low[0] <= value + slack).all()
        assert (value - slack <= high[0]).all()
        np.testing.assert_allclose(low[1], value[0], rtol=1e-8, atol=1e-8)
        np.testing.assert_allclose(high[1], value[0], rtol=1e-8, atol=1e-8)
    assert not bounds.maybe_undefined.any()
