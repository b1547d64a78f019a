"""The box outside which a density is zero, and coordinates that fill it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from montecert.rounding import Floats, Mask
from montecert.structure._algebra import cases
from montecert.structure._atoms import Atoms, Kind
from montecert.structure._interpreter import Interpreter
from montecert.structure._line import Line
from montecert.structure._logic import negation
from montecert.structure._terms import weights_of


def bounds(atoms: Atoms, total: Line) -> tuple[Floats, Floats]:
    """The ends that the density's conditions put on single coordinates."""
    weights, named, _ = weights_of(atoms, total)
    walls = named & (atoms.table["kind"][: atoms.count] == Kind.BARRIER)
    # Behind a wall of the other sign the density would be infinite, not zero.
    barriers = Line.of(np.flatnonzero(walls & (weights[walls] > 0).all()))
    truths, gaps = atoms.operand(barriers), [Line.constant(np.zeros(0))]
    while len(truths):
        tests = truths[atoms.has(truths, Kind.POSITIVE)]
        gaps.append(atoms.operand(tests).times(tests.slope))
        pairs = Line.of(np.unique(truths.atom[atoms.has(truths, Kind.BOTH) & (truths.slope > 0)]))
        truths = Line.joined([atoms.operand(pairs), atoms.operand(pairs, 1)])
    # Each gap is at least 0 on the support, and c - k |t| bounds t on both sides.
    gap = Line.joined(gaps)
    folded = gap[atoms.has(gap, Kind.ABSOLUTE) & (gap.slope < 0)]
    gap = Line.joined(
        [gap, *(atoms.operand(folded).times(sign * folded.slope).plus(folded.offset) for sign in (1, -1))]
    )
    gap = gap[atoms.has(gap, Kind.COORDINATE) & atoms.real(gap) & (gap.slope != 0)]
    lower, upper, ends = np.full(atoms.dimension, -np.inf), np.full(atoms.dimension, np.inf), -gap.offset / gap.slope
    for _ in range(4):
        # Each end must pass its own test, which rounding can spoil.
        ends = np.where(gap.slope * ends + gap.offset < 0, np.nextafter(ends, gap.slope * np.inf), ends)
    np.maximum.at(lower, gap.atom[gap.slope > 0] - 1, ends[gap.slope > 0])
    np.minimum.at(upper, gap.atom[gap.slope < 0] - 1, ends[gap.slope < 0])
    return lower + 0.0, upper + 0.0


@dataclass(frozen=True)
class Support:
    """Free coordinates for a box: an exponential for a half-line, and a logistic function for an interval.

    A `capped` coordinate, which is never negative, takes a plain exponential that may not pass its ends.
    """

    lower: Floats
    upper: Floats
    capped: Mask

    @property
    def _forms(self) -> tuple[Mask, Mask, Floats, Floats]:
        """Which coordinates are logistic and which exponential, and the start and factor of those functions."""
        below, above = np.isfinite(self.lower), np.isfinite(self.upper) & ~self.capped
        starts = np.where(below & ~self.capped, self.lower, np.where(above, self.upper, 0.0))
        return below & above, below ^ above, starts, np.where(below & above, self.upper - self.lower, 1 - 2.0 * above)

    def symbolic(self, reader: Interpreter) -> tuple[Line, Line]:
        """The position, and the log of its Jacobian up to a constant."""
        logistic, exponential, starts, factors = self._forms
        free = Line.of(np.arange(reader.dimension) + 1)
        position = cases([free], (logistic, reader.logistic), (exponential, reader.exp), (True, lambda one: one))
        for name, ends in (("low", self.lower), ("high", self.upper)):
            reader.table[name][position.atom[self.capped]] = ends[self.capped]
        shares = position[logistic]
        parts = Line.joined([free[exponential], reader.log(shares), reader.log(negation(shares))])
        return position.times(factors).plus(starts), reader.sums(parts[None])

    def positions(self, free: Floats) -> tuple[Floats, Floats]:
        """The position at each column of free coordinates, and the log of its Jacobian."""
        logistic, exponential, starts, factors = self._forms
        moved, logs = free.copy(), np.zeros_like(free)
        moved[logistic], logs[logistic] = expit(free[logistic]), log_expit(free[logistic]) + log_expit(-free[logistic])
        moved[exponential], logs[exponential] = np.exp(free[exponential]), free[exponential]
        return starts[:, None] + factors[:, None] * moved, logs.sum(axis=0) + np.log(np.abs(factors)).sum()
