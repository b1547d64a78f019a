"""What the tests of both adapters use."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from by_chains import by_chains
from scipy import stats

SCHOOLS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

COUNT_COMPILATIONS = """
import jax
compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
)
"""


def density_of(model, init=None):
    with jax.enable_x64(True):
        return model.density(init)


def call(function, position):
    with jax.enable_x64(True):
        position = np.asarray(position, float)
        compiled = jax.jit(function).lower(position).compile({"xla_backend_optimization_level": 0})
        return jax.tree.map(np.asarray, compiled(position))


def unpacked(flat, variables):
    return {variable.name: flat[variable.span].reshape(variable.shape) for variable in variables}


def values_at(density, position):
    return unpacked(call(density.values, position), density.variables)


def somewhere(density, seed=0):
    return density.start + 0.3 * np.random.default_rng(seed).normal(size=density.start.size)


def layers_at(density, position):
    """Each layer's locations and scales, by the name of its first coordinate."""
    hidden, positions = position.copy(), []
    for layer in reversed(density.layers):
        # A prior that read its own coordinates, or a later layer's, would be NaN.
        hidden[layer.indices] = np.nan
        positions.insert(0, hidden.copy())
    priors = call(lambda rows: [layer.prior(row) for layer, row in zip(density.layers, rows, strict=True)], positions)
    return {
        density.coordinates[layer.indices[0]]: [np.broadcast_to(part, layer.indices.shape) for part in prior]
        for layer, prior in zip(density.layers, priors, strict=True)
    }


def in_fresh_process(source):
    finished = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False, timeout=100)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


def assert_eight_schools(posterior):
    tau = posterior.draws["tau"]
    assert posterior.reliable
    assert abs(np.log(tau).mean() - 0.802) < 0.05
    assert abs((tau < 0.1).mean() - 0.02) < 0.007
    theta, tree = posterior.draws["theta"], posterior.to_arviz()
    assert np.array_equal(posterior.draws["above"], theta > posterior.draws["mu"][..., None])
    assert tree["posterior"]["theta"].dims == tree["log_likelihood"]["y"].dims == ("chain", "draw", "school")
    np.testing.assert_allclose(tree["log_likelihood"]["y"], stats.norm.logpdf(SCHOOLS, theta, ERRORS))


def assert_not_compiled_again(monkeypatch, model_of):
    """`model_of` makes a model whose `x` is the mean of the values given."""
    values = np.random.default_rng(0).normal(size=20)
    by_chains(model_of(values), seed=1)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled again"))
    assert abs(by_chains(model_of(values + 5), seed=1).draws["x"].mean() - 5 - values.mean()) < 0.05


def assert_precise(posterior):
    assert posterior.reliable
    assert abs(posterior.draws["x"].mean() - 1.995) < 0.04
    assert abs(posterior.draws["x"].std() - 0.499) < 0.03
