"""Targets whose energy is a sum of one-dimensional terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.models._ridges import TILE, Ridge
from montecert.models._shapes import Square
from montecert.rounding import MOST_ROUNDING, UNIT, Floats, sum_error, triangular_factor


def inverse_factor(triangle: Floats, lengths: Floats) -> Floats:
    """The inverse of a triangular factor of columns with these lengths, unless rounding has made it meaningless."""
    if not (np.abs(np.diag(triangle)) > 1e-13 * lengths).all():
        raise NoExactRouteError("the data leave some coefficients undetermined, and their priors are too wide to help")
    return np.asarray(np.linalg.inv(triangle), dtype=np.float64)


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
        pieces = (piece for ridge in self.ridges for piece in ridge.pieces(TILE))
        rounding = 16 * UNIT * sum(float(piece.magnitudes(np.zeros((1, 1)))[0].sum()) for piece in pieces)
        if not rounding < most:
            raise NoExactRouteError("the counts, or their distance from the model, are too large for float64")
        return rounding

    def dispersion(self, point: Floats) -> float:
        """The rows' squared slopes over their curvatures: about 1 at the mode, if they scatter as a likelihood says."""
        rows = [ridge.stand_in(ridge.design @ point[:, None]) for ridge in self.ridges]
        return sum(float((row[1] ** 2).sum()) for row in rows) / sum(float(row[2].sum()) for row in rows)

    def times(self, other: RidgeSum) -> Self:
        """The product of the two densities."""
        return replace(self, ridges=self.ridges + other.ridges, log_constant=self.log_constant + other.log_constant)

    def convex_part(self) -> Self:
        """The same without its non-convex rows. Those are never negative, so this density is larger."""
        return replace(self, ridges=tuple(ridge for ridge in self.ridges if ridge.shape.convex))

    def without_kinks(self, point: Floats) -> tuple[RidgeSum, RidgeSum]:
        """Split the energy into a smooth part, where each kink becomes a line, and a rest that is never negative."""
        smooth, rest = [ridge for ridge in self.ridges if ridge.shape.smooth], []
        for ridge in (ridge for ridge in self.ridges if not ridge.shape.smooth):
            slope = ridge.stand_in(ridge.design @ point[:, None])[1]
            smooth.append(replace(ridge, shape=Square(), weight=0 * ridge.weight, tilt=-slope))
            rest.append(replace(ridge, tilt=ridge.tilt + slope))
        return replace(self, ridges=tuple(smooth)), replace(self, ridges=tuple(rest), log_constant=0.0)

    def along(self, centre: Floats, basis: Floats) -> Self:
        """The same function, of u, where x = centre + basis u."""
        return replace(self, ridges=tuple(one.along(centre, basis) for one in self.ridges), dimension=basis.shape[1])

    def moved(self, centre: Floats, basis: Floats) -> Self:
        """The density of u, where x = centre + basis u."""
        ridges = tuple(ridge.along(centre, basis) for ridge in self.ridges)
        return replace(self, ridges=ridges, log_constant=self.log_constant + self.log_volume(basis))

    def log_volume(self, basis: Floats) -> float:
        """The log determinant of a basis."""
        return float(np.linalg.slogdet(basis)[1])

    def carry(self, basis: Floats, points: Floats) -> Floats:
        """The basis times a point, or times each column of `points`."""
        return basis @ points

    def compose(self, outer: Floats, inner: Floats) -> Floats:
        """The product of two bases."""
        return outer @ inner

    def check_move(self, centre: Floats, basis: Floats) -> None:
        """Refuse a move whose rounding would shift some row by a visible part of its posterior spread."""
        size = (np.abs(centre) + 10 * np.abs(basis).sum(axis=1))[:, None]
        for piece in (piece for ridge in self.ridges for piece in ridge.pieces(TILE)):
            error = sum_error(self.dimension) * piece.with_entries(np.abs).moves(size)
            if not (error <= 1e-5 * piece.along(centre, basis).lengths).all():
                raise NoExactRouteError(
                    "the predictors are too nearly collinear, or too far from zero, for float64; "
                    "centre them or narrow their priors"
                )

    def whitening(self, weights: Sequence[Floats]) -> Floats:
        """A basis in which the sum of weight_i a_i a_i' is the identity."""
        blocks = (ridge.design * np.sqrt(weight) for ridge, weight in zip(self.ridges, weights, strict=True))
        triangle = triangular_factor(blocks, self.dimension)
        return inverse_factor(triangle, np.linalg.norm(triangle, axis=0))

    def gram(self, weights: Sequence[Floats]) -> Floats:
        """The sum of weight_i a_i a_i'."""
        grams = [ridge.gram(weight) for ridge, weight in zip(self.ridges, weights, strict=True)]
        return sum(grams[1:], grams[0]) if grams else np.zeros((self.dimension, self.dimension))

    def distance_from_identity(self, weights: Sequence[Floats]) -> float:
        """The Frobenius norm of that sum less the identity."""
        return float(np.linalg.norm(self.gram(weights) - np.eye(self.dimension)))

    def variances(self, weights: Sequence[Floats]) -> list[Floats]:
        """Roughly each row's variance under the normal law whose precision is that sum."""
        total = self.gram(weights)
        inverse = np.linalg.inv(total + 1e-14 * np.trace(total) * np.eye(self.dimension))
        return [((ridge.design @ inverse) * ridge.design).sum(axis=1, keepdims=True) for ridge in self.ridges]

    def solve(self, hessian: Floats, gradient: Floats) -> Floats:
        """The inverse of a Hessian, slightly damped, times a gradient."""
        scale = np.sqrt(np.diag(hessian)) + 1e-150
        scaled = hessian / np.outer(scale, scale) + 1e-14 * np.eye(len(hessian))
        return np.asarray(np.linalg.solve(scaled, gradient / scale) / scale)

    def quadratic(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Value, gradient and Hessian of the smooth convex likeness of the energy."""
        total, gradient, curvatures = 0.0, np.zeros(self.dimension), []
        with np.errstate(over="ignore", invalid="ignore"):
            for ridge in self.ridges:
                value, slope, curvature = ridge.stand_in(ridge.moves(point[:, None]))
                total += float(value.sum())
                gradient += ridge.pull(slope)
                curvatures.append(curvature)
            return total, gradient, self.gram(curvatures)

    def newton_steps(self, start: Floats) -> Iterator[tuple[Floats, Floats, float]]:
        """Damped Newton iterates: each point, the full step from it, and the fall that the step promises."""
        point = start
        value, gradient, hessian = self.quadratic(point)
        for _ in range(200):
            if not np.isfinite(hessian).all():
                return
            step = -self.solve(hessian, gradient)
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

    def laplace(self, start: tuple[Floats, Floats] | None = None) -> tuple[Floats, Floats]:
        """A centre near the mode, and a basis in which the Hessian there is near the identity."""
        centre, basis = start or self.first_guess()
        centre = centre + self.carry(basis, self.moved(centre, basis).mode(np.zeros(self.dimension)))
        with np.errstate(over="ignore"):
            weights = [ridge.stand_in(ridge.moves(centre[:, None]))[2] for ridge in self.ridges]
        return centre, self.whitening(weights)
