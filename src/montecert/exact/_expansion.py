"""Cubic bounds on a ridge sum inside a ball around the origin."""

from dataclasses import dataclass

import numpy as np

from montecert.exact._squeezes import Floor, Screen, Taylor
from montecert.exact._tensors import CubicPolynomial, cubic_tensor, majorant
from montecert.models import Ridge, RidgeSum, gram
from montecert.rounding import FUNCTION_ERROR, Floats, Mask, least_eigenvalue_bound, sum_error

_PIECE = 8192
# Past this reach in a row's own argument, its Taylor polynomial is a poor bound.
_TAYLOR_REACH = 0.5
_CELLS = 4


def cubic_minorant(rows: Ridge, reach: Floats, damping: float) -> tuple[Floats, Floats]:
    """Numbers k and m with F(offset + t) >= tangent + k t^2 / 2 + m t^3 / 6 for |t| <= reach.

    The secant curvature h(t) = 2 (F - tangent) / t^2 has h'' <= max F'''' / 6, so a grid bounds it by a line.
    Damping flattens the lines of far-reaching rows, whose cubic terms would swamp a radial bound.
    """
    shape, offset = rows.shape, rows.offset
    moves = reach * (np.r_[-_CELLS:0, 1 : _CELLS + 1] / _CELLS)
    values, start, slope = shape.value(offset + moves), shape.value(offset), shape.slope(offset)
    sizes = (np.abs(slope) + np.abs(shape.slope(offset + moves))) * (np.abs(offset) + reach)
    sizes += np.abs(values) + np.abs(start)
    secants, middle = (
        2 * (values - start - slope * moves - FUNCTION_ERROR * sizes) / moves**2,
        shape.curvature(offset),
    )
    left, right = secants[:, :1], secants[:, -1:]
    limit = np.maximum(middle - np.minimum(left, right), 0.0)
    incline = np.clip((right - left) / 2, -limit, limit) / (reach * (1 + damping * reach**2))
    gaps = secants - incline * moves
    inner = np.hstack([gaps[:, 1:_CELLS], middle, middle, gaps[:, _CELLS:-1]])
    most = shape.fourth_range(offset + np.minimum(moves, 0.0), offset + np.maximum(moves, 0.0))[1]
    sag = np.maximum(most, 0.0) * (reach / _CELLS) ** 2 / 48
    fitted = (np.minimum(gaps, inner) - sag).min(axis=1, keepdims=True)
    flat = shape.least_curvature(offset - reach, offset + reach)
    return np.where(fitted > flat, fitted, flat), np.where(fitted > flat, 3 * incline, 0.0)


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
        nodes = np.unique(np.linspace(outer.min(), outer.max(), 4))
        # The least eigenvalue is concave in r, so it lies above these chords.
        least = np.interp(outer, nodes, [least_eigenvalue_bound(self.curvature - r * self.majorant) for r in nodes])
        pulls = [np.linalg.norm(self.gradient + r[:, None] ** 2 / 2 * self.drift, axis=1) for r in (inner, outer)]
        rise = least * np.where(least > 0, inner, outer) ** 2 / 2 - outer * np.maximum(*pulls)
        rise -= outer[:, None] ** np.arange(1, 4) @ self.errors
        return np.where((outer <= self.radius) & np.isfinite(rise), rise, -np.inf)


