"""A log density and its gradient from the chains' compiled program, for a sampler that makes its own moves."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from montecert.chains._climb import Oracle
from montecert.chains._kernel import MOST_DENSE, Kernel
from montecert.chains._layers import uninformed
from montecert.chains._mixture import Mixture
from montecert.chains._shipping import in_float64
from montecert.chains._warm_up import WarmUp
from montecert.chains._workers import Workers
from montecert.densities import check_graph, float64, trace
from montecert.rounding import Floats, Mask

# The least half-width of a mode's box, in standard deviations.
_REACH = 10
# Changes a position by enough to round every step afresh, and by too little to show any curvature.
_NUDGE = 1e-13


@dataclass(frozen=True)
class _Oracle:
    kernel: Kernel

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        with float64():
            return self.kernel.evaluate(self.kernel.identity, points)

    def __reduce__(self) -> tuple[Any, ...]:
        return in_float64(_Oracle, self.kernel)


def oracle_of(
    log_density: Callable[[Array], Array], dimension: int, width: int, *, portable: bool = False
) -> tuple[Oracle, float]:
    """Compile for `width` columns at a time. Also gives the nominal seconds of one gradient.

    Any thread may call the oracle, and a `portable` one can be pickled.
    """
    with float64(), np.errstate(all="ignore"), ThreadPoolExecutor(1) as pool:
        graph = trace(lambda point, _: log_density(point), (dimension,), uninformed(()).shape)
        check_graph(graph)
        workers = Workers(pool, [np.random.default_rng(0)], width)
        kernel = Kernel(graph, (), workers, dense=dimension <= MOST_DENSE).detached(portable=portable)
    return _Oracle(kernel), kernel.cost


def _box(mode: WarmUp) -> tuple[Floats, Floats]:
    """Twice the range of the warm-up's last positions, or more."""
    seen, metric = mode.positions, mode.metric
    low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
    reach, margin = _REACH * metric.widths, (high - low) / 2
    return np.minimum(low - margin, metric.centre - reach), np.maximum(high + margin, metric.centre + reach)


class Landscape:
    """What outlives a run of chains: the density, cut into a part for each mode. The parts' integrals add up to its."""

    def __init__(self, modes: Sequence[WarmUp]) -> None:
        self._kernel, self._mixture = modes[0].kernel.detached(), Mixture(modes)
        self.dimension, self.cost = self._kernel.dimension, self._kernel.cost
        # The number of steps in a move, in each mode.
        self.steps = [mode.tuning.steps for mode in modes]
        # Each mode's metric, and the last positions of its warm-up.
        self.metrics, self.positions = self._mixture.metrics, [mode.positions for mode in modes]
        self._boxes = [_box(mode) for mode in modes]
        self._visited = np.hstack([mode.metric.position(mode.points) for mode in modes])

    def noise(self) -> float:
        """The size of the log density's rounding errors where the chains are."""
        nudged = np.hstack([self._visited * (1 + sign * _NUDGE) for sign in (-1, 0, 1)])
        with float64(), np.errstate(all="ignore"):
            down, middle, up = np.split(self._kernel.evaluate(self._kernel.identity, nudged)[0], 3)
            errors = np.abs((up - middle) + (down - middle)) / 2
        return float(errors[np.isfinite(errors)].max(initial=0))

    def is_near(self, mode: int, points: Floats) -> Mask:
        """Which of a part's points lie in a wide box around where its chains went."""
        (low, high), positions = self._boxes[mode], self._mixture.metrics[mode].position(points)
        return np.asarray(((low <= positions) & (positions <= high)).all(axis=0))

    def part(self, mode: int, points: Floats) -> tuple[Floats, Floats]:
        """One part's log density and gradient, in coordinates in which its mode is near a standard normal."""
        mixture, metric = self._mixture, self._mixture.metrics[mode]
        with float64():
            values, gradients = self._kernel.evaluate(metric, points)
        # Far in the tails a density can overflow. Leaving those points out can only lower its integral.
        counted = np.isfinite(values)
        if len(self.steps) > 1:
            counted &= np.argmax(mixture.memberships(metric.position(points)), axis=0) == mode
        return np.where(counted, values + mixture.volumes[mode], -np.inf), gradients
