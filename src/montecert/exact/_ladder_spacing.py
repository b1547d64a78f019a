"""Choose the scales at which a ladder has rungs. The choice affects speed, never validity."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact._rungs import End, Family
from montecert.exact._slices import Slices
from montecert.rounding import Floats

# Rungs stay within this log scale, and cells within the second; one more cell reaches to 0 or infinity.
_LAST_RUNG, _LAST_CELL = 60.0, 230.0
_MOST_CANDIDATES = 200
# A stretch gets another candidate while it wastes this share of the envelope's mass.
_WASTE = 0.005
_POINTS = 12


def end_slices(family: Family, end: End, scale: float, side: int) -> tuple[Slices, Floats]:
    """Cells from a scale down to 0 (side 0) or up to infinity (side 1), and the most log height on each."""
    sign = 2 * side - 1
    steps = 0.05 * (1.1 ** np.arange(100) - 1)
    edges = scale * np.exp(sign * steps[steps + sign * math.log(scale) < _LAST_CELL])
    edges = np.r_[edges, math.inf] if side else np.r_[0.0, edges[::-1]]
    return Slices(family.law, edges[:-1], edges[1:]), end.log_height(edges[1:] if end.rising else edges[:-1])


class Spacing:
    """Candidate rungs by their log scale, each with an estimate of its log mass."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.fits: dict[float, tuple[Floats, Floats]] = {}
        self.estimates: dict[float, float] = {}
        # The log bounds of the rungs that have been built.
        self.bounds: dict[float, float] = {}
        self._losses: dict[float, float] = {}
        self._tried: set[float] = set()
        self._gaps: dict[tuple[float, float], tuple[Floats, Floats, Floats]] = {}
        self._ends: dict[tuple[float, int], float] = {}
        with np.errstate(divide="ignore"):
            low, high = np.log(family.law.inverse(np.array([0.01, 0.99]), above=False))
        # Steps from a binary fraction are exact, so that no candidate is met twice with different rounding.
        self.peak = round(1024 * float(np.clip(np.clip(family.guess, low, high), -_LAST_RUNG, _LAST_RUNG))) / 1024
        self._estimate(self.peak)
        self._tried.add(self.peak)
        self.peak = self._climb(self._height)
        # The envelope's own peak lies elsewhere if rungs lose more there.
        self.least_loss = self._lossy_height(self._climb(self._lossy_height)) - self._height(self.peak)

    def _climb(self, height: Callable[[float], float]) -> float:
        top = self.peak
        for step in (1.0, 0.5, 0.25):
            while max(heights := [height(top + move) for move in (0, -step, step)]) > heights[0] + 0.05:
                top += step if heights[2] > heights[1] else -step
        return top

    def _estimate(self, log: float) -> None:
        target = self.family.target(math.exp(log))
        start = self.fits[min(self.fits, key=lambda other: abs(other - log))] if self.fits else None
        centre, basis = target.laplace(start)
        correction, loss = self.family.forecast(target, centre, basis)
        estimate = target.log_constant - float(target.energy(centre[:, None])[0]) + target.log_volume(basis)
        estimate += target.dimension * math.log(2 * math.pi) / 2 + correction
        if not math.isfinite(estimate + loss):
            raise NoExactRouteError("the posterior has no mode within the range of float64")
        self.fits[log], self.estimates[log], self._losses[log] = (centre, basis), estimate, loss

    def _add(self, log: float) -> bool:
        """Try a new candidate, and say whether there now is one more."""
        if log in self._tried or abs(log) > _LAST_RUNG or len(self._tried) >= _MOST_CANDIDATES:
            return False
        self._tried.add(log)
        try:
            self._estimate(log)
        except NoExactRouteError:
            return False
        return True

    def _height(self, log: float) -> float:
        """The posterior's log density of the log scale, roughly."""
        self._add(log)
        logs = np.array([log])
        weight = self.family.log_factor(np.exp(logs)) + self.family.law.log_density(logs)
        return self.estimates.get(log, -math.inf) + float(weight[0])

    def _lossy_height(self, log: float) -> float:
        return self._height(log) + self._losses.get(log, 0.0)

    def expected(self, logs: list[float]) -> Floats:
        """The log bounds that these candidates have, or are likely to get."""
        built = sorted(self.bounds)
        here, there = (np.array([self.estimates[log] + self._losses[log] for log in some]) for some in (logs, built))
        return np.asarray(here + np.interp(logs, built, [self.bounds[log] for log in built] - there))

    def heaviest_first(self, logs: list[float]) -> list[float]:
        """The candidates, in falling order of the envelope's likely height there."""
        heights = self.expected(logs) + [self._height(log) - self.estimates[log] for log in logs]
        return [logs[at] for at in np.argsort(-heights)]

    def _gap(self, low: float, high: float) -> tuple[Floats, Floats, Floats]:
        """Evenly spread scales between two candidates, with the log of their prior share and of their factor."""
        if (low, high) not in self._gaps:
            edges = np.exp(np.linspace(low, high, _POINTS + 1))
            scales = np.sqrt(edges[:-1] * edges[1:])
            shares = Slices(self.family.law, edges[:-1], edges[1:]).log_share
            self._gaps[low, high] = scales, shares, self.family.log_factor(scales)
        return self._gaps[low, high]

    def _end(self, ends: tuple[End, End], log: float, bound: float, side: int) -> float:
        """The log mass of an end that starts at a candidate."""
        if (log, side) not in self._ends:
            slices, heights = end_slices(self.family, ends[side], math.exp(log), side)
            self._ends[log, side] = float(np.logaddexp.reduce(slices.log_share + heights))
        return self._ends[log, side] + (bound if ends[side].leaning else 0.0)

    def _grid(self, logs: list[float]) -> tuple[Floats, Floats, Floats, Floats]:
        """The candidates' powers, and for each gap a row of powers, of log shares and of log factors."""
        rows = np.array([self._gap(*pair) for pair in pairwise(logs)]).reshape(-1, 3, _POINTS)
        return np.exp(self.family.power * np.array(logs)), rows[:, 0] ** self.family.power, rows[:, 1], rows[:, 2]

    def _smooth(self, logs: list[float], masses: Floats) -> Floats:
        """The posterior's log mass on each gap, if the candidates' targets have these log masses."""
        heights = masses + self.family.log_factor(np.exp(logs))
        inside = heights[:-1, None] + (np.arange(_POINTS) + 0.5) / _POINTS * np.diff(heights)[:, None]
        return np.asarray(np.logaddexp.reduce(self._grid(logs)[2] + inside, axis=1))

    def refine(self, ends: tuple[End, End]) -> float:
        """Add candidates until a ladder with all of them would waste little. Gives that ladder's log mass."""
        while True:
            bounds = self.expected(logs := sorted(self.estimates))
            knots, powers, shares, factors = self._grid(logs)
            along = (powers - knots[:-1, None]) / np.diff(knots)[:, None]
            gaps = np.logaddexp.reduce(shares + factors + bounds[:-1, None] + along * np.diff(bounds)[:, None], axis=1)
            outer = np.array([self._end(ends, logs[-side], bounds[-side], side) for side in (0, 1)])
            total = float(np.logaddexp.reduce(np.r_[gaps, outer]))
            wastes = np.exp(gaps - total) * -np.expm1(np.minimum(self._smooth(logs, bounds) - gaps, 0))
            fresh = [
                (low + high) / 2 for (low, high), waste in zip(pairwise(logs), wastes, strict=True) if waste > _WASTE
            ]
            for log, sign, mass in zip((logs[0], logs[-1]), (-1, 1), outer, strict=True):
                if mass - total > math.log(_WASTE):
                    fresh.append(log + sign * max(0.6, abs(log - self.peak) / 3))
            if not sum(map(self._add, fresh)):
                return total

    def ideal(self) -> float:
        """The log mass of an envelope that would accept as often at every scale as the peak's rung does."""
        logs = sorted(self.estimates)
        masses = np.array([self.estimates[log] for log in logs]) + self.bounds[self.peak] - self.estimates[self.peak]
        # Past the outer candidates, the likelihood is taken to stay as it is.
        low, high = np.exp([logs[0], logs[-1]])
        outer = Slices(self.family.law, np.array([0.0, high]), np.array([low, math.inf])).log_share
        outer += masses[[0, -1]] + self.family.log_factor(np.array([low, high]))
        return float(np.logaddexp.reduce(np.r_[self._smooth(logs, masses), outer]))

    def cheapest(self, ends: tuple[End, End], total: float, price: float) -> tuple[list[float], float]:
        """The rungs that make least the mass over exp(total), plus a price for each new one; and that ratio."""
        bounds = self.expected(logs := sorted(self.estimates))
        knots, powers, shares, factors = self._grid(logs)
        prices = np.array([_WASTE / 2 if log in self.bounds else price for log in logs])
        first, last = (
            np.exp(np.minimum([self._end(ends, *one, side) - total for one in zip(logs, bounds, strict=True)], 200))
            for side in (0, 1)
        )
        costs, previous = first + prices, np.full(len(logs), -1)
        for stop in range(1, len(logs)):
            # One line for each rung that could come before this one, and in it one row for each gap.
            slopes = (bounds[:stop] - bounds[stop]) / (knots[:stop] - knots[stop])
            masses = (
                (shares + factors)[:stop]
                + (bounds[stop] - total)
                + slopes[:, None, None] * (powers[:stop] - knots[stop])
            )
            paths = costs[:stop] + prices[stop] + np.triu(np.exp(np.minimum(masses, 200)).sum(axis=2)).sum(axis=1)
            if paths.min() < costs[stop]:
                costs[stop], previous[stop] = paths.min(), paths.argmin()
        chosen = [int(np.argmin(costs + last))]
        ratio = float((costs + last).min())
        while previous[chosen[-1]] >= 0:
            chosen.append(int(previous[chosen[-1]]))
        return [logs[at] for at in chosen[::-1]], ratio - float(prices[chosen].sum())