class Expansion:
    """The Taylor terms of a ridge sum at the origin, from which bounds for any radius follow."""

    def __init__(self, target: RidgeSum) -> None:
        self.target = target
        self.dimension = dimension = target.dimension
        self.pieces = [piece for ridge in target.ridges for piece in ridge.pieces(_PIECE)]
        # Sums are taken piece by piece, so their error grows with the size and number of pieces.
        self.rounding = sum_error(_PIECE + len(self.pieces) + dimension**2) + 1000 * FUNCTION_ERROR
        self.gradient, self.hessian, self.cubic = (np.zeros((dimension,) * order) for order in (1, 2, 3))
        self.errors, bend = np.zeros(3), 0.0
        for piece in self.pieces:
            length = piece.lengths
            for total, term in zip((self.gradient, self.hessian, self.cubic), self._terms(piece), strict=True):
                total += term
            second = piece.weight * np.abs(piece.shape.curvature(piece.offset))
            third = second + piece.weight * np.abs(piece.shape.third(piece.offset))
            slope = piece.magnitudes(np.zeros((1, 1)))[1]
            self.errors += [
                FUNCTION_ERROR * float((slope * length).sum())
                + sum_error(_PIECE + len(self.pieces)) * float((np.abs(piece.slope(np.zeros((1, 1)))) * length).sum()),
                self.rounding * float((second * length**2).sum()),
                self.rounding * float((third * length**3).sum()),
            ]
            bend += float((third * length**3).sum())
        # Whether the energy is so nearly quadratic that Taylor's theorem alone serves well.
        self.gentle = bend * dimension < 3

    @staticmethod
    def _terms(piece: Ridge) -> tuple[Floats, Floats, Floats]:
        return (
            piece.slope(np.zeros((1, 1)))[:, 0] @ piece.design,
            gram(piece.design, piece.weight * piece.shape.curvature(piece.offset)),
            cubic_tensor(piece.design, piece.weight * piece.shape.third(piece.offset)),
        )

    def _minorant(self, radius: float, damping: float) -> tuple[Floats, Floats, Floats]:
        """The second and third terms of a cubic that lies below the energy inside the radius, and its errors."""
        curvature, cubic, errors = self.hessian.copy(), self.cubic.copy(), self.errors.copy()
        for piece in self.pieces:
            length = piece.lengths
            reach = radius * length * (1 + self.rounding)
            least = piece.shape.fourth_range(piece.offset - reach, piece.offset + reach)[0]
            change = np.minimum(least, 0.0) * reach**2 / 12
            wide: Mask = ((reach > _TAYLOR_REACH) | ~np.isfinite(least))[:, 0]
            if wide.any():
                rows = piece[wide]
                second, third = cubic_minorant(rows, reach[wide], damping)
                change[wide] = second - rows.shape.curvature(rows.offset)
                extra = rows.weight * (third - rows.shape.third(rows.offset))
                cubic += cubic_tensor(rows.design, extra)
                errors[2] += self.rounding * float((np.abs(extra) * length[wide] ** 3).sum())
            curvature += gram(piece.design, piece.weight * change)
            errors[1] += self.rounding * float((piece.weight * np.abs(change) * length**2).sum())
        return curvature, cubic, errors

    def radial_bound(self, radius: float, damping: float) -> RadialBound:
        """A lower bound that holds inside the radius, and depends on |u| alone."""
        curvature, cubic, errors = self._minorant(radius, damping)
        drift = np.einsum("iik->k", cubic) / (self.dimension + 2)
        trace = np.eye(self.dimension)[:, :, None] * drift
        traceless = (cubic - trace - trace.transpose(0, 2, 1) - trace.transpose(2, 1, 0)) / 3
        return RadialBound(radius, self.gradient, curvature, drift, majorant(traceless), errors)

    def floor(self, radius: float) -> Floor:
        """A lower bound that holds inside the radius, and reads no data."""
        curvature, cubic, errors = self._minorant(radius, 0.0)
        return Floor(radius, CubicPolynomial(self.gradient, curvature, cubic), 2 * errors)

    def taylor(self, radius: float) -> Taylor:
        """Two-sided bounds that hold inside the radius."""
        dimension = self.dimension
        taylor = [self.gradient.copy(), self.hessian.copy(), self.cubic.copy()]
        quartics = [np.zeros((dimension, dimension)), np.zeros((dimension, dimension))]
        awkward = []
        for piece in self.pieces:
            length = piece.lengths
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
        screen = Screen(RidgeSum(tuple(awkward), 0.0, dimension))
        return Taylor(radius, CubicPolynomial(*taylor), 2 * self.errors, quartics[0], quartics[1], screen)
