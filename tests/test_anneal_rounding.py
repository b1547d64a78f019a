"""Rounding errors in a model's own code must not lift the evidence."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_chains import by_chains
from jax.scipy.special import gammaln

import montecert as mc
from montecert.chains.engine import Landscape


def test_huge_values_far_in_a_tail_are_left_out(monkeypatch):
    part = Landscape.part

    def spoiled(self, mode, points):
        values, gradients = part(self, mode, points)
        return np.where(points[0] > 15, 1000 - points[0], values), gradients

    monkeypatch.setattr(Landscape, "part", spoiled)
    limit = by_chains(lambda x: -x @ x / 2, init=np.zeros(1), seed=1, budget=4).log_evidence(confidence=0.999)
    assert -0.1 < limit.lower - math.log(math.tau) / 2 < 0


def test_anneal_refuses_a_reference_that_reaches_cancellation():
    def log_density(x):
        size = jnp.exp(x)
        likelihood = gammaln(size + 3) - gammaln(size) + size * jnp.log(size / (size + 2)) - 3 * jnp.log(size + 2)
        return jnp.where(abs(x) < 60, likelihood - x**2 / 200, -jnp.inf)

    with pytest.raises(mc.InputError, match="rounding moves the log density"):
        mc.importance.anneal(log_density, 0.0, 10.0, temperatures=30, seed=0).log_evidence()


@pytest.mark.slow
def test_curvature_under_a_wide_reference_is_not_taken_for_rounding():
    runs = mc.importance.anneal(lambda x: -(x**2) / 2, 0.0, 1e9, runs=64, temperatures=300, seed=0)
    assert -3 < runs.log_evidence().lower - math.log(math.tau) / 2 < 0


def test_noise_at_the_chains_is_refused():
    def noisy(x):
        return -x @ x / 2 + 0.1 * jnp.sin(1e14 * jax.lax.stop_gradient(x[0]))

    with pytest.raises(mc.InputError, match="rounding moves the log density"):
        by_chains(noisy, init=np.zeros(1), seed=1, budget=0.1).log_evidence()
