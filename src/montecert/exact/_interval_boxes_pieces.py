"""Boxes, each under a roof that is flat or falls and rises exponentially from its centre along every axis."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel, softmax

from montecert.rounding import FUNCTION_ERROR, Floats, Integers, Mask

# A roof that changes by more over one box would lose its mass to cancellation.
_MOST_CLIMB = 1e6


class Ranges(NamedTuple):
    """What intervals prove on each box: the log density's range, and its steepest climb toward either face.

    `climbs` is shaped (boxes, 2, axes), and is infinite where the mean value theorem may not apply.
    At the centre the log density is at most `middle`, and rounding may move it by `noise`.
    """

    floor: Floats
    ceiling: Floats
    climbs: Floats
    middle: Floats
    noise: Floats
    doubtful: Mask


def centres(lower: Floats, upper: Floats) -> Floats:
    """The point that each box's roof is measured from, and that it is cut at."""
    return lower + (upper - lower) / 2


def halves(lower: Floats, upper: Floats, axes: Integers) -> tuple[Floats, Floats]:
    """The ends of every box's first half along its axis, and then of every second half."""
    cut, middle = np.arange(lower.shape[1]) == axes[:, None], centres(lower, upper)
    return np.vstack([lower, np.where(cut, middle, lower)]), np.vstack([np.where(cut, middle, upper), upper])


def _arms(lower: Floats, upper: Floats) -> Floats:
    middle = centres(lower, upper)
    return np.stack([middle - lower, upper - middle], axis=1)


def _log_arm_masses(arms: Floats, slopes: Floats) -> Floats:
    """The log of the integral of exp(slope t) along each arm."""
    rises = arms * slopes
    with np.errstate(divide="ignore"):
        return np.asarray(np.maximum(rises, 0.0) + np.log(arms * exprel(-np.abs(rises))))


def _log_volumes(arms: Floats, slopes: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(_log_arm_masses(arms, slopes), axis=1).sum(axis=1))


class Pieces(NamedTuple):
    """On each box, log density <= height + the sum over axes of slope times distance from the centre.

    `masses` are the logs of the roofs' integrals, and `excesses` a guess at the log of the part that is wasted.
    """

    lower: Floats
    upper: Floats
    climbs: Floats
    middle: Floats
    noise: Floats
    doubtful: Mask
    heights: Floats
    slopes: Floats
    masses: Floats
    excesses: Floats

    @classmethod
    def over(cls, lower: Floats, upper: Floats, ranges: Ranges) -> Self:
        """The lighter of the two roofs on each box."""
        arms, middle = _arms(lower, upper), ranges.middle
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            rises = arms * ranges.climbs
            size = np.abs(rises).sum(axis=(1, 2))
            usable = np.isfinite(size + middle)
            peak = middle + np.maximum(rises.max(axis=1), 0.0).sum(axis=1) + FUNCTION_ERROR * (np.abs(middle) + size)
            flat = np.where(usable, np.minimum(ranges.ceiling, peak), ranges.ceiling)
            flat_masses = flat + np.log(upper - lower).sum(axis=1)
            tilted = usable & (size < _MOST_CLIMB)
            slopes = np.where(tilted[:, None, None], ranges.climbs, 0.0)
            tilted_masses = middle + _log_volumes(arms, slopes)
            tilted &= tilted_masses < flat_masses
            masses = np.where(tilted, tilted_masses, flat_masses)
            # The roof is above the density by about half the gap between its bounds.
            gaps = np.where(tilted, rises.sum(axis=(1, 2)) / 4, (flat - ranges.floor) / 2)
            excesses = masses + np.log(-np.expm1(-np.maximum(gaps, 1e-12)))
        slopes[~tilted] = 0.0
        return cls(lower, upper, *ranges[2:], np.where(tilted, middle, flat), slopes, masses, excesses)

    @property
    def likely(self) -> Floats:
        """A guess at the log of the density's own mass in each box."""
        return np.minimum(self.middle + np.log(self.upper - self.lower).sum(axis=1), self.masses)

    def taken(self, chosen: Integers | Mask) -> Self:
        """Some of the boxes."""
        return self._make(field[chosen] for field in self)

    def joined(self, other: Self) -> Self:
        """These boxes and the others."""
        return self._make(map(np.concatenate, zip(self, other, strict=True)))


class Mixture:
    """The law whose density is proportional to the roofs."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.chances = pieces, softmax(pieces.masses)
        self.cumulative = np.cumsum(self.chances)

    def sample(self, generator: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Points, and the log of the roof above each."""
        pieces = self.pieces
        chosen = np.searchsorted(self.cumulative[:-1], generator.random(count) * self.cumulative[-1], side="right")
        lower, upper, slopes = pieces.lower[chosen], pieces.upper[chosen], pieces.slopes[chosen]
        arms, middle = _arms(lower, upper), centres(lower, upper)
        masses = _log_arm_masses(arms, slopes)
        right = generator.logistic(size=lower.shape) < masses[:, 1] - masses[:, 0]
        arm, slope = (np.where(right, both[:, 1], both[:, 0]) for both in (arms, slopes))
        # The share of the arm between the point and the arm's higher end.
        steepness, uniform = np.maximum(np.abs(arm * slope), 1e-100), generator.random(lower.shape)
        share = -np.log1p(uniform * np.expm1(-steepness)) / steepness
        distance = arm * np.where(slope > 0, 1 - share, share)
        points = np.clip(middle + np.where(right, distance, -distance), lower, upper)
        return points, pieces.heights[chosen] + (slope * np.abs(points - middle)).sum(axis=1)
