"""Memory and time over a hundred refits in one process, each on new data. Arguments choose the loops."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import montecert as mc

_MARKS = (10, 50, 100)


def _table(seed, rows=200):
    generator = np.random.default_rng(seed)
    x, group = generator.normal(size=rows), np.arange(rows) % 10
    y = 0.7 * x + generator.normal(size=10)[group] + generator.normal(size=rows)
    return {"y": y, "x": x, "group": group, "event": (y > 0) * 1}


def _function(seed, method, rows=200):
    import jax.numpy as jnp

    table = _table(seed, rows)

    def log_density(slopes):
        residuals = table["y"] - slopes[0] - slopes[1] * table["x"]
        return -jnp.sum(jnp.logaddexp(residuals, -residuals)) - slopes @ slopes / 2

    return mc.sample(log_density, init=np.zeros(2), method=method, seed=seed)


def _numpyro(seed):
    import numpyro
    from numpyro.distributions import HalfNormal, Normal, StudentT

    def model(x, y):
        mean = numpyro.sample("slope", Normal()) * x
        numpyro.sample("y", StudentT(4, mean, numpyro.sample("sigma", HalfNormal())), obs=y)

    table = _table(seed)
    return mc.sample(mc.from_numpyro(model, table["x"], table["y"]), seed=seed)


def _pymc(seed):
    import pymc as pm

    table = _table(seed)
    with pm.Model() as model:
        pm.StudentT("y", nu=4, mu=pm.Normal("slope") * table["x"], sigma=pm.HalfNormal("sigma"), observed=table["y"])
    return mc.sample(mc.from_pymc(model), seed=seed)


LOOPS = {
    "hierarchy": lambda seed: mc.fit("y ~ x + (1|group)", _table(seed), seed=seed),
    "logistic": lambda seed: mc.fit("event ~ x", _table(seed), family="bernoulli", seed=seed),
    "student-t": lambda seed: mc.fit("y ~ x", _table(seed), family="student-t", seed=seed),
    "student-t-growing": lambda seed: mc.fit("y ~ x", _table(seed, 200 + seed), family="student-t", seed=seed),
    "function": lambda seed: _function(seed, "auto"),
    "function-mcmc": lambda seed: _function(seed, "mcmc"),
    "function-growing": lambda seed: _function(seed, "mcmc", 200 + seed),
    "numpyro": _numpyro,
    "pymc": _pymc,
}


def _resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _row(name):
    seconds, memory = [], []
    for seed in range(_MARKS[-1]):
        start = time.perf_counter()
        posterior = LOOPS[name](seed)
        posterior.summary()
        seconds.append(time.perf_counter() - start)
        memory.append(_resident_megabytes())
    marks = " | ".join(f"{memory[mark - 1]:,.0f}" for mark in _MARKS)
    return f"| {name} | {posterior.method} | {seconds[0]:.2f} | {np.median(seconds[1:]):.3f} | {marks} |"


if __name__ == "__main__":
    print("| Loop | Method | First, s | Later, s |", *(f"MB after {mark} |" for mark in _MARKS))
    print("| --- " * 7 + "|")
    for name in sys.argv[1:] or LOOPS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(_row, name).result(), flush=True)
