"""Risk certificates where the true risk is known. A confidence of 80% makes misses frequent enough to count."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special, stats

import montecert as mc

from .study import Claim, Study

_CONFIDENCE = 0.8
_LINE = mc.risk.linear(scaling="none", classes=[False, True])
_CLIPPED_SQUARE = mc.risk.Model(
    lambda key, row: jnp.zeros(row.shape),
    lambda weights, row: row @ weights,
    loss=lambda output, target: jnp.minimum((output - target) ** 2, 4),
    loss_bound=4,
)


def _rows(seed, count, noise, threshold):
    generator = np.random.default_rng([1, seed])
    inputs = generator.normal(size=(count, 5))
    return inputs, inputs[:, 0] + noise * generator.normal(size=count) > threshold


def _line_risk(weights, noise, threshold, epsilon=0.0):
    """The score and the latent x[0] + noise are jointly normal. An adversary moves the score by a fixed amount."""
    slopes, bias, spread = weights[:-1, 0], weights[-1, 0], math.hypot(1, noise)
    length = np.linalg.norm(slopes)
    low, high = (-bias + np.array([-epsilon, epsilon]) * np.abs(slopes).sum()) / length
    correlation, cut = slopes[0] / length / spread, threshold / spread
    below = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]], allow_singular=True).cdf
    return special.ndtr(cut) - below([low, cut]) + special.ndtr(high) - below([high, cut])


def _linear(seed, *, count=200, noise=0.5, threshold=0.0, held_out=None, **options):
    rows = mc.risk.split(*_rows(seed, count, noise, threshold), held_out=held_out, confidence=_CONFIDENCE, seed=seed)
    found = mc.risk.certify(_LINE, rows, **options)
    truth = _line_risk(*found.parameters, noise, threshold, options.get("epsilon", 0.0))
    return {"risk": Claim(found.risk, truth)}


def _atom(seed):
    """The rows are i.i.d., but many lie on one point, where a line is wrong, and so they look copied."""
    inputs, labels = _rows(seed, 200, 0.2, 0.0)
    point, share = np.eye(5)[0], (0.05, 0.3)[seed % 2]
    there = np.random.default_rng([6, seed]).random(200) < share
    inputs[there], labels[there] = point, False
    found = mc.risk.certify(_LINE, mc.risk.split(inputs, labels, confidence=_CONFIDENCE, seed=seed), steps=60)
    truth = (1 - share) * _line_risk(*found.parameters, 0.2, 0.0) + share * found.predict([point])[0]
    return {"risk": Claim(found.risk, truth)}


def _own_loss(seed):
    inputs = _rows(seed, 200, 0, 0)[0]
    targets = inputs[:, 0] + np.random.default_rng([2, seed]).normal(size=200)
    found = mc.risk.certify(_CLIPPED_SQUARE, mc.risk.split(inputs, targets, confidence=_CONFIDENCE, seed=seed))
    variance = 1 + ((found.parameters - np.eye(5)[0]) ** 2).sum()
    truth = variance * stats.chi2.cdf(4 / variance, 3) + 4 * stats.chi2.sf(4 / variance, 1)
    return {"risk": Claim(found.risk, truth, 4)}


def _table(spoil, seed):
    """The labels are fair coins, so every model's risk on new cases is a half."""
    generator = np.random.default_rng([3, seed])
    table = pd.DataFrame(generator.normal(size=(100, 20))).add_prefix("x").assign(y=generator.random(100) < 0.5)
    found = mc.risk.fit("y ~ .", spoil(table), model="linear", confidence=_CONFIDENCE, seed=seed)
    return {"risk": Claim(found.risk, 0.5)}


def _copied(table):
    return pd.concat([table] * 8)


def _sorted(table):
    return table.sort_values("y").assign(id=range(100), outcome=lambda rows: rows.y.map({True: "yes", False: "no"}))


def _visits(table):
    visits = _copied(table.assign(person=[f"p{row}" for row in range(100)]))
    return visits.assign(x0=np.random.default_rng(0).normal(size=800))


