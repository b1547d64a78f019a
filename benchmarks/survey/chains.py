"""`sample` and `fit` by MCMC, as the dimension, the rows and the draws grow."""

from .job import Job


def _by_chains(log_density, size: int, draws: int = 4000):
    import numpy as np

    import montecert as mc

    return lambda: mc.sample(log_density, init=np.zeros(size), method="mcmc", draws=draws, seed=1).summary()


def _table(rows: int, columns: int):
    import numpy as np

    generator = np.random.default_rng(0)
    design = generator.normal(size=(rows, columns)) + generator.normal(size=(rows, 1))
    return design, (generator.logistic(size=rows) < design[:, 0] - design[:, 1]).astype(float)


def logistic(rows: int = 500, draws: int = 4000):
    import jax

    design, outcome = _table(rows, 8)
    return _by_chains(lambda x: outcome @ design @ x - jax.nn.softplus(design @ x).sum() - x @ x / 8, 8, draws)


def rates(size: int):
    import jax.numpy as jnp
    import numpy as np

    counts = np.random.default_rng(0).poisson(20, size)
    return _by_chains(lambda x: counts @ x - jnp.exp(x).sum() - (jnp.diff(x) ** 2).sum(), size)


def grouped(rows: int):
    import numpy as np

    import montecert as mc

    design, outcome = _table(rows, 2)
    table = {"y": outcome, "a": design[:, 0], "b": design[:, 1], "g": np.arange(rows) % 20}
    return lambda: mc.fit("y ~ a + b + (1|g)", table, family="bernoulli", method="mcmc", seed=1).summary()


JOBS = [
    Job("sample", "MCMC, a chain of Poisson rates; dimension", (5, 100, 1000), rates),
    Job("sample", "MCMC, logistic regression; rows", (50, 2000, 20_000), logistic),
    Job("sample", "MCMC, logistic regression; draws", (1000, 40_000, 400_000), lambda draws: logistic(draws=draws)),
    Job("fit", "MCMC, logistic with 20 groups; rows", (100, 1000, 10_000), grouped),
]
