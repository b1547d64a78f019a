"""The gradient-only samplers."""

from functools import partial

import numpy as np

import montecert as mc

from .job import Job

CONSTANTS, DIMENSIONS = {"strong_convexity": 1, "smoothness": 2}, (1, 5, 50)


def _score():
    import jax.numpy as jnp

    return lambda x: -x - jnp.tanh(x - 1)


def _sample(**options):
    return lambda size: partial(mc.sample_score, _score(), init=np.zeros(size), seed=0, **CONSTANTS, **options)


def _proved(rows):
    import jax.numpy as jnp

    design = np.random.default_rng(0).normal(size=(rows, 5)) / rows**0.5
    return partial(mc.sample_score, lambda x: -x @ x / 2 - jnp.logaddexp(0, design @ x).sum(), init=np.zeros(5), seed=0)


def _minibatch(rows):
    design = np.random.default_rng(0).normal(size=(rows, 3))
    score = mc.Minibatch(lambda x, row: row * (1 - row @ x), design, batch_size=32)
    low, _, high = np.linalg.eigvalsh(design.T @ design)
    return partial(mc.sample_score, score, init=np.zeros(3), strong_convexity=low, smoothness=high, seed=0)


def _oracle(draws):
    options = {"centre": np.ones(10), "step_size": 0.02, "smoothness": 2, "draws": draws, "seed": 0}
    return partial(mc.restricted_gaussian, _score(), **options)


def _plan(**options):
    return lambda size: partial(mc.plan_score, dimension=size, **CONSTANTS, **options)


JOBS = [
    Job("sample_score", "dimensions, proximal", DIMENSIONS, _sample(), 1.5),
    Job("sample_score", "dimensions, Langevin", DIMENSIONS, _sample(method="langevin", wasserstein=0.3), 2),
    Job("sample_score", "dimensions, Picard", DIMENSIONS, _sample(method="picard"), 1.2),
    Job("sample_score", "rows, with proved constants", (10, 100, 1000), _proved),
    Job("Minibatch", "rows, in batches of 32", (1000, 20_000, 200_000), _minibatch),
    Job("restricted_gaussian", "draws in 10 dimensions", (1000, 30_000, 300_000), _oracle),
    Job("plan_score", "dimensions, proximal", (1, 100, 1000), _plan(), 0),
    Job("plan_score", "dimensions, Langevin", (1, 100, 1000), _plan(method="langevin", wasserstein=0.1), 0),
    Job("plan_score", "dimensions, Picard", (1, 100, 1000), _plan(method="picard"), 0),
]
