"""Audits of arrays, of a Gaussian fit, and of CmdStan files."""

from functools import partial
from pathlib import Path

import numpy as np

import montecert as mc

from .job import Job


def _normal(x):
    return -x @ x / 2


def _arrays(draws, parameters):
    values = np.random.default_rng(0).normal(size=(4, draws // 4, parameters))
    return partial(mc.audit, values, _normal, init=np.zeros(parameters), seed=0)


def _gaussian(rows):
    generator = np.random.default_rng(0)
    table = {"x": generator.normal(size=rows), "y": generator.integers(2, size=rows)}
    fit = mc.Gaussian([0, 0], [4 / rows, 4 / rows])
    return partial(mc.audit, fit, "y ~ x", data=table, family="bernoulli", seed=0)


def _stan_files(draws):
    Path("model.py").write_text("init = [0.0] * 10\nmodel = lambda x: -x @ x / 2\n")
    header, paths = ",".join(f"x.{at + 1}" for at in range(10)), [f"output_{chain}.csv" for chain in range(4)]
    for path, values in zip(paths, np.random.default_rng(0).normal(size=(4, draws // 4, 10)), strict=True):
        np.savetxt(path, values, "%.6g", ",", header=header, comments="")
    return ["audit", *paths, "--model", "model.py", "--seed", "0"]


JOBS = [
    Job("audit", "10 parameters; draws", (400, 4000, 40_000), partial(_arrays, parameters=10)),
    Job("audit", "4,000 draws; parameters", (2, 20, 200), partial(_arrays, 4000)),
    Job("audit", "a Gaussian fit to a logistic formula; rows", (100, 1000, 10_000), _gaussian),
    Job("montecert audit", "CmdStan files, 10 parameters; draws", (2000, 4000, 40_000), _stan_files),
]
