"""Cubic bounds on a ridge sum inside a ball around the origin."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from montecert.models import Ridge, RidgeSum, gram
from montecert.rounding import FUNCTION_ERROR, Floats, Mask, least_eigenvalue_bound, sum_error

_PIECE = 8192
# Past this reach in a row's own argument, its Taylor polynomial is a worse bound than its least curvature.
_TAYLOR_REACH = 1.5


def _cubic_tensor(design: Floats, weights: Floats) -> Floats:
    """The sum of weight_i a_i a_i a_i, built from the entries that symmetry does not repeat."""
    dimension = design.shape[1]
    tensor = np.zeros((dimension,) * 3)
    columns = np.ascontiguousarray(design.T)
    for first in range(dimension if len(design) else 0):
        rest = columns[first:]
        face = (rest * (weights[:, 0] * columns[first])) @ rest.T
        tensor[first, first:, first:] = tensor[first:, first, first:] = tensor[first:, first:, first] = face
    return tensor


def _majorant(tensor: Floats) -> Floats:
    """A matrix B with |S(u, u, u)| <= |u| u'Bu, proved by checking sum_k S_k B^-1 S_k <= B."""
    dimension = len(tensor)
    identity, size = np.eye(dimension), float(np.linalg.norm(tensor))
    if size < 1e-12:
        return size * identity
    unit = tensor / size

    def image(matrix: Floats) -> Floats:
        return np.tensordot(unit @ np.linalg.inv(matrix), unit, axes=([0, 2], [0, 1]))

    matrix = identity / dimension
    for _ in range(8):
        matrix = (matrix + image(matrix)) / 2 + 1e-4 * identity
    root = np.linalg.inv(np.linalg.cholesky(matrix))
    matrix = matrix * math.sqrt(np.linalg.eigvalsh(root @ image(matrix) @ root.T)[-1]) + 1e-3 * identity
    rounding = sum_error(dimension**2) * dimension * 1e6
    # The Frobenius norm is a cruder bound that needs no check.
    return size * (matrix if least_eigenvalue_bound(matrix - image(matrix)) > rounding else 1.001 * identity)


@dataclass(frozen=True)
class RadialBound:
    """For |u| = r <= radius, the energy rises by at least

    r^2 least_eigenvalue(curvature - r majorant) / 2 - r |gradient + r^2 drift / 2| - errors . (r, r^2, r^3).
    """

    radius: float
    gradient: Floats
    curvature: Floats
    drift: Floats
    majorant: Floats
    errors: Floats

    def on_shells(self, inner: Floats, outer: Floats) -> Floats:
        """The bound over each shell inner <= |u| <= outer; minus infinity past the radius."""
        nodes = np.linspace(0, self.radius, 7)
        # The least eigenvalue is concave in r, so it lies above these chords.
        least = np.interp(
            outer, nodes, [least_eigenvalue_bound(self.curvature - r * self.majorant) for r in nodes]
        )
        pulls = [
            np.linalg.norm(self.gradient + r[:, None] ** 2 / 2 * self.drift, axis=1) for r in (inner, outer)
        ]
        rise = least * np.where(least > 0, inner, outer) ** 2 / 2 - outer * np.maximum(*pulls)
        rise -= outer[:, None] ** np.arange(1, 4) @ self.errors
        return np.where((outer <= self.radius) & np.isfinite(rise), rise, -np.inf)


