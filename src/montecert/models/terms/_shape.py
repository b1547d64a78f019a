"""A term that is proved convex, as a shape and a ridge that the transport route can use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from montecert.certificate import Hypothesis, Status
from montecert.errors import NoExactRouteError
from montecert.models._arrays import Values
from montecert.models._ridges import TILE, Ridge
from montecert.models._shapes import Absolute, Shape
from montecert.models.terms._convexity import FAR, PARTS, Joins, cut
from montecert.rounding import FUNCTION_ERROR, UNIT, Floats, Integers, Mask

if TYPE_CHECKING:
    from montecert.models.terms._compiled import CompiledTerm


@dataclass(frozen=True, eq=False)
class TermShape(Shape):
    """A convex function with its own parameters in each row. It takes NumPy points, shaped (rows, anything).

    It counts as smooth even with kinks, because `slope` is a subgradient everywhere.
    """

    term: CompiledTerm
    parameters: Floats
    joins: Joins
    engine: Hypothesis
    cost = 40.0

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        """What its convexity rests on."""
        statements = ["each unknown term is convex on the whole line, by intervals and rules of composition"]
        if self.joins.starts.size:
            statements.append("where a term's pieces meet, it is continuous and its slope rises, to within rounding")
        return (self.engine, *(Hypothesis(statement, Status.CHECKED) for statement in statements))

    def _at(self, method: Callable[..., Sequence[Floats]], *ends: Floats) -> list[Floats]:
        assert len(ends[0]) == len(self.parameters), "each row of points must meet its own parameters"
        if not ends[0].size:
            return [ends[0]] * 4
        results = method(np.repeat(self.parameters, ends[0].shape[1], axis=0), *(end.ravel() for end in ends))
        return [result.reshape(ends[0].shape) for result in results]

    def _inside(self, points: Floats) -> Mask:
        """For each point and each join of its row, whether the join holds it."""
        return (self.joins.starts[:, None] < points[..., None]) & (points[..., None] < self.joins.stops[:, None])

    def _derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        value, slope, curvature = self._at(self.term.derivatives, points)[:3]
        inside = self._inside(points)
        # At a kink, automatic derivatives can mix the two sides and give no subgradient at all.
        slope = np.where(inside.any(axis=2), (inside * self.joins.slopes[:, None]).sum(axis=2), slope)
        return value, slope, np.where(inside.any(axis=2), 0.0, np.fmax(curvature, 0.0))

    def value(self, points: Values) -> Values:
        return np.broadcast_to(self.term.formula.on_rows(self.parameters, points)[-1], points.shape)

    def slope(self, points: Floats) -> Floats:
        return self._derivatives(points)[1]

    def curvature(self, points: Floats) -> Floats:
        return self._derivatives(points)[2]

    def third(self, points: Floats) -> NoReturn:
        raise NoExactRouteError("it needs four derivatives, and a term of the model is known only to be convex")

    def fourth_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return np.full(low.shape, -np.inf), np.full(low.shape, np.inf)

    def least_curvature(self, low: Floats, high: Floats) -> Floats:
        return self.curvature_range(low, high)[0]

    def curvature_range(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds on F'' between two columns. The upper one is infinite across a kink."""
        edges = cut(low[:, 0], high[:, 0])
        if len(edges) * PARTS**2 < 2**20:
            edges = cut(edges[:, :-1].ravel(), edges[:, 1:].ravel()).reshape(len(low), -1)
        ends = np.nextafter(edges[:, :-1], -np.inf), np.nextafter(edges[:, 1:], np.inf)
        least, most = self._at(self.term.curvature_bounds, *ends)[:2]
        least, most = np.maximum(least.min(axis=1, keepdims=True), 0.0), most.max(axis=1, keepdims=True)
        joins = self.joins
        with np.errstate(invalid="ignore"):
            kinks = (joins.stops >= low) & (joins.starts <= high) & (joins.jumps > most * (joins.stops - joins.starts))
        kinked = kinks.any(axis=1, keepdims=True) | (joins.far_kinks & (np.maximum(-low, high) >= FAR))
        return least, np.where(kinked, np.inf, most)

    def errors(self, points: Floats) -> tuple[Floats, Floats]:
        """How far the term may lie below a computed tangent: at the point, and for each unit of distance."""
        value, slope, _ = self._derivatives(points)
        low, high, least, most = self._at(self.term.bounds, points, points)
        plain = self.value(points)
        value_error = np.maximum(np.maximum(value, plain) - low, high - np.minimum(value, plain))
        slope_error = np.where(self._inside(points).any(axis=2), 0.0, np.maximum(slope - least, most - slope))
        return value_error + self.joins.value_defect, slope_error + self.joins.slope_defect

    def stand_in(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        value, slope, curvature = self._derivatives(points)
        inside = self._inside(points)
        for at in np.flatnonzero(self.joins.jumps.any(axis=0)):
            half, place = self.joins.jumps[:, [at]] / 2, np.nan_to_num(self.joins.starts[:, [at]], posinf=0.0)
            gaps = np.where(inside[..., at], 0.0, points - (place + 1e-300))
            soft = Absolute().stand_in(gaps)
            value, slope = value + half * (soft[0] - np.abs(gaps)), slope + half * (soft[1] - np.sign(gaps))
            curvature = curvature + half * soft[2]
        return value, slope, curvature


class TermRidge(Ridge):
    """Rows of a `TermShape`, whose rounding errors are bounded by intervals."""

    def __getitem__(self, rows: slice | Integers | Mask) -> TermRidge:
        shape = cast(TermShape, self.shape)
        shape = TermShape(shape.term, shape.parameters[rows], shape.joins.taken(rows), shape.engine)
        return TermRidge(shape, self.design[rows], self.offset[rows], self.weight[rows], self.tilt[rows])

    def energy(self, points: Floats) -> Floats:
        pieces = self.pieces(max(32, TILE // max(1, points.shape[1])))
        with np.errstate(over="ignore"):
            return sum((piece.value(piece.design @ points).sum(axis=0) for piece in pieces), np.zeros(points.shape[1]))

    def magnitudes(self, moves: Floats) -> tuple[Floats, Floats]:
        value_size, slope_size = super().magnitudes(moves)
        value_error, slope_error = cast(TermShape, self.shape).errors(self.offset + moves)
        # The least multiple of a size that any caller allows for is 16 roundings.
        value_size = value_size + self.weight * value_error / (16 * UNIT)
        return value_size, slope_size + self.weight * slope_error / FUNCTION_ERROR
