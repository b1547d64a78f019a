"""A model as pure functions of one flat vector of weights, and a predictor, which adds the values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from montecert.errors import InputError
from montecert.risk._model import Model, capturing
from montecert.risk._networks import MOST_CLASSES, Network
from montecert.risk._split import Examples
from montecert.rounding import Floats

_CHUNK = 4096


class Rows(NamedTuple):
    """Preprocessed rows. A class that the model lacks is -1. Only adversarial training has `radii`."""

    features: Any
    targets: Any
    radii: Any = None


@dataclass(frozen=True)
class Task:
    """A model and the layout of its weights. It is hashable, to be a static argument of compiled functions."""

    model: Model | Network
    input_shape: tuple[int, ...]
    tree: Any
    shapes: tuple[tuple[int, ...], ...]

    @property
    def own_loss(self) -> Model | None:
        """The model, if it has a loss other than the 0-1 loss."""
        return self.model if isinstance(self.model, Model) and self.model.loss else None

    @property
    def loss_bound(self) -> float:
        """The largest loss."""
        return self.own_loss.loss_bound if self.own_loss else 1.0

    def leaves(self, weights: Any) -> list[Any]:
        """The arrays in a flat vector."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        return [
            weights[end - math.prod(shape) : end].reshape(shape) for shape, end in zip(self.shapes, ends, strict=True)
        ]

    def parameters(self, weights: Any) -> Any:
        """A flat vector as the model's pytree."""
        return self.tree.unflatten(self.leaves(weights))

    def outputs(self, weights: Any, rows: Rows) -> Any:
        """Each row's output, or its worst scores if the rows have radii."""
        if rows.radii is not None and isinstance(self.model, Network):
            worst = partial(self.model.worst_scores, self.parameters(weights))
            return jax.vmap(worst)(rows.features, rows.radii, rows.targets)
        return jax.vmap(partial(self.model.apply, self.parameters(weights)))(rows.features)

    def smooth_losses(self, outputs: Any, targets: Any) -> Any:
        """What training lowers: the user's surrogate over its bound, or else the cross entropy."""
        if model := self.own_loss:
            return jax.vmap(model.surrogate or model.loss)(outputs, targets).ravel() / model.loss_bound
        return -(jax.nn.log_softmax(outputs) * jax.nn.one_hot(targets, outputs.shape[1])).sum(axis=1)


@partial(jax.jit, static_argnums=0)
def _features(model: Model | Network, statistics: Any, inputs: Any) -> Any:
    return jax.vmap(partial(model.features, statistics))(inputs)


@partial(jax.jit, static_argnums=0)
def _outputs(task: Task, statistics: Any, weights: Any, inputs: Any) -> Any:
    return task.outputs(weights, Rows(_features(task.model, statistics, inputs), None))


