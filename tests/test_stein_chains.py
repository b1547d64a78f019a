import math

import numpy as np
import pytest
from scipy import sparse, stats
from stein_bounds import TANDEM, queue, tandem

from montecert import InputError, stein
from montecert.stein import _stationary


def erlang_drift(x):
    return -np.where(x < 0, x, x / 2)


def generator_of(rates):
    return rates - np.diag(rates.sum(axis=1))


def test_the_infinite_server_queue():
    chain = queue(100)
    assert chain.stationary == pytest.approx(stats.poisson(100).pmf(np.arange(len(chain.points))), rel=1e-10)
    result = stein.diffusion_bound(chain, -1)
    assert result.drift < 1e-12
    assert result.diffusion == pytest.approx(0.05)
    assert result.higher == pytest.approx(math.hypot(200, 10) / 1000)
    assert (result.certificate.upper, result.grade) == (pytest.approx(0.1254, rel=0.01), "proved")
    assert "drift" in str(result)
    assert stein.quantile_distance(chain, -1) == pytest.approx(0.037304, abs=1e-6)


def test_the_queue_with_abandonment():
    chain = queue(100, 0.5)
    result = stein.diffusion_bound(chain, erlang_drift, strong_convexity=0.5, smoothness=1)
    assert (result.certificate.upper, result.grade) == (pytest.approx(0.2063, rel=1e-3), "assumed")
    assert stein.quantile_distance(chain, erlang_drift) == pytest.approx(0.03732, abs=1e-5)


def test_no_curvature_no_certificate():
    sizes = np.arange(600)
    rates = np.diag(np.full(599, 90.0), 1) + np.diag(np.minimum(sizes[1:], 100), -1)
    chain = stein.Chain(generator_of(rates), (sizes - 90) / 90**0.5)

    def drift(x):
        return -np.minimum(x, 10 / 90**0.5)

    result = stein.diffusion_bound(chain, drift)
    assert (result.certificate, result.grade) == (None, "estimated")
    assert result.drift < 1e-9
    assert 0.03 < stein.quantile_distance(chain, drift) < 0.15
    with pytest.raises(InputError, match="no certificate"):
        stein.diffusion_bound(chain, drift, strong_convexity=0, smoothness=1)
    with pytest.raises(InputError, match="contracts more slowly"):
        stein.diffusion_bound(chain, drift, strong_convexity=0.01, smoothness=1)


def test_a_state_dependent_diffusion_gets_mismatches_only():
    result = stein.diffusion_bound(queue(100), -1, lambda x: np.maximum(1 + x / 20, 0))
    assert (result.certificate, result.grade) == (None, "estimated")
    assert result.diffusion < 1e-12
    assert "depends on the state" in str(result)
    chain = tandem(9)
    matrices = stein.diffusion_bound(chain, TANDEM[0], lambda x: np.tile(TANDEM[1], (len(x), 1, 1)))
    assert matrices.diffusion == stein.diffusion_bound(chain, *TANDEM).diffusion > 0.1


def test_rates_transitions_and_steps_agree():
    def step(k):
        return [(min(k + 1, 150), 25 / 200), (k - 1, k / 200), (k, 1 - (25 + k) / 200)]

    stepped = stein.Chain.from_step(step, 0, position=lambda k: (k - 25) / 5, time_step=1 / 200)
    rates = generator_of(np.diag(np.full(150, 25.0), 1) + np.diag(np.arange(1.0, 151), -1))
    points = (np.arange(151) - 25) / 5
    transitions = stein.Chain(sparse.csr_matrix(np.eye(151) + rates / 200), points.tolist(), time_step=1 / 200)
    expected = stein.diffusion_bound(stein.Chain(rates, points), -1).certificate.upper
    for chain in (stepped, transitions):
        assert stein.diffusion_bound(chain, -1).certificate.upper == pytest.approx(expected)


@pytest.mark.parametrize("route", ["normal", "axes", "jitter"])
def test_bounds_follow_changes_of_space_and_time(route):
    def chain(scale, pace, shift=0):
        def step(k):
            return [(k + 1, 100 * pace * (k < 300)), (k - 1, k * pace)]

        return stein.Chain.from_step(step, 100, position=lambda k: scale * (k - 100) / 10 + shift)

    unit = stein.diffusion_bound(chain(1, 1), -1, route=route).certificate.upper
    linear = stein.diffusion_bound(chain(7, 3), -3, 147, route=route)
    constants = {"strong_convexity": 3, "smoothness": 3, "route": route}
    shifted = stein.diffusion_bound(chain(7, 3, 50), lambda x: 3 * (50 - x), 147, **constants)
    assert [linear.certificate.upper, shifted.certificate.upper] == pytest.approx([7 * unit] * 2, rel=1e-3)


def test_a_jax_drift_is_evaluated_in_double_precision():
    import jax.numpy as jnp

    result = stein.diffusion_bound(queue(100), lambda x: -jnp.asarray(x), strong_convexity=1, smoothness=1)
    assert result.drift < 1e-12


@pytest.mark.parametrize("band", [0, 600])
def test_both_solvers_find_the_law_of_queues_in_tandem(monkeypatch, band):
    monkeypatch.setattr(_stationary, "_WIDEST_BAND", band)
    chain = tandem(9)
    assert chain.stationary == pytest.approx(stats.poisson(9).pmf(np.rint(3 * chain.points + 9)).prod(axis=1), abs=1e-8)
    certificate = stein.diffusion_bound(chain, *TANDEM, route="jitter").certificate
    assert (certificate.upper, certificate.grade) == (pytest.approx(2, rel=1e-5), "assumed")
    assert certificate.theorem.startswith("the trivial bound")


