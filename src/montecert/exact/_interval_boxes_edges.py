"""Bounds beside a face where a coordinate x is 0, as a scale often is.

There -n log x - s / x^2 is infinity less infinity to intervals. Written as x^-2 (-s - n x^2 log x), it is plainly
bounded above. So every value is carried as a factor times powers of x and of its depth, L = c - log x >= 1.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from montecert.intervals import MOVES, Program, Step, Traced, Value, evaluate
from montecert.rounding import Floats, Integers

# What each of these multiplies its operand's order by.
_SCALINGS = {"neg": 1.0, "abs": 1.0, "square": 2.0, "sqrt": 0.5, "rsqrt": -0.5}
_REDUCTIONS = {"reduce_sum": jnp.sum, "reduce_max": jnp.max, "reduce_min": jnp.min}

# Along a last axis, p + qi for each face stands for x^p / L^q. NumPy ranks complex numbers by their real parts and
# then their imaginary ones, so the least order is the one that grows fastest. All are short binary fractions.
type Orders = NDArray[np.complex128]


class _Scaled(NamedTuple):
    factor: Any
    orders: Orders


def _run(step: Step, *arrays: Any) -> list[Any]:
    inputs = tuple(Value(np.shape(array), value.dtype) for array, value in zip(arrays, step.inputs, strict=True))
    return evaluate(Program(inputs, (replace(step, inputs=inputs),), step.outputs), [], arrays)


def _distinct(orders: Orders) -> tuple[Orders, Integers]:
    """The different orders, and which each entry has."""
    kinds, which = np.unique(orders.reshape(-1, orders.shape[-1]), axis=0, return_inverse=True)
    return kinds, which.reshape(orders.shape[:-1])


def _leading(orders: Orders) -> Orders:
    """The orders, with growth kept only toward the face where it is fastest."""
    first = np.arange(orders.shape[-1]) == orders.argmin(axis=-1)[..., None]
    return np.where(first | (np.minimum(orders, 0) == 0), orders, 0)


def _moved_orders(step: Step, operands: Sequence[_Scaled]) -> list[Orders]:
    faces, sizes = operands[0].orders.shape[-1], [math.prod(value.shape) for value in step.inputs]
    pairs = list(zip(operands, step.inputs, strict=True))
    table = np.vstack([np.broadcast_to(one.orders, (*value.shape, faces)).reshape(-1, faces) for one, value in pairs])
    if (table == table[:1]).all():
        return [table[0] if len(table) else np.zeros(faces, complex)] * len(step.outputs)
    numbers = np.split(np.arange(len(table), dtype=np.float64), np.cumsum(sizes)[:-1])
    with jax.ensure_compile_time_eval():
        places = _run(step, *(part.reshape(value.shape) for part, value in zip(numbers, step.inputs, strict=True)))
    return [table[np.asarray(one).astype(np.intp)] for one in places]


class _Algebra:
    """Exact identities on scaled values, at a point whose coordinates `xs` are positive and below exp(`tops` - 1)."""

    def __init__(self, xs: Sequence[Any], tops: Floats) -> None:
        self.xs, self.tops, self.zero = xs, tops, np.zeros(len(xs), complex)

    def _depth(self, face: int) -> Any:
        return self.tops[face] - jnp.log(self.xs[face])

    def _monomial(self, orders: Orders) -> Any:
        result = jnp.float64(1)
        for face in np.flatnonzero(orders).tolist():
            x, power, logs = self.xs[face], float(orders[face].real), -float(orders[face].imag)
            part = (x**power if power else 1.0) * (self._depth(face) ** logs if logs else 1.0)
            if power > 0 and logs > 0:
                # Intervals see 0 times infinity. But L <= exp(a L) / (e a) for every a > 0, here power / (8 logs).
                most = np.exp(logs * np.log(3 * logs / power) + power * self.tops[face] / 8) + 1e-300
                part = jnp.minimum(part, most * x ** (power * 7 / 8)) if most < np.inf else part
            result = result * part
        return result

    def at(self, value: _Scaled, orders: Orders) -> Any:
        """The factor that goes with other orders."""
        endless = isinstance(value.factor, np.ndarray) and np.isinf(value.factor).all()
        if endless or not (gaps := value.orders - orders).any():
            return value.factor
        kinds, which = _distinct(gaps)
        monomials = list(map(self._monomial, kinds))
        return value.factor * (jnp.stack(monomials)[which] if len(kinds) > 1 else monomials[0])

    def _joined(self, function: Callable[..., Any], *values: _Scaled) -> _Scaled:
        """A function that commutes with positive factors, as a sum or a maximum does."""
        orders = _leading(functools.reduce(np.minimum, (value.orders for value in values)))
        return _Scaled(function(*(self.at(value, orders) for value in values)), orders)

    def _reduced(self, function: Callable[..., Any], value: _Scaled, axes: tuple[int, ...]) -> _Scaled:
        whole = np.broadcast_to(value.orders, (*np.shape(value.factor), len(self.xs)))
        orders = _leading(whole.min(axis=axes, keepdims=True))
        return _Scaled(function(self.at(value, orders), axes), orders.squeeze(axes))

    def _log(self, value: _Scaled) -> _Scaled:
        """log x is c - L."""
        rest, terms = jnp.log(value.factor), []
        for face, unit in enumerate(np.eye(len(self.xs))):
            power, logs = value.orders[..., face].real, -value.orders[..., face].imag
            if logs.any():
                rest = rest + logs * jnp.log(self._depth(face))
            if power.any():
                rest = rest + power * self.tops[face]
                terms.append(_Scaled(-power, -1j * unit * (power != 0)[..., None]))
        return self._joined(lambda *parts: sum(parts[1:], parts[0]), _Scaled(rest, self.zero), *terms)

    def _soft(self, top: _Scaled, plain: Any, terms: int) -> _Scaled:
        """The log of a sum of exponentials is above its largest argument by at most the log of their number."""
        excess = jnp.clip(plain - self.at(top, self.zero), 0.0, 1.001 * math.log(terms))
        return self._joined(jnp.add, top, _Scaled(excess, self.zero))

    def results(self, step: Step, operands: list[_Scaled]) -> list[_Scaled]:
        """A step's results."""
        name, factors, first = step.name, [one.factor for one in operands], operands[0] if operands else None
        if first is None or not any(one.orders.any() for one in operands):
            return [_Scaled(result, self.zero) for result in _run(step, *factors)]
        if name in MOVES:
            return list(map(_Scaled, _run(step, *factors), _moved_orders(step, operands), strict=True))
        if name == "given":
            return [first]
        if name in _SCALINGS or name == "integer_pow":
            return [_Scaled(_run(step, *factors)[0], first.orders * _SCALINGS.get(name, step.parameters.get("y", 1)))]
        if name in ("mul", "div"):
            return [_Scaled(_run(step, *factors)[0], first.orders + operands[1].orders * (1 if name == "mul" else -1))]
        if name in ("add", "sub", "max", "min", "select_n"):
            kept = int(name == "select_n")
            return [self._joined(lambda *cases: _run(step, *factors[:kept], *cases)[0], *operands[kept:])]
        if name in _REDUCTIONS:
            return [self._reduced(_REDUCTIONS[name], first, step.parameters["axes"])]
        if name == "log":
            return [self._log(first)]
        plain = [_Scaled(one, self.zero) for one in _run(step, *(self.at(one, self.zero) for one in operands))]
        if name == "log1p" and (first.orders.real < 0).any():
            # The two are equal, and only the plain one is seen to be positive where the factor may be 0.
            total = self._joined(jnp.add, _Scaled(np.ones(()), self.zero), first)
            return [self._joined(jnp.maximum, self._log(total), plain[0])]
        if name == "logaddexp":
            return [self._soft(self._joined(jnp.maximum, *operands), plain[0].factor, 2)]
        if name == "logsumexp":
            axes = step.parameters["axes"]
            terms = math.prod(step.inputs[0].shape[axis] for axis in axes)
            return [self._soft(self._reduced(jnp.max, first, axes), plain[0].factor, terms)]
        return plain


