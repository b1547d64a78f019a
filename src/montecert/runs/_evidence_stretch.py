"""Coordinates in which a power tail is exponential, so that annealing runs can reach its far mass."""

from collections.abc import Callable

import numpy as np

from montecert.chains.engine import Metric
from montecert.rounding import Floats

# The central 98% of a law over its central half is 3.4 for a normal law, 5.6 for Laplace's and 32 for Cauchy's.
_HEAVY = 6


class Stretch:
    """Where `positions` show a heavy tail, a coordinate at u widths from its median is moved to sinh(u) widths.

    Points are columns, in the metric's whitened coordinates. Any such map keeps the integral.
    """

    def __init__(self, part: Callable[[Floats], tuple[Floats, Floats]], metric: Metric, positions: Floats) -> None:
        least, low, median, high, most = np.quantile(positions, [0.01, 0.25, 0.5, 0.75, 0.99], axis=1)
        self._heavy = heavy = np.flatnonzero(most - least > _HEAVY * (high - low))
        self._part, self._metric = part, metric
        self._medians, self._widths = median[heavy, None], metric.widths[heavy]

    def _moved(self, points: Floats) -> tuple[Floats, Floats]:
        positions = self._metric.position(points)
        offsets = (positions[self._heavy] - self._medians) / self._widths
        positions[self._heavy] = self._medians + self._widths * np.sinh(offsets)
        return self._metric.whiten(positions), offsets

    def stretched(self, points: Floats) -> Floats:
        """The points at which the model is evaluated."""
        return self._moved(points)[0] if len(self._heavy) else points

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """The log density with the map's Jacobian, and its gradient."""
        if not len(self._heavy):
            return self._part(points)
        moved, offsets = self._moved(points)
        (values, gradients), slopes = self._part(moved), np.cosh(offsets)
        gradients = self._metric.gradient(gradients)
        gradients[self._heavy] = gradients[self._heavy] * slopes + np.tanh(offsets) / self._widths
        values = values + np.log(slopes).sum(axis=0)
        return np.where(np.isfinite(values), values, -np.inf), self._metric.pull(gradients)
