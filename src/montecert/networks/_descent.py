"""Look for unsafe inputs by sampling and projected gradient steps. Nothing found here is trusted."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.networks._goals import Goals, Margins
from montecert.networks._network import Graph, Network
from montecert.networks._windows import Array
from montecert.rounding import Floats, Integers

# The longest step, as a share of the box's width, and the last step of a descent as a share of its first.
_LONGEST, _DECAY = 0.25, 0.008
_MOMENTUM = 0.5
_STEPS, _STEPS_IN_A_BRANCH = 50, 5
# Samples reach this far past their box and are clipped, so that some lie on its faces.
_OVERSHOOT = 0.1


class Candidates(NamedTuple):
    """A batch of points, each with its goal and its largest margin."""

    goals: Integers
    values: Floats
    points: Floats


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0))
def _best_of(graph: Graph, weights: Any, margins: Margins, points: Array) -> Array:
    return points[jax.vmap(partial(margins.at, graph, weights))(points).max(axis=1).argmin()]


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0, 0))
def _descend(
    graph: Graph, weights: Any, steps: int, margins: Margins, box: tuple[Array, Array], start: Array, first: Array
) -> tuple[Array, Array]:
    def step(count: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, direction, least, best = state
        value, gradient = jax.value_and_grad(lambda inputs: margins.at(graph, weights, inputs).max())(point)
        least, best = jnp.where(value < least, value, least), jnp.where(value < least, point, best)
        direction = _MOMENTUM * direction + jnp.nan_to_num(gradient)
        size = first * _DECAY ** (count / steps) * (box[1] - box[0])
        return jnp.clip(point - size * jnp.sign(direction), *box), direction, least, best

    least, best = lax.fori_loop(0, steps, step, (start, jnp.zeros_like(start), jnp.float64(jnp.inf), start))[2:]
    return least, best


class Descent:
    """Lowers the largest margin of each goal in a batch."""

    def __init__(self, network: Network, goals: Goals) -> None:
        self._network, self._goals = (network.graph, jax.device_put(network.weights)), goals

    def _run(self, goals: Integers, box: tuple[Floats, Floats], starts: Floats, steps: int, least: float) -> Candidates:
        """The first steps of the batch's descents range from the longest down to the `least`."""
        firsts = np.geomspace(_LONGEST, least, len(goals))
        found = _descend(*self._network, steps, self._goals.margins.of(goals), box, np.clip(starts, *box), firsts)
        return Candidates(goals, *jax.device_get(found))

    def from_samples(self, goals: Integers, samples: int, seed: int) -> Candidates:
        """Start at the best of so many random points of each goal's box."""
        box = self._goals.box(goals)
        lower, upper = (end[:, None] for end in box)
        shares = np.random.default_rng(seed).uniform(-_OVERSHOOT, 1 + _OVERSHOOT, (len(goals), samples, lower.shape[2]))
        points = np.clip(lower + shares * (upper - lower), lower, upper)
        if samples == 1:
            return self._run(goals, box, points[:, 0], _STEPS, least=_LONGEST)
        starts = np.asarray(_best_of(*self._network, self._goals.margins.of(goals), points))
        return self._run(goals, box, starts, _STEPS, least=0.01)

    def in_branches(self, goals: Integers, box: tuple[Floats, Floats], starts: Floats) -> Candidates:
        """Take a few steps inside smaller boxes."""
        return self._run(goals, box, starts, _STEPS_IN_A_BRANCH, least=_LONGEST)

    def deepened(self, goal: int, point: Floats, batch: int) -> Floats:
        """A point at least as far into the unsafe set, so that the rounding of a float32 runtime matters less."""
        goals = np.full(batch, goal)
        found = self._run(goals, self._goals.box(goals), np.tile(point, (batch, 1)), _STEPS, least=1e-5)
        return np.asarray(found.points[found.values.argmin()])
