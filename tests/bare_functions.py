"""Data and pieces of log densities for the tests of bare JAX functions, and their answers by quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats as laws
from scipy.special import logsumexp

normal, softplus, sigmoid = laws.norm.logpdf, jax.nn.softplus, jax.nn.sigmoid
generator = np.random.default_rng(1)
X = np.c_[np.ones(30), generator.normal(size=30)]
Y, COUNTS, REAL = 1.0 * (generator.random(30) < 0.6), generator.poisson(3, 30), generator.normal(1, 2, 30).round()
GROUP, WEIGHTS = np.arange(30) % 5, generator.uniform(0.2, 2, 30)
EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def regression(rows):
    return lambda b: rows(X @ b).sum() + normal(b, 0, 2).sum()


def logistic(t):
    return Y * t - softplus(t)


def on_a_grid(function, *axes):
    """The points of a grid, their weights and the log integral."""
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    with jax.enable_x64(True):
        logs = np.asarray(jax.jit(jax.vmap(function))(points))
    return points, np.exp(logs - logsumexp(logs)), logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes)


def holds(certificate, truth):
    return certificate.grade == "proved" and certificate.lower <= truth <= certificate.upper


def quantile(t):
    return -jnp.maximum(0.25 * (REAL - t), -0.75 * (REAL - t))
