"""Unknown scalar terms: convex ones give exact draws, and near misses are refused."""

from functools import cache

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from quadrature import assert_matches, integrate
from scipy.special import logsumexp

import montecert as mc
from montecert.errors import InputError, NoExactRouteError
from montecert.exact import ROUTES, plan
from montecert.exact._transport import TransportEnvelope
from montecert.exact.curvature import ridge_curvature
from montecert.models import Ridge, RidgeSum, Square
from montecert.models.terms import _compiled, convex_term
from montecert.models.terms._expressions import Node, apply, constant, ordered
from montecert.models.terms._rules import FUNCTIONS, deduce
from montecert.models.terms._values import Formula

GENERATOR = np.random.default_rng(0)
DESIGN = np.column_stack([np.ones(12), GENERATOR.normal(size=12)])
REAL, BINARY = GENERATOR.normal(size=12), np.arange(12) % 2 * 1.0


def bernoulli(arrays, chance, y):
    return -(y * arrays.log(chance) + (1 - y) * arrays.log(1 - chance))


# Each takes NumPy or JAX, the argument, and an outcome of 0 or 1.
CONVEX = {
    "log cosh": lambda a, t, y: a.log(a.cosh(t - y)),
    "pseudo-Huber": lambda a, t, y: 1.7 * (a.sqrt(1 + (t - y) ** 2 / 1.7) - 1),
    "Huber": lambda a, t, y: a.where(a.abs(t) < 0.7 + y, t**2 / 2, (0.7 + y) * (a.abs(t) - (0.7 + y) / 2)),
    "quartic": lambda a, t, y: (t - y) ** 4 / 10,
    "cloglog": lambda a, t, y: a.where(y > 0, -a.log(-a.expm1(-a.exp(t))), a.exp(t)),
    "squared hinge": lambda a, t, y: a.maximum(0, 1 - (2 * y - 1) * t) ** 2,
    "insensitive": lambda a, t, y: a.maximum(a.abs(t - y) - 0.3, 0),
    "wavy": lambda a, t, y: t**2 + a.sin(t),
}


@cache
def proved(name):
    return convex_term(lambda t, y: CONVEX[name](jnp, t, y), DESIGN, REAL, [BINARY])


def with_prior(ridge, scale=1.0):
    zeros = np.zeros((2, 1))
    return RidgeSum((ridge, Ridge(Square(), np.eye(2) / scale, zeros, zeros + 1, zeros)), 0.0, 2)


@pytest.mark.parametrize("name", CONVEX)
def test_transport_matches_quadrature_and_the_ellipsoid_declines(name):
    axis = np.linspace(-5, 5, 301)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    logs = -CONVEX[name](np, grid @ DESIGN.T + REAL, BINARY).sum(axis=1) - (grid**2).sum(axis=1) / 2
    envelope = plan(with_prior(proved(name)), 4000, 20.0, np.random.SeedSequence(0), ROUTES).envelope
    assert envelope.method == "transport"
    proposals = envelope.propose(np.random.default_rng(0), np.full(4000, np.nan))
    assert proposals.log_weights.max() <= 0
    # Weighted proposals give the evidence and the unnormalised means.
    found = np.exp(proposals.log_weights + envelope.log_bound - logsumexp(logs) - 2 * np.log(axis[1] - axis[0]))
    moments = found[:, None] * np.column_stack([np.ones(4000), proposals.points])
    truth = np.r_[1, np.exp(logs - logsumexp(logs)) @ grid]
    assert (np.abs(moments.mean(axis=0) - truth) < 4.5 * moments.std(axis=0) / np.sqrt(4000) + 2e-4).all()
    with pytest.raises(NoExactRouteError, match="four derivatives"):
        plan(with_prior(proved(name)), 4000, 20.0, np.random.SeedSequence(0), ("ellipsoid",))


@pytest.mark.parametrize("name", CONVEX)
def test_no_weight_is_above_the_envelope_over_random_designs(name):
    generator = np.random.default_rng(1)
    for _ in range(2):
        basis = generator.normal(size=(2, 2)) * 10 ** generator.uniform(-2, 2)
        target = with_prior(proved(name).along(generator.normal(size=2), basis), 10 ** generator.uniform(-1, 1))
        envelope = TransportEnvelope(target, *target.laplace())
        wide = 2 * generator.normal(size=(2, 500))
        assert envelope.propose_at(wide, np.full(500, np.nan)).log_weights.max() <= 1e-9


def test_sample_proves_an_unknown_term():
    def energy(arrays, a, b):
        rows = CONVEX["log cosh"](arrays, a[..., None] + b[..., None] * DESIGN[:, 1], REAL)
        return rows.sum(axis=-1) + (a**2 + b**2) / 2

    posterior = mc.sample(lambda x: -energy(jnp, **x), init={"a": 0.0, "b": 0.0}, seed=1)
    assert (posterior.method, posterior.grade) == ("transport", "proved")
    assert_matches(posterior, integrate(lambda a, b: -energy(np, a, b), dict.fromkeys("ab", np.linspace(-4, 4, 301))))


def test_the_errors_of_a_tangent_cover_exact_arithmetic():
    shape, points = proved("cloglog").shape, np.tile(np.linspace(-60, 8, 35), (12, 1))
    (value_error, slope_error), values, slopes = shape.errors(points), shape.value(points), shape.slope(points)
    with mpmath.workdps(80):
        for at, point in enumerate(points[1]):
            rate = mpmath.exp(point)
            assert abs(values[1, at] + mpmath.log(-mpmath.expm1(-rate))) <= value_error[1, at] < 1e-11
            assert abs(slopes[1, at] + rate / mpmath.expm1(rate)) <= slope_error[1, at] < 1e-10


