"""Many L-BFGS ascents in lockstep, one in each column."""

from collections.abc import Callable

import numpy as np

from montecert.rounding import Floats, Mask

_MEMORY = 8
Oracle = Callable[[Floats], tuple[Floats, Floats]]


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))


def usable(values: Floats, gradients: Floats) -> Mask:
    """Where the density and its gradient are finite, with room to compute with them."""
    return np.asarray((np.abs(values) < 1e100) & (np.abs(gradients).max(axis=0) < 1e100))


def is_rounding(oracle: Oracle, points: Floats, values: Floats, gradients: Floats) -> Mask:
    """Where the density is mere rounding error, as it can be far out."""
    nudge = 1e-10 * (1 + np.abs(points))
    back = 1000 * nudge * np.sign(gradients)
    nudged, behind = np.split(oracle(np.hstack([points + nudge, points - back]))[0], 2)
    # Such a value vanishes at the slightest move,
    steady = np.abs(nudged - values - _dot(gradients, nudge)) < 1e-3
    # or stands on a plateau, where terms have cancelled in the value but not in its steep gradient.
    promised = _dot(gradients, back)
    steep = (np.abs(gradients).max(axis=0, initial=0) > 1) & (promised > 1e-11 * np.abs(values))
    return np.asarray(~steady | (steep & (values - behind < promised / 2)))


def true_heights(oracle: Oracle, points: Floats, doubted: Callable[[Floats], Mask]) -> Floats:
    """The log densities. They are NaN if not usable, or if `doubted` picks them and they are rounding error."""
    values, gradients = oracle(points)
    values = np.where(usable(values, gradients), values, np.nan)
    if (at := np.flatnonzero(doubted(values) & ~np.isnan(values))).size:
        values[at[is_rounding(oracle, points[:, at], values[at], gradients[:, at])]] = np.nan
    return values


class Climb:
    """Each `step` costs one call of the oracle. A trial that does not gain is shortened for the next."""

    def __init__(self, oracle: Oracle, points: Floats, values: Floats, gradients: Floats, reach: Floats) -> None:
        self._oracle, self.points, self.values, self.gradients = oracle, points, values, gradients
        # The furthest that any coordinate may move. It doubles while that limit binds.
        self._reach = reach
        # An estimate of the inverse curvature.
        self.variances = np.ones(len(values))
        self._moves, self._changes = np.zeros((2, _MEMORY, *points.shape))
        self._weights = np.zeros((_MEMORY, len(values)))
        self._count = 0
        # How often each ascent has stepped outside the support.
        self.collisions = np.zeros(len(values), np.intp)
        self.converged = np.zeros(len(values), bool)

    @property
    def curved(self) -> Mask:
        """Whether each ascent has measured any curvature."""
        return np.asarray((self._weights > 0).any(axis=0))

    def _direction(self) -> Floats:
        newest_first = [(self._count - back) % _MEMORY for back in range(1, min(self._count, _MEMORY) + 1)]
        direction, shares = self.gradients.copy(), {}
        for at in newest_first:
            shares[at] = self._weights[at] * _dot(self._moves[at], direction)
            direction -= shares[at] * self._changes[at]
        direction *= self.variances
        for at in reversed(newest_first):
            direction += (shares[at] - self._weights[at] * _dot(self._changes[at], direction)) * self._moves[at]
        return direction

    def step(self) -> bool:
        """Try one move in each column that has not converged. False if there is none."""
        if self.converged.all():
            return False
        direction = self._direction()
        longest, promise = np.abs(direction).max(axis=0) + 1e-300, _dot(direction, self.gradients)
        move = direction * np.minimum(1, self._reach / longest)
        values, gradients, active = np.full_like(self.values, np.nan), self.gradients.copy(), ~self.converged
        values[active], gradients[:, active] = self._oracle((self.points + move)[:, active])
        self.collisions += values == -np.inf
        valid = usable(values, gradients)
        gained = valid & (values >= self.values + 1e-4 * _dot(move, self.gradients))
        change = np.where(valid, self.gradients - gradients, 0.0)
        curvature = _dot(move, change)
        # A move that overshot still measures the curvature, unless it ran up a wall.
        learned = (curvature > 1e-12 * np.sqrt(_dot(move, move) * _dot(change, change))) & (gained | (self._count == 0))
        slot = self._count % _MEMORY
        self._moves[slot][:, learned], self._changes[slot][:, learned] = move[:, learned], change[:, learned]
        self._weights[slot, learned] = 1 / curvature[learned]
        self.variances = np.where(learned, curvature / (_dot(change, change) + 1e-300), self.variances)
        # Where the density curves upwards, the quadratic model would crawl.
        self.variances = np.where(
            gained & ~learned & (values > self.values), np.minimum(4 * self.variances, 1e100), self.variances
        )
        length = np.minimum(longest, self._reach)
        self._reach = np.where(gained, np.maximum(self._reach, 2 * length), length / 4)
        self.converged |= ((promise < 2e-3) & self.curved) | (length < 1e-9)
        self.points = np.where(gained, self.points + move, self.points)
        self.values, self.gradients = (
            np.where(gained, values, self.values),
            np.where(gained, gradients, self.gradients),
        )
        self._count += 1
        return True
