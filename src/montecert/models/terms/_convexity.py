"""Prove a term convex on the whole line, by covering it with overlapping cells. See docs/interval-proofs.md."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.rounding import Floats, Integers, Mask

if TYPE_CHECKING:
    from montecert.models.terms._compiled import CompiledTerm
    from montecert.models.terms._values import Formula

PARTS = 16
# Kinks that are known to be convex are not located beyond this.
FAR = 1e5
_FINEST, _FARTHEST = 2.0**-48, 1e60
_MOST_JOINS, _MOST_CELLS, _ROWS_AT_ONCE = 16, 2_000_000, 512


class Joins(NamedTuple):
    """The slivers where a term's pieces meet, with a row for each of its rows. Spare columns start at infinity.

    `jumps` and `slopes` are the rise of the slope across each, and its middle. The term is nowhere below one of its
    tangents by more than `value_defect + slope_defect * distance`.
    """

    starts: Floats
    stops: Floats
    jumps: Floats
    slopes: Floats
    value_defect: Floats
    slope_defect: Floats
    far_kinks: Mask

    def taken(self, rows: slice | Integers | Mask) -> Joins:
        """Some of the rows."""
        return Joins._make(field[rows] for field in self)


def cut(low: Floats, high: Floats) -> Floats:
    """The edges of PARTS parts of each cell: equal in a short one, and growing with distance from 0 in a long one."""
    low, high, shares = low[:, None], high[:, None], np.linspace(0.0, 1.0, PARTS + 1)
    nearest = np.maximum(np.abs(np.clip(0.0, low, high)), 1.0)
    first, last = np.maximum(low, -1e6 * nearest), np.minimum(high, 1e6 * nearest)
    growing = np.sinh(np.arcsinh(first) + (np.arcsinh(last) - np.arcsinh(first)) * shares)
    inner = np.where(last - first > nearest, growing, first + (last - first) * shares)[:, 1:-1]
    return np.hstack([low, np.clip(inner, low, high), high])


def refute(formula: Formula, parameters: Floats, place: Callable[[int, float], str]) -> None:
    """Refuse a term that is undefined, or rises above a chord, on a grid. This compiles nothing, and proves nothing."""
    rows = np.unique(np.linspace(0, len(parameters) - 1, 16).astype(np.intp))
    points = np.broadcast_to(np.sinh(np.linspace(-12.0, 12.0, 2001)), (len(rows), 2001))
    *nodes, values = np.broadcast_arrays(points, *formula.on_rows(parameters[rows], points))
    # Past an overflow the sizes are infinite, so nothing counts there.
    sizes = np.nansum(np.abs([*nodes, values]), axis=0)
    shares = np.diff(points)[:, :-1] / (points[:, 2:] - points[:, :-2])
    rises = values[:, 1:-1] - (1 - shares) * values[:, :-2] - shares * values[:, 2:]
    faults = {
        "is undefined at": (np.isnan(values) & np.isfinite(sizes))[:, 1:-1],
        "is not convex near": rises > 1e-10 * (sizes[:, :-2] + sizes[:, 1:-1] + sizes[:, 2:]),
    }
    for cause, failed in faults.items():
        if failed.any():
            row, at = np.unravel_index(np.argmin(np.where(failed, np.abs(points[:, 1:-1]), np.inf)), failed.shape)
            raise NoExactRouteError(f"its energy {cause} {place(int(rows[row]), float(points[row, at + 1]))}")


class _Prover:
    def __init__(self, term: CompiledTerm, parameters: Floats, place: Callable[[int, float], str]) -> None:
        self.term, self.parameters, self.place = term, parameters, place
        self.far_kinks, self.cells = np.zeros((len(parameters), 1), bool), 0

    def _refuse(self, cause: str, failed: Mask, rows: Integers, low: Floats, high: Floats) -> None:
        if failed.any():
            nearest = np.clip(0.0, low, high)[failed]
            at = np.argmin(np.abs(nearest))
            raise NoExactRouteError(f"its energy {cause} {self.place(int(rows[failed][at]), float(nearest[at]))}")

    def _settled(self, rows: Integers, low: Floats, high: Floats) -> tuple[Mask, Mask]:
        """Where the term is proved convex a little past both ends of the cell, and where it is proved defined."""
        cells = self.parameters[rows], np.nextafter(low, -np.inf), np.nextafter(high, np.inf)
        facts = self.term.facts(*cells)
        far = np.maximum(low, -high) >= FAR
        self.far_kinks[rows[facts.convex & far & ~facts.smooth]] = True
        settled = np.asarray(facts.convex & (facts.smooth | far))
        if (open_ := facts.smooth & ~settled).any():
            least, most = self.term.curvature_bounds(*(part[open_] for part in cells))
            self._refuse("is concave near", most < 0, rows[open_], low[open_], high[open_])
            settled[open_] = least >= 0
        return settled, np.asarray(facts.defined)

    def slivers(self, rows: Integers) -> list[Floats]:
        """The row and the ends of each cell that stays open at the finest width."""
        found, most = [], 4096 + 256 * len(rows)
        low, high = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        while len(rows):
            self.cells += len(rows)
            settled, defined = self._settled(rows, low, high)
            nearest = np.abs(np.clip(0.0, low, high))
            thin = ~settled & (high - low <= _FINEST * np.maximum(nearest, 1.0))
            found.append(np.stack([rows, low, high])[:, thin])
            left = ~settled & ~thin
            if PARTS * left.sum() > most or (left & (nearest > _FARTHEST)).any():
                self._refuse("may be undefined or infinite near", left & ~defined, rows, low, high)
                self._refuse("cannot be shown convex near", left, rows, low, high)
            edges = cut(low[left], high[left])
            rows, low, high = np.repeat(rows[left], PARTS), edges[:, :-1].ravel(), edges[:, 1:].ravel()
        return found

    def measure(self, rows: Integers, start: Floats, stop: Floats) -> Floats:
        """Refuse a sliver that holds a jump or a concave kink. Gives the last four of a join's numbers for each."""
        parameters, width = self.parameters[rows], stop - start
        before, after, across = (
            self.term.bounds(parameters, *ends) for ends in ((start, start), (stop, stop), (start, stop))
        )
        steepest = np.abs([before.least_slope, before.most_slope, after.least_slope, after.most_slope]).max(axis=0)
        noise = before.high - before.low + after.high - after.low
        height = across.high - across.low + steepest * width
        continuous = np.isfinite(height + noise) & (height <= 64 * (noise + steepest * width) + 1e-14)
        self._refuse("jumps, or is not finite, at", ~continuous, rows, start, stop)
        jump = after.least_slope - before.most_slope
        convex = (before.least_slope <= after.most_slope) & (jump >= -1e-9 * (1 + steepest))
        self._refuse("has a concave kink at", ~convex, rows, start, stop)
        # A rise that the enclosures leave open counts as a kink, unless it is only rounding.
        rise = np.maximum(jump, after.most_slope - before.least_slope - 1e-11 * (1 + steepest))
        return np.stack([np.maximum(rise, 0.0), before.most_slope + jump / 2, 2 * height, np.maximum(-jump, 0.0)])


