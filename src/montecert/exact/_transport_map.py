"""The map Theta = sum of weight_i T_i a_i, its inverse and its Jacobian, for many points at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from montecert.exact import _work
from montecert.exact._row_maps import RowMaps
from montecert.rounding import Floats, Integers, Reals

_TOLERANCE = 1e-9
# The search runs in float32 until one more step will leave a residual near 1e-4.
_ROUGH_TOLERANCE = 0.2


@dataclass(frozen=True)
class Solved:
    """Some of the points: their places in the batch, their coordinates, and each row's slope there."""

    places: Integers
    points: Floats
    slopes: Reals


class TransportMap:
    """Points are columns. The Jacobian is the sum of slope_i a_i a_i' over `rows`."""

    steps = 300

    def __init__(self, blocks: list[RowMaps]) -> None:
        self.blocks, tilted = blocks, [block.rows for block in blocks]
        widths = np.vstack([block.width for block in blocks])
        weights = np.vstack([rows.weight for rows in tilted])
        self.rows = np.vstack([rows.ridge.design for rows in tilted]) * np.sqrt(weights / widths)
        self.single_rows, self.dimension = self.rows.astype(np.float32), self.rows.shape[1]
        self.leverages = np.concatenate([rows.leverage[:, 0] for rows in tilted])
        self.traces = self.leverages / widths[:, 0]
        self.stretch = max(1, 2**23 // self.dimension**2)
        low, high = np.sort(np.indices((self.dimension, self.dimension)), axis=0)
        self.layout = high * (high + 1) // 2 + low
        self.log_widths = float(self.leverages @ np.log(widths[:, 0]))
        # The number of slopes that a point has, and nominal seconds for each point.
        self.height = len(self.rows)
        self.map_work = _work.transport_map(self.height, self.dimension)
        self.product_work = _work.transport_product(self.height, self.dimension)
        self.determinant_work = _work.transport_determinant(self.height, self.dimension)

    def _apply(self, extended: Reals) -> tuple[Floats, Reals]:
        """Theta and the slopes of all rows, in the precision of the points, which have a last row of ones."""
        images, slopes = np.zeros_like(extended[:-1]), np.empty((self.height, extended.shape[1]), extended.dtype)
        start = 0
        for block in self.blocks:
            stop = start + len(block.width)
            images += block.apply(extended, slopes[start:stop])
            start = stop
        return images.astype(np.float64, copy=False), slopes

    def _product(self, slopes: Reals, directions: Reals) -> Reals:
        """J times each direction, in float32 and in pieces that stay in the cache."""
        image, size = np.zeros_like(directions), max(64, 2**19 // directions.shape[1])
        for start in range(0, len(self.rows), size):
            rows = self.single_rows[start : start + size]
            moves = rows @ directions
            moves *= slopes[start : start + len(rows)]
            image += rows.T @ moves
        return image

    def _newton_step(self, slopes: Reals, residual: Floats, size: Floats) -> tuple[Floats, int]:
        """Solve J step = residual roughly, by conjugate gradients in float32, which only steer the search."""
        single = slopes.astype(np.float32, copy=False)
        remainder = (residual / size).astype(np.float32)
        # Solving more finely than Newton's own error, or than the tolerance, would be wasted.
        goal = np.maximum(np.clip(0.06 * size, 1e-6, 0.1), 0.3 * _TOLERANCE / size) ** 2
        step, direction = np.zeros_like(remainder), remainder.copy()
        square = np.ones(len(size), np.float32)
        for products in range(1, 3 * self.dimension + 3):  # noqa: B007
            image = self._product(single, direction)
            length = square / (np.einsum("ij,ij->j", direction, image) + np.float32(1e-30))
            step += length * direction
            remainder -= length * image
            previous, square = square, np.einsum("ij,ij->j", remainder, remainder)
            if np.count_nonzero(square > goal) <= len(size) // 8:
                break
            direction *= square / (previous + np.float32(1e-30))
            direction += remainder
        return step * size, products

    def _search(self, targets: Floats, points: Floats, *, rough: bool) -> tuple[list[Solved], float]:
        """Damped Newton steps, and their work. A rough search ends on an unchecked step, and omits no point.

        Any rows of the points past `dimension` are given, and stay as they are.
        """
        places, step = np.arange(targets.shape[1]), np.zeros_like(targets)
        groups: list[Solved] = []
        last_size, work = np.full(len(places), np.inf), 0.0
        for _ in range(min(12, self.steps) if rough else self.steps):
            trial = points + step
            extended: Reals = np.ones((len(trial) + 1, len(places)), np.float32 if rough else np.float64)
            extended[:-1] = trial
            images, slopes = self._apply(extended)
            work += len(places) * self.map_work * (0.6 if rough else 1.0)
            residual = targets[: self.dimension] - images
            size = np.sqrt(np.einsum("ij,ij->j", residual, residual)) + 1e-300
            if not np.isfinite(size).all():
                break
            done = size <= (_ROUGH_TOLERANCE if rough else _TOLERANCE)
            if done.all() and not rough:
                return [*groups, Solved(places, trial, slopes)], work
            # Theta is the gradient of a convex function, so a step that does not overshoot is progress too.
            better = (size < 0.9 * last_size) | (np.einsum("ij,ij->j", residual, step[: self.dimension]) >= 0)
            points, last_size = (
                np.where(better, trial, points),
                np.where(better, np.minimum(size, last_size), last_size),
            )
            rest = np.flatnonzero(~done)
            moving = slice(None) if rough or not done.any() else rest
            fresh, products = self._newton_step(
                slopes if isinstance(moving, slice) else slopes.take(rest, axis=1),
                residual[:, moving],
                size[moving],
            )
            work += products * fresh.shape[1] * self.product_work
            step = np.where(done, 0.0, step)
            free = step[: self.dimension]
            free[:, moving] = np.where((better | done)[moving], fresh, free[:, moving] / 2)
            if done.any():
                kept = slopes[:0] if rough else slopes.compress(done, axis=1)
                groups.append(Solved(places[done], (trial + step)[:, done], kept))
                if done.all():
                    return groups, work
                places, last_size = places[rest], last_size[rest]
                targets, points, step = (array.take(rest, axis=1) for array in (targets, points, step))
        return [*groups, Solved(places, points, slopes[:0])] if rough else groups, work

    def invert(self, targets: Floats) -> tuple[list[Solved], float]:
        """The points that Theta takes to `targets`, in groups that omit any it could not solve for, and the work."""
        (groups, rough_work), start = self._search(targets, targets, rough=True), np.empty_like(targets)
        for group in groups:
            start[:, group.places] = group.points
        groups, work = self._search(targets, start, rough=False)
        return groups, rough_work + work

    def _traces(self, slopes: Reals) -> Floats:
        return np.asarray(self.traces @ slopes[: len(self.rows)])

    def most_log_determinants(self, slopes: Reals) -> Floats:
        """An upper bound on log det J, from its trace."""
        return np.asarray(self.dimension * np.log(self._traces(slopes) / self.dimension))

    def least_log_determinants(self, slopes: Reals) -> Floats:
        """A lower bound on log det J, by Jensen's inequality."""
        return np.asarray(self.leverages @ np.log(slopes) - self.log_widths)

    def _pairs(self, start: int) -> Floats:
        """The lower triangle of a_i a_i', for one stretch of rows."""
        columns = np.ascontiguousarray(self.rows[start : start + self.stretch].T)
        return np.vstack([columns[: at + 1] * column for at, column in enumerate(columns)])

    @cached_property
    def first_pairs(self) -> Floats:
        """Only the first stretch's products are kept, which for most tables is all of them."""
        return self._pairs(0)

    def _jacobians(self, slopes: Reals) -> Floats:
        slopes = slopes[: len(self.rows)]
        entries = slopes[: self.stretch].T @ self.first_pairs.T
        for start in range(self.stretch, len(self.rows), self.stretch):
            entries += slopes[start : start + self.stretch].T @ self._pairs(start).T
        return np.asarray(entries.take(self.layout, axis=1))

    def log_determinants(self, slopes: Reals) -> Floats:
        """log det J."""
        factors = np.linalg.cholesky(self._jacobians(slopes))
        return np.asarray(2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1))
