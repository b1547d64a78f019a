"""The prior of a block of group effects, in JAX: normal, with an LKJ prior on their correlations.

The correlations are held as the inverse tanh of partial correlations, which are independent under that prior
(Lewandowski, Kurowicka and Joe, 2009). Every array may have a last axis of categories.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from montecert.models._arrays import Values
from montecert.models._shapes import Softplus, Square


def _log_cosh(points: Values) -> Values:
    return Softplus().coarse.value(2 * points) - points - np.log(2)


@dataclass(frozen=True)
class BlockPrior:
    """`effects` and `log_scales` have an entry for each column, and `angles` one for each pair, in row-major order."""

    effects: Sequence[Values]
    log_scales: Values
    angles: Values
    concentration: float

    def _factor(self, log_scales: Values) -> Iterator[tuple[Values, Values]]:
        """Each column of the covariance's Cholesky factor: the log of its diagonal entry, and the entries below."""
        angles = self.angles
        for below in reversed(range(1, len(self.effects))):
            column, angles = angles[:below], angles[below:]
            yield log_scales[0], jnp.tanh(column) * jnp.exp(log_scales[1:])
            log_scales = log_scales[1:] - _log_cosh(column)
        yield log_scales[0], np.zeros((0, *log_scales.shape[1:]))

    def conditionals(self) -> Iterator[tuple[Values, Values]]:
        """The location and log scale of each column's effects, given the columns before it."""
        locations: Values = np.zeros((len(self.effects), *(1 for _ in self.effects[0].shape)))
        for effect, (log_scale, below) in zip(self.effects, self._factor(self.log_scales), strict=True):
            yield locations[0], log_scale
            if len(below):
                locations = locations[1:] + below[:, None] * ((effect - locations[0]) * jnp.exp(-log_scale))

    def log_density(self) -> Values:
        """The log prior of the effects and the angles, given the scales."""
        total = 0.0
        for effect, (location, log_scale) in zip(self.effects, self.conditionals(), strict=True):
            squares = Square().value(effect - location).sum(axis=0)
            total -= (squares * jnp.exp(-2 * log_scale) + len(effect) * log_scale).sum()
        if (size := len(self.effects)) > 1:
            powers = 2 * self.concentration + size - 2 - np.triu_indices(size, 1)[0]
            total -= (powers * _log_cosh(self.angles).T).sum()
        return total

    def correlations(self) -> Values:
        """The correlation of each pair."""
        first, second = np.triu_indices(len(self.effects), 1)
        total: Values = 0.0
        for at, (log_diagonal, below) in enumerate(self._factor(jnp.zeros_like(self.log_scales))):
            column = jnp.concatenate([jnp.zeros_like(self.log_scales[:at]), jnp.exp(log_diagonal)[None], below])
            total += column[first] * column[second]
        return total
