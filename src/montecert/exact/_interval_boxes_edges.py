"""Bounds beside a face where a coordinate x is 0, as a scale often is.

There -n log x - s / x^2 is infinity less infinity to intervals. Written as x^-2 (-s - n x^1.5 w), with
w = sqrt(x) log x, it is plainly bounded above. So every value is carried as a power of x times a factor.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from montecert.intervals._evaluation import evaluate
from montecert.intervals._movement import MOVES
from montecert.intervals._program import Program, Step, Value
from montecert.intervals._tracing import Traced
from montecert.rounding import Floats

# What each of these multiplies its operand's power by.
_ORDERS = {"neg": 1.0, "abs": 1.0, "square": 2.0, "sqrt": 0.5, "rsqrt": -0.5}
# The power of an infinite constant, which is the same multiple of every power.
_ANY = math.inf


class _Scaled(NamedTuple):
    """factor * x ** power. Powers are short binary fractions, so arithmetic on them is exact."""

    factor: Any
    power: Any = 0.0

    def at(self, power: Any, x: Any) -> Any:
        """The factor that goes with another power."""
        gap = np.where(self.power == _ANY, 0.0, np.subtract(self.power, np.where(power == _ANY, 0.0, power)))
        if not gap.any():
            return self.factor
        return self.factor * x ** (float(gap.flat[0]) if np.ptp(gap) == 0 else gap)


def _run(step: Step, *arrays: Any) -> list[Any]:
    inputs = tuple(Value(np.shape(array), value.dtype) for array, value in zip(arrays, step.inputs, strict=True))
    return evaluate(Program(inputs, (replace(step, inputs=inputs),), step.outputs), [], arrays)


def _moved_powers(step: Step, operands: list[_Scaled]) -> list[Any]:
    powers = [np.broadcast_to(one.power, value.shape) for one, value in zip(operands, step.inputs, strict=True)]
    if len(distinct := np.unique(np.concatenate([power.ravel() for power in powers]))) == 1:
        return [distinct[0]] * len(step.outputs)
    with jax.ensure_compile_time_eval():
        return [np.asarray(power) for power in _run(step, *powers)]


def _results(step: Step, operands: list[_Scaled], x: Any, wave: Any) -> list[_Scaled]:
    name, factors, powers = step.name, [one.factor for one in operands], [one.power for one in operands]
    finite = [np.where(power == _ANY, 0.0, power) for power in powers]
    if name in MOVES and step.outputs[0].dtype == np.float64:
        return list(map(_Scaled, _run(step, *factors), _moved_powers(step, operands)))
    if name == "given":
        return operands[:1]
    if name in _ORDERS or name == "integer_pow":
        return [_Scaled(*_run(step, *factors), finite[0] * _ORDERS.get(name, step.parameters.get("y", 1)))]
    if name in ("mul", "div"):
        return [_Scaled(*_run(step, *factors), finite[0] + finite[1] * (1 if name == "mul" else -1))]
    if name == "log" and finite[0].any():
        return [_Scaled(finite[0] * wave + jnp.sqrt(x) * jnp.log(factors[0]), -0.5)]
    # In the rest, the operands first take one power, which the result then has.
    power, first = np.zeros(()), int(name == "select_n")
    if name in ("add", "sub", "max", "min", "select_n"):
        power = functools.reduce(np.minimum, powers[first:])
    elif name == "reduce_sum" and finite[0].size:
        power = finite[0].min()
    arrays = [*factors[:first], *(one.at(power, x) for one in operands[first:])]
    return [_Scaled(result, power) for result in _run(step, *arrays)]


def factored(traced: Traced, axis: int) -> Callable[[Any], Any]:
    """The traced function where that coordinate is positive, as one of its coordinates followed by w."""
    program = traced.program

    def function(extended: Any) -> Any:
        chosen, x, wave = np.arange(len(extended) - 1) == axis, extended[axis], extended[-1]
        known = dict(zip(program.constants, map(_Scaled, traced.data), strict=True))
        known[program.inputs[0]] = _Scaled(jnp.where(chosen, 1.0, extended[:-1]), chosen.astype(np.float64))

        def read(value: Value) -> _Scaled:
            if value.literal is None:
                return known[value]
            return _Scaled(jnp.full(value.shape, value.literal, value.dtype), _ANY if np.isinf(value.literal) else 0.0)

        for step in program.steps:
            known.update(zip(step.outputs, _results(step, list(map(read, step.inputs)), x, wave), strict=True))
        return read(program.outputs[0]).at(0.0, x)

    return function


def can_be_factored(traced: Traced) -> bool:
    """Loops and branches are not followed, and nor is data that is known only within bounds."""
    exact = all(isinstance(array, np.ndarray) for array in traced.data)
    return exact and not any(step.blocks for step in traced.program.steps)


def wave_range(reach: Floats) -> tuple[Floats, Floats]:
    """Bounds on sqrt(x) log x for x up to `reach`. It falls from 0 until exp(-2), and then rises."""
    lowest = np.minimum(reach, math.exp(-2))
    return 1.001 * np.sqrt(lowest) * np.log(lowest), 1.001 * np.maximum(np.sqrt(reach) * np.log(reach), 0.0)