@dataclass(frozen=True)
class Squeeze:
    """Two-sided bounds on the rise in energy for |u| <= radius, which read only the `awkward` rows."""

    radius: float
    gradient: Floats
    hessian: Floats
    cubic: Floats
    least_quartic: Floats
    most_quartic: Floats
    errors: Floats
    awkward: RidgeSum

    def bounds(self, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
        """Bounds at each column of `points`; infinite past the radius."""
        dimension = len(points)
        pairs = (self.cubic.reshape(-1, dimension) @ points).reshape(dimension, dimension, -1)
        inner = (
            self.hessian @ points / 2 + np.einsum("ijk,jk->ik", pairs, points) / 6 + self.gradient[:, None]
        )
        rise = np.einsum("ik,ik->k", inner, points)
        rise += self.awkward.energy(points) - self.awkward.energy(np.zeros((dimension, 1)))
        slack = radii * (self.errors[0] + radii * (self.errors[1] + radii * self.errors[2]))
        slack[radii > self.radius] = np.inf
        least, most = (
            np.einsum("ik,ik->k", quartic @ points, points) * radii**2 / 24
            for quartic in (self.least_quartic, self.most_quartic)
        )
        return rise + least - slack, rise + most + slack


class Expansion:
    """The Taylor terms of a ridge sum at the origin, from which bounds for any radius follow."""

    def __init__(self, target: RidgeSum) -> None:
        self.dimension = dimension = target.dimension
        self.pieces = [piece for ridge in target.ridges for piece in ridge.pieces(_PIECE)]
        self.lengths = [
            np.sqrt(np.einsum("ij,ij->i", piece.design, piece.design))[:, None] for piece in self.pieces
        ]
        # Sums are taken piece by piece, so their error grows with the size and number of pieces.
        self.rounding = sum_error(_PIECE + len(self.pieces) + dimension**2) + 1000 * FUNCTION_ERROR
        self.gradient, self.hessian, self.cubic = (np.zeros((dimension,) * order) for order in (1, 2, 3))
        self.errors = np.zeros(3)
        for piece, length in zip(self.pieces, self.lengths, strict=True):
            for total, term in zip(
                (self.gradient, self.hessian, self.cubic), self._terms(piece), strict=True
            ):
                total += term
            second = piece.weight * np.abs(piece.shape.curvature(piece.offset))
            third = second + piece.weight * np.abs(piece.shape.third(piece.offset))
            slope = piece.magnitudes(np.zeros((1, 1)))[1]
            self.errors += [
                FUNCTION_ERROR * float((slope * length).sum())
                + sum_error(_PIECE + len(self.pieces))
                * float((np.abs(piece.slope(np.zeros((1, 1)))) * length).sum()),
                self.rounding * float((second * length**2).sum()),
                self.rounding * float((third * length**3).sum()),
            ]

    @staticmethod
    def _terms(piece: Ridge) -> tuple[Floats, Floats, Floats]:
        return (
            piece.slope(np.zeros((1, 1)))[:, 0] @ piece.design,
            gram(piece.design, piece.weight * piece.shape.curvature(piece.offset)),
            _cubic_tensor(piece.design, piece.weight * piece.shape.third(piece.offset)),
        )

    @staticmethod
    def _secant_curvature(piece: Ridge, reach: Floats) -> Floats:
        """A number k with F(s + t) >= tangent + k t^2 / 2 for |t| <= reach, by Taylor's integral remainder."""
        total = np.zeros_like(reach)
        for near, far in pairwise(np.linspace(0, 1, 13) ** 2):
            share = (1 - near) ** 2 - (1 - far) ** 2
            total += share * piece.shape.least_curvature(
                piece.offset - far * reach, piece.offset + far * reach
            )
        return total

    def radial_bound(self, radius: float) -> RadialBound:
        """A lower bound that holds inside the radius."""
        dimension = self.dimension
        curvature, cubic, errors = self.hessian.copy(), self.cubic.copy(), self.errors.copy()
        for piece, length in zip(self.pieces, self.lengths, strict=True):
            reach = radius * length * (1 + self.rounding)
            least = piece.shape.fourth_range(piece.offset - reach, piece.offset + reach)[0]
            change = np.minimum(least, 0.0) * reach**2 / 12
            wide: Mask = ((reach > _TAYLOR_REACH) | ~np.isfinite(least))[:, 0]
            if wide.any():
                rows = piece[wide]
                change[wide] = self._secant_curvature(rows, reach[wide]) - rows.shape.curvature(rows.offset)
                cubic -= self._terms(rows)[2]
            curvature += gram(piece.design, piece.weight * change)
            errors[1] += self.rounding * float((piece.weight * np.abs(change) * length**2).sum())
        cubic /= 3
        drift = 3 * np.einsum("iik->k", cubic) / (dimension + 2)
        trace = np.eye(dimension)[:, :, None] * drift / 3
        traceless = cubic - trace - trace.transpose(0, 2, 1) - trace.transpose(2, 1, 0)
        return RadialBound(radius, self.gradient, curvature, drift, _majorant(traceless), errors)

    def squeeze(self, radius: float) -> Squeeze:
        """Two-sided bounds that hold inside the radius."""
        dimension = self.dimension
        taylor = [self.gradient.copy(), self.hessian.copy(), self.cubic.copy()]
        quartics = [np.zeros((dimension, dimension)), np.zeros((dimension, dimension))]
        awkward = []
        for piece, length in zip(self.pieces, self.lengths, strict=True):
            reach = radius * length * (1 + self.rounding)
            least, most = piece.shape.fourth_range(piece.offset - reach, piece.offset + reach)
            limits = [np.minimum(least, 0.0), np.maximum(most, 0.0)]
            # A row that would blur the bounds by itself is cheaper to evaluate.
            blurs: Mask = ~(piece.weight * (limits[1] - limits[0]) * length**4 * dimension < 0.01)[:, 0]
            if blurs.any():
                awkward.append(piece[blurs])
                for total, term in zip(taylor, self._terms(piece[blurs]), strict=True):
                    total -= term
            for quartic, limit in zip(quartics, limits, strict=True):
                limit[blurs] = 0.0
                quartic += gram(piece.design, 1.001 * piece.weight * limit * length**2)
        rows = RidgeSum(tuple(awkward), 0.0, dimension)
        return Squeeze(
            radius, taylor[0], taylor[1], taylor[2], quartics[0], quartics[1], 2 * self.errors, rows
        )
