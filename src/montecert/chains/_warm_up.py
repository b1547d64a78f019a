"""Fit the metric, the step size, the trajectory length and the layers' factors, in windows of growing length."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from montecert.chains._faults import obstacles
from montecert.chains._kernel import Kernel, Tuning
from montecert.chains._metric import Dense, LowRank, Metric, growth, leading, refit
from montecert.chains._readout import Readout
from montecert.chains._refold import refold
from montecert.rounding import Floats, Integers

WINDOWS = (2, 2, 3, 3, 4, 4, 6, 8, 12, 16, 24)
# Long trajectories are wasted while the metric is poor.
_MOST_STEPS = (4, 6, 8, 12, 16, 24, 32, 48, 96, 192, 384, 1024)
_LEAPFROG_WINDOWS = 4
_REFOLDED_AFTER = (2, 5, 8)
_MOST_HESSIAN = 1200
_CHEAP = 2e-6
_QUARTER_TURN = math.pi / 2


def columns(rows: Floats) -> Floats:
    """From (iterations, coordinates, chains) to a column for each state."""
    return rows.transpose(1, 0, 2).reshape(rows.shape[1], -1)


class WarmUp:
    """Chains in one mode, and what has been learned of it. `points` are whitened by `metric`."""

    def __init__(
        self, kernel: Kernel, positions: Floats, metric: Metric, names: Sequence[str], readout: Readout | None
    ) -> None:
        """With a `readout`, the layers' factors are learned too."""
        self.kernel, self.names, self._readout = kernel, names, readout
        self.metric = metric._replace(centre=np.median(positions, axis=1, keepdims=True))
        self.points = self.metric.whiten(positions)
        self.tuning = Tuning(0.5, _QUARTER_TURN, rotation=0.0, most_steps=4)
        self.windows = 0
        # The mean square of z + gradient, which is 0 for a standard normal, and the largest standard deviation of z.
        self.misfit, self.spread = math.inf, 1.0
        # The last window's positions, gradients and log densities.
        self.positions, self.gradients, self.log_density = positions, np.zeros_like(positions), np.zeros(1)
        self.rising, self._widening, self._normal_windows = True, True, 0
        # The share of trajectories that meet an edge of the support, and a cut in their length that limits it.
        self._edges, self._shortening, self._walled = 0.0, 1.0, 0.0
        # A NaN that the last window met beside the mass.
        self.fault: str | None = None
        # Divergences lower this, and with it the share of moves refused.
        self._caution = 1.0

    @property
    def log_mass(self) -> float:
        """The log of the mode's mass if it were normal, up to a constant that all modes share."""
        return float(self.log_density.mean()) + self.metric.log_volume

    def _adapt_size(self, errors: Floats, edges: float) -> float:
        """Move the step size toward its goal. Gives the rate of acceptance, edges aside."""
        chances = np.where(np.isfinite(errors), np.exp(-np.clip(errors, 0, 700)), 0)
        rate = min(float(chances.mean()) / max(1 - edges, 1e-3), 1.0)
        early = self.windows < _LEAPFROG_WINDOWS
        # In few dimensions, chains stick in a skewed posterior's tails long before the mean acceptance suffers.
        goal = self._caution * (0.2 if early else 0.12 if self.misfit < 0.015 or len(self.points) > 100 else 0.06)
        # The share refused grows as the square of the step size.
        factor = 0.25 if rate < 0.1 else float(np.clip((goal / (1.0001 - rate)) ** 0.4, 0.4, 2 if early else 1.4))
        size = min(self.tuning.size, self.tuning.length) * factor
        self.tuning = replace(self.tuning, size=min(size, 1.0 if early else _QUARTER_TURN))
        return rate

    def _move(self, iterations: int) -> tuple[Floats, Floats, Floats, Integers]:
        """Points, gradients and log densities of that many iterations, and each chain's count of moves."""
        kept, retries, self.fault, self._walled = list[tuple[Any, ...]](), 0, None, 0.0
        while iterations > 0:
            count = min(iterations, max(2, self.windows - 3))
            block, accepted, failures = self.kernel.run(self.metric, self.points, self.tuning, count)
            self.points = block.points[-1]
            failed = float(np.mean(~np.isfinite(block.errors)))
            if failed > 0.01 and not kept:
                found = obstacles(self.kernel, self.metric, failures, self.tuning.rotation, self.names)
                self._edges, self.fault = found.edges, found.fault
            edges = failed * self._edges
            rate = self._adapt_size(block.errors, edges)
            change = float(np.clip((1 - edges) / 0.6, 0.4, 1.2))
            change = min(change, 1 / self._shortening)
            self._shortening *= change
            self.tuning = replace(self.tuning, length=self.tuning.length * change)
            if rate * (1 - edges) < 0.25 and retries < 25:
                retries += 1
                continue
            self._walled = max(self._walled, edges)
            kept.append((block.points, block.gradients, block.log_density, accepted))
            iterations -= count
        points, gradients, values, accepted = (np.concatenate(parts) for parts in zip(*kept, strict=True))
        return points, gradients, values, accepted.sum(axis=0)

    def adopt(self, metric: Metric) -> None:
        """Keep the chains where they are, under another metric."""
        self.points, self.metric = metric.whiten(self.metric.position(self.points)), metric

    def _measure(self) -> None:
        points = self.metric.whiten(self.positions)
        residuals = points + self.metric.pull(self.gradients)
        self.misfit = float(np.mean(residuals**2))
        # One half of the chains finds long directions and the other measures them.
        halves = (values[:, ::2] - values.mean(axis=1, keepdims=True) for values in (points, residuals))
        along = np.hstack([leading(half, 1) for half in halves]).T @ points[:, 1::2]
        ratios = np.r_[points.std(axis=1), self.positions.std(axis=1) / self.metric.widths[:, 0]]
        noise = 1 + math.sqrt(math.log(len(ratios)) / points.shape[1])
        self.spread = max(1.0, float(along.std(axis=1).max()), float(ratios.max()) / noise)

    def _lacks_curvature(self) -> bool:
        """Whether the gradient in some coordinate is the same all over the last window."""
        if (self.gradients.std(axis=1) * self.positions.std(axis=1) > 1e-6).all():
            return False
        # Any other metric blurs it with the rounding of the other coordinates.
        gradients = self.kernel.evaluate(self.kernel.identity, self.positions[:, -4 * self.points.shape[1] :])[1]
        return bool((gradients.std(axis=1) <= 1e-10 * np.abs(gradients).max(axis=1)).any())

    def window(self, iterations: int, *, cull: bool = True) -> None:
        """Move the chains and refit. With `cull`, stuck or far lower chains are replaced by copies of others."""
        if isinstance(self.metric, Dense):
            iterations = max(iterations, math.ceil(1.5 * self.kernel.dimension / self.points.shape[1]))
        points, gradients, values, moves = self._move(iterations)
        good = np.ones(len(moves), bool)
        if cull:
            middle = np.median(values[-1])
            good = values[-1] >= middle - 10 - 6 * math.sqrt(len(self.points))
            good &= (moves > 0) | (np.mean(moves[good] > 0) < 0.5)
            self.points = self.points[
                :, np.where(good, np.arange(len(good)), np.resize(np.flatnonzero(good), len(good)))
            ]
        points, gradients, values = columns(points[..., good]), columns(gradients[..., good]), values[:, good].ravel()
        self.rising = (
            bool(np.median(values) - np.median(self.log_density) > 0.5 + 0.7 * values.std()) or not self.windows
        )
        self.positions, self.gradients = self.metric.position(points), self.metric.gradient(gradients)
        self.log_density = values
        if self._walled > 0.05 or self._lacks_curvature():
            # An edge or a jump holds the chains in with no gradient to show for it, so the spread stands in for one.
            points = points - (mean := points.mean(axis=1, keepdims=True))
            gradients, points = -points / (points.var(axis=1, keepdims=True) + 1e-100), points + mean
        earlier = self.metric
        self.adopt(refit(self.metric, points, gradients))
        self._measure()
        # Chains that are still spreading along a long direction look normal under a metric just fitted to them.
        self._widening = growth(earlier, self.metric) > 1.6
        size = self.tuning.size
        if self.windows < _LEAPFROG_WINDOWS:
            # Early fits can change the scale many times over, and the step size must follow the stiffness.
            stiffness = self.metric.pull(self.gradients).std(axis=1).mean() + 1e-300
            size = float(np.clip(size * gradients.std(axis=1).mean() / stiffness, size / 2, max(size, 0.3)))
        self.windows += 1
        normal = self.misfit < 0.02 and self.spread < 1.5 and self.tuning.steps < 8 and not self._widening
        self._normal_windows = self._normal_windows + 1 if normal else 0
        # In a normal posterior a quarter turn gives an independent draw, and any other length is worse.
        reach = 1.0
        if self.misfit > 0.1 or self.spread > 1.5:
            reach = self.spread * float(np.clip(self.spread / 1.4, 1, 1.7))
        # A cheap model's move has a fixed cost of several steps, so the reach that skewed tails need is nearly free.
        if self.kernel.cost < _CHEAP and self.misfit > (0.03 if self.kernel.layers else 0.1):
            reach = max(reach, 1.6)
        self.tuning = Tuning(
            size,
            _QUARTER_TURN * reach * self._shortening,
            rotation=float(self.windows >= _LEAPFROG_WINDOWS),
            most_steps=_MOST_STEPS[min(self.windows, len(WINDOWS))],
            jitter=min(0.5, 0.05 + 2 * self.misfit + reach - self._shortening),
        )
        if self._readout and self.kernel.layers and self.windows - 1 in _REFOLDED_AFTER:
            self.refold(self.metric.position(self.points))

    def refold(self, scores: Floats, stretch: Floats | float = 1.0) -> None:
        """Relearn the layers' factors, with the chains at `scores`, and carry the metric along."""
        assert self._readout
        after, further = refold(self.kernel, self._readout, scores, stretch * self.metric.widths)
        stretch, offset = (
            stretch * further,
            self.metric.centre - self.metric.position(self.points).mean(axis=1, keepdims=True),
        )
        self.metric = self.metric.stretched(stretch)._replace(
            centre=after.mean(axis=1, keepdims=True) + stretch * offset
        )
        self.points, self._normal_windows = self.metric.whiten(after), 0

    def relayer(self, kernel: Kernel, readout: Readout, scores: Floats) -> None:
        """Go on under other layers, from these scores of the same positions."""
        before = self.metric.position(self.points)
        self.kernel, self._readout, self.windows = kernel, readout, _LEAPFROG_WINDOWS
        self.refold(scores, (scores.std(axis=1, keepdims=True) + 1e-100) / (before.std(axis=1, keepdims=True) + 1e-100))

    def advance(self, until: int = len(WINDOWS)) -> None:
        """Run the windows before `until`, stopping early once the posterior looks normal."""
        while self.windows < until and not (self.windows >= 6 and self._normal_windows >= 2 and not self.rising):
            self.window(WINDOWS[self.windows], cull=self.windows < len(WINDOWS) - 2)

    def finish(self) -> None:
        """Run the remaining windows, and more while the chains are still climbing or spreading."""
        self.advance()
        for _ in range(12):
            if not (self.rising or (self._widening and self.misfit < 0.3)):
                break
            self.window(WINDOWS[-2])
        # Other modes will share the coordinates as they now stand.
        self._readout = None

    def prolong(self) -> None:
        """Run more and longer windows, for chains that turned out to mix poorly."""
        for factor in (1, 2, 4):
            self.window(factor * WINDOWS[-1], cull=factor == 1)

    def drop_rotation(self) -> None:
        """Change to leapfrog steps. Far out in a heavy tail, those made for a normal would diverge."""
        self.tuning = replace(self.tuning, rotation=0.0)
        self._move(2 * WINDOWS[-1])

    def shorten_steps(self, factor: float) -> None:
        """Take smaller steps from now on."""
        self._caution *= factor**2
        self.tuning = replace(self.tuning, size=min(self.tuning.size, self.tuning.length) * factor)

    def consider_dense(self) -> None:
        """Change to a dense metric, if the curvature at one chain explains the others' gradients much better."""
        kernel, size = self.kernel, self.kernel.dimension
        if not isinstance(self.metric, LowRank) or size > _MOST_HESSIAN or self.misfit < 0.3 or self.tuning.steps < 6:
            return
        gradients = kernel.evaluate(self.metric, self.points[:, :1] + 1e-3 * np.eye(size, size + 1))[1]
        hessian = (gradients[:, -1:] - gradients[:, :-1]) / 1e-3
        points, pulls = self.metric.whiten(self.positions), self.metric.pull(self.gradients)
        if not (pulls + hessian @ points).var(axis=1).sum() < pulls.var(axis=1).sum() / 20:
            return
        curvatures, axes = np.linalg.eigh(hessian + hessian.T)
        if curvatures[0] <= 0:
            return
        widths, current = np.sqrt(2 / curvatures), self.metric.dense()
        self.adopt(Dense(current.centre, current.matrix @ (axes * widths), (axes / widths).T @ current.inverse))
        self.kernel = Kernel(kernel.graph, kernel.layers, kernel.workers, dense=True)
        self.kernel.factors, self.tuning = kernel.factors, Tuning(0.5, _QUARTER_TURN)
