"""Rows of energy, each a function of one linear form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from montecert.models._shapes import Shape
from montecert.rounding import Floats, Integers, Mask

# Elements in a working array that still fits a core's cache beside its companions.
TILE = 2**15


@dataclass(frozen=True)
class Ridge:
    """Rows phi_i(t) = weight_i F(s) - tilt_i s, where s = offset_i + t and t = design_i . x.

    `offset`, `weight` and `tilt` are columns, and every t is shaped (rows, anything).
    """

    shape: Shape
    design: Floats
    offset: Floats
    weight: Floats
    tilt: Floats

    def __len__(self) -> int:
        return len(self.design)

    def __getitem__(self, rows: slice | Integers | Mask) -> Ridge:
        return Ridge(self.shape, self.design[rows], self.offset[rows], self.weight[rows], self.tilt[rows])

    @cached_property
    def lengths(self) -> Floats:
        """Each row's |a_i|, as a column."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.design, self.design)))[:, None]

    def moves(self, points: Floats) -> Floats:
        """Each row's t at each column of `points`."""
        return self.design @ points

    def pull(self, values: Floats) -> Floats:
        """The sum of value_i a_i, for a column of values."""
        return values[:, 0] @ self.design

    def gram(self, weights: Floats) -> Floats:
        """The sum of weight_i a_i a_i', for a column of weights."""
        return gram(self.design, weights)

    def with_entries(self, change: Callable[[Floats], Floats]) -> Self:
        """The rows with an elementwise change to each a_i."""
        return replace(self, design=change(self.design))

    def along(self, centre: Floats, basis: Floats) -> Self:
        """The same rows, of u, where x = centre + basis u."""
        return replace(self, design=self.design @ basis, offset=self.offset + self.moves(centre[:, None]))

    def pieces(self, size: int) -> Iterator[Ridge]:
        """The rows, `size` at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def value(self, moves: Floats) -> Floats:
        """phi."""
        points = self.offset + moves
        values: Floats = self.weight * self.shape.value(points) - self.tilt * points
        return values

    def slope(self, moves: Floats) -> Floats:
        """phi'."""
        return self.weight * self.shape.slope(self.offset + moves) - self.tilt

    def magnitudes(self, moves: Floats) -> tuple[Floats, Floats]:
        """The sizes of the terms in phi and phi' before they cancel, which set their rounding errors."""
        points = self.offset + moves
        size = np.abs(self.offset) + np.abs(moves)
        slope = self.weight * np.abs(self.shape.slope(points)) + np.abs(self.tilt)
        value = self.weight * np.abs(self.shape.value(points)) + slope * size
        return value, slope + self.weight * np.abs(self.shape.curvature(points)) * size

    def stand_in(self, moves: Floats) -> tuple[Floats, Floats, Floats]:
        """Value, slope and curvature of a smooth convex likeness of phi."""
        points = self.offset + moves
        value, slope, curvature = self.shape.stand_in(points)
        return (
            self.weight * value - self.tilt * points,
            self.weight * slope - self.tilt,
            self.weight * curvature,
        )

    def energy(self, points: Floats) -> Floats:
        """The sum of the rows at each column of `points`."""
        total = np.zeros(points.shape[1])
        for piece in self.pieces(max(32, TILE // max(1, points.shape[1]))):
            arguments = piece.moves(points)
            arguments += piece.offset
            with np.errstate(over="ignore"):
                total += piece.weight[:, 0] @ self.shape.value(arguments) - piece.tilt[:, 0] @ arguments
        return total


def gram(design: Floats, weights: Floats) -> Floats:
    """The sum of weight_i a_i a_i', for a column of weights."""
    return (design * weights).T @ design
