"""A network's neurons as one vector, and the branches that bound them."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from montecert.intervals import Program
from montecert.intervals.linear import Relaxation, relax
from montecert.networks._windows import Array

# The kinds of neuron that can be split.
CURVES = {
    "relu": lambda value: jnp.maximum(value, 0.0),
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

    @property
    def sizes(self) -> list[int]:
        """The number of neurons in each."""
        return list(map(math.prod, self.shapes))

    def split(self, neurons: Array, kinds: Container[str] | None = None) -> list[Array]:
        """One array for each layer, with the same leading axes, or None if the layer is not of these kinds."""
        return [
            neurons[..., end - size : end].reshape(*neurons.shape[:-1], *shape) if not kinds or kind in kinds else None
            for kind, shape, size, end in zip(self.kinds, self.shapes, self.sizes, accumulate(self.sizes), strict=True)
        ]


def joined(arrays: Sequence[Array]) -> Array:
    """The inverse of `Layers.split`, with no leading axes."""
    return jnp.concatenate([jnp.ravel(array) for array in arrays]) if arrays else jnp.zeros(0)


def ends(relaxation: Relaxation) -> tuple[Array, Array]:
    """The bounds on all its neurons."""
    return joined([low for low, _ in relaxation.inner]), joined([high for _, high in relaxation.inner])


@partial(jax.jit, static_argnums=0)
def layers_of(program: Program, constants: Any) -> Layers:
    """The layers that the program's relaxation has. It need only be traced."""
    point = jnp.zeros(program.inputs[0].shape)
    relaxation = relax(program, constants, point - 1, point + 1, refine=False)
    return Layers(relaxation.kinds, tuple(low.shape for low, _ in relaxation.inner))


@partial(jax.jit, static_argnums=0)
def neuron_bounds(program: Program, constants: Any, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Bounds on all neurons over one box."""
    return ends(relax(program, constants, lower, upper))
