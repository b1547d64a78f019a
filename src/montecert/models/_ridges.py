"""Targets whose energy is a sum of one-dimensional terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models._shapes import Shape, Square
from montecert.rounding import MOST_ROUNDING, UNIT, Floats, Integers, Mask, sum_error, triangular_factor

# Elements in a working array that still fits a core's cache beside its companions.
_TILE = 2**15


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

    def __getitem__(self, rows: slice | Integers | Mask) -> "Ridge":
        return Ridge(self.shape, self.design[rows], self.offset[rows], self.weight[rows], self.tilt[rows])

    @cached_property
    def lengths(self) -> Floats:
        """Each row's |a_i|, as a column."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.design, self.design)))[:, None]

    def pieces(self, size: int) -> Iterator["Ridge"]:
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
        for piece in self.pieces(max(32, _TILE // max(1, points.shape[1]))):
            arguments = piece.design @ points
            arguments += piece.offset
            with np.errstate(over="ignore"):
                total += piece.weight[:, 0] @ self.shape.value(arguments) - piece.tilt[:, 0] @ arguments
        return total


def gram(design: Floats, weights: Floats) -> Floats:
    """The sum of weight_i a_i a_i', for a column of weights."""
    return (design * weights).T @ design


@dataclass(frozen=True)
class RidgeSum:
    """The density exp(log_constant - sum of all rows), whose integral is the model's evidence."""

    ridges: tuple[Ridge, ...]
    log_constant: float
    dimension: int
    # A bound on the rounding of `log_constant`, whose terms can cancel.
    constant_rounding: float = 0.0

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(map(len, self.ridges))

    @property
    def log_concave(self) -> bool:
        """Whether every row is convex."""
        return all(ridge.shape.convex for ridge in self.ridges)

    def energy(self, points: Floats) -> Floats:
        """The sum of all rows at each column of `points`."""
        return sum((ridge.energy(points) for ridge in self.ridges), np.zeros(points.shape[1]))

    @cached_property
    def origin_energy(self) -> float:
        """The sum of all rows at 0."""
        return float(self.energy(np.zeros((self.dimension, 1)))[0])

    def energy_rounding(self, most: float = MOST_ROUNDING) -> float:
        """An allowance for the rounding of `energy` near the origin. Too large a one refuses the model."""
        pieces = (piece for ridge in self.ridges for piece in ridge.pieces(_TILE))
        rounding = 16 * UNIT * sum(float(piece.magnitudes(np.zeros((1, 1)))[0].sum()) for piece in pieces)
        if not rounding < most:
            raise NoExactRouteError("the counts, or their distance from the model, are too large for float64")
        return rounding

    def dispersion(self, point: Floats) -> float:
        """The rows' squared slopes over their curvatures: about 1 at the mode, if they scatter as a likelihood says."""
        rows = [ridge.stand_in(ridge.design @ point[:, None]) for ridge in self.ridges]
        return sum(float((row[1] ** 2).sum()) for row in rows) / sum(float(row[2].sum()) for row in rows)

    def convex_part(self) -> "RidgeSum":
        """The same without its non-convex rows. Those are never negative, so this density is larger."""
        return replace(self, ridges=tuple(ridge for ridge in self.ridges if ridge.shape.convex))

    def without_kinks(self, point: Floats) -> tuple["RidgeSum", "RidgeSum"]:
        """Split the energy into a smooth part, where each kink becomes a line, and a rest that is never negative."""
        smooth, rest = [ridge for ridge in self.ridges if ridge.shape.smooth], []
        for ridge in (ridge for ridge in self.ridges if not ridge.shape.smooth):
            slope = ridge.stand_in(ridge.design @ point[:, None])[1]
            smooth.append(replace(ridge, shape=Square(), weight=0 * ridge.weight, tilt=-slope))
            rest.append(replace(ridge, tilt=ridge.tilt + slope))
        return replace(self, ridges=tuple(smooth)), replace(self, ridges=tuple(rest), log_constant=0.0)

    def along(self, centre: Floats, basis: Floats) -> "RidgeSum":
        """The same function, of u, where x = centre + basis u."""
        ridges = tuple(
            replace(ridge, design=ridge.design @ basis, offset=ridge.offset + ridge.design @ centre[:, None])
            for ridge in self.ridges
        )
        return replace(self, ridges=ridges, dimension=basis.shape[1])

    def moved(self, centre: Floats, basis: Floats) -> "RidgeSum":
        """The density of u, where x = centre + basis u."""
        return replace(self.along(centre, basis), log_constant=self.log_constant + float(np.linalg.slogdet(basis)[1]))

    def check_move(self, centre: Floats, basis: Floats) -> None:
        """Refuse a move whose rounding would shift some row by a visible part of its posterior spread."""
        size = np.abs(centre) + 10 * np.abs(basis).sum(axis=1)
        for piece in (piece for ridge in self.ridges for piece in ridge.pieces(_TILE)):
            error = sum_error(self.dimension) * (np.abs(piece.design) @ size)
            if not (error <= 1e-5 * np.linalg.norm(piece.design @ basis, axis=1)).all():
                raise NoExactRouteError(
                    "the predictors are too nearly collinear, or too far from zero, for float64; "
                    "centre them or narrow their priors"
                )

    def whitening(self, weights: Sequence[Floats]) -> Floats:
        """A basis in which the sum of weight_i a_i a_i' is the identity."""
        blocks = (ridge.design * np.sqrt(weight) for ridge, weight in zip(self.ridges, weights, strict=True))
        triangle = triangular_factor(blocks, self.dimension)
        if not (np.abs(np.diag(triangle)) > 1e-13 * np.linalg.norm(triangle, axis=0)).all():
            raise NoExactRouteError(
                "the data leave some coefficients undetermined, and their priors are too wide to help"
            )
        return np.asarray(np.linalg.inv(triangle), dtype=np.float64)

    def quadratic(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Value, gradient and Hessian of the smooth convex likeness of the energy."""
        total, gradient, hessian = 0.0, np.zeros(self.dimension), np.zeros((self.dimension, self.dimension))
        with np.errstate(over="ignore", invalid="ignore"):
            for ridge in self.ridges:
                value, slope, curvature = ridge.stand_in(ridge.design @ point[:, None])
                total += float(value.sum())
                gradient += slope[:, 0] @ ridge.design
                hessian += gram(ridge.design, curvature)
        return total, gradient, hessian

    def newton_steps(self, start: Floats) -> Iterator[tuple[Floats, Floats, float]]:
        """Damped Newton iterates: each point, the full step from it, and the fall that the step promises."""
        point = start
        value, gradient, hessian = self.quadratic(point)
        for _ in range(200):
            if not np.isfinite(hessian).all():
                return
            scale = np.sqrt(np.diag(hessian)) + 1e-150
            scaled = hessian / np.outer(scale, scale) + 1e-14 * np.eye(self.dimension)
            step = -np.linalg.solve(scaled, gradient / scale) / scale
            fall = -float(step @ gradient)
            yield point, step, fall
            for length in 0.5 ** np.arange(100):
                trial = self.quadratic(point + length * step)
                if trial[0] <= value - 1e-4 * length * fall + 1e-13 * abs(value):
                    break
            else:
                return
            point = point + length * step
            value, gradient, hessian = trial

    def mode(self, start: Floats, tolerance: float = 1e-6) -> Floats:
        """A point near the mode. No proof needs it to be exact."""
        for point, step, fall in self.newton_steps(start):
            start = point
            if fall < tolerance:
                return point + step
        return start

    def first_guess(self) -> tuple[Floats, Floats]:
        """A centre and a basis from least squares on every row's argument, where no row overflows."""
        basis = self.whitening([ridge.weight for ridge in self.ridges])
        pull = sum((ridge.weight * ridge.offset)[:, 0] @ ridge.design for ridge in self.ridges)
        return -basis @ (pull @ basis), basis

    def laplace(self) -> tuple[Floats, Floats]:
        """A centre near the mode, and a basis in which the Hessian there is near the identity."""
        centre, basis = self.first_guess()
        centre = centre + basis @ self.moved(centre, basis).mode(np.zeros(self.dimension))
        with np.errstate(over="ignore"):
            weights = [ridge.stand_in(ridge.design @ centre[:, None])[2] for ridge in self.ridges]
        return centre, self.whitening(weights)