def test_independent_queues_step_along_the_axes():
    def step(state):
        a, b = state
        return [((a + 1, b), 25 * (a < 70)), ((a - 1, b), a), ((a, b + 1), 16 * (b < 55)), ((a, b - 1), b)]

    chain = stein.Chain.from_step(step, (25, 16), position=lambda state: (np.array(state) - [25, 16]) / [5, 4])
    exact = math.hypot(*(stein.quantile_distance(queue(load), -1) for load in (25, 16)))
    for route in ("normal", "axes", "jitter"):
        certificate = stein.diffusion_bound(chain, -1, route=route).certificate
        assert exact < certificate.upper < 7 * exact
        assert certificate.grade == "proved"


def test_the_axes_route_pays_for_rates_that_are_not_quite_reversible():
    def bound(twist):
        def step(state):
            a, b = state
            arrivals = 9 * (a < 30) * (1 + twist * (state == (9, 9)))
            return [((a + 1, b), arrivals), ((a - 1, b), a), ((a, b + 1), 9 * (b < 30)), ((a, b - 1), b)]

        chain = stein.Chain.from_step(step, (0, 0), position=lambda state: (np.array(state) - 9) / 3)
        return stein.diffusion_bound(chain, -1, route="axes").certificate

    assert "961 states" in bound(0).quantity
    assert 1e-3 < bound(2e-5).upper - bound(0).upper < 0.1


@pytest.mark.parametrize("seed", range(24))
def test_no_route_is_below_the_truth_for_random_chains(seed):
    generator = np.random.default_rng(seed)
    spacing, m, bend, shift = generator.uniform([0.08, 0.5, 0, -0.3], [0.5, 2, 1, 0.3])
    spread = generator.uniform(0.5, 2)

    def drift(x):
        return -m * x - bend * np.tanh(x)

    points = np.arange(-8, 8, spacing)
    pull, variance = drift(points + shift * (seed % 2)), spread * generator.uniform(0.9, 1.1)
    up, down = (variance / spacing**2 * np.exp(sign * pull * spacing / (2 * variance)) for sign in (1, -1))
    rates = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    routes = ["jitter"] if seed % 3 == 0 else ["jitter", "axes"]
    if seed % 3 == 0:
        rates = np.diag(up[:-2] / 3, 2) + np.diag(2 * down[1:] / 3, -1)
    chain = stein.Chain(generator_of(rates), points)
    exact = stein.quantile_distance(chain, drift, spread)
    constants = {"strong_convexity": m, "smoothness": m + bend, "third_derivative": 0.77 * bend * spread**0.5}
    for route in routes:
        assert stein.diffusion_bound(chain, drift, spread, **constants, route=route).certificate.upper > exact
    if seed % 4 == 0:
        assert stein.diffusion_bound(chain, -m, spread).certificate.upper > stein.quantile_distance(chain, -m, spread)


def test_a_simulated_step_gives_estimates():
    def step(x, generator):
        return x - 0.1 * (x - 0.5) + 0.2**0.5 * generator.choice([-1, 1], x.shape)

    points = np.random.default_rng(0).normal(0.5, 1, 20_000)
    result = stein.sampled_mismatches(step, points, -1, time_step=0.1, confidence=0.999, seed=1)
    assert 0.45 < result.drift.lower < 0.5 < result.drift.upper < 0.55
    assert 0.06 < result.diffusion.lower < 0.05 * 3**0.5 < result.diffusion.upper < 0.11
    assert result.higher.lower == pytest.approx(1.05, abs=0.05)
    assert result.drift.grade == "estimated"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": erlang_drift, "strong_convexity": 0.6, "smoothness": 1}, "contracts more slowly"),
        ({"drift": erlang_drift, "strong_convexity": 0.5, "smoothness": 0.9}, "changes faster"),
        ({"drift": erlang_drift, "strong_convexity": 0.5, "smoothness": 1, "third_derivative": 1}, "second derivative"),
        ({"drift": erlang_drift, "strong_convexity": 0.5, "smoothness": 1, "route": "normal"}, "linear drift"),
        ({"drift": erlang_drift, "strong_convexity": 0.5}, "smoothness"),
        ({"drift": lambda x: x[:1]}, "all points at once"),
        ({"drift": lambda x: x * math.nan}, "finite"),
        ({"drift": 1}, "no certificate"),
        ({"drift": -1, "smoothness": 1}, "computed"),
        ({"drift": -1, "diffusion": -1}, "negative eigenvalue"),
        ({"drift": -1, "diffusion": 0}, "singular"),
        ({"drift": np.eye(2)}, "1 by 1"),
    ],
)
def test_false_or_missing_constants_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        stein.diffusion_bound(queue(100, 0.5), **options)


def test_a_rotation_is_not_a_gradient():
    with pytest.raises(InputError, match="gradient"):
        stein.diffusion_bound(
            tandem(4), lambda x: x @ [[-1, 1], [-1, -1]], strong_convexity=1, smoothness=1.5, gradient=True
        )


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.5, 0.5], [0.5, 0.5]], "time_step"),
        ([[1, -1], [1, -1]], "negative"),
        ([[-1, 1], [0, 0]], "single point"),
        (np.zeros((3, 3)), "shaped"),
        (sparse.csr_array([[-1, 1], [1, math.inf]]), "finite"),
    ],
)
def test_bad_matrices_are_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        stein.Chain(matrix, [0, 1])


def test_chains_without_one_finite_law_are_refused():
    with pytest.raises(InputError, match="not unique"):
        stein.Chain(np.kron(np.eye(2), [[-1, 1], [1, -1]]), [0, 1, 2, 3])
    with pytest.raises(InputError, match="over 100 states"):
        stein.Chain.from_step(lambda k: [(k + 1, 1), (k - 1, 1)], 0, most_states=100)