def _merged(slivers: Floats) -> tuple[Integers, Floats, Floats]:
    """The slivers in order, with those that touch made one."""
    rows, low, high = slivers[:, np.lexsort(slivers[::-1])]
    fresh = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]) | (low[1:] > high[:-1])])
    return rows[fresh].astype(np.intp), low[fresh], np.maximum.reduceat(high, fresh)


def prove_convex(term: CompiledTerm, parameters: Floats, place: Callable[[int, float], str]) -> Joins:
    """The joins of each row of parameters, or else an error. `place` words a row and an argument."""
    prover, count = _Prover(term, parameters, place), len(parameters)
    # One row goes first, since a term that fails mostly fails in all.
    batches = np.split(np.arange(count), range(1, count, _ROWS_AT_ONCE))
    found = []
    for rows in batches:
        if prover.cells * count > _MOST_CELLS * max(rows[0], 1):
            raise NoExactRouteError("too many of its rows differ to prove each one convex")
        found += prover.slivers(rows)
    slivers, table = np.hstack(found), np.zeros((6, count, 0))
    if slivers.size:
        rows, start, stop = _merged(slivers)
        measured, column = prover.measure(rows, start, stop), np.arange(len(rows)) - np.searchsorted(rows, rows)
        if column.max() >= _MOST_JOINS:
            raise NoExactRouteError(f"its energy has more than {_MOST_JOINS} kinks")
        table = np.zeros((6, count, column.max() + 1))
        table[:2] = np.inf
        table[:, rows, column] = np.vstack([start, stop, measured])
    value_defect, slope_defect = table[4:].sum(axis=2, keepdims=True)
    return Joins(table[0], table[1], table[2], table[3], value_defect, slope_defect, prover.far_kinks)
