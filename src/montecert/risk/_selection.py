"""Certified choice among a finite set of models."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr, softmax

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.errors import InputError
from montecert.options import chosen, fraction, positive
from montecert.risk import _bounds
from montecert.risk._split import finite_array
from montecert.rounding import Floats, sum_error


@dataclass(frozen=True, eq=False)
class Selection:
    """The certificate `risk` covers a model picked afresh for each prediction, with the chances `weights`.

    Unless the average was asked for, all the weight is on the model numbered `best`.
    """

    best: int
    weights: Floats
    risk: Certificate


def _occam(losses: Floats, prior: Floats, miss: float, *, binary: bool) -> tuple[Floats, float]:
    """Each model has the share of `miss` that the prior gives it."""
    risks, found, heaviest = losses.mean(axis=1), [], 0.0
    for index in np.lexsort((-prior, risks)):
        # A model with more loss and no more prior weight cannot win.
        if prior[index] > heaviest:
            heaviest = prior[index]
            found.append((_bounds.hold_out_upper(losses[index], miss * heaviest, binary=binary), index))
    upper, best = min(found)
    return np.asarray(np.arange(len(prior)) == best, np.float64), upper


def _gibbs(losses: Floats, prior: Floats, miss: float) -> tuple[Floats, float]:
    """The kl bound is least at a Gibbs posterior, and holds for all of them at once."""
    count, examples = losses.shape
    form, risks, found = _bounds.Form("kl", examples, miss, ()), losses.mean(axis=1), []
    error = sum_error(count + examples) * 4
    for temperature in examples * np.geomspace(1e-3, 30, 100):
        weights = softmax(np.log(prior) - temperature * risks)
        terms = rel_entr(weights, prior)
        divergence = terms.sum() + error * (1 + np.abs(terms).sum())
        found.append((weights, form.upper(min(1.0, (1 + error) * float(weights @ risks)), divergence)))
    return min(found, key=lambda one: one[1])


def select(
    losses: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    confidence: float = 0.95,
    loss_bound: float = 1.0,
    covers: str = "best",
) -> Selection:
    """Choose among models by their losses on rows that none of them saw, and pay for the choice.

    Args:
        losses: A row for each model and a column for each example. List every model that you tried on these examples.
            Booleans mean the 0-1 loss, which has the tighter binomial bound. One model gives the hold-out bound.
        prior: Each model's weight, chosen without the examples. They are equal by default.
        confidence: The chance that the bound holds.
        loss_bound: The loss lies in [0, `loss_bound`].
        covers: "best" certifies one model. "average" certifies the Gibbs posterior's average risk by the PAC-Bayes kl
            bound, which is lower when many models do well.
    """
    chosen(covers, "kind of cover", ("best", "average"))
    loss_bound, confidence = positive(loss_bound, "loss_bound"), fraction(confidence, "confidence")
    table, binary = np.atleast_2d(finite_array(losses, "losses")), np.asarray(losses).dtype == bool and loss_bound == 1
    if table.ndim != 2:
        raise InputError(f"losses must have a row for each model and a column for each example, not {table.shape}.")
    if not 0 <= table.min() <= table.max() <= loss_bound:
        raise InputError(f"The losses run from {table.min():g} to {table.max():g}, outside [0, {loss_bound:g}].")
    weights = np.ones(len(table)) if prior is None else finite_array(prior, "prior")
    if weights.shape != table.shape[:1] or not (weights > 1e-200 * weights.max()).all() or weights.min() <= 0:
        raise InputError(f"prior must give each of the {len(table):,} models a positive weight.")
    table = table if loss_bound == 1 else table / loss_bound
    shares, miss = weights / math.fsum(weights), (1 - confidence) / _bounds.UP
    if covers == "best":
        weights, upper = _occam(table, shares, miss, binary=binary)
        paid = f", shared among {len(table):,} models" if len(table) > 1 else ""
        theorem = f"{_bounds.hold_out_theorem(binary=binary)}{paid}. It covers the one model chosen"
    else:
        weights, upper = _gibbs(table, shares, miss)
        theorem = f"the PAC-Bayes kl bound over {len(table):,} models. It covers {_bounds.COVERS['average']}"
    hypotheses = (
        _bounds.INDEPENDENT_ROWS,
        Hypothesis("the models and their prior weights were chosen without these rows", Status.DECLARED),
        *([] if binary else [_bounds.loss_range(loss_bound)]),
    )
    risk = Certificate("risk", 0, _bounds.rescaled(upper, loss_bound), confidence, theorem, hypotheses)
    return Selection(int(weights.argmax()), weights, risk)
