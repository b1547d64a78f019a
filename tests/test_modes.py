"""Separated modes are found, reported and weighed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_chains import by_chains
from jax.scipy.special import gammaln
from jax.scipy.stats import norm


def mixture(weights, centres, widths):
    centres, widths = np.array(centres, float).reshape(len(weights), -1), np.array(widths, float)[:, None]
    return lambda x: jax.nn.logsumexp(np.log(weights) + norm.logpdf(x, centres, widths).sum(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_the_heavier_mode_is_far_from_the_start(seed):
    posterior = by_chains(mixture([0.1, 0.9], [0, 20], [1, 1]), init=np.zeros(1), seed=seed)
    assert posterior.reliable
    assert posterior.draws["x"].mean() == pytest.approx(18, abs=0.45)
    assert [mode.weight for mode in posterior.modes] == pytest.approx([0.9, 0.1], abs=0.025)
    assert [mode.means["x[0]"] for mode in posterior.modes] == pytest.approx([20, 0], abs=0.25)
    assert "2 separated modes" in posterior.notes[0]


@pytest.mark.parametrize(
    ("weights", "centres", "widths"),
    [
        ([0.2, 0.3, 0.5], [-30, 0, 100], [1, 1, 1]),
        ([0.25, 0.75], [-3, 3], [1, 1]),
        ([0.25, 0.75], [-1, 1], [0.05, 0.05]),
        ([0.3, 0.7], [np.zeros(10), np.full(10, 8)], [1, 0.3]),
        ([0.5, 0.5], [np.zeros(5), np.full(5, 50)], [0.1, 5]),
        ([0.25, 0.75], [np.zeros(100), 10 * np.eye(100)[0]], [1, 1]),
    ],
)
def test_weights_are_right_whatever_the_widths_and_the_dimension(weights, centres, widths):
    posterior = by_chains(mixture(weights, centres, widths), init=np.zeros(np.size(centres[0])), seed=1)
    firsts = np.array([np.ravel(centre)[0] for centre in centres])
    nearest = np.abs(posterior.draws["x"][..., :1] - firsts).argmin(axis=2)
    assert posterior.reliable, posterior.notes
    assert np.bincount(nearest.ravel()) / nearest.size == pytest.approx(weights, abs=0.035)


@pytest.mark.parametrize(("size", "narrow", "weight"), [(3, 0.01, 0.5), (10, 0.1, 0.5), (2, 0.02, 0.2)])
def test_a_spike_and_a_slab_with_one_centre(size, narrow, weight):
    posterior = by_chains(mixture([weight, 1 - weight], np.zeros((2, size)), [narrow, 1]), init=np.zeros(size), seed=1)
    assert posterior.reliable, posterior.notes
    assert posterior.draws["x"].var() == pytest.approx(1 - weight + weight * narrow**2, abs=0.05)


def test_a_mirror_image_is_found_however_far_off():
    posterior = by_chains(lambda x: norm.logpdf(x[0] ** 2, 1e10, 1e5) + norm.logpdf(x[1]), init=np.r_[1e5, 0], seed=1)
    assert [mode.weight for mode in posterior.modes] == pytest.approx([0.5, 0.5], abs=0.04)


def test_mass_beyond_a_jump_is_found():
    posterior = by_chains(lambda x: norm.logpdf(x).sum() + 12.0 * (x[0] > 5), init=np.zeros(2), seed=1)
    beyond = np.exp(12) * 2.8665e-7
    assert (posterior.draws["x[0]"] > 5).mean() == pytest.approx(beyond / (1 + beyond), abs=0.015)


def test_a_mode_that_holds_no_draw_widens_the_mean():
    posterior = by_chains(mixture([1 - 2e-5, 2e-5], [2000, -2000], [1, 1]), init=np.r_[2000.0], seed=2)
    mean = posterior.mean("x[0]")
    assert posterior.draws["x"].min() > 0
    assert 1999 < mean.lower < 1999.92 < mean.upper < 2001


def test_weights_do_not_rest_on_the_modes_being_normal():
    def log_density(x):
        skewed = jnp.sum(x - jnp.exp(x))
        return jnp.logaddexp(np.log(0.4) + skewed, np.log(0.6) + jnp.sum(-jnp.abs(x - 60) - np.log(2)))

    posterior = by_chains(log_density, init=np.zeros(4), draws=20_000, seed=2)
    assert posterior.reliable
    assert np.mean(posterior.draws["x"][..., 0] > 30) == pytest.approx(0.6, abs=0.022)


def test_a_negligible_mode_at_the_start_traps_no_chain():
    posterior = by_chains(mixture([1e-9, 1], [0, 20], [1, 1]), init=np.zeros(1), seed=3)
    assert posterior.reliable
    assert posterior.draws["x"].min() > 14
    assert not posterior.modes
    assert "minor peaks" in posterior.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_every_labelling_of_a_mixture_is_found(seed):
    values = np.random.default_rng(4).normal([-3, 0, 4], [1, 0.5, 0.7], size=(60, 3)).reshape(-1, 1)

    def log_density(p):
        components = norm.logpdf(values, p["mean"], jnp.exp(p["log_sd"]))
        prior = norm.logpdf(p["mean"], 0, 10).sum() + norm.logpdf(p["log_sd"]).sum()
        return jax.nn.logsumexp(components, axis=1).sum() + prior

    posterior = by_chains(log_density, init={"mean": np.zeros(3), "log_sd": np.zeros(3)}, seed=seed)
    assert posterior.reliable, posterior.notes
    assert [mode.weight for mode in posterior.modes] == pytest.approx([1 / 6] * 6, abs=0.03)


def test_a_peak_of_rounding_error_is_no_mode():
    def log_density(x):
        # The two log-gammas cancel exactly only while they are small.
        size = jnp.exp(x[0])
        return norm.logpdf(x).sum() + gammaln(size + 1) - gammaln(size) - x[0]

    posterior = by_chains(log_density, init=np.zeros(2), seed=1)
    assert posterior.reliable
    assert posterior.draws["x"].std() == pytest.approx(1, abs=0.04)


def test_more_modes_than_can_be_found_are_not_reliable():
    posterior = by_chains(lambda x: jnp.sum(8 * jnp.cos(2 * x) - x**2 / 50), init=np.zeros(3), seed=5)
    assert not posterior.reliable
    assert "many modes" in " ".join(posterior.notes)


@pytest.mark.slow
def test_chains_leap_through_the_heavy_tails_of_several_modes():
    def log_density(x):
        return jnp.logaddexp(-jnp.log1p((x[0] - 5000) ** 2), -jnp.log1p((x[0] + 5000) ** 2))

    posterior = by_chains(log_density, init=np.r_[5000.0], draws=16_000, budget=0.1, seed=1)
    assert [mode.weight for mode in posterior.modes] == pytest.approx([0.5, 0.5], abs=0.03)
    # Without leaps the chains would stay within a few hundred of a centre.
    assert (np.abs(posterior.draws["x"]) > 5200).mean() == pytest.approx(1 / (200 * np.pi), rel=0.7)
