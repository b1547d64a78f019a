"""The increasing map T of each row in the transport envelope, and its one-dimensional proof.

T is quadratic on each of many equal cells and grows like a square root beyond them. It is fitted so that
T / spread is nearly standard normal under exp(-(phi - tilt t) / leverage), but the proof takes it as given.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, ndtri

from montecert.errors import NoExactRouteError
from montecert.models import Ridge
from montecert.rounding import FUNCTION_ERROR, Floats, Integers, Mask, Reals

# The cells reach out to where the row's law has fallen by this many nats.
_FALL = 13.0


@dataclass(frozen=True)
class RowLaw:
    """Facts about the law exp(-(phi - tilt t) / leverage). `drag` is its mean's slope in the log leverage."""

    mean: Floats
    variance: Floats
    drag: Floats
    entropy: Floats


@dataclass(frozen=True)
class TiltedRows:
    """Rows with their tuned constants, each a column. The tilted energy is least near the anchor."""

    ridge: Ridge
    anchor: Floats
    tilt: Floats
    weight: Floats
    leverage: Floats

    def __getitem__(self, rows: slice | Integers | Mask) -> TiltedRows:
        columns = (self.anchor, self.tilt, self.weight, self.leverage)
        return TiltedRows(self.ridge[rows], *(column[rows] for column in columns))

    @property
    def spread(self) -> Floats:
        """The standard deviation that the Gaussian proposal gives each row."""
        return np.sqrt(self.leverage / self.weight)

    def energy(self, moves: Floats) -> Floats:
        """The tilted energy phi(t) - tilt t."""
        return self.ridge.value(moves) - self.tilt * moves

    def span(self) -> Floats:
        """The two ends of the range that holds nearly all of each row's law."""
        level = self.energy(self.anchor) + _FALL * self.leverage
        unit = self.spread * np.array([-1.0, 1.0])
        outer = np.full(unit.shape, 20.0)
        with np.errstate(over="ignore", invalid="ignore"):
            for step in 16 * 0.5 ** np.arange(11):
                outer -= step * ~(self.energy(self.anchor + unit * np.exp(outer - step)) < level)
        return np.asarray(self.anchor + unit * np.exp(outer))

    def law(self) -> RowLaw:
        """Rough facts about each row's law, from a grid that crowds around its peak."""
        ends = self.span()
        # Each side gets its own spacing, since one can be far longer than the other.
        steps = (np.arange(16) + 0.5) / 16
        sides = ends - self.anchor
        moves = self.anchor + (sides[:, :, None] * steps**2).reshape(len(ends), -1)
        widths = (np.abs(sides)[:, :, None] * steps / 8).reshape(len(ends), -1)
        fall = self.energy(moves)
        lowest = fall.min(axis=1, keepdims=True)
        fall = (fall - lowest) / self.leverage
        masses = np.exp(-fall) * widths
        total = masses.sum(axis=1, keepdims=True)

        def average(values: Floats) -> Floats:
            return np.asarray(np.einsum("ij,ij->i", masses, values)[:, None] / total)

        mean = average(moves)
        moves -= mean
        return RowLaw(mean, average(moves**2), average(moves * fall), np.log(total) + average(fall))

    def cells_needed(self, ends: Floats) -> Integers:
        """How many cells resolve each row's sharpest bend, the more finely the more the row counts."""
        moves = np.hstack([ends, self.anchor, np.clip(-self.ridge.offset, ends[:, :1], ends[:, 1:])])
        bend = self.ridge.stand_in(moves)[2].max(axis=1, keepdims=True) / self.leverage
        bend = bend if self.ridge.shape.smooth else self.leverage**-2
        cells = (ends[:, 1:] - ends[:, :1]) * np.sqrt(bend) * 35 * self.leverage**0.2
        return np.clip(cells[:, 0], 48, 1024).astype(np.intp)


