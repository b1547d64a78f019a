"""Coordinates that undo funnels.

A layer's value has a normal prior with some location and scale, and the rest of the model acts on it roughly as a
normal factor. The chains move its standard score under the product of the two. With no information in that factor
this is the non-centred form, with much it is the centred form, and each coordinate finds its own place between.
The change of variables is exact whatever the factor.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.densities import Layer
from montecert.rounding import Floats


class Factors(NamedTuple):
    """For each layered coordinate, exp(slope (value - anchor) - information (value - anchor)^2 / 2)."""

    information: Any
    anchor: Any
    slope: Any

    def conditional(self, location: Any, scale: Any) -> tuple[Any, Any]:
        """The mean and the standard deviation of the factor times the prior, in NumPy or JAX."""
        variance = scale * scale / (1 + self.information * scale * scale)
        mean = location + variance * (self.slope + self.information * (self.anchor - location))
        return mean, variance.__array_namespace__().sqrt(variance)


def members(layers: Sequence[Layer]) -> Any:
    """The layered coordinates, in the order that factors list them."""
    return np.concatenate([np.zeros(0, np.intp), *(np.ravel(layer.indices) for layer in layers)])


def uninformed(layers: Sequence[Layer]) -> Floats:
    """The factors of the non-centred form, as rows."""
    return np.zeros((len(Factors._fields), len(members(layers))))


def _replace(position: Array, indices: Any, values: Array) -> Array:
    start, stop = int(indices[0]), int(indices[-1]) + 1
    if np.array_equal(indices, np.arange(start, stop)):
        return jnp.concatenate([position[:start], values, position[stop:]])
    order = np.arange(len(position))
    order[indices] = len(position) + np.arange(len(indices))
    return jnp.concatenate([position, values])[order]


def unfold(layers: Sequence[Layer], scores: Array, factors: Array) -> tuple[Array, Any, list[Array]]:
    """The model's position, the log Jacobian, and the layers' prior locations and scales, stacked."""
    position, log_jacobian, priors, done = scores, 0.0, [], 0
    for layer in layers:
        indices = np.ravel(layer.indices)
        location, scale = (jnp.broadcast_to(part, np.shape(layer.indices)).ravel() for part in layer.prior(position))
        mean, width = Factors(*(row[done : done + len(indices)] for row in factors)).conditional(location, scale)
        start = int(indices[0])
        together = np.array_equal(indices, start + np.arange(len(indices)))
        own = scores[start : start + len(indices)] if together else scores[indices]
        position = _replace(position, indices, mean + width * own)
        # A score that rounding drops from the value has lost its prior, and would make a false mode.
        log_jacobian += jnp.where(width > 1e-13 * abs(mean), jnp.log(width), np.nan).sum()
        priors.append(jnp.stack([location, scale]))
        done += len(indices)
    return position, log_jacobian, priors
