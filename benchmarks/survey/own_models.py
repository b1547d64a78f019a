"""A user's own model, through each interface."""

from pathlib import Path

import numpy as np

import montecert as mc

from .job import Job

_ROWS = (100, 3_000, 30_000)
_FILE = """
import jax
import numpy as np

design, init = np.load("design.npy"), np.zeros(6)


def model(slopes):
    return jax.nn.log_sigmoid(design @ slopes).sum() - slopes @ slopes / 8
"""


def _table(rows):
    generator = np.random.default_rng(rows)
    design = generator.normal(size=(rows, 6))
    return design, design @ np.linspace(-1, 1, 6) + generator.logistic(size=rows), np.arange(rows) % 20


def _signed(rows):
    design, outcome, _ = _table(rows)
    return design * np.sign(outcome)[:, None]


def _logistic(name, **options):
    def prepare(rows):
        import jax

        design, call = _signed(rows), getattr(mc, name)
        return lambda: call(lambda x: jax.nn.log_sigmoid(design @ x).sum() - x @ x / 8, init=np.zeros(6), **options)

    return prepare


def _log_cosh(rows):
    import jax.numpy as jnp

    design, outcome, _ = _table(rows)
    return lambda: mc.sample(lambda x: -jnp.log(jnp.cosh(outcome - design @ x)).sum(), init=np.zeros(6), seed=1)


def _wave(rows):
    import jax.numpy as jnp

    times = np.linspace(0, 10, rows)
    outcome = 2 * np.sin(1.3 * times) + np.random.default_rng(rows).normal(size=rows)
    return lambda x: -((outcome - x[0] * jnp.sin(x[1] * times)) ** 2).sum() / 2


def _boxed(rows):
    import jax.numpy as jnp

    wave = _wave(rows)
    return lambda: mc.sample(lambda x: jnp.where(jnp.all(abs(x - 2) < 2), wave(x), -jnp.inf), init=[1, 1], seed=1)


def _box_curvature(rows):
    wave = _wave(rows)
    return lambda: mc.curvature(wave, init=np.ones(2), lower=[1.9, 1.29], upper=[2.1, 1.31])


def _numpyro(rows):
    from numpyro import sample
    from numpyro.distributions import HalfNormal, Normal

    def model(design, outcome, group):
        effects = sample("effects", Normal(0, sample("tau", HalfNormal())).expand([20]))
        mean = design @ sample("slopes", Normal().expand([6])) + effects[group]
        sample("y", Normal(mean, sample("sigma", HalfNormal(2))), obs=outcome)

    table = _table(rows)
    return lambda: mc.sample(mc.from_numpyro(model, *table), seed=1)


def _pymc(rows):
    import pymc as pm

    design, outcome, group = _table(rows)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("tau"), shape=20)
        pm.Normal("y", design @ pm.Normal("slopes", shape=6) + effects[group], pm.HalfNormal("sigma"), observed=outcome)
    return lambda: mc.sample(mc.from_pymc(model), seed=1)


def _command(rows):
    np.save("design.npy", _signed(rows))
    Path("model.py").write_text(_FILE)
    return ["sample", "model.py", "--seed", "1"]


JOBS = [
    Job("sample", "JAX logistic regression, rows", _ROWS, _logistic("sample", seed=1)),
    Job("sample", "JAX log-cosh regression, rows", (30, 300, 3_000), _log_cosh),
    Job("sample", "JAX sine wave by interval boxes, rows", (20, 200, 2_000), _boxed),
    Job("from_numpyro", "sampling a hierarchy, rows", _ROWS, _numpyro),
    Job("from_pymc", "sampling a hierarchy, rows", _ROWS, _pymc),
    Job("montecert sample", "logistic regression, rows", _ROWS, _command),
    Job("curvature", "logistic regression, rows", _ROWS, _logistic("curvature")),
    Job("curvature", "sine wave on a box, rows", (20, 200, 2_000), _box_curvature),
    Job("envelope", "logistic regression, rows", _ROWS, _logistic("envelope")),
]
