"""Search for unsafe inputs by projected gradient steps, and confirm them in exact arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals import Enclosure
from montecert.networks._goals import Margins
from montecert.networks._network import Graph
from montecert.networks._property import Case, Inequality, Region, float_above, float_below
from montecert.networks._windows import Array
from montecert.rounding import Floats

# The first and the last step, as shares of the box's width.
_STEP_SIZES = 0.25, 0.002
_MOMENTUM = 0.5


@dataclass(frozen=True, eq=False)
class Counterexample:
    """An unsafe input, flat as in the property, with the outputs there and proved bounds on them."""

    inputs: Floats
    outputs: Floats
    lower: Floats
    upper: Floats


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0, 0))
def descend(
    graph: Graph, weights: Any, steps: int, margins: Margins, lower: Array, upper: Array, start: Array
) -> tuple[Array, Array]:
    """For each box of a batch, the least value found of the largest margin, and where. Nothing here is trusted."""
    first, last = _STEP_SIZES

    def step(count: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, direction, least, best = state
        value, gradient = jax.value_and_grad(lambda inputs: margins.at(graph, weights, inputs).max())(point)
        least, best = jnp.where(value < least, value, least), jnp.where(value < least, point, best)
        direction = _MOMENTUM * direction + jnp.nan_to_num(gradient)
        size = first * (last / first) ** (count / steps)
        return jnp.clip(point - size * (upper - lower) * jnp.sign(direction), lower, upper), direction, least, best

    return lax.fori_loop(0, steps, step, (start, jnp.zeros_like(start), jnp.float64(jnp.inf), start))[2:]


def _representable(point: Floats, region: Region, kind: type[np.floating[Any]]) -> list[Fraction]:
    """A point of the region's box near `point`, in floats of this kind wherever the box holds one."""
    exact = []
    for value, low, high in zip(point.tolist(), region.lower, region.upper, strict=True):
        inside = min(max(value, float_above(low)), float_below(high))
        nearest = kind(inside)
        options = map(float, (nearest, *np.nextafter(nearest, kind([-np.inf, np.inf])), inside))
        exact.append(next((Fraction(one) for one in options if low <= one <= high), low))
    return exact


def _holds(inequality: Inequality, inputs: list[Fraction], lower: Floats, upper: Floats) -> bool:
    return inequality.admits(
        sum(
            (
                factor * (inputs[place] if letter == "X" else Fraction((upper if factor > 0 else lower)[place]))
                for (letter, place), factor in inequality.terms.items()
            ),
            Fraction(0),
        )
    )


def confirm(
    point: Floats,
    region: Region,
    case: Case,
    input_type: type[np.floating[Any]],
    enclose: Callable[[Floats, Floats], Enclosure],
) -> Counterexample | None:
    """The counterexample at or beside the point, if there is provably one."""
    # A point on the boundary is moved inward if a strict bound excludes it.
    centre = np.array([float((low + high) / 2) for low, high in zip(region.lower, region.upper, strict=True)])
    for kind, inward in ((input_type, 0), (input_type, 1e-5), (np.float64, 0), (np.float64, 1e-12)):
        inputs = _representable(point + inward * (centre - point), region, kind)
        found = enclose(np.array([float_below(one) for one in inputs]), np.array([float_above(one) for one in inputs]))
        lower, upper = found.lower, found.upper
        if found.maybe_undefined or not np.isfinite([lower, upper]).all():
            return None
        if all(_holds(one, inputs, lower, upper) for one in (*case, *region.sides)):
            return Counterexample(np.array(inputs, np.float64), lower / 2 + upper / 2, lower, upper)
    return None
