"""The kernel Stein discrepancy (Gorham and Mackey, 2017), and what exact draws would score."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from montecert.arrays import reals
from montecert.certificate import Certificate, Hypothesis, Status
from montecert.errors import InputError
from montecert.options import fraction
from montecert.pools import cores
from montecert.rounding import Floats

__all__ = ["KernelDiscrepancy", "kernel_discrepancy"]

_BATCHES, _FLIPS = 40, 19_999
# Three tiles of this shape fit a core's cache.
_ROWS, _COLUMNS = 96, 384
_BLAS = ThreadpoolController().select(user_api="blas")


@cache
def _signs() -> Floats:
    return np.random.default_rng(0).choice(np.array([-1.0, 1.0]), (_FLIPS, _BATCHES))


@dataclass(frozen=True, eq=False)
class KernelDiscrepancy:
    """A diagnostic of draws against a score. It bounds no distance, and does not see a missed mode.

    The draws are cut into consecutive batches, which are nearly independent if they outlast the autocorrelation.
    """

    # What exact, independent draws would score, as a root mean square.
    independent: float
    # The weighted kernel, summed over each pair of batches, and each batch's weight.
    _sums: Floats = field(repr=False)
    _weights: Floats = field(repr=False)

    @property
    def value(self) -> float:
        """The discrepancy."""
        return math.sqrt(max(float(self._sums.sum()), 0.0))

    @cached_property
    def _centred(self) -> Floats:
        """The sums with the discrepancy itself taken out, which leaves the noise."""
        count = len(self._weights)
        centring = np.eye(count) - self._weights[:, None]
        return np.asarray(centring @ self._sums @ centring.T * count / max(count - 1, 1))

    @property
    def expected(self) -> float:
        """What exact draws with the same autocorrelation would score."""
        return math.sqrt(max(float(np.trace(self._centred)), 0.0))

    @cached_property
    def _inflation(self) -> float:
        """How many times the variance of a sum over pairs of batches grows, because neighbours are correlated."""
        count = len(self._weights)
        near = np.abs(np.arange(count) - np.arange(count)[:, None]) <= 1
        if count < _BATCHES or not (apart := self._sums * ~near).any():
            return 1.0
        means = apart.sum(axis=1) / (~near).sum(axis=1)
        noise = (apart - means - means[:, None] + means.mean()) * ~near / np.abs(apart).max()
        ratio = np.vdot(noise, near @ noise @ near) / (np.vdot(noise, noise) + 1e-20)
        # Centring takes a share from each of the three batches in a window.
        return max(1.0, float(ratio) * ((count - 1) / (count - 3)) ** 2)

    def _flipped(self, sums: Floats) -> Floats:
        """The wild bootstrap. The inflation is a rough estimate, so it is applied in full where its root is due."""
        signs = _signs()[:, : len(sums)]
        return np.asarray(self._inflation * np.vecdot(signs @ sums, signs))

    @cached_property
    def p_value(self) -> float:
        """Roughly the chance that draws of the target score as badly, by flipping the signs of batches."""
        # Neighbouring batches share their edges, so only the others have a mean of 0.
        apart = np.triu(self._sums, 2)
        worse = self._flipped(apart) >= apart.sum() - 1e-12 * np.abs(apart).sum()
        return (1 + int(worse.sum())) / (1 + _FLIPS)

    def certificate(self, confidence: float = 0.95) -> Certificate:
        """An interval for the discrepancy of the law that the draws come from, which is 0 for the target."""
        radius = math.sqrt(max(float(np.quantile(self._flipped(self._centred), fraction(confidence, "confidence"))), 0))
        return Certificate(
            "kernel_stein_discrepancy",
            max(self.value - radius, 0.0),
            self.value + radius if len(self._weights) == _BATCHES else math.inf,
            confidence,
            "the triangle inequality for the Stein kernel's norm, with a wild bootstrap of batches",
            (Hypothesis("batches of draws have normal means, and only neighbours are correlated", Status.APPROXIMATE),),
        )


def _numbers(given: ArrayLike, role: str) -> Floats:
    array = reals(given, role).astype(np.float64)
    if not (np.abs(array) < 1e100).all():
        raise InputError(f"{role} must be finite, and below 1e100 in size.")
    return array


def _batch_sums(points: Floats, scores: Floats, weights: Floats, edges: list[int]) -> Floats:
    """With q = 3 / (1 + |x - y|^2), the kernel is sqrt(q / 27) (3 s.t + q (d - 3 + (s - t).(x - y) + q))."""
    count, size = points.shape
    squares, inner, ones = np.vecdot(points, points), np.vecdot(points, scores), np.ones(count)
    # Each of the three parts is a matrix product.
    lefts = np.c_[points, 1 + squares, ones], np.c_[points, scores, inner + size - 3, ones], 3 * scores
    rights = np.c_[-2 * points, ones, squares], np.c_[-scores, -points, ones, inner], scores
    factors = [(left, np.ascontiguousarray(right.T)) for left, right in zip(lefts, rights, strict=True)]
    batches = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    # Far from the centre, rounding could make a distance negative.
    clamped = squares.max() > 1e8

    def strip(start: int) -> Floats:
        rows = slice(start, min(start + _ROWS, count))
        height, memory = rows.stop - start, np.empty((3, _ROWS * _COLUMNS))
        first, last = batches[start], batches[rows.stop - 1]
        members = (batches[rows] == np.arange(first, last + 1)[:, None]) * weights[rows]
        totals = np.zeros((len(members), count))
        for column in range(start, count, _COLUMNS):
            columns = slice(column, min(column + _COLUMNS, count))
            near, kernel, aligned = tiles = memory[:, : height * (columns.stop - column)].reshape(3, height, -1)
            for (left, right), tile in zip(factors, tiles, strict=True):
                np.matmul(left[rows], right[:, columns], out=tile)
            np.divide(3.0, np.maximum(near, 1.0, out=near) if clamped else near, out=near)
            kernel += near
            kernel *= near
            kernel += aligned
            kernel *= np.sqrt(near, out=near)
            np.matmul(members, kernel, out=totals[:, columns])
        # The sums are added to their transpose, which would count this square twice.
        totals[:, rows] /= 2
        sums = np.zeros((len(edges) - 1,) * 2)
        sums[first : last + 1] = np.add.reduceat(totals * weights, edges[:-1], axis=1)
        return sums

    with _BLAS.limit(limits=1), ThreadPoolExecutor(cores()) as pool:
        half = sum(pool.map(strip, range(0, count, _ROWS)), np.zeros(1))
    return np.asarray((half + half.T) / math.sqrt(27))


def kernel_discrepancy(points: ArrayLike, scores: ArrayLike, *, weights: ArrayLike | None = None) -> KernelDiscrepancy:
    """The kernel Stein discrepancy of draws, for the kernel (1 + |x - y|^2)^(-1/2). Memory is linear in the draws.

    Args:
        points: The draws, shaped (n, d) or (n,), one whole chain after another. The target must be smooth on all of
            space, and is best scaled to a spread near 1: use `points @ A.T` with `scores @ inv(A)`.
        scores: The gradient of the target's log density at each point.
        weights: A weight for each point, in any unit. They are equal by default.
    """
    points, scores = _numbers(points, "points"), _numbers(scores, "scores")
    if points.shape != scores.shape or points.ndim not in (1, 2) or not points.size:
        raise InputError(f"points and scores must share a shape (n, d) or (n,), not {points.shape} and {scores.shape}.")
    count = len(points)
    weights = np.ones(count) if weights is None else _numbers(weights, "weights")
    if weights.shape != (count,) or weights.min() < 0 or not weights.any():
        raise InputError(f"weights must be {count} numbers, none negative and not all zero.")
    points, scores, weights = points.reshape(count, -1), scores.reshape(count, -1), weights / weights.sum()
    edges = np.linspace(0, count, min(count, _BATCHES) + 1).round().astype(int).tolist()
    return KernelDiscrepancy(
        math.sqrt(weights**2 @ (points.shape[1] + np.vecdot(scores, scores))),
        _batch_sums(points - np.median(points, axis=0), scores, weights, edges),
        np.array([weights[start:stop].sum() for start, stop in pairwise(edges)]),
    )
