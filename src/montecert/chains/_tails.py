"""Leaps through polynomial tails, which HMC crosses so slowly that short chains agree with each other and miss them.

A leap is a Metropolis step that multiplies the distance from the centre, along one line or in all directions.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from montecert.chains._climb import true_heights
from montecert.chains._faults import probed
from montecert.chains._kernel import Kernel, Move, Tuning
from montecert.chains._metric import Metric
from montecert.chains._program import Block
from montecert.chains._warm_up import WarmUp
from montecert.rounding import Floats, Mask

# A line is heavy if, this many standard deviations out, the log density has fallen by less than this: about as for
# a Student-t law with 5 degrees of freedom.
_FAR, _FALL = 100.0, 25.0
_MOST_LEAPS = 2
# Past this many standard deviations, a leap could land on a false peak of rounding error.
_NEAR = 8.0


def _heights(kernel: Kernel, metric: Metric, points: Floats, floor: float = -np.inf) -> Floats:
    """The log densities. Those that are far out and over `floor` are checked for rounding error."""
    far = np.abs(points).max(axis=0) > _NEAR
    return true_heights(partial(kernel.evaluate, metric), points, lambda values: far & (values > floor))


class Tails(NamedTuple):
    """Heavy lines, as whitened columns. A point's distance along one is its product with that column of `gauges`."""

    lines: Floats
    gauges: Floats

    @property
    def kinds(self) -> int:
        """There is a kind of leap for each line, and a last one for all directions."""
        return len(self.lines.T) + 1

    @property
    def leaps(self) -> int:
        """How many are tried before each move."""
        return min(self.kinds, _MOST_LEAPS)

    def _offers(self, points: Floats, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """Proposals, and their log Jacobians."""
        kinds = generator.integers(self.kinds, size=len(points.T))
        parts, sizes, own = points.copy(), np.full(len(kinds), len(points)), kinds < self.kinds - 1
        parts[:, own] = self.lines[:, kinds[own]] * (self.gauges[:, kinds[own]] * points[:, own]).sum(axis=0)
        sizes[own] = 1
        logs = 2 * generator.standard_normal(len(kinds)) * sizes ** -generator.random(len(kinds))
        return points + np.expm1(logs) * parts, sizes * logs

    def leap(self, kernel: Kernel, metric: Metric, points: Floats, generator: np.random.Generator) -> Floats:
        """The whitened points after one round of leaps."""
        for _ in range(self.leaps):
            offers, log_jacobians = self._offers(points, generator)
            # Both ends are judged alike, which keeps the step reversible.
            here, there = np.split(_heights(kernel, metric, np.hstack([points, offers])), 2)
            taken = -generator.standard_exponential(len(here)) < there - here + log_jacobians
            points = np.where(taken, offers, points)
        return points

    def blocks(
        self, kernel: Kernel, metric: Metric, points: Floats, tuning: Tuning, iterations: int, failures: list[Move]
    ) -> Iterator[tuple[Block, Mask]]:
        """As `Kernel.blocks`, for a kernel with one group, and with leaps before each move."""
        for _ in range(iterations):
            points = self.leap(kernel, metric, points, kernel.workers.generators[0])
            for block, accepted in kernel.blocks(0, metric, points, tuning, 1, failures):
                points = block.points[-1]
                yield block, accepted
            if kernel.workers.stopped.is_set():
                return


def _seen_from(mode: WarmUp) -> Tails | None:
    kernel, metric, size = mode.kernel, mode.metric, mode.kernel.dimension
    extremes = np.abs(mode.positions - metric.centre).max(axis=1) / metric.widths[:, 0]
    axes = np.arange(size)[:, None] == np.union1d(probed(size), np.argsort(-extremes)[:16])
    gauges = metric.pull(axes / metric.widths)
    # A coordinate moves alone, or with the others as their correlations say.
    lines = np.array([metric.whiten(metric.centre + axes * metric.widths), gauges])
    base = mode.points[:, [np.argmin((mode.points**2).sum(axis=0))]]
    far = np.hstack([base + sign * _FAR * part for part in lines for sign in (-1, 1)])
    floor = float(mode.log_density.mean()) - _FALL
    alone, together = (_heights(kernel, metric, far, floor) > floor).reshape(2, 2, -1).any(axis=1)
    shell = _FAR * np.sqrt(size) * mode.points / np.linalg.norm(mode.points, axis=0)
    # The mass of a shell grows with its radius to the power of the dimension.
    floor -= (size - 1) * np.log(_FAR)
    if not (heavy := alone | together).any() and not (_heights(kernel, metric, shell, floor) > floor).any():
        return None
    lines, gauges = np.where(alone, *lines)[:, heavy], gauges[:, heavy]
    # A leap's Jacobian needs each line's gauge to be 1, which a large centre rounds away.
    return Tails(lines / (lines * gauges).sum(axis=0), gauges)


def heavy_tails(modes: Sequence[WarmUp]) -> Tails | None:
    """The first mode's heavy tails. What the other modes do not see too is only their own mass."""
    tails = _seen_from(modes[0])
    return tails if tails and all(map(_seen_from, modes[1:])) else None
