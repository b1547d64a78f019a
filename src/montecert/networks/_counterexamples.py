"""Confirm that an input is unsafe, by an enclosure of the outputs and exact arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from montecert.networks._property import Case, Inequality, Region, float_above, float_below
from montecert.rounding import Floats


@dataclass(frozen=True, eq=False)
class Counterexample:
    """An unsafe input, flat as in the property, with the outputs there and proved bounds on them."""

    inputs: Floats
    outputs: Floats
    lower: Floats
    upper: Floats


def _representable(point: Floats, region: Region, kind: type[np.floating[Any]]) -> list[Fraction]:
    """A point of the region's box near `point`, in floats of this kind wherever the box holds one."""
    exact = []
    for value, low, high in zip(point.tolist(), region.lower, region.upper, strict=True):
        inside = min(max(value, float_above(low)), float_below(high))
        nearest = kind(inside)
        options = map(float, (nearest, *np.nextafter(nearest, np.array([-np.inf, np.inf], kind)), inside))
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
    enclose: Callable[[Floats, Floats], tuple[Floats, Floats]],
) -> Counterexample | None:
    """The counterexample at or beside the point, if there is provably one."""
    # A point on the boundary is moved inward if a strict bound excludes it.
    centre = np.array([float((low + high) / 2) for low, high in zip(region.lower, region.upper, strict=True)])
    for kind, inward in ((input_type, 0), (input_type, 1e-5), (np.float64, 0), (np.float64, 1e-12)):
        inputs = _representable(point + inward * (centre - point), region, kind)
        lower, upper = enclose(*(np.array(list(map(rounded, inputs))) for rounded in (float_below, float_above)))
        if not np.isfinite([lower, upper]).all():
            return None
        if all(_holds(one, inputs, lower, upper) for one in (*case, *region.sides)):
            return Counterexample(np.array(inputs, np.float64), lower / 2 + upper / 2, lower, upper)
    return None
