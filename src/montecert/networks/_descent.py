"""Look for unsafe inputs by sampling and projected gradient steps. Nothing found here is trusted."""

from typing import NamedTuple

import numpy as np

from montecert.networks._engine import Engine
from montecert.networks._goals import Goals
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

    def improved(self, values: Floats, points: Floats) -> Candidates:
        """The better of each point and another."""
        better = values < self.values
        return Candidates(
            self.goals, np.where(better, values, self.values), np.where(better[:, None], points, self.points)
        )


class Descent:
    """Lowers the largest margin of each goal in a batch."""

    def __init__(self, engine: Engine, goals: Goals) -> None:
        self._engine, self._goals = engine, goals

    def _run(self, goals: Integers, box: tuple[Floats, Floats], starts: Floats, steps: int, least: float) -> Candidates:
        """The first steps of the batch's descents range from the longest down to the `least`."""
        firsts = np.geomspace(_LONGEST, least, len(goals))[:, None] * (box[1] - box[0])
        margins, points, directions = self._goals.margins.of(goals), np.clip(starts, *box), np.zeros_like(starts)
        best = Candidates(goals, np.full(len(goals), np.inf), points)
        for count in range(steps):
            values, differentiate = self._engine.largest(margins, points)
            best, gradients = best.improved(values, points), differentiate()
            directions = _MOMENTUM * directions + np.where(np.isfinite(gradients), gradients, 0)
            points = np.clip(points - _DECAY ** (count / steps) * firsts * np.sign(directions), *box)
        return best

    def from_samples(self, goals: Integers, samples: int, seed: int) -> Candidates:
        """Start at the best of so many random points of each goal's box."""
        lower, upper = box = self._goals.box(goals)
        shares = np.random.default_rng(seed).uniform(-_OVERSHOOT, 1 + _OVERSHOOT, (samples, *lower.shape))
        drawn = np.clip(lower + shares * (upper - lower), lower, upper)
        if samples == 1:
            return self._run(goals, box, drawn[0], _STEPS, least=_LONGEST)
        best, margins = Candidates(goals, np.full(len(goals), np.inf), drawn[0]), self._goals.margins.of(goals)
        for points in drawn:
            best = best.improved(self._engine.largest(margins, points)[0], points)
        return self._run(goals, box, best.points, _STEPS, least=0.01)

    def in_branches(self, goals: Integers, box: tuple[Floats, Floats], starts: Floats) -> Candidates:
        """Take a few steps inside smaller boxes."""
        return self._run(goals, box, starts, _STEPS_IN_A_BRANCH, least=_LONGEST)

    def deepened(self, goal: int, point: Floats) -> Floats:
        """A point at least as far into the unsafe set, so that the rounding of a float32 runtime matters less."""
        goals = np.full(self._engine.batch, goal)
        found = self._run(goals, self._goals.box(goals), np.tile(point, (len(goals), 1)), _STEPS, least=1e-5)
        return np.asarray(found.points[found.values.argmin()])
