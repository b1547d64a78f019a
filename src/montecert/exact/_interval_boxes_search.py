"""Cut a box into pieces until their roofs fit the density well enough. The cuts affect speed, never validity."""

import math
from itertools import product

import numpy as np
from scipy.special import logsumexp

from montecert.errors import NoExactRouteError
from montecert.exact._interval_boxes_bounds import CompiledDensity
from montecert.exact._interval_boxes_pieces import Mixture, Pieces, halves
from montecert.exact._pilot import duration
from montecert.rounding import Floats, Integers

_MOST_BOXES = 400_000
# The share of the budget that cutting may take.
_CUTTING = 0.8
# By dimension, about the fewest boxes that a posterior from many rows takes.
_LEAST_BOXES = (200, 800, 4000, 25_000)
# Shares of the whole box: no side is cut below the first, and a density must be bounded on boxes of the second.
_FINEST, _SPECK = 2.0**-100, 2.0**-44
# Nominal seconds of cutting that are too few to be worth saving, beside the time to compile.
_FREE = 0.2
# Nominal seconds of bookkeeping in a round, and for each box that it keeps.
_ROUND, _KEPT = 1e-3, 2e-7
# Any log mass below this is a density of zero.
_NOTHING = -1e300


class Search:
    """Best first: each round halves the boxes whose roofs waste the most."""

    def __init__(self, density: CompiledDensity, draws: int, budget: float) -> None:
        self.density, self.draws, self.budget = density, draws, budget
        self.lower, self.upper, self.own_work = density.target.lower, density.target.upper, 0.0
        self.corners = np.array(list(product((False, True), repeat=len(self.lower))))
        # The trial points only say when to stop, so they can be the same in every run.
        self.generator = np.random.default_rng(0)
        least = _LEAST_BOXES[len(self.lower) - 1] * density.box_work / _CUTTING + draws * density.point_work
        if least > budget:
            raise NoExactRouteError(f"the log density is too costly: it needs over {duration(least)}, past the budget")

    @property
    def work(self) -> float:
        """The nominal seconds spent so far."""
        return self.own_work + self.density.work

    def _screen(self) -> None:
        """Refuse a NaN, or a pole along a face, that a few points show. No bound has been compiled by then."""
        dimension, ends = len(self.lower), np.stack([self.lower, self.upper])
        inside = self.generator.uniform(self.lower, self.upper, (self.density.points, dimension))
        self.density.values(inside)
        grain = np.maximum(np.spacing(np.abs(ends)), 2.0**-200 * (self.upper - self.lower))
        # Shaped (distances, ends, axes).
        near = ends + np.array([2.0**24, 2.0**16, 2.0**8])[:, None, None] * grain * [[1], [-1]]
        points = np.where(np.eye(dimension, dtype=bool), np.clip(near, *ends)[..., None], inside[0])
        rises = np.diff(self.density.values(points.reshape(-1, dimension), checked=False).reshape(near.shape), axis=0)
        # A power of the distance rises by equal steps.
        if (poles := (rises[0] > 0.01) & (np.abs(rises[1] / rises[0] - 1) < 0.1)).any():
            side, axis = np.argwhere(poles)[0]
            name = self.density.target.names[axis]
            raise NoExactRouteError(f"the density is unbounded as {name} nears {ends[side, axis]:.6g}")

    def _assess(self, lower: Floats, upper: Floats) -> Pieces:
        return Pieces.over(lower, upper, self.density.ranges(lower, upper))

    def _probe(self, pieces: Pieces) -> None:
        """Look for a NaN near the corners of the boxes that may hold one. On a face alone it would do no harm."""
        lower, upper = pieces.lower[pieces.doubtful, None], pieces.upper[pieces.doubtful, None]
        if len(lower):
            points = (lower + (upper - lower) * np.where(self.corners, 1 - 2e-7, 1e-7)).reshape(-1, len(self.lower))
            margin = 1e-13 * np.maximum(np.abs(self.lower), np.abs(self.upper))
            self.density.values(np.clip(points, self.lower + margin, self.upper - margin))
            self.own_work += len(points) * self.density.point_work

    def _shares(self, lower: Floats, upper: Floats) -> Floats:
        """The log of each side's share of the whole box, or minus infinity if it cannot be cut again."""
        shares = (upper - lower) / (self.upper - self.lower)
        wide = (shares > _FINEST) & (upper - lower > 8 * np.spacing(np.maximum(-lower, upper)) + 1e-290)
        return np.where(wide, np.log(shares), -np.inf)

    def _tried_axes(self, pieces: Pieces) -> Integers:
        """For boxes whose gradients say nothing, the axis whose cut removes the most mass."""
        count, dimension = pieces.lower.shape
        axes = np.repeat(np.arange(dimension), count)
        ends = halves(np.tile(pieces.lower, (dimension, 1)), np.tile(pieces.upper, (dimension, 1)), axes)
        ceilings = self.density.ceilings(*ends).high.reshape(2, dimension, count)
        left = np.clip(ceilings - ceilings.max(axis=(0, 1)), -20.0, 0.0)
        gains = -np.logaddexp(*np.where(ceilings == np.inf, 0.0, left))
        # The second term brings every axis its turn, since some cuts pay only after several.
        patience = np.where(pieces.masses == np.inf, 0.2, 0.005)[:, None]
        return np.asarray(np.argmax(gains.T + patience * self._shares(pieces.lower, pieces.upper), axis=1))

    def _split(self, pieces: Pieces) -> Pieces:
        shares = self._shares(pieces.lower, pieces.upper)
        axes = np.argmax(np.where(shares > -np.inf, pieces.losses, -1.0), axis=1)
        if pieces.blind.any() and len(self.lower) > 1:
            axes[pieces.blind] = self._tried_axes(pieces.taken(pieces.blind))
        return self._assess(*halves(pieces.lower, pieces.upper, axes))

    def _round(self, pieces: Pieces, chosen: Integers) -> Pieces:
        fresh, kept = self._split(pieces.taken(chosen)), np.ones(len(pieces.lower), bool)
        self._probe(fresh)
        kept[chosen] = False
        self.own_work += _ROUND + len(kept) * _KEPT
        return pieces.taken(kept).joined(fresh)

    def _bounded(self, pieces: Pieces) -> Pieces:
        """Cut until no roof is infinite. The smallest go first, which soon leads to a true pole."""
        while len(endless := np.flatnonzero(pieces.masses == np.inf)):
            shares = self._shares(pieces.lower[endless], pieces.upper[endless])
            order = np.argsort(shares.sum(axis=1), kind="stable")
            lower, upper = pieces.lower[endless[order[0]]], pieces.upper[endless[order[0]]]
            # A pole on a face or at a round number shows at once, in a speck at one of the box's corners.
            speck = np.minimum(np.maximum(_SPECK * (self.upper - self.lower), np.spacing(np.abs(upper))), upper - lower)
            ends = np.where(self.corners, upper - speck, lower), np.where(self.corners, upper, lower + speck)
            poles = self.density.ceilings(*ends).high == np.inf
            if poles.any() or shares[order[0]].min() == -np.inf or self.work > self.budget / 8:
                target, place = self.density.target, np.where(self.corners[poles.argmax()], upper, lower)
                raise NoExactRouteError(
                    f"the density is unbounded near {target.shown(place)}, or intervals cannot show that it is bounded"
                )
            pieces = self._round(pieces, endless[order[: self.density.boxes // 2 // len(self.lower)]])
        return pieces

    def _log_acceptance(self, pieces: Pieces) -> float:
        points, roofs = Mixture(pieces).sample(self.generator, self.density.points)
        self.own_work += self.density.points * self.density.point_work
        return float(logsumexp(np.minimum(self.density.values(points) - roofs, 0.0)) - math.log(len(roofs)))

    def _start(self) -> Pieces:
        self._screen()
        self.density.compile_bounds()
        lower, upper = self.lower[None], self.upper[None]
        while len(lower) < min(self.density.boxes, 64):
            shares = self._shares(lower, upper)
            if shares.max(axis=1).min() == -np.inf:
                raise NoExactRouteError("the box is too narrow for float64")
            lower, upper = halves(lower, upper, shares.argmax(axis=1))
        pieces = self._assess(lower, upper)
        self._probe(pieces)
        return pieces

    def _hopeless(self, earlier: float, loss: float) -> bool:
        """Whether the loss in nats, shrinking as it did while the work last doubled, would outlast the budget."""
        affordable = math.log(self.budget / (self.draws * self.density.point_work))
        # The shrinking speeds up toward the end, so each doubling that is left counts for a little more than one.
        doublings = 1.25 * math.log2(_CUTTING * self.budget / self.work)
        # It can shrink no slower than the boxes' widths do, once it has begun to.
        rate = min(loss / earlier, 2 ** (-1 / len(self.lower)))
        return bool(loss * rate**doublings > affordable)

    def _wasteful(self, pieces: Pieces) -> Integers:
        """The boxes to cut next. There are none if the worst is too narrow to cut."""
        batch, total = self.density.boxes // 2, len(pieces.lower)
        count = min(max(batch, total // 8), total)
        chosen = np.argpartition(-pieces.excesses, count - 1)[:count]
        chosen = chosen[np.argsort(-pieces.excesses[chosen], kind="stable")]
        # One batch costs the same however full it is. Beyond that, only boxes near the mean waste are worth a cut.
        worthy = int((pieces.excesses[chosen] > logsumexp(pieces.excesses) - math.log(total)).sum())
        chosen = chosen[: max(1, worthy // batch) * batch]
        divisible = self._shares(pieces.lower[chosen], pieces.upper[chosen]).max(axis=1) > -np.inf
        return np.asarray(chosen[divisible & divisible[0] & (pieces.masses[chosen] > _NOTHING)])

    def run(self) -> Pieces:
        """Pieces that cover the box."""
        pieces, checkpoint, earlier, tried = self._start(), self.budget / 32, 0.0, 0.0
        while True:
            pieces = self._bounded(pieces)
            if not pieces.masses.max() > _NOTHING:
                raise NoExactRouteError("the density is zero on the whole box")
            chosen = self._wasteful(pieces)
            exhausted = self.work > _CUTTING * self.budget or len(pieces.lower) > _MOST_BOXES
            if self.work > checkpoint:
                gap = float(np.clip(logsumexp(pieces.masses) - logsumexp(pieces.likely), 1e-3, 1e300))
                exhausted |= earlier > 0 and self._hopeless(earlier, gap)
                checkpoint, earlier = 2 * self.work, gap
            if (last := exhausted or not len(chosen)) or self.work > 1.15 * tried:
                loss, tried = -self._log_acceptance(pieces), self.work
                waste = self.draws * self.density.point_work * math.expm1(min(loss, 500.0))
                # Further work shrinks the loss in proportion, and so the waste by `loss` times as much.
                enough = loss < 0.05 or (waste * max(loss, 1) < self.work and (self.work > _FREE or loss < 0.2))
                if enough or (last and self.work + waste < self.budget):
                    return pieces
            if last:
                cause = "too costly to bound" if exhausted else "too narrow for float64"
                raise NoExactRouteError(
                    f"the density is {cause}: after {len(pieces.lower):,} boxes, almost no proposal is accepted"
                )
            pieces = self._round(pieces, chosen)
