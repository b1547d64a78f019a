"""Ridge sums in which each row has the effect of one level of a grouping, so that all work is linear in the levels.

A point lists the p coefficients and then the effects. Every matrix is an arrow: dense in its first p columns and
diagonal in the rest. It is stored as those p columns, and one more whose entries past the p-th are the diagonal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models._ridge_sum import RidgeSum, inverse_factor
from montecert.models._ridges import Ridge, gram
from montecert.rounding import Floats, Integers, Mask, triangular_factor


@dataclass(frozen=True)
class ShiftedRidge(Ridge):
    """Rows whose t gains loading_i effect[index_i], where the effects are given and only the coefficients unknown.

    A point that stops after its coefficients has effects of 0.
    """

    index: Integers
    loading: Floats
    levels: int

    def __getitem__(self, rows: slice | Integers | Mask) -> Self:
        names = ("design", "offset", "weight", "tilt", "index", "loading")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def moves(self, points: Floats) -> Floats:
        columns = self.design.shape[1]
        moves = self.design @ points[:columns]
        if len(points) > columns:
            moves += self.loading * points[columns:].take(self.index, axis=0)
        return moves

    def by_level(self, values: Floats) -> Floats:
        """The sum over each level's rows of a column of values."""
        return np.asarray(np.bincount(self.index, values[:, 0], self.levels), dtype=np.float64)


@dataclass(frozen=True)
class LevelRidge(ShiftedRidge):
    """The same rows, with the effects unknown too."""

    @cached_property
    def lengths(self) -> Floats:
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.design, self.design)[:, None] + self.loading**2))

    def pull(self, values: Floats) -> Floats:
        return np.concatenate([super().pull(values), self.by_level(values * self.loading)])

    def gram(self, weights: Floats) -> Floats:
        columns = self.design.shape[1]
        total = np.zeros((columns + self.levels, columns + 1))
        total[:columns, :columns] = gram(self.design, weights)
        products = np.hstack([self.design, self.loading]) * (weights * self.loading)
        cells = self.index[:, None] * (columns + 1) + np.arange(columns + 1)
        total[columns:].flat = np.bincount(cells.ravel(), products.ravel(), total[columns:].size)
        return total

    def with_entries(self, change: Callable[[Floats], Floats]) -> Self:
        return replace(self, design=change(self.design), loading=change(self.loading))

    def along(self, centre: Floats, basis: Floats) -> Self:
        loading = self.loading * basis[self.design.shape[1] :, -1:][self.index]
        offset = self.offset + self.moves(centre[:, None])
        return replace(self, design=self.moves(basis[:, :-1]), loading=loading, offset=offset)


def _parts(arrow: Floats) -> tuple[Floats, Floats, Floats]:
    """The square block, the block below it, and the diagonal as a column."""
    columns = arrow.shape[1] - 1
    return arrow[:columns, :-1], arrow[columns:, :-1], arrow[columns:, -1:]


def _eliminate(total: Floats) -> tuple[Floats, Floats, Floats]:
    """The Schur complement of a symmetric arrow's diagonal, each level's mean row, and the diagonal, all damped."""
    square, cross, diagonal = _parts(total)
    diagonal = diagonal * (1 + 1e-12) + 1e-14
    means = cross / diagonal
    return square - cross.T @ means + np.diag(1e-12 * np.diag(square) + 1e-14), means, diagonal


@dataclass(frozen=True)
class LevelSum(RidgeSum):
    """A sum of `LevelRidge`s. Its bases are lower triangular arrows, and its Hessians symmetric ones."""

    @property
    def level_ridges(self) -> tuple[LevelRidge, ...]:
        """The ridges, with their true type."""
        return cast(tuple[LevelRidge, ...], self.ridges)

    def log_volume(self, basis: Floats) -> float:
        square, _, diagonal = _parts(basis)
        return super().log_volume(square) + float(np.log(diagonal).sum())

    def carry(self, basis: Floats, points: Floats) -> Floats:
        columns = basis.shape[1] - 1
        moved = basis[:, :-1] @ points[:columns]
        moved[columns:] += (basis[columns:, -1] * points[columns:].T).T
        return moved

    def compose(self, outer: Floats, inner: Floats) -> Floats:
        return np.hstack([self.carry(outer, inner[:, :-1]), outer[:, -1:] * inner[:, -1:]])

    def whitening(self, weights: Sequence[Floats]) -> Floats:
        square, cross, diagonal = _parts(self.gram(weights))
        if not (diagonal > 0).all():
            raise NoExactRouteError("the data leave some group effects undetermined in float64")
        means, columns = cross / diagonal, len(square)
        blocks = (
            (ridge.design - ridge.loading * means[ridge.index]) * np.sqrt(weight)
            for ridge, weight in zip(self.level_ridges, weights, strict=True)
        )
        inverse = inverse_factor(triangular_factor(blocks, columns), np.sqrt(np.diag(square)))
        return np.block([[inverse, np.zeros((columns, 1))], [-means @ inverse, diagonal**-0.5]])

    def distance_from_identity(self, weights: Sequence[Floats]) -> float:
        square, cross, diagonal = _parts(self.gram(weights))
        gaps = (square - np.eye(len(square)), cross, cross, diagonal - 1)
        return float(np.linalg.norm([np.linalg.norm(gap) for gap in gaps]))

    def variances(self, weights: Sequence[Floats]) -> list[Floats]:
        square, means, diagonal = _eliminate(self.gram(weights))
        inverse, variances = np.linalg.inv(square), []
        for ridge in self.level_ridges:
            centred = ridge.design - ridge.loading * means[ridge.index]
            shared = np.einsum("ij,ij->i", centred @ inverse, centred)[:, None]
            variances.append(shared + ridge.loading**2 / diagonal[ridge.index])
        return variances

    def solve(self, hessian: Floats, gradient: Floats) -> Floats:
        square, means, diagonal = _eliminate(hessian)
        first, rest = np.split(gradient, [len(square)])
        step = super().solve(square, first - rest @ means)
        return np.concatenate([step, rest / diagonal[:, 0] - means @ step])

    def laplace_error(self, centre: Floats, basis: Floats) -> float:
        """Roughly what Laplace's method misses of the log mass, by quadrature along each effect in turn."""
        # The nodes crowd around the mode, since a level of all successes or all failures has a wall near it.
        steps, step = np.linspace(-4.7, 4.7, 33, retstep=True)
        diagonal, rises = _parts(basis)[2], np.zeros((self.level_ridges[0].levels, len(steps)))
        for ridge in self.level_ridges:
            moves = ridge.moves(centre[:, None])
            nodes = moves + ridge.loading * diagonal[ridge.index] * (0.15 * np.sinh(steps))
            cells = ridge.index[:, None] * len(steps) + np.arange(len(steps))
            rises.flat += np.bincount(cells.ravel(), (ridge.value(nodes) - ridge.value(moves)).ravel(), rises.size)
        return float(np.log(np.exp(-rises) @ np.cosh(steps) * (0.15 * step / np.sqrt(2 * np.pi))).sum())

    def first_guess(self) -> tuple[Floats, Floats]:
        basis = self.whitening([ridge.weight for ridge in self.ridges])
        whitened = self.moved(np.zeros(self.dimension), basis).ridges
        pull = sum((ridge.pull(ridge.weight * ridge.offset) for ridge in whitened), np.zeros(self.dimension))
        return -self.carry(basis, pull), basis
