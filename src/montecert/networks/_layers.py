"""A network's neurons as one vector, and the branches that bound them."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from montecert.networks._windows import Array
from montecert.rounding import Floats

# The kinds of neuron that can be split, with the curves of those that are split at their midpoints.
CURVES: dict[str, Any] = {
    "relu": None,
    "sigmoid": lax.logistic,
    "tanh": lax.tanh,
    "sin": lax.sin,
    "cos": lax.cos,
    "square": lax.square,
}


class Branch(NamedTuple):
    """The inputs of a box at which every neuron lies between `low` and `high`. Fields may have a batch axis.

    A neuron is `capped` if a split set its `high`, and `floored` if one set its `low`. The fields after these only
    start the tuning: any values give a valid bound, if no weight of the `mixture` is negative. A positive multiplier
    enforces `high` and a negative one `low`. A slope that is NaN has not been chosen yet.
    """

    goal: Array
    lower: Array
    upper: Array
    low: Array
    high: Array
    capped: Array
    floored: Array
    slopes: Array
    multipliers: Array
    mixture: Array

    @property
    def splits(self) -> Array:
        """How many of its neurons' bounds were set by splits."""
        return self.capped.sum(axis=-1) + self.floored.sum(axis=-1)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layers:
    """The kinds of the nonlinear steps, and the shapes of their operands, whose entries are the neurons."""

    kinds: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @cached_property
    def sizes(self) -> list[int]:
        """The number of neurons in each."""
        return list(map(math.prod, self.shapes))

    @property
    def neurons(self) -> int:
        """The number of neurons in all."""
        return sum(self.sizes)

    @property
    def unbounded(self) -> tuple[Floats, Floats]:
        """Bounds on the neurons that say nothing."""
        return np.full(self.neurons, -np.inf), np.full(self.neurons, np.inf)

    def parts(self, neurons: Array) -> list[Array]:
        """The last axis cut into one part for each layer."""
        return [neurons[..., end - size : end] for size, end in zip(self.sizes, accumulate(self.sizes), strict=True)]

    def split(self, neurons: Array, kinds: Container[str] | None = None) -> list[Array]:
        """The parts in the layers' own shapes, or None where a layer is not of these kinds."""
        return [
            part.reshape(*neurons.shape[:-1], *shape) if not kinds or kind in kinds else None
            for kind, shape, part in zip(self.kinds, self.shapes, self.parts(neurons), strict=True)
        ]


def joined(xp: Any, parts: Sequence[Array], like: Array) -> Array:
    """The inverse of `Layers.parts`. With no layers, it is the empty array that it would be `like`."""
    return xp.concatenate(parts, axis=-1) if parts else like