def _in_chunks(function: Callable[[Floats], Any], inputs: Floats) -> Any:
    with np.errstate(all="ignore"):
        parts = [function(inputs[start : start + _CHUNK]) for start in range(0, len(inputs), _CHUNK)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


@dataclass(frozen=True, eq=False)
class Predictor:
    """One model with its preprocessing and weights. Use it inside `float64`."""

    task: Task
    statistics: Any
    weights: Floats

    @classmethod
    def of(cls, model: Model | Network, statistics: Any, shape: tuple[int, ...], generator: Any) -> Predictor:
        """The model at its initial weights, for inputs of this shape."""
        features = jax.eval_shape(model.features, statistics, np.zeros(shape))
        leaves, tree = jax.tree.flatten(model.start(generator, features.shape))
        weights = np.concatenate([np.zeros(0), *(np.asarray(leaf, np.float64).ravel() for leaf in leaves)])
        if not (weights.size and np.isfinite(weights).all()):
            raise InputError("initialise must give at least one parameter, and only finite ones.")
        return cls(Task(model, shape, tree, tuple(map(np.shape, leaves))), statistics, weights)

    @classmethod
    def untrained(cls, model: Model | Network, seen: Examples, generator: np.random.Generator) -> Predictor:
        """The model at its initial weights, with the preprocessing and the classes that these rows give."""
        learns = model.scaling != "none" if isinstance(model, Network) else model.preprocessing is not None
        if learns and len(seen.inputs) < 2:
            raise InputError("Preprocessing needs open rows to learn from. Seal fewer rows, or use scaling='none'.")
        if isinstance(model, Network):
            if seen.targets.ndim != 1:
                raise InputError(f"A classifier needs one label for each row, not the shape {seen.targets.shape[1:]}.")
            model = replace(model, classes=model.classes or _classes(seen.targets))
        return cls.of(model, model.statistics(seen.inputs), seen.inputs.shape[1:], generator)

    def features(self, inputs: Floats) -> Floats:
        """The inputs after preprocessing."""
        if isinstance(model := self.task.model, Network):
            return np.asarray(_in_chunks(partial(model.scaled, self.statistics), inputs.reshape(len(inputs), -1)))
        return np.asarray(_in_chunks(partial(_features, self.task.model, self.statistics), inputs))

    def outputs(self, inputs: Floats) -> Any:
        """Each row's output."""
        if isinstance(model := self.task.model, Network):
            layers = self.task.parameters(self.weights)
            return _in_chunks(lambda chunk: model.apply(layers, self.features(chunk)), inputs)
        return _in_chunks(partial(_outputs, self.task, self.statistics, self.weights), inputs)

    def predictions(self, inputs: Floats) -> Any:
        """`outputs`, for use outside `certify`."""
        task = self.task

        def output(statistics: Any, weights: Any, row: Any) -> Any:
            return task.model.apply(task.parameters(weights), task.model.features(statistics, row))

        with capturing(output, self.statistics, self.weights, inputs[0]):
            return self.outputs(inputs)

    def codes(self, targets: NDArray[Any]) -> NDArray[Any]:
        """The targets as the loss takes them."""
        model = self.task.model
        if isinstance(model, Network):
            places = {label: place for place, label in enumerate(model.classes or ())}
            return np.array([places.get(label, -1) for label in targets.tolist()])
        if model.loss:
            return targets
        count = self.outputs(np.zeros((1, *self.task.input_shape))).shape[1]
        if targets.ndim != 1 or not np.isin(targets, np.arange(count)).all():
            raise InputError(f"The model gives {count} scores, so each target must be a whole number below {count}.")
        return targets.astype(np.intp)

    def losses(self, inputs: Floats, codes: NDArray[Any]) -> Floats:
        """Each row's loss over its bound. A tie or a NaN among the scores is an error."""
        outputs = self.outputs(inputs)
        if model := self.task.own_loss:
            losses = np.asarray(jax.vmap(model.loss)(outputs, codes), np.float64).ravel()
            if not (inside := (losses >= 0) & (losses <= model.loss_bound)).all():
                raise InputError(
                    f"The loss is {losses[~inside][0]:g} on one row, outside its range [0, {model.loss_bound:g}]. "
                    "Clip it, or raise loss_bound."
                )
            return losses / model.loss_bound
        beaten = (outputs < np.take_along_axis(outputs, codes[:, None], axis=1)).sum(axis=1)
        return np.asarray((codes < 0) | (beaten < outputs.shape[1] - 1), np.float64)


def _classes(targets: NDArray[Any]) -> tuple[Any, ...]:
    classes = tuple(np.unique(targets).tolist())
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no class"
        raise InputError(f"The {len(targets):,} open rows have {found}. Seal fewer rows, or list the model's classes.")
    if len(classes) > min(MOST_CLASSES, max(10, 0.6 * len(targets))):
        raise InputError(
            f"The {len(targets):,} open rows have {len(classes):,} different labels, which is too many classes. "
            "If the label is a measurement, cut it into classes."
        )
    return classes
