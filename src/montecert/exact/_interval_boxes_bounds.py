"""A bounded density as compiled code: its values at points, and bounds on it and its gradient over boxes."""

from typing import Any

import jax
import numpy as np

from montecert import densities
from montecert.errors import NoExactRouteError
from montecert.exact._interval_boxes_edges import can_be_factored, factored, wave_range
from montecert.exact._interval_boxes_pieces import Ranges, centres
from montecert.intervals import enclosure, rewritten
from montecert.intervals._tracing import trace
from montecert.models import BoundedDensity
from montecert.models.batches import in_batches
from montecert.rounding import Floats

# Nominal seconds for each counted operation, at a point and on a box, and for the bookkeeping around one of each.
_POINT_OPERATION, _BOX_OPERATION = 4e-10, 8e-9
_POINT, _BOX = 3e-7, 3e-6
# Nominal seconds in one call of compiled code: enough to hide the cost of making it.
_CALL = 2e-3


def _batch(work: float, least: int, most: int) -> int:
    return int(np.clip(2 ** np.round(np.log2(_CALL / work)), least, most))


def shown(point: Floats) -> str:
    """A point, for a message."""
    return f"({', '.join(f'{coordinate:.6g}' for coordinate in point)})"


class CompiledDensity:
    """Nothing is compiled until it is used. `values` may be called from any thread."""

    def __init__(self, target: BoundedDensity) -> None:
        self.target, self._like = target, np.zeros(target.dimension)
        with densities.float64():
            graph = densities.trace(target.log_density, self._like.shape)
        if [output.shape for output in graph.outputs] != [()]:
            raise NoExactRouteError("the log density does not return one number")
        function = rewritten(target.log_density, self._like)
        self._evaluate = jax.jit(lambda points: [jax.vmap(function)(points)])
        # They are apart because the gradient's flags would show every kink as a jump.
        self._value, self._gradient = (
            enclosure(target.log_density, self._like, derivative=order, where_defined=True) for order in (0, 1)
        )
        self._faces: dict[int, Any] = {}
        self.point_work = _POINT + graph.operations * _POINT_OPERATION
        self.box_work = _BOX + graph.operations * _BOX_OPERATION
        self.points, self.boxes = _batch(self.point_work, 64, 2048), _batch(self.box_work, 32, 256)

    def values(self, points: Floats) -> Floats:
        """The log density at each row. A NaN refuses the model."""
        with jax.enable_x64(True):
            values = np.asarray(in_batches(self._evaluate, self.points, points)[0], np.float64)
        if np.isnan(values).any():
            raise NoExactRouteError(
                f"the log density is undefined (NaN) at {shown(points[np.isnan(values)][0])}, inside its box; "
                "narrow the box, or return -inf there"
            )
        return values

    def _enclosed(self, bound: Any, lower: Floats, upper: Floats) -> list[Any]:
        def call(*ends: Floats) -> list[Any]:
            found = bound(*ends)
            return [found.lower, found.upper, found.maybe_undefined, found.maybe_discontinuous]

        return in_batches(call, self.boxes, lower, upper)

    def _face_ceilings(self, axis: int, lower: Floats, upper: Floats) -> Floats:
        """Second bounds for boxes on which that coordinate starts at 0."""
        if axis not in self._faces:
            traced, like = trace(self.target.log_density, self._like), np.zeros(len(self._like) + 1)
            self._faces[axis] = can_be_factored(traced) and enclosure(factored(traced, axis), like, where_defined=True)
        if not self._faces[axis]:
            return np.full(len(lower), np.inf)
        ends = map(np.column_stack, zip((lower, upper), wave_range(upper[:, axis]), strict=True))
        return np.asarray(self._enclosed(self._faces[axis], *ends)[1])

    def ceilings(self, lower: Floats, upper: Floats) -> list[Any]:
        """Each box's floor and ceiling, and whether the log density may be undefined or may jump on it."""
        floor, ceiling, undefined, jumps = self._enclosed(self._value, lower, upper)
        for axis in np.flatnonzero(self.target.lower == 0):
            if (open_ := (ceiling == np.inf) & (lower[:, axis] == 0)).any():
                ceiling[open_] = self._face_ceilings(int(axis), lower[open_], upper[open_])
        return [floor, ceiling, undefined, jumps]

    def ranges(self, lower: Floats, upper: Floats) -> Ranges:
        """Bounds that hold wherever the log density is defined."""
        floor, ceiling, undefined, jumps = self.ceilings(lower, upper)
        climbs, points = np.full((len(lower), 2, len(self._like)), np.inf), centres(lower, upper)
        low, high, _, broken = self._enclosed(self._value, points, points)
        middle, noise = np.minimum(high, ceiling), np.where(broken & np.isfinite(low), 0.0, high - low)
        if (steady := ~(undefined | jumps)).any():
            least, most, _, _ = self._enclosed(self._gradient, lower[steady], upper[steady])
            climbs[steady] = np.stack([-least, most], axis=1)
        return Ranges(floor, ceiling, climbs, middle, noise, undefined)
