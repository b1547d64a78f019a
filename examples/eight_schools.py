"""Coaching effects in eight schools (Rubin, 1981), in the centred form. Run it with `montecert sample`."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import cauchy, norm

effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

init = {"mu": 0.0, "log_tau": 0.0, "theta": np.zeros(8)}


def model(p):
    tau = jnp.exp(p["log_tau"])
    prior = norm.logpdf(p["mu"], 0, 5) + cauchy.logpdf(tau, 0, 5) + p["log_tau"]
    return prior + norm.logpdf(p["theta"], p["mu"], tau).sum() + norm.logpdf(effects, p["theta"], errors).sum()