def test_curvature_of_proved_terms():
    top = np.linalg.eigvalsh(DESIGN.T @ DESIGN)[-1]
    found = ridge_curvature(with_prior(proved("Huber")))
    assert 1 - 1e-9 < found.strong_convexity.lower <= 1
    assert 1 + top <= found.smoothness.upper < 1 + top + 1e-9
    assert ridge_curvature(with_prior(proved("insensitive"))).smoothness.upper == np.inf


def refusal(energy):
    with pytest.raises(NoExactRouteError) as caught:
        convex_term(energy, DESIGN, 0 * REAL, [BINARY])
    return str(caught.value)


@pytest.mark.parametrize(
    ("energy", "words"),
    [
        (lambda t, y: bernoulli(jnp, jnp.clip(jax.nn.sigmoid(t), 1e-7, 1 - 1e-7), y), "not convex near"),
        (lambda t, y: bernoulli(jnp, 0.01 + 0.98 * jax.nn.sigmoid(t), y), "not convex near"),
        (lambda t, y: 2 * jnp.log1p(t**2 / 3), "not convex near"),
        (lambda t, y: (2 * y - 1) * t**2, "in row 0"),
        (lambda t, y: t - jnp.log(t), "undefined"),
        (lambda t, y: jnp.floor(t) ** 2, "'floor'"),
        (lambda t, y: t**2 / y, "not finite in row 0"),
    ],
)
def test_plain_misses_are_refused_before_anything_is_enclosed(energy, words, monkeypatch):
    monkeypatch.delattr(_compiled, "enclosure")
    assert words in refusal(energy)


@pytest.mark.parametrize(
    ("energy", "words"),
    [
        (lambda t, y: jnp.abs(t) + 1e-9 * jnp.exp(-((t - 1e7) ** 2)), "convex near|concave near"),
        (lambda t, y: t**2 + 1e-12 * jnp.exp(-(((t - 0.3) * 1e7) ** 2)), "concave near 0.3"),
        (lambda t, y: jnp.minimum(t**2, 1e30), "concave kink at -1e"),
        (lambda t, y: t**2 - 1e-8 * y * jnp.abs(t - 0.3), "concave kink at 0.3 in row 1"),
        (lambda t, y: t**2 + jnp.where(t > 0.3, 1e-10, 0), "jumps"),
    ],
)
def test_misses_that_no_grid_shows_are_refused(energy, words):
    with pytest.raises(NoExactRouteError, match=words):
        convex_term(energy, DESIGN, 0 * REAL, [BINARY])


def random_node(generator, argument, depth):
    if not depth:
        return argument if generator.random() < 0.7 else constant(generator.normal())
    first, second = (random_node(generator, argument, generator.integers(depth)) for _ in range(2))
    name = generator.choice([*FUNCTIONS, *3 * ["add", "mul", "neg", "max", "logaddexp", "power", "select"]])
    if name == "power":
        return apply(name, first, constant(generator.choice([-2, -1, -0.5, 0.5, 0.7, 1.5, 2, 3, 4])))
    if name == "select":
        return apply(name, apply("less", argument, constant(generator.normal())), first, second)
    return apply(name, first) if name in FUNCTIONS or name == "neg" else apply(name, first, second)


def test_the_rules_of_composition_claim_nothing_false_of_random_terms():
    generator, argument, claims = np.random.default_rng(0), Node("variable"), 0
    for _ in range(600):
        formula = Formula(output := random_node(generator, argument, 4), argument, 1)
        points = generator.normal(size=(8, 1)) + np.linspace(-1, 1, 201) * 10 ** generator.uniform(-1, 0.3, (8, 1))
        nodes = np.stack(np.broadcast_arrays(points, *formula.on_rows(np.zeros((8, 0)), points))[1:])
        tame = (np.abs(nodes) < 20).all(axis=(0, 2))
        # Between grid points a range may reach further, by about its largest step.
        slack = np.abs(np.diff(nodes[:, tame])).max(axis=2) * [[one.name != "less"] for one in ordered(output)]
        ends = (nodes[:, tame].min(axis=2) - slack).T, (nodes[:, tame].max(axis=2) + slack).T
        with np.errstate(all="ignore"):
            facts = deduce(formula.nodes, argument, *ends)
        steps, bends = np.diff(nodes[-1, tame]), np.diff(nodes[-1, tame], 2)
        for claim, sizes in (
            (facts.rising, steps),
            (facts.falling, -steps),
            (facts.convex, bends),
            (facts.concave, -bends),
        ):
            assert (sizes[claim] > -1e-10).all()
        claims += (facts.convex & ~facts.concave).sum()
    assert claims > 500


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="one offset and parameter for each row"):
        convex_term(jnp.square, DESIGN, REAL[1:])
    with pytest.raises(InputError, match="must be finite"):
        convex_term(jnp.square, DESIGN * np.inf, REAL)


def test_new_data_reuse_the_programs_and_are_proved_afresh():
    widths = np.linspace(0.1, 2, 12)

    def huber(widths):
        return convex_term(lambda t, y: CONVEX["Huber"](jnp, t, y), DESIGN, REAL, [widths])

    ridge, points = huber(widths), np.array([[0.3, -4.0], [2.0, 1.0]])
    assert ridge.shape.term is huber(widths + 1).shape.term
    expected = CONVEX["Huber"](np, DESIGN @ points + REAL[:, None], widths[:, None]).sum(axis=0)
    np.testing.assert_allclose(ridge.energy(points), expected)
    with pytest.raises(NoExactRouteError, match="not convex"):
        huber(widths - 2)
