"""Ordinary training. It sees no certifying row, so what it chooses by validation costs no confidence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from montecert.errors import InputError
from montecert.risk._adversary import Adversary
from montecert.risk._descent import batches, descend
from montecert.risk._networks import Network
from montecert.risk._split import Examples
from montecert.risk._task import Predictor, Rows, Task
from montecert.rounding import Floats, Integers

_BATCH = 128
_EPOCHS = 25
# Validation tries several penalties only if one fit takes fewer multiplications than this.
_SEARCH_WORK = 3e9


class _Penalty(NamedTuple):
    """Over n rows, the mean loss gains ridge |w|^2 / 2n, and lasso |w|_1 / sqrt(n), which drops useless inputs."""

    ridge: float
    lasso: float = 0.0


def _penalised(task: Task, weights: Any, data: Any, feed: Any) -> tuple[Any, Any]:
    (rows, centre, ridge, lasso, rate), (batch, reach) = data, feed
    rows = jax.tree.map(lambda values: values[batch], rows)
    if rows.radii is not None:
        rows = rows._replace(radii=reach * rows.radii)
    loss = task.smooth_losses(task.outputs(weights, rows), rows.targets).mean()
    return loss + jnp.sum(ridge * (weights - centre) ** 2 / 2 + lasso * jnp.abs(weights - centre)), rate


def prepared(predictor: Predictor, examples: Examples, adversary: Adversary | None) -> Rows:
    """The rows as training takes them, on the device."""
    model, codes = predictor.task.model, predictor.codes(examples.targets)
    if isinstance(model, Network) and codes.max() < 0:
        raise InputError(f"No row has any of the classes {model.classes!r:.80}. One has {examples.targets.item(0)!r}.")
    if adversary is None:
        rows = Rows(predictor.features(examples.inputs), codes)
    else:
        low, high = map(predictor.features, adversary.box(examples.inputs))
        rows = Rows((high + low) / 2, codes, np.abs(high - low) / 2)
    if not np.isfinite(rows.features).all():
        raise InputError("Preprocessing gives NaN or infinite features. Does it divide by a constant column's spread?")
    placed: Rows = jax.device_put(rows)
    return placed


class _Trainer:
    """One model and the rows that it may see."""

    def __init__(self, start: Predictor, seen: Examples, adversary: Adversary | None, steps: int | None) -> None:
        self.start, self.seen, self.adversary, self.rows = start, seen, adversary, prepared(start, seen, adversary)
        self.steps = steps or int(np.clip(_EPOCHS * len(seen.inputs) / _BATCH, 300, 12_000))
        model, features = start.task.model, np.asarray(self.rows.features)
        # The usual penalty comes first.
        self.centre = np.zeros_like(start.weights)
        if not isinstance(model, Network):
            self.centre, self.rate, self.penalties = start.weights, model.learning_rate, [_Penalty(0.01), _Penalty(1.0)]
        elif model.hidden:
            self.rate = 0.1 / np.sqrt(max(features.shape[1], *model.hidden))
            self.penalties = [_Penalty(0.5), _Penalty(0.5, 0.03)]
            if adversary:
                # From the usual start, intervals widen so fast that most units are switched off.
                *hidden, last = start.task.leaves(start.weights)
                small = [layer.ravel() * min(1, 2.5 / np.sqrt(len(layer))) for layer in hidden]
                self.start = replace(start, weights=np.concatenate([*small, last.ravel()]))
        else:
            size = float(np.linalg.norm(features)) / np.sqrt(features.size)
            self.rate = 0.5 / (size * np.sqrt(features.shape[1]))
            usual = [(1.0, 0.0), (0.05, 0.0), (10.0, 0.0), (0.05, 0.2)]
            self.penalties = [_Penalty(size**2 * ridge, size * lasso) for ridge, lasso in usual]
        if self.steps * _BATCH * len(start.weights) > _SEARCH_WORK:
            del self.penalties[1:]

    def fit(self, rows: Integers, penalty: _Penalty, generator: np.random.Generator) -> Predictor:
        """Train on some of the rows. An adversary's reach grows over the first part."""
        take, strengths = batches(generator, rows, _BATCH), np.divide(penalty, [len(rows), np.sqrt(len(rows))])
        data = self.rows, self.centre, *strengths, float(self.rate)

        def feed(progress: Floats) -> Any:
            return take(), np.minimum(progress / 0.4, 1)

        return replace(
            self.start, weights=descend(_penalised, self.start.task, self.start.weights, data, feed, self.steps)
        )

    def score(self, predictor: Predictor, rows: Integers) -> Floats:
        """Each row's loss. A classifier's is mixed with the Brier score, which varies less from sample to sample."""
        inputs, codes = self.seen.inputs, np.asarray(self.rows.targets)
        if self.adversary:
            return self.adversary.losses(predictor, inputs[rows], codes[rows])
        losses = predictor.losses(inputs, codes)[rows]
        if predictor.task.own_loss:
            return losses
        chances = softmax(predictor.outputs(inputs)[rows], axis=1)
        brier = ((chances - (codes[rows, None] == np.arange(chances.shape[1]))) ** 2).sum(axis=1)
        return np.asarray(np.nan_to_num(brier, nan=2) + losses / 2)


def train(
    starts: Sequence[Predictor],
    seen: Examples,
    adversary: Adversary | None,
    steps: int | None,
    generator: np.random.Generator,
) -> Predictor:
    """The model and penalty that validate best, trained on all the rows. A later model must be clearly better."""
    trainers, rows = [_Trainer(start, seen, adversary, steps) for start in starts], np.arange(len(seen.inputs))
    best = trainers[0], trainers[0].penalties[0]
    if len(rows) >= 20 and (len(trainers) > 1 or len(trainers[0].penalties) > 1):
        # The rows are shuffled already. Few rows need more folds, and can afford them.
        folds = [rows % 4 == fold for fold in range(int(np.clip(2000 // len(rows), 1, 4)))]
        leading = None
        for trainer in trainers:
            for penalty in trainer.penalties:
                fits = (trainer.score(trainer.fit(rows[~fold], penalty, generator), rows[fold]) for fold in folds)
                scores = np.concatenate(list(fits))
                if leading is None or (leading - scores).mean() > 0.5 * (leading - scores).std() / np.sqrt(len(scores)):
                    best, leading = (trainer, penalty), scores
    return best[0].fit(rows, best[1], generator)
