"""Risk certificates, from bare numbers up to the command."""

from functools import partial

import numpy as np

import montecert as mc

from .job import Job


def _rows(count, columns=10):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(count, columns))
    return inputs, inputs[:, 0] + inputs[:, 1] * inputs[:, 2] + generator.normal(size=count) > 0


def _table(count):
    import pandas as pd

    inputs, labels = _rows(count)
    return pd.DataFrame(inputs).add_prefix("x").assign(region=np.resize(list("nsew"), count), label=labels)


def _copied(count):
    picks = np.random.default_rng(0).integers(count, size=count)
    return partial(mc.risk.split, *(part[picks] for part in _rows(count)), seed=0)


def _trained(columns=10):
    return mc.risk.certify(mc.risk.linear(), mc.risk.split(*_rows(200, columns), seed=0), steps=20)


def _stored(columns):
    certified = _trained(columns)
    return lambda: (certified.save("model.nc"), mc.risk.load("model.nc"))


def _gibbs(count):
    import jax.numpy as jnp

    inputs, labels = _rows(count)
    signed = np.where(labels, 1, -1)[:, None] * inputs
    return partial(mc.risk.anneal_gibbs, lambda w: jnp.logaddexp(0, -signed @ w).sum(), np.zeros(10), budget=2, seed=0)


def _command(count):
    _table(count).to_csv("table.csv", index=False)
    return ["risk", "table.csv", "label ~ .", "--seed", "0"]


_ROWS = (100, 2000, 20_000)
JOBS = [
    Job("risk.bound", "rows", (100, 10**5, 10**6), lambda count: partial(mc.risk.bound, 0.1, 20, count), 0.5),
    Job(
        "risk.select",
        "100 models; rows",
        (100, 10_000, 100_000),
        lambda count: partial(mc.risk.select, _rows(100, count)[0] > 1),
    ),
    Job("risk.split", "a third are copies; rows", (100, 20_000, 200_000), _copied),
    Job(
        "risk.certify",
        "linear; rows",
        _ROWS,
        lambda count: partial(mc.risk.certify, mc.risk.linear(), mc.risk.split(*_rows(count), seed=0)),
    ),
    Job(
        "risk.fit", "linear or MLP; rows", _ROWS, lambda count: partial(mc.risk.fit, "label ~ .", _table(count), seed=0)
    ),
    Job(
        "risk.CertifiedModel.predict",
        "linear; rows",
        (100, 10**5, 10**6),
        lambda count: partial(_trained().predict, _rows(count)[0]),
    ),
    Job("risk.load", "with `save`; columns", (5, 50, 500), _stored),
    Job("risk.anneal_gibbs", "10 weights, `budget=2`; rows", (50, 500, 5000), _gibbs),
    Job("montecert risk", "linear or MLP; rows", _ROWS, _command),
]
