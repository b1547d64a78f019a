"""The built-in classifiers. Each layer is one matrix, whose last row is its bias."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from montecert.errors import InputError
from montecert.models import library
from montecert.options import chosen, whole
from montecert.risk._split import target_array
from montecert.rounding import Floats

MOST_CLASSES = 1000
_MOST_WEIGHTS = 10_000_000
_ACTIVATIONS: dict[str, dict[ModuleType, Callable[[Any], Any]]] = {
    "relu": {jnp: jax.nn.relu, np: partial(np.maximum, 0)},
    "sigmoid": {jnp: jax.nn.sigmoid, np: expit},
    "tanh": {jnp: jnp.tanh, np: np.tanh},
    "sin": {jnp: jnp.sin, np: np.sin},
}
_SCALINGS = ("columns", "shared", "none")


def _padded(values: Any, before: int, after: int, fill: float) -> Any:
    # NumPy arrays stay in NumPy, which compiles nothing for each new number of rows.
    return library(values).pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)], constant_values=fill)


@dataclass(frozen=True)
class Network:
    """A classifier from `linear` or `mlp`."""

    hidden: tuple[int, ...]
    activation: str
    scaling: str
    classes: tuple[Any, ...] | None

    def __str__(self) -> str:
        widths = " + ".join(map(str, self.hidden))
        return f"a network of {widths} {self.activation} units" if self.hidden else "a linear model"

    def statistics(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The centre of each column, and the factor that scales it."""
        inputs = inputs.reshape(len(inputs), int(np.prod(inputs.shape[1:])))
        if self.scaling == "none":
            return np.zeros(inputs.shape[1]), np.ones(inputs.shape[1])
        spans = np.ptp(inputs, axis=0)
        deviations = np.where(spans > 0, inputs.std(axis=0), 0)
        if self.scaling == "shared":
            scales = np.full_like(deviations, np.sqrt(np.mean(deviations**2)))
        else:
            # The deviation alone would blow up a column that is rarely other than 0.
            scales = np.clip(spans / 4, deviations, 4 * deviations)
        return inputs.mean(axis=0), np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1e-150)

    def scaled(self, statistics: Any, vectors: Any) -> Any:
        """Each scaled vector, and a 1 for the first bias, which principal axes then turn with the rest."""
        centre, factor = statistics
        return _padded((vectors - centre) * factor, 0, 1, 1.0)

    def features(self, statistics: Any, row: Any) -> Any:
        """One input after preprocessing."""
        return self.scaled(statistics, row.ravel())

    def start(self, generator: np.random.Generator, shape: tuple[int, ...]) -> list[Floats]:
        """Layers that have seen no row. Two classes need only one score."""
        assert self.classes is not None
        outputs = len(self.classes) if len(self.classes) > 2 else 1
        if not self.hidden:
            return [np.zeros((shape[0], outputs))]
        widths = list(pairwise([shape[0] - 1, *self.hidden, outputs]))
        if (size := sum((before + 1) * after for before, after in widths)) > _MOST_WEIGHTS:
            raise InputError(f"The network would have {size:,} weights, and the limit is {_MOST_WEIGHTS:,}.")
        return [generator.normal(0, (before + 1) ** -0.5, (before + 1, after)) for before, after in widths]

    def _last(self, layers: Sequence[Any]) -> Any:
        return _padded(layers[-1], 1, 0, 0.0) if layers[-1].shape[1] == 1 else layers[-1]

    def apply(self, layers: Sequence[Any], features: Any, mixing: Any = None) -> Any:
        """Each row's scores, times the matrix `mixing`. Folding that into the last layer keeps intervals narrow."""
        if not self.hidden and mixing is None and layers[0].shape[1] == 1:
            return _padded(features @ layers[0], 1, 0, 0.0)
        first, *rest = *layers[:-1], self._last(layers) if mixing is None else self._last(layers) @ mixing
        values = features @ first
        for layer in rest:
            values = _ACTIVATIONS[self.activation][library(values)](values) @ layer[:-1] + layer[-1]
        return values

    def worst_scores(self, layers: Sequence[Any], features: Any, radii: Any, target: Any) -> Any:
        """Each class's greatest lead over `target` on a box, by plain intervals. It has gradients, and only trains."""
        last = self._last(layers)
        for layer in layers[:-1]:
            features, radii = features @ layer, radii @ jnp.abs(layer)
            if self.activation == "sin":
                low, high = jnp.maximum(jnp.sin(features) - radii, -1), jnp.minimum(jnp.sin(features) + radii, 1)
            else:
                low, high = (_ACTIVATIONS[self.activation][jnp](features + sign * radii) for sign in (-1, 1))
            features, radii = jnp.append((high + low) / 2, 1.0), jnp.append((high - low) / 2, 0.0)
        own, scores = jax.nn.one_hot(target, last.shape[1]), features @ last
        return scores - own @ scores + radii @ jnp.abs(last - (last @ own)[:, None])


def mlp(
    hidden: int | Sequence[int] = 64,
    *,
    activation: str = "relu",
    scaling: str = "columns",
    classes: Iterable[Any] | None = None,
) -> Network:
    """A fully connected classifier.

    Args:
        hidden: The width of the hidden layer, or of each.
        activation: "relu", "sigmoid", "tanh" or "sin".
        scaling: "columns" centres and scales each column on the open rows, "shared" centres each and gives all one
            scale, which suits pixels, and "none" needs no open rows.
        classes: The labels, if you know them without the sealed rows. By default they are those of the open rows.
    """
    widths = tuple(whole(width, "A hidden width", 1) for width in np.asarray(hidden, dtype=object).ravel())
    labels = None
    if classes is not None:
        listed = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else []
        labels = tuple(np.unique(target_array(listed, "classes")).tolist()) if listed else ()
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise InputError(f"classes must list from 2 to {MOST_CLASSES:,} labels, not {classes!r:.80}.")
    return Network(
        widths, chosen(activation, "activation", _ACTIVATIONS), chosen(scaling, "scaling", _SCALINGS), labels
    )


def linear(*, scaling: str = "columns", classes: Iterable[Any] | None = None) -> Network:
    """A linear classifier. The options are those of `mlp`."""
    return mlp((), scaling=scaling, classes=classes)
