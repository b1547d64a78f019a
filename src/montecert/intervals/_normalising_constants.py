"""Bound the logarithms and gamma functions of data once, with the kernels that the self-test has compiled.

Log densities are full of them. Left in the program, each would be compiled on its own and run on every call.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.intervals._budgets import LENGTH, budget, kernel
from montecert.intervals._interval import Array, Interval
from montecert.intervals._program import Step, Value
from montecert.intervals._tracing import Traced

_FUNCTIONS = ("log", "log1p", "sqrt", "lgamma", "digamma")
# Far from both ends of the format, where a relative error is all there is.
_REACH = 1e100


def _bounds(name: str, numbers: NDArray[Any]) -> Interval | None:
    """None if an entry is outside the domain, or has a value that the rule would know exactly."""
    if not ((numbers > 1 / _REACH) & (numbers < _REACH)).all() or (name in ("log", "sqrt") and (numbers == 1).any()):
        return None
    allowed, rows = budget(name, np.float64), np.resize(numbers, (numbers.size // LENGTH + 1, LENGTH))
    values = np.concatenate(list(map(kernel(name, np.float64), rows)))[: numbers.size].reshape(numbers.shape)
    error = np.maximum(np.abs(values), "gamma" in name) * (allowed * np.finfo(np.float64).eps)
    return Interval(np.asarray(values - error), np.asarray(values + error))


def with_known_constants(traced: Traced) -> Traced:
    """The same program, with those steps turned into data."""
    program, steps = traced.program, list[Step]()
    data: dict[Value, Array] = dict(zip(program.constants, traced.data, strict=True))
    for step in program.steps:
        if step.name in _FUNCTIONS:
            (value,) = step.inputs
            numbers = data.get(value) if value.literal is None else np.full(value.shape, value.literal)
            if isinstance(numbers, np.ndarray) and (bounds := _bounds(step.name, numbers)):
                data[step.outputs[0]] = bounds
                continue
        steps.append(step)
    program = replace(program, steps=tuple(steps), constants=tuple(data))
    return replace(traced, program=program, data=tuple(data.values()))
