"""The targets that a density can be read as, and the way back from their points to its positions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from montecert.densities import Density, Graph
from montecert.errors import NoExactRouteError
from montecert.models import MOST_BOUNDED_DIMENSIONS, BoundedDensity, Target
from montecert.rounding import Floats, Integers
from montecert.structure._atoms import Kind
from montecert.structure._blame import Blame
from montecert.structure._hierarchy import Hierarchy, has_scales, hierarchy
from montecert.structure._interpreter import Interpreter
from montecert.structure._line import Line
from montecert.structure._ridge_sum import ridge_sum
from montecert.structure._support import Support, bounds
from montecert.structure._terms import Terms


@dataclass(frozen=True)
class Reading:
    """A target whose density is proportional to the model's, after a change of coordinates."""

    target: Target
    support: Support
    _reader: Interpreter
    _position: Line
    _terms: Terms | None = None
    hierarchy: Hierarchy | None = None

    @property
    def walled(self) -> bool:
        """Whether the model's code can choose an infinity. If not, only overflow makes one."""
        return self._reader.walled

    def positions(self, points: Floats) -> tuple[Floats, Floats]:
        """The model's position at each column of `points`, and the log of that map's Jacobian."""
        if not (self.hierarchy and self._terms):
            return self.support.positions(points)
        found, terms = self.hierarchy, self._terms
        effects, logs = points[: found.matrix.shape[1]], np.log(points[found.matrix.shape[1] :])
        free, log_jacobian = found.matrix @ effects + found.offset[:, None], found.log_determinant - logs.sum(axis=0)
        for scale, log in zip(found.scales, logs, strict=True):
            free[scale.coordinate] = (log - scale.shift) / scale.power
            log_jacobian -= np.log(abs(scale.power))
        moved = terms.stretcher >= 0
        exponents = -terms.stretch[moved, None] * free[terms.stretcher[moved]]
        free[moved] *= np.exp(exponents)
        positions, further = self.support.positions(free)
        return positions, log_jacobian + exponents.sum(axis=0) + further

    def reported(self, values: Graph) -> Line:
        """The graph's values as symbols. None is known if they are too many to read."""
        try:
            return self._reader.read(values, self._position)[0]
        except NoExactRouteError:
            return Line.constant(np.zeros(0))

    def bounded_values(self, line: Line) -> tuple[Integers, Floats, Floats]:
        """Which values are known to lie in a finite interval, with its ends."""
        table = self._reader.table
        ends = np.sort([line.slope * table[end][line.atom] + line.offset for end in ("low", "high")], axis=0)
        rows = np.flatnonzero(self._reader.real(line) & np.isfinite(ends).all(axis=0))
        return rows, ends[0, rows], ends[1, rows]

    def linear_values(self, line: Line) -> tuple[Integers, Any, Floats]:
        """Which values are known to be affine in the target's point, with their matrix and offsets."""
        reader = self._reader
        if not self.hierarchy:
            rows = np.flatnonzero(reader.table["linear"][line.atom] & reader.real(line))
            matrix = reader.expanded(line[rows])
            plain = np.diff(matrix[:, reader.dimension + 1 :].indptr) == 0
            return rows[plain], matrix[plain][:, 1 : reader.dimension + 1].toarray(), line.offset[rows[plain]]
        logs, scales = reader.operand(line), self.hierarchy.scales
        exponential = reader.pure(line, Kind.EXP) & (line.slope == 1)
        matches = [
            exponential & (logs.atom == one.coordinate + 1) & (logs.slope == one.power) & (logs.offset == one.shift)
            for one in scales
        ]
        which, rows = np.nonzero(matches)
        size = self.target.dimension
        return rows, np.eye(len(scales), size, size - len(scales))[which], np.zeros(len(rows))


def _read(graph: Graph, support: Support) -> tuple[Interpreter, Line, Line]:
    """The symbolic position and log density, in the support's free coordinates."""
    reader = Interpreter(len(support.lower))
    position, log_jacobian = support.symbolic(reader)
    return reader, position, reader.add(reader.read(graph, position)[0][None], log_jacobian)[0]


def _structured(density: Density, support: Support, reader: Interpreter, position: Line, total: Line) -> Reading:
    try:
        with np.errstate(under="raise"):
            terms = Terms(reader, total, Blame(reader, density.coordinates))
    except FloatingPointError:
        raise NoExactRouteError("some of the model's constants are too small for float64") from None
    if not (has_scales(terms) or support.capped.any()):
        return Reading(ridge_sum(terms), support, reader, position)
    found = hierarchy(
        terms, np.where(support.capped[:, None], np.log(np.c_[support.lower, support.upper]), [-np.inf, np.inf])
    )
    return Reading(found.target, support, reader, position, terms, found)


def readings(density: Density, graph: Graph) -> Iterator[Reading | NoExactRouteError]:
    """Each way to read the density, whose trace is `graph`, or the reason why that way fails. The best come first."""
    endless, uncapped = np.full(len(density.start), np.inf), np.zeros(len(density.start), bool)
    whole = Support(-endless, endless, uncapped)
    try:
        first = _read(graph, whole)
    except NoExactRouteError as error:
        yield error
        return
    lower, upper = bounds(first[0], first[2])
    if not (lower < upper).all():
        yield NoExactRouteError("the density is zero almost everywhere")
        return
    closed, failures = np.isfinite(lower) & np.isfinite(upper), []
    # An interval of positive numbers may be that of a chance, or of a scale with a uniform prior.
    for capped in [uncapped, *([closed & (lower >= 0)] if (closed & (lower >= 0)).any() else [])]:
        support, read = Support(lower, upper, capped), first
        try:
            read = first if np.isinf(lower).all() and np.isinf(upper).all() else _read(graph, support)
            found = _structured(density, support, *read)
        except NoExactRouteError as error:
            failures.append(error)
        else:
            yield found
            break
    else:
        # The way that suits the model names the true obstacle.
        reader = read[0]
        exponents = reader.table["atom"][: reader.count, 1][reader.table["kind"][: reader.count] == Kind.SCALED]
        yield failures[-1 if np.isin(exponents - 1, np.flatnonzero(capped)).any() else 0]
    if closed.all() and len(closed) <= MOST_BOUNDED_DIMENSIONS:
        yield Reading(BoundedDensity(density.log_density, lower, upper, density.coordinates), whole, *first[:2])
