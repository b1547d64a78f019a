"""Betting limits for the normalising constant Z, the cost factor C and bounded expectations.

Weights are in units of the greatest one seen. Each bet is a fixed function of the true Z and C. Where it needs a
constant that is only known to lie in a range, its log wealth is concave in that constant, and so is least at an end.
docs/importance.md has the arguments.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from montecert.confidence import REACH, Atoms, coarsened, last_rejected, log_wealths, mean_lower_limit, rejects
from montecert.rounding import Floats

# The share of a level that goes to Z, when Z only sets the range of a search.
_SIDE_SHARE = 0.1
# A ratio bound counts as refuted at this share of a level, so that a true and tight one is hardly ever refused.
_REFUTING_SHARE = 0.002
_NORMALISER_CELLS = 8
_DOUBLINGS = 2.0 ** np.arange(-8, 4)
_OFFSETS = np.exp(np.r_[-np.inf, -_DOUBLINGS[::-1], 0.0, _DOUBLINGS, np.inf])
_LARGEST = 1e60


def _weakest(tests: Iterable[Callable[[float], bool]], far: float, near: float, count: float) -> float:
    """The candidate nearest to `near` that every test rejects. It is quickest if the weakest test comes first."""
    reach = error = math.copysign(1 / math.sqrt(count), far - near)
    for is_rejected in tests:
        # The answer is seldom many standard errors away, so a bracket is sought outward from `near`.
        inner = near
        while near != far and not is_rejected(near):
            inner, near, reach = near, far if abs(reach) >= abs(far - near) else near + reach, 4 * reach
        near = last_rejected(is_rejected, near, inner, abs(error) / 60)
        # Later tests move it by little.
        reach = error / 16
    return near


@dataclass(frozen=True)
class Limits:
    """Weights that are at most `ratio` times Z and at most `weight`. Either bound may be infinite."""

    atoms: Atoms
    ratio: float
    weight: float

    def _too_high(self, miss: float, log_normaliser: float) -> bool:
        """The gain at z is (z - w) / (b - z), where b is the greatest weight that z allows."""
        inverse = math.exp(-log_normaliser)
        room = min(self.ratio, self.weight * inverse) - 1
        return room <= 0 or rejects(log_wealths((1 - self.atoms.values * inverse) / room, self.atoms.masses), miss)

    def refuted(self, miss: float) -> bool:
        """Whether even the least Z that the ratio bound allows is far too high."""
        return self.ratio < math.inf and self._too_high(_REFUTING_SHARE * miss, -math.log(self.ratio))

    def normaliser(self, miss: float) -> tuple[float, float]:
        """The interval for Z."""
        if min(self.ratio, self.weight) == math.inf:
            return mean_lower_limit(self.atoms.values, self.atoms.masses, miss), math.inf
        lower = max(mean_lower_limit(self.atoms.values, self.atoms.masses, miss / 2), 1 / self.ratio)
        near, far = math.log(lower) if lower else -REACH, math.log(min(self.weight, _LARGEST))
        # If every Z is rejected, the level is already spent, and a stricter one gives a more useful interval.
        level = _REFUTING_SHARE * miss if self._too_high(miss / 2, near) else miss / 2
        upper = last_rejected(partial(self._too_high, level), far, near)
        return lower, math.exp(upper) if near < upper < far else self.weight

    def expectation(self, shares: Floats, miss: float) -> tuple[float, float]:
        """The interval for the target's mean of a function in [0, 1], whose value at each atom is in `shares`."""
        ceilings = np.array([self.weight])
        if self.ratio < math.inf:
            ceilings = np.unique(np.minimum(self.weight, self.ratio * np.array(self.normaliser(_SIDE_SHARE * miss))))
            miss *= 1 - _SIDE_SHARE
        scaled = self.atoms.values / ceilings[:, None]

        def too_low(side: Floats, log_mean: float) -> bool:
            gains = scaled * (side * math.exp(-log_mean) - 1)
            return rejects(log_wealths(gains, self.atoms.masses).min(axis=0), miss / 2)

        limits = [last_rejected(partial(too_low, side), -REACH, 0.0) for side in (shares, 1 - shares)]
        rise, fall = (math.exp(limit) if limit > -REACH else 0.0 for limit in limits)
        return rise, 1 - fall

    def cost(self, miss: float) -> tuple[float, float]:
        """The interval for C."""
        values, masses, _, partners = self.atoms
        mean, square = (float(masses @ power / masses.sum()) for power in (values, values**2))
        # Bins this wide add to the variance a small part of its standard error, and save most of the work.
        width = math.sqrt(max(square - mean**2, 1e-16) / math.sqrt(masses.sum())) / 3
        bins = np.unique(np.minimum(values, partners) // width, return_inverse=True)[1]
        coarse = replace(self, atoms=coarsened(bins, values, masses))
        normalisers, miss = coarse.normaliser(_SIDE_SHARE * miss), (1 - _SIDE_SHARE) * miss
        if not normalisers[0]:
            return 1.0, self.ratio
        estimate, ceiling = max(1.0, square / mean**2), min(self.ratio, self.weight / normalisers[0])
        if ceiling == math.inf:
            return coarse._least_cost(estimate, mean / square, normalisers[0], miss), ceiling
        lower = coarse._least_cost(min(estimate, ceiling), mean / square, normalisers[0], miss / 2)
        return lower, coarse._greatest_cost(min(estimate, ceiling), ceiling, normalisers, miss / 2)

    def _least_cost(self, estimate: float, slope: float, least_normaliser: float, miss: float) -> float:
        """At t = 1 / (Z C), which is near `slope`, the mean of (t w - 1)^2 is 1 - 1/C. No bound is needed."""
        values, masses, _, partners = self.atoms
        edges = np.unique(np.minimum(slope * _OFFSETS, 1 / least_normaliser))
        cells = np.stack([edges[:-1], edges[1:]], axis=1)[:, :, None]
        # The square's tangent, at the point of the bin and cell that is nearest to 0, is linear and never negative.
        nearest = np.clip(
            0, cells[:, :1] * np.minimum(values, partners) - 1, cells[:, 1:] * np.maximum(values, partners) - 1
        )
        tangents = nearest * (2 * (cells * values - 1) - nearest)

        def too_low(cell: int, log_cost: float) -> bool:
            gains = tangents[cell] / -math.expm1(-log_cost) - 1
            return rejects(log_wealths(gains, masses).min(axis=0), miss)

        order = np.argsort((tangents @ masses).min(axis=1))
        return math.exp(_weakest((partial(too_low, cell) for cell in order), 0.0, math.log(estimate), masses.sum()))

    def _greatest_cost(self, estimate: float, ceiling: float, normalisers: tuple[float, float], miss: float) -> float:
        """For any s, the mean of (s w/Z - 1)^2 is 1 - 2 s + s^2 C. The capital is spread over s = 2^(-j/2)."""
        values, masses, _, _ = self.atoms
        # Leaving out the other values of s only loses wealth.
        steps = max(0, round(2 * math.log2(estimate)) - 1) + np.arange(3.0)
        slopes, log_capital = 2 ** (-steps / 2), np.log(2 / (steps + 2) / (steps + 3))
        edges = np.linspace(1 / normalisers[1], 1 / normalisers[0], _NORMALISER_CELLS + 1)
        with np.errstate(all="ignore"):
            ratios = np.fmin(self.ratio, self.weight * edges)
        if not ratios[-1] < _LARGEST:
            return ceiling

        def too_high(cell: int, log_cost: float) -> bool:
            ends, means = slice(cell, cell + 2), (1 - slopes) ** 2 + slopes**2 * math.expm1(log_cost)
            squares = (edges[ends, None, None] * slopes[:, None] * values - 1) ** 2
            rooms = np.maximum(1, (np.unique(ratios[ends])[:, None] * slopes - 1) ** 2) * (1 + 1e-9) - means
            gains = (means[:, None] - squares[:, None]) / np.where(rooms > 0, rooms, np.nan)[:, :, None]
            wealths = log_wealths(gains, masses).min(axis=(0, 1)) + log_capital[:, None]
            return ratios[cell + 1] < math.exp(log_cost) or rejects(np.logaddexp.reduce(wealths), miss)

        order = np.argsort(np.abs(np.arange(_NORMALISER_CELLS) - _NORMALISER_CELLS / 2))
        far = math.log(ceiling)
        limit = _weakest((partial(too_high, cell) for cell in order), far, math.log(estimate), masses.sum())
        return math.exp(limit) if limit < far else ceiling
