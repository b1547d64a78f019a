"""Posteriors as NumPyro models, with the variables' names that `functions` gives them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpyro
from numpyro import distributions, sample

from . import tables

Normal = distributions.Normal


def _vector(name, distribution, size):
    with numpyro.plate(f"{name}_plate", size):
        return sample(name, distribution)


def kidiq(x, y):
    beta = sample("beta", distributions.ImproperUniform(distributions.constraints.real, (), (4,)))
    sample("y", Normal(x @ beta, sample("sigma", distributions.HalfCauchy(2.5))), obs=y)


def wells(x, y):
    logit = sample("Intercept", Normal(0, 2.5)) + x @ sample("b", Normal(0, 2.5 / np.std(x, axis=0)).to_event(1))
    sample("y", distributions.Bernoulli(logits=logit), obs=y)


def eight_schools(data):
    mu, tau = sample("mu", Normal(0, 5)), sample("tau", distributions.HalfCauchy(5))
    theta = numpyro.deterministic("theta", mu + tau * _vector("z", Normal(), 8))
    sample("y", Normal(theta, data["sigma"]), obs=data["y"])


def radon(data, county, counties):
    a = _vector("a", Normal(sample("mu", Normal(0, 10)), sample("tau", distributions.HalfNormal(1))), counties)
    beta = _vector("beta", Normal(0, 10), 2)
    mean = a[county] + beta[0] * data["log_uppm"] + beta[1] * data["floor"]
    sample("y", Normal(mean, sample("sigma", distributions.HalfNormal(1))), obs=data["log_radon"])


def irt(y, item, items, person, people):
    s = _vector("s", distributions.HalfCauchy(2), 3)
    theta, a = _vector("theta", Normal(0, s[0]), people), _vector("a", distributions.LogNormal(0, s[1]), items)
    b = _vector("b", Normal(sample("mu", Normal(0, 5)), s[2]), items)
    sample("y", distributions.Bernoulli(logits=a[item] * (theta[person] - b[item])), obs=y)


def build(name: str, folder: Path) -> tuple[Callable, tuple]:
    """A model and its arguments."""
    if name == "kidiq":
        return kidiq, tables.kidiq(folder)
    if name == "wells":
        return wells, tables.centred_regression(folder, name, "switched")
    data = tables.read(folder, name)
    if name == "radon":
        return radon, (data, *tables.groups(data["county"]))
    if name == "irt":
        return irt, (data["y"], *tables.groups(data["item"]), *tables.groups(data["person"]))
    return {"eight_schools": eight_schools}[name], (data,)
