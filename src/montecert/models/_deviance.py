"""The negative binomial likelihood, split into that of a perfect fit and a deviance, at any shape."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from montecert.models._likelihoods import assemble, binomial_rows, merge_rows, sum_rows
from montecert.models._ridge_sum import RidgeSum
from montecert.models._ridges import TILE
from montecert.models._stirling import stirling_error
from montecert.rounding import UNIT, Floats

# Past this linear predictor a row's energy is linear to all digits, and below it no mean over a shape overflows.
_STRAIGHT = 400.0


class Deviance:
    """The log likelihood is `saturated` less `halves`, for shapes from 1e-120 to 1e120."""

    def __init__(self, counts: Floats, design: Floats, offset: Floats, copies: Floats | float = 1.0) -> None:
        copies = np.broadcast_to(copies, counts.shape)
        self.design, self.offset, self.totals, self.copies = merge_rows(design, offset, copies * counts, copies)
        # A count of 0 has chance 1 under a perfect fit.
        distinct, places = np.unique(counts[counts > 0], return_inverse=True)
        self.distinct, self.repeats = distinct, np.bincount(places, copies[counts > 0]).astype(np.float64)
        self.poisson = -float(self.repeats @ (np.log(2 * math.pi * distinct) / 2 + stirling_error(distinct)))
        # Stirling's series errs by 1e-11, and the terms that cancel are counts times logs of shapes and counts.
        self.rounding = float(self.repeats @ (3e-11 + 16 * UNIT * distinct * (np.log(distinct + 2) + 60)))

    def _total(self, term: Callable[[Floats, Floats], Floats], shapes: Floats) -> Floats:
        """The sum over the positive counts of a term, at each shape."""
        flat, total = shapes.ravel(), np.zeros(shapes.size)
        step = max(1, TILE // max(1, shapes.size))
        for start in range(0, len(self.distinct), step):
            total += self.repeats[start : start + step] @ term(self.distinct[start : start + step, None], flat)
        return total.reshape(shapes.shape)

    def saturated(self, shapes: Floats) -> Floats:
        """The log likelihood when each mean equals its count. At an infinite shape it is the Poisson one."""
        finite = np.isfinite(shapes)
        gaps, usable = np.zeros(shapes.shape), shapes[finite]
        gaps[finite] = self._total(_saturation, usable) - self.repeats.sum() * stirling_error(usable)
        return self.poisson + gaps

    def halves(self, points: Floats, shapes: Floats) -> Floats:
        """Half the deviance at each column of `points`, for each shape in that column of `shapes`."""
        total, inverses = -self._total(_least, shapes), 1 / shapes
        step = max(32, TILE // max(1, points.shape[1]))
        for start in range(0, len(self.design), step):
            rows = slice(start, start + step)
            predictor = self.design[rows] @ points + self.offset[rows, None]
            if predictor.max(initial=0.0) > _STRAIGHT:
                total += shapes * (self.copies[rows] @ np.maximum(predictor - _STRAIGHT, 0.0))
                np.minimum(predictor, _STRAIGHT, out=predictor)
            total -= self.totals[rows] @ predictor
            means = np.exp(predictor, out=predictor)
            for result, shape, inverse in zip(total, shapes, inverses, strict=True):
                terms = np.log1p(means * inverse)
                result += self.totals[rows] @ terms + shape * (self.copies[rows] @ terms)
        return total

    def at(self, shape: float) -> RidgeSum:
        """exp(-half the deviance) at one shape, which is a binomial likelihood with `shape` failures a row."""
        ridges = assemble(
            binomial_rows(self.totals, shape * self.copies, "logit"), self.design, self.offset - math.log(shape)
        )
        least = self.repeats @ (
            shape * np.log1p(self.distinct / shape) + self.distinct * np.log1p(shape / self.distinct)
        )
        return replace(sum_rows(ridges, float(least), self.totals), constant_rounding=self.rounding)


def _saturation(counts: Floats, shapes: Floats) -> Floats:
    return np.asarray(stirling_error(counts + shapes) - (np.log(counts + shapes) - np.log(shapes)) / 2)


def _least(counts: Floats, shapes: Floats) -> Floats:
    """The least over t of (count + shape) log(1 + exp(t) / shape) - count t."""
    return np.asarray((counts + shapes) * np.log1p(counts / shapes) - counts * np.log(counts))