def factored(traced: Traced, axes: Integers, upper: Floats) -> Callable[[Any], Any]:
    """The traced function, where the coordinates `axes` are positive and at most `upper`."""
    program = traced.program

    def function(point: Any) -> Any:
        algebra = _Algebra([point[axis] for axis in axes.tolist()], np.ceil(np.log(upper[axes])) + 2)
        units = np.eye(len(upper), dtype=complex)[:, axes]
        known = {value: _Scaled(data, algebra.zero) for value, data in zip(program.constants, traced.data, strict=True)}
        known[program.inputs[0]] = _Scaled(jnp.where(units.any(axis=1), 1.0, point), units)

        def read(value: Value) -> _Scaled:
            if value.literal is None:
                return known[value]
            return _Scaled(np.full(value.shape, value.literal, value.dtype), algebra.zero)

        for step in program.steps:
            known.update(zip(step.outputs, algebra.results(step, list(map(read, step.inputs))), strict=True))
        return algebra.at(read(program.outputs[0]), algebra.zero)

    return function


def can_be_factored(traced: Traced) -> bool:
    """Loops, branches and empty arrays are not followed, and nor is data that is known only within bounds."""
    exact = all(isinstance(array, np.ndarray) for array in traced.data)
    return exact and not any(step.blocks or 0 in step.outputs[0].shape for step in traced.program.steps)
