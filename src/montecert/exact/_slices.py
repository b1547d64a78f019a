"""A scale's prior, cut into intervals."""

import math

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact._envelope import Spread
from montecert.models import ScaleLaw
from montecert.rounding import Floats, Integers, Mask

_LEAST_SHARE = 1e-300


def open_uniform(generator: np.random.Generator, count: int) -> Floats:
    """Uniform numbers that are never 0 or 1."""
    return np.asarray((generator.integers(2**52, size=count) + 0.5) / 2**52)


def check_reach(log_shares: Floats, masses: Floats) -> None:
    """Refuse an envelope whose log masses give any weight to shares of the prior that have underflowed."""
    lost = log_shares <= math.log(_LEAST_SHARE)
    if lost.any() and np.logaddexp.reduce(masses[lost]) > np.logaddexp.reduce(masses) - 40:
        raise NoExactRouteError("the data lie too far in the tail of a scale's prior; widen that prior")


class Slices:
    """The prior's share of each interval, measured from the nearer tail to keep its digits."""

    def __init__(self, law: ScaleLaw, lows: Floats, highs: Floats) -> None:
        self.law, self.lows, self.highs = law, lows, highs
        ends = np.stack([lows, highs])
        below, above = law.chance(ends, above=False), law.chance(ends, above=True)
        self.above: Mask = below[0] > 0.5
        self.start = np.where(self.above, above[1], below[0])
        self.share = np.maximum(np.where(self.above, above[0], below[1]) - self.start, 0.0)

    @property
    def log_share(self) -> Floats:
        """A share that underflows is rounded up, so a far-off posterior is never silently lost."""
        return np.asarray(np.log(np.maximum(self.share, _LEAST_SHARE)))

    def scales(self, chosen: slice | Integers, fractions: Floats | float) -> Floats:
        """The scales that lie these fractions of the way through the chosen slices."""
        chances, above = self.start[chosen] + fractions * self.share[chosen], self.above[chosen]
        scales = np.empty_like(chances)
        scales[above] = self.law.inverse(chances[above], above=True)
        scales[~above] = self.law.inverse(chances[~above], above=False)
        return np.asarray(scales)

    def spread(self, chances: Floats) -> Spread | None:
        """Where a scale lies that comes from each slice with these chances, if it has a mean."""
        endless = np.isinf(self.highs)
        excesses = np.array([self.law.mean_excess(float(low)) for low in self.lows[endless]])
        if not np.isfinite(excesses).all():
            return None
        return Spread(chances, self.lows, np.where(endless, self.lows, self.highs), float(chances[endless] @ excesses))