def _normal_scores(fall: Floats, rise: Floats) -> tuple[Floats, Floats]:
    """The normal score of the law exp(-fall) at each knot, and its slope. Lengths are in cells."""
    density = np.exp(-fall)
    lowest, step = np.minimum(fall[:, 1:], fall[:, :-1]), np.abs(np.diff(fall))
    cells = np.exp(np.minimum(np.diff(rise) / 12, 0.5) - lowest) * exprel(-step)
    # The square-root tails hold a little more mass than the end tangents do.
    tails = 1.02 * density[:, [0, -1]] / np.abs(rise[:, [0, -1]])
    masses = np.hstack([tails[:, :1], cells, tails[:, 1:]])
    total = masses.sum(axis=1, keepdims=True)
    below = np.cumsum(masses, axis=1)[:, :-1]
    above = np.cumsum(masses[:, ::-1], axis=1)[:, -2::-1]
    scores = np.copysign(ndtri(np.minimum(below, above) / total), below - above)
    return scores, math.sqrt(2 * math.pi) * np.exp(scores**2 / 2 - fall) / total


def _one_parabola(scores: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """A parabola near each row's scores, and its slopes. It errs toward 0, where the proof loses least."""
    cells, middle = scores.shape[1] - 1, np.abs(scores[:, 1:-1]).argmin(axis=1, keepdims=True) + 1
    centre, steps = np.take_along_axis(scores, middle, axis=1), np.arange(cells + 1) - middle
    left, right = (centre - scores[:, :1]) / middle, (scores[:, -1:] - centre) / (cells - middle)
    curve = (right - left) / cells
    slope = np.minimum(left + curve * middle, np.take_along_axis(slopes, middle, axis=1))
    limit = 0.4 * slope / np.maximum(middle, cells - middle)
    curve = np.clip(curve, -limit, limit)
    return centre + steps * (slope + curve * steps), slope + 2 * curve * steps


class RowMaps:
    """The maps of a block of rows, with `log_bound` >= the sum over its rows of

        sup over t of  tilt t - phi(t) + weight T(t)^2 / 2 - c log T'(t) + drift |t|,

    for every c within a factor 1 +- `doubt` of the leverage. Drift and doubt absorb rounding errors.
    """

    def __init__(
        self, rows: TiltedRows, ends: Floats, cells: int, drift: Floats, doubt: float, *, quadratic: bool
    ) -> None:
        """With `quadratic`, T is one and the same polynomial on all the cells."""
        self.rows, self.ends, self.cells, self.quadratic = rows, ends, cells, quadratic
        self.width = (ends[:, 1:] - ends[:, :1]) / cells
        knots = ends[:, :1] + self.width * np.arange(cells + 1)
        energy, slope = rows.energy(knots), rows.ridge.slope(knots) - rows.tilt
        fall = (energy - energy.min(axis=1, keepdims=True)) / rows.leverage
        scores, score_slopes = _normal_scores(fall, slope * self.width / rows.leverage)
        if quadratic:
            scores, score_slopes = _one_parabola(scores, score_slopes)

        # On a cell, T = heights + linear f + curves f^2 for f in [0, 1].
        heights = rows.spread * scores
        climb = np.diff(heights)
        curves = np.clip(rows.spread * np.diff(score_slopes) / 2, -0.9 * climb, 0.9 * climb)
        linear = climb - curves

        # Rounding can only have lowered the energy and flattened it by these amounts.
        value_size, slope_size = rows.ridge.magnitudes(knots)
        slope_error = FUNCTION_ERROR * (slope_size + np.abs(rows.tilt)) + drift
        energy = energy - FUNCTION_ERROR * (value_size + np.abs(rows.tilt * knots) + rows.leverage)
        energy -= drift * np.abs(knots) + slope_error * self.width

        # The steepest tails along which the bracket cannot grow.
        sides = np.array([-1.0, 1.0])
        self.tail_height = heights[:, [0, -1]] * sides
        decay = (slope[:, [0, -1]] * sides - slope_error[:, [0, -1]]) / (1 + 2 * doubt)
        self.tail_slope = self.width * decay / (rows.weight * self.tail_height + rows.leverage / self.tail_height)
        if not ((climb > 0).all() and (self.tail_height > 0).all() and (self.tail_slope > 0).all()):
            raise NoExactRouteError("some row's tails cannot be bounded in float64")

        def bracket(floor: Floats, height: Floats, steepness: Floats) -> Floats:
            logarithm = np.log(steepness / self.width)
            gain = rows.weight * height**2 / 2
            return (1 + doubt) * gain - floor + rows.leverage * (doubt * np.abs(logarithm) - logarithm)

        # Each cell is cut where its two end tangents meet. On each part the bracket is then convex, up to
        # the sag of T^2, and so is largest at an end.
        slope = slope * self.width
        left, right = energy[:, :-1], energy[:, 1:]
        cut = np.clip((slope[:, 1:] - (right - left)) / np.maximum(np.diff(slope), 1e-300), 0.0, 1.0)
        floor = np.minimum(left + slope[:, :-1] * cut, right - slope[:, 1:] * (1 - cut))
        top = bracket(floor, heights[:, :-1] + cut * (linear + cut * curves), linear + 2 * cut * curves)
        top = np.maximum(top, bracket(left, heights[:, :-1], linear))
        top = np.maximum(top, bracket(right, heights[:, 1:], linear + 2 * curves))
        bend = (climb - np.abs(curves)) ** 2
        bend += 2 * np.minimum(heights[:, :-1] * curves, heights[:, 1:] * curves)
        top += (1 + doubt) * rows.weight * np.maximum(-bend, 0.0) / 8
        tails = bracket(energy[:, [0, -1]], self.tail_height, self.tail_slope)
        self.log_bound = math.fsum(np.maximum(top.max(axis=1), tails.max(axis=1)))

        locate = np.hstack([rows.ridge.design, -ends[:, :1]]) / self.width
        arrays = (
            locate,
            heights[:, :-1].ravel(),
            linear.ravel(),
            curves.ravel(),
            (rows.ridge.design * rows.weight).T,
        )
        self.tables: dict[object, list[Reals]] = {
            np.dtype(kind): [np.ascontiguousarray(array, kind) for array in arrays] for kind in (np.float32, np.float64)
        }
        self.starts = cells * np.arange(len(knots))[:, None]

    def at_origin(self) -> tuple[Floats, Floats, Floats]:
        """T, T' and T'' at 0, for `quadratic` rows."""
        heights, linear, curves = (table[:: self.cells, None] for table in self.tables[np.dtype(np.float64)][1:4])
        place = -self.ends[:, :1] / self.width
        value, slope = heights + place * (linear + place * curves), linear + 2 * place * curves
        return np.asarray(value), np.asarray(slope / self.width), np.asarray(2 * curves / self.width**2)

    def apply(self, points: Reals, slopes: Reals) -> Reals:
        """The sum of weight_i T_i a_i at each column of `points`, which has a last row of ones.

        Each T_i' times its cell width is written to `slopes`. The precision is that of `points`.
        """
        locate, *_, gather = self.tables[points.dtype]
        return np.asarray(gather @ self.transform(locate @ points, slopes))

    def transform(self, position: Reals, slopes: Reals) -> Reals:
        """Each T_i, at positions counted in cells, which are overwritten. `slopes` is filled as in `apply`."""
        heights, linear, curves = self.tables[position.dtype][1:4]
        whole = np.floor(position)
        index = whole.astype(np.intp)
        # Read without a sign, a negative index is out of range too.
        outside = np.flatnonzero(index.view(np.uintp) >= self.cells)
        beyond = position.take(outside)
        position -= whole
        index += self.starts
        curve = curves.take(index, mode="clip", out=whole)
        curve *= position
        values = linear.take(index, mode="clip")
        values += curve
        np.add(values, curve, out=slopes)
        values *= position
        values += heights.take(index, mode="clip", out=whole)
        if len(outside):
            where = outside // position.shape[1], (beyond > 0).astype(np.intp)
            height, steepness = self.tail_height[where], self.tail_slope[where]
            size = np.sqrt(height * (height + 2 * steepness * np.maximum(-beyond, beyond - self.cells)))
            values.put(outside, np.copysign(size, beyond))
            slopes.put(outside, height * steepness / size)
        return np.asarray(values)
