"""Boxes, each under a roof that is flat or falls and rises exponentially from its centre along every axis."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, exprel, softmax

from montecert.rounding import FUNCTION_ERROR, Floats, Integers, Mask

# A roof that changes by more over one box would lose its mass to cancellation.
_MOST_CLIMB = 1e6
# Centres are a little off the middle, where a jump or an edge of the support would often pass exactly.
_SHARES = 0.5 + 1e-4 * np.sqrt([2.0, 3.0, 5.0, 7.0])


class Ranges(NamedTuple):
    """What intervals prove on each box: the log density's range, and its steepest climb toward either face.

    `climbs` is shaped (boxes, 2, axes), and is infinite where the mean value theorem may not apply.
    They start from `middle` at the centre, which rounding may have moved by `noise`.
    """

    floor: Floats
    ceiling: Floats
    climbs: Floats
    middle: Floats
    noise: Floats
    doubtful: Mask


def centres(lower: Floats, upper: Floats) -> Floats:
    """The point that each box's roof is measured from."""
    return lower + (upper - lower) * _SHARES[: lower.shape[1]]


def halves(lower: Floats, upper: Floats, axes: Integers) -> tuple[Floats, Floats]:
    """The ends of every box's first half along its axis, and then of every second half."""
    cut, middle = np.arange(lower.shape[1]) == axes[:, None], lower + (upper - lower) / 2
    return np.vstack([lower, np.where(cut, middle, lower)]), np.vstack([np.where(cut, middle, upper), upper])


def _arms(lower: Floats, upper: Floats) -> Floats:
    middle = centres(lower, upper)
    return np.stack([middle - lower, upper - middle], axis=1)


def _log_arm_masses(arms: Floats, slopes: Floats) -> Floats:
    """The log of the integral of exp(slope t) along each arm."""
    rises = arms * slopes
    return np.asarray(np.maximum(rises, 0.0) + np.log(arms * exprel(-np.abs(rises))))


class Pieces(NamedTuple):
    """On each box, log density <= height + the sum over axes of slope times distance from the centre.

    `masses` are the logs of the roofs' integrals, and `rights` their shares above the centre on each axis.
    `excesses` guess at the log of the mass that is wasted. On a `blind` box the gradient does not say where to cut.
    """

    lower: Floats
    upper: Floats
    middle: Floats
    noise: Floats
    doubtful: Mask
    heights: Floats
    slopes: Floats
    masses: Floats
    rights: Floats
    excesses: Floats
    losses: Floats
    blind: Mask

    @classmethod
    def over(cls, lower: Floats, upper: Floats, ranges: Ranges) -> Self:
        """The lighter of the two roofs on each box."""
        arms, middle = _arms(lower, upper), ranges.middle
        rises = arms * ranges.climbs
        size = np.abs(rises).sum(axis=(1, 2))
        usable = np.isfinite(size + middle)
        # This covers the rounding of the arms, and of every sum below.
        start = middle + FUNCTION_ERROR * (np.abs(middle) + size)
        peak = start + np.maximum(rises.max(axis=1), 0.0).sum(axis=1)
        flat = np.where(usable, np.minimum(ranges.ceiling, peak), ranges.ceiling)
        flat_masses = flat + np.log(upper - lower).sum(axis=1)
        tilted = usable & (size < _MOST_CLIMB)
        sides = _log_arm_masses(arms, np.where(tilted[:, None, None], ranges.climbs, 0.0))
        tilted_masses = start + np.logaddexp(sides[:, 0], sides[:, 1]).sum(axis=1)
        tilted &= tilted_masses < flat_masses
        masses = np.where(tilted, tilted_masses, flat_masses)
        slopes = np.where(tilted[:, None, None], ranges.climbs, 0.0)
        rights = np.where(tilted[:, None], expit(sides[:, 1] - sides[:, 0]), arms[:, 1] / (upper - lower))
        # A flat roof loses by the slope itself, and a tilted one only by the doubt in it.
        losses = np.where(tilted[:, None], rises.sum(axis=1) / 4, np.abs(rises).max(axis=1))
        gaps = np.where(tilted, losses.sum(axis=1), (flat - ranges.floor) / 2)
        cut_off = (ranges.floor == -np.inf) & (losses.sum(axis=1) < 1)
        excesses = masses + np.log(-np.expm1(-np.maximum(gaps, np.where(cut_off, 1.0, 1e-12))))
        heights = np.where(tilted, start, flat)
        # A proposal is itself rounded, which moves it by this share of each side.
        grain = np.spacing(np.maximum(-lower, upper)) / (upper - lower)
        noise = ranges.noise + (grain * np.where(usable[:, None], 2 * np.abs(rises).max(axis=1), 1.0)).sum(axis=1)
        blind = cut_off | ~usable
        return cls(
            lower, upper, middle, noise, ranges.doubtful, heights, slopes, masses, rights, excesses, losses, blind
        )

    @property
    def likely(self) -> Floats:
        """A guess at the log of the density's own mass in each box."""
        return np.asarray(np.minimum(self.middle + np.log(self.upper - self.lower).sum(axis=1), self.masses))

    def taken(self, chosen: Integers | Mask) -> Pieces:
        """Some of the boxes."""
        return Pieces._make(field[chosen] for field in self)

    def joined(self, other: Pieces) -> Pieces:
        """These boxes and the others."""
        return Pieces._make(map(np.concatenate, zip(self, other, strict=True)))


class Mixture:
    """The law whose density is proportional to the roofs."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.chances = pieces, softmax(pieces.masses)
        self.cumulative = np.cumsum(self.chances)

    def sample(self, generator: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Points, and the log of the roof above each."""
        pieces = self.pieces
        chosen = np.searchsorted(self.cumulative[:-1], generator.random(count) * self.cumulative[-1], side="right")
        lower, upper, rights = (field.take(chosen, axis=0) for field in (pieces.lower, pieces.upper, pieces.rights))
        middle, right = centres(lower, upper), generator.random(lower.shape) < rights
        dimension = lower.shape[1]
        slope = pieces.slopes.take((2 * chosen[:, None] + right) * dimension + np.arange(dimension))
        arm = np.where(right, upper, lower) - middle
        # The share of the arm between the point and the arm's higher end.
        steepness, uniform = np.maximum(np.abs(arm * slope), 1e-100), generator.random(lower.shape)
        share = -np.log1p(uniform * np.expm1(-steepness)) / steepness
        points = np.clip(middle + arm * np.where(slope > 0, 1 - share, share), lower, upper)
        return points, pieces.heights[chosen] + np.einsum("ij,ij->i", slope, np.abs(points - middle))
