"""A program's data as intervals, made on the host, where subnormal numbers can still be seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.intervals._casts import read
from montecert.intervals._interval import Array, Faults, Interval, is_float, round_down, round_up
from montecert.intervals._program import Program, Value, every_step

# Larger weights could overflow a sum of products in float32.
_LARGEST_WEIGHT = 2.0**60


def interval_of(array: NDArray[Any], dtype: Any) -> Interval:
    """Host data in the working dtype, exact if it can be."""
    if not is_float(array.dtype):
        return Interval(array, array)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    size, limits = np.abs(cast), np.finfo(dtype)
    if np.array_equal(cast, array) and size.max(initial=0) <= limits.max and not size[size < limits.tiny].any():
        return Interval(cast, cast)
    undefined, infinite = np.isnan(array), np.isinf(array)
    lower, upper = np.where(undefined, -np.inf, array), np.where(undefined, np.inf, array)
    faults = Faults(undefined if undefined.any() else None, infinite if infinite.any() else None)
    return Interval(round_down(lower, dtype), round_up(upper, dtype), faults)


def _as_weights(value: Interval) -> Interval:
    if not value.exact or not is_float(value.dtype) or (size := np.abs(value.lower)).max(initial=0) > _LARGEST_WEIGHT:
        return value
    return replace(value, magnitude=size if (value.lower < 0).any() else value.lower)


def load(program: Program, data: Sequence[Array], dtype: Any) -> list[Interval]:
    """The program's constants. Those that an outer transform is tracing are read in its trace."""
    return [one if isinstance(one, Interval) else read(one, dtype) for one in load_on_host(program, data, dtype)]


def load_on_host(program: Program, data: Sequence[Array], dtype: Any) -> list[Interval | Array]:
    """The program's constants, leaving as they are those that the host cannot read."""
    steps = [step for step in every_step(program.steps) if step.name in ("dot_general", "conv_general_dilated")]
    weights = {value for step in steps for value in step.inputs}

    def loaded(value: Value, array: Array) -> Interval | Array:
        if isinstance(array, Interval):
            return Interval(round_down(array.lower, dtype), round_up(array.upper, dtype), array.faults)
        if not isinstance(array, np.ndarray):
            return array
        return _as_weights(interval_of(array, dtype)) if value in weights else interval_of(array, dtype)

    return [loaded(*pair) for pair in zip(program.constants, data, strict=True)]
