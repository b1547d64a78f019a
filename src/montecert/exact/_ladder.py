"""The ladder envelope, for models that are ridge sums at each value of one scale. The proof is in docs/proofs.md."""

import math
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp, softmax

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._envelope import Envelope, Proposals, Spread, check_weights
from montecert.exact._ladder_spacing import end_slices
from montecert.exact._rungs import End, Family, Rung, thinned
from montecert.exact._slices import Slices, check_reach, open_uniform
from montecert.rounding import Floats, Integers

# Between two rungs.
_CELLS = 64
# No scale past the first, or below its inverse, is returned. Past the second, every weight has reached its limit.
_LARGEST, _LIMIT = 1e100, 1e120


class LadderEnvelope(Envelope):
    """Propose a cell, then the scale from its prior cut to it, then the rest from an end or a neighbouring rung.

    Stretch 0 is the lower end, stretch j lies between rungs j - 1 and j, and the last is the upper end.
    """

    method = "ladder"
    batch = 4096

    def __init__(self, family: Family, rungs: list[Rung], ends: tuple[End, End], hidden: int) -> None:
        """The rungs are in order. The first `hidden` coordinates are left out of the points."""
        self.family, self.rungs, self.ends, self.hidden = family, rungs, ends, hidden
        envelopes = [rung.envelope for rung in rungs]
        self.facts = tuple(dict.fromkeys([*family.facts, *(fact for one in envelopes for fact in one.facts)]))
        self.rounding = family.rounding + max(*(one.rounding for one in envelopes), *(end.rounding for end in ends))
        self.constant_rounding = max(one.constant_rounding for one in envelopes)
        self.scales, self.bounds = (
            np.array([rung.scale for rung in rungs]),
            np.array([one.log_bound for one in envelopes]),
        )
        self.leans = [self.bounds[-side] if end.leaning else 0.0 for side, end in enumerate(ends)]

        (below, low_tops), (above, high_tops) = (
            end_slices(family, ends[side], self.scales[-side], side) for side in (0, 1)
        )
        inner = np.array([np.geomspace(low, high, _CELLS + 1)[:-1] for low, high in pairwise(self.scales)]).ravel()
        edges = np.r_[below.lows, inner, above.lows, math.inf]
        counts = [len(low_tops), *[_CELLS] * (len(rungs) - 1), len(high_tops)]
        self.slices, self.stretches = (
            Slices(family.law, edges[:-1], edges[1:]),
            np.repeat(np.arange(len(counts)), counts),
        )
        tops = np.r_[
            low_tops + self.leans[0], self._tops(slice(len(low_tops), -len(high_tops))), high_tops + self.leans[1]
        ]
        self.tops = tops + 4 * family.rounding + 1e-13 * np.abs(tops)

        masses = self.slices.log_share + self.tops
        self.log_bound, self.chances = float(logsumexp(masses)), softmax(masses)
        if not math.isfinite(self.log_bound):
            raise NoExactRouteError("the ladder has no finite bound in float64")
        check_reach(self.slices.log_share, masses)
        self.cumulative = np.cumsum(self.chances)

    def _between(self, scales: Floats, stretches: Integers) -> tuple[Floats, Floats]:
        """How far each scale lies toward the later rung, and the log bound that far between the two rungs'."""
        here, low, high = (
            one**self.family.power for one in (scales, self.scales[stretches - 1], self.scales[stretches])
        )
        along = np.clip((here - low) / (high - low), 0.0, 1.0)
        return along, (1 - along) * self.bounds[stretches - 1] + along * self.bounds[stretches]

    def _tops(self, cells: slice) -> Floats:
        """The most log height on cells between rungs. Being concave, it lies below each half's chord, extended."""
        low, high, power = self.slices.lows[cells], self.slices.highs[cells], self.family.power
        first, middle, last = (
            self.family.log_factor(scales) + self._between(scales, self.stretches[cells])[1]
            for scales in (low, ((low**power + high**power) / 2) ** (1 / power), high)
        )
        return np.asarray(2 * middle - np.minimum(first, last))

    def _mix(
        self, generator: np.random.Generator, scales: Floats, stretches: Integers, thresholds: Floats
    ) -> Proposals:
        """Proposals between rungs, each from one of its two neighbours."""
        along, bounds = self._between(scales, stretches)
        sources = stretches - (generator.random(len(scales)) >= along)
        points, log_weights, work = np.empty((len(scales), self.family.dimension)), np.empty(len(scales)), 0.0
        for source in np.unique(sources):
            at = sources == source
            found = self.rungs[source].propose(generator, thresholds[at])
            points[at], log_weights[at], work = found.points, found.log_weights, work + found.work

        def means(at: Integers) -> Floats:
            """The log of the density at the scale, over the arithmetic mean of the two rungs'."""
            pair = np.stack([stretches[at] - 1, stretches[at]])
            energies = self.family.energies(points[at], np.vstack([scales[at], self.scales[pair]]))
            terms = np.log([1 - along[at], along[at]]) - energies[1:] - self.bounds[pair]
            return np.asarray(-energies[0] - bounds[at] - np.logaddexp(*terms))

        return thinned(generator, Proposals(points, log_weights, work), thresholds, self.family, means)

    def propose_in(self, generator: np.random.Generator, cells: Integers, thresholds: Floats) -> Proposals:
        """One proposal from each of the given cells."""
        stretches, count = self.stretches[cells], len(cells)
        sides = stretches == 0, stretches == len(self.rungs)
        inner = ~(sides[0] | sides[1])
        points, heights, work = np.zeros((count, self.family.dimension + 1)), np.empty(count), 0.0
        with np.errstate(over="ignore", under="ignore", divide="ignore"):
            scales = self.slices.scales(cells, open_uniform(generator, count))
            scales = scales.clip(self.slices.lows[cells], self.slices.highs[cells]).clip(1 / _LIMIT, _LIMIT)
            heights[inner] = self.family.log_factor(scales[inner]) + self._between(scales[inner], stretches[inner])[1]
            for at, end, lean in zip(sides, self.ends, self.leans, strict=True):
                heights[at] = end.log_height(scales[at]) + lean
            log_weights = heights - self.tops[cells]
            check_weights(log_weights, 0.0)
            remaining = thresholds - log_weights
            for side, region in enumerate((*sides, inner)):
                if not len(at := np.flatnonzero(region & ~(thresholds >= log_weights))):
                    continue
                found = (
                    self._mix(generator, scales[at], stretches[at], remaining[at])
                    if region is inner
                    else self.ends[side].propose(generator, scales[at], remaining[at], self.rungs[-side])
                )
                check_weights(found.log_weights, self.rounding)
                points[at, :-1], work = found.points, work + found.work
                log_weights[at] += found.log_weights
        points[:, -1] = scales
        return Proposals(points[:, self.hidden :], log_weights, work + count * _work.PROPOSAL)

    def propose(self, generator: np.random.Generator, thresholds: Floats) -> Proposals:
        cells = np.searchsorted(self.cumulative[:-1], generator.random(len(thresholds)), side="right")
        found = self.propose_in(generator, cells, thresholds)
        # Skipping such a draw would bias the rest.
        accepted = found.points[thresholds < found.log_weights, -1]
        if ((accepted > _LARGEST) | (accepted < 1 / _LARGEST)).any():
            raise NoExactRouteError("the scale or shape has posterior mass beyond 1e-100 or 1e100; narrow its prior")
        return found

    def spread(self, direction: Floats) -> Spread | None:
        return self.slices.spread(self.chances) if direction[-1] == 1 and not direction[:-1].any() else None