def _discrete(seed):
    """Two columns of four values, with a chance of the label for each pair."""
    generator = np.random.default_rng([4, seed])
    cells = pd.DataFrame({"a": np.repeat(list("pqrs"), 4), "b": np.tile(np.arange(4), 4)})
    shares, chances = generator.dirichlet(np.ones(16)), generator.beta(0.5, 0.5, 16)
    drawn = generator.choice(16, 400, p=shares)
    table = cells.iloc[drawn].assign(y=generator.random(400) < chances[drawn])
    found = mc.risk.fit("y ~ .", table, model="linear", confidence=_CONFIDENCE, seed=seed)
    return {"risk": Claim(found.risk, shares @ np.where(found.predict(cells), 1 - chances, chances))}


def _finite_set(seed, *, risk, examples):
    """Of 200 equally good models, the best on the rows looks better than it is."""
    generator = np.random.default_rng([5, seed])
    errors = generator.random((200, examples)) < risk
    weights = special.softmax(-3.0 * errors.sum(axis=1))
    empirical, kl = weights @ errors.mean(axis=1), special.rel_entr(weights, 1 / 200).sum()
    bound = partial(mc.risk.bound, kl=max(kl, 0), examples=examples, confidence=_CONFIDENCE)
    picks = generator.choice(200, 50, p=weights)
    found = {f"bound, {name}": bound(empirical, method=name) for name in ("kl", "linear", "grid", "catoni")} | {
        "bound, from 50 draws": bound(errors[picks].mean(), draws=50),
        "bound, one draw": bound(errors[picks[0]].mean(), kl=math.log(200 * weights[picks[0]]), covers="draw"),
        "select, best": mc.risk.select(errors, confidence=_CONFIDENCE).risk,
        "select, average": mc.risk.select(errors, confidence=_CONFIDENCE, covers="average").risk,
    }
    return {kind: Claim(certificate, risk) for kind, certificate in found.items()}


def _gibbs(seed):
    inputs, labels = _rows(seed, 200, 0.5, 0.0)
    signed = np.where(labels, 1, -1)[:, None] * np.c_[inputs, np.ones(200)]
    runs = mc.risk.anneal_gibbs(lambda w: jnp.logaddexp(0, -signed @ w).sum(), np.zeros(6), runs=4, seed=seed)
    risks = (runs.weights @ signed.T <= 0).mean(axis=1)
    truths, best = [_line_risk(weights[:, None], 0.5, 0.0) for weights in runs.weights], int(risks.argmin())
    bound = partial(runs.bound, risks, 200, confidence=_CONFIDENCE)
    return {"GibbsRuns.bound": [Claim(bound(), np.mean(truths)), Claim(bound(run=best), truths[best])]}


STUDIES = [
    Study("Noisy linear labels, 200 rows", _linear, 60),
    Study("The same, hold-out alone", partial(_linear, headline="hold-out", steps=60), 120),
    Study("The same, split prior alone", partial(_linear, headline="pac-bayes", steps=60), 30),
    Study("The same, data-free prior", partial(_linear, held_out=1.0, prior="data-free", headline="pac-bayes"), 6),
    Study("The same, annealed posterior", partial(_linear, posterior="annealed", headline="pac-bayes"), 3),
    Study("The same, with an adversary", partial(_linear, epsilon=0.1), 8),
    Study("The same, annealed by hand", _gibbs, 3),
    Study("Nearly separable, 20 rows", partial(_linear, count=20, noise=0.01), 30),
    Study("A class of 2%", partial(_linear, threshold=2.3), 30, may_decline=True),
    Study("A clipped squared loss", _own_loss, 3),
    Study("Eight copies of each row", partial(_table, _copied), 15),
    Study("Sorted by label, with a row number and the label restated", partial(_table, _sorted), 15),
    Study("Eight rows for each person", partial(_table, _visits), 15),
    Study("Draws that look like copies", _atom, 40),
    Study("Two discrete columns", _discrete, 30),
    Study("200 models with risk 0.5, 20 rows", partial(_finite_set, risk=0.5, examples=20), 100),
    Study("200 models with risk 0.01, 500 rows", partial(_finite_set, risk=0.01, examples=500), 100),
]
