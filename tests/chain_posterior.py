"""A `Posterior` around given chains, so that results can be tested without a sampler."""

import numpy as np

from montecert.chains import diagnose
from montecert.results import ChainRun, Draws, Posterior
from montecert.variables import Variable, numbered


def chain_posterior(values, variables=None, *, confidence=0.95, modes=(), pointwise=None):
    """`values` is shaped (scalars, chains, draws). The very first draw is marked divergent."""
    scalars, chains, length = values.shape
    variables = variables or (Variable("x", "parameter", 0, numbered((scalars,))),)
    draws, diagnostics = Draws(values.reshape(scalars, -1).copy(), variables, chains), diagnose(values)
    failures = tuple(diagnostics.failures(sorted(draws.names, key=draws.position)))
    run = ChainRun(
        seed=1,
        confidence=confidence,
        diagnostics=diagnostics,
        reliable=not failures,
        notes=failures,
        gradient_evaluations=3 * draws.count,
        divergent=np.arange(draws.count).reshape(chains, length) == 0,
        log_density=np.zeros((chains, length)),
        modes=modes,
        warm_up_seconds=0.25,
        sampling_seconds=0.5,
    )
    return Posterior(draws, None, run, pointwise)
