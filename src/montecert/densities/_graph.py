"""A traced function as a flat list of steps, with its data taken out as arguments."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from montecert.densities._constants import fold
from montecert.densities._float64 import jaxpr_of, note_conversion
from montecert.jaxprs import scan_counts

# Importing jax.extend takes a twentieth of a small run.
if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

_CALLS = ("jit", "pjit", "closed_call", "checkpoint", "remat2")
_COSTLY = {"exp", "expm1", "log", "log1p", "logistic", "pow", "tanh", "erf", "erfc", "sin", "cos", "custom_jvp_call"}
_FREE = {"broadcast_in_dim", "reshape", "squeeze", "slice", "convert_element_type"}
_SITE = "montecert site "


def site_scope(name: str) -> Any:
    """A context whose steps have this `site`."""
    return jax.named_scope(_SITE + name)


@dataclass(eq=False)
class Value:
    """An array in a graph. It is `varying` if it depends on the position. A `literal` is compiled in."""

    shape: tuple[int, ...]
    dtype: Any
    varying: bool = False
    literal: Any = None


@dataclass(frozen=True, eq=False)
class Loop:
    """The body of a scan. Its inputs and outputs are the carried values, then the scanned ones."""

    carried: int
    inputs: list[Value]
    steps: list[Step]
    outputs: list[Value]


@dataclass(frozen=True, eq=False)
class Step:
    """One primitive operation."""

    equation: JaxprEqn
    inputs: list[Value]
    outputs: list[Value]
    loop: Loop | None = None
    # The outermost call that it lies in. JAX caches a call's steps, with no record of who makes it.
    caller: JaxprEqn | None = None

    @property
    def name(self) -> str:
        """The primitive's name."""
        return str(self.equation.primitive.name)

    @property
    def source(self) -> str:
        """The file and line that made it."""
        from jax.extend.source_info_util import summarize

        return str(summarize(self.equation.source_info))

    @property
    def site(self) -> str | None:
        """The variable of a NumPyro or PyMC model that it was made for."""
        names = (scope.name for scope in (self.caller or self.equation).source_info.name_stack.stack)
        return next((name.removeprefix(_SITE) for name in names if name.startswith(_SITE)), None)

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and all that its loop takes from outside or makes."""
        if self.loop is None:
            return self.inputs
        return [*self.inputs, *self.loop.outputs, *(value for step in self.loop.steps for value in step.reads)]


@dataclass(eq=False)
class Graph:
    """A function of a position, which is its first input, and of settings. Its data broadcast to their shapes."""

    inputs: list[Value] = field(default_factory=list)
    data: dict[Value, NDArray[Any]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    @property
    def operations(self) -> float:
        """A count of the arithmetic for one position, weighted roughly by cost."""
        return _operations(self.steps)


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, with those inside loops."""
    for step in steps:
        yield step
        yield from every_step(step.loop.steps if step.loop else [])


def _operations(steps: Iterable[Step]) -> float:
    total = 0.0
    for step in steps:
        if not any(value.varying for value in step.outputs) or step.name in _FREE:
            continue
        size = max(math.prod(value.shape) for value in (*step.inputs, *step.outputs))
        if step.loop:
            total += step.equation.params["length"] * (_operations(step.loop.steps) + 10)
        elif step.name == "dot_general":
            (summed, _), _ = step.equation.params["dimension_numbers"]
            total += math.prod(step.outputs[0].shape) * math.prod(step.inputs[0].shape[axis] for axis in summed) / 3
        elif step.name in ("cholesky", "triangular_solve", "lu", "eigh", "svd", "qr"):
            total += 1000 + size * max(step.inputs[0].shape)
        else:
            total += 5 + size * (40 if step.name == "lgamma" else 5 if step.name in _COSTLY else 1)
    return total


def needed(steps: Sequence[Step], outputs: Iterable[Value]) -> list[Step]:
    """The steps that the outputs depend on."""
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if wanted.intersection(step.outputs):
            wanted.update(step.reads)
            kept.append(step)
    return kept[::-1]


class _Flattener:
    def __init__(self) -> None:
        self.data: dict[Value, NDArray[Any]] = {}
        self._seen: dict[int, Value] = {}

    def _datum(self, array: Any) -> Value:
        if id(array) not in self._seen:
            note_conversion(array)
            # A random key has no NumPy form.
            copy = np.array(array) if isinstance(array.dtype, np.dtype) else array
            self._seen[id(array)] = value = Value(copy.shape, copy.dtype)
            self.data[value] = copy
        return self._seen[id(array)]

    def _literal(self, literal: Any) -> Value:
        array = np.array(literal.val, literal.aval.dtype)
        value = Value(array.shape, array.dtype)
        # Round numbers help the compiler. Any other may come from the data, and must not force it to run again.
        if array.ndim or (
            array.dtype.kind == "f" and math.isfinite(array) and not (abs(array) < 11 and array % 0.5 == 0)
        ):
            self.data[value] = array
        else:
            value.literal = array
        return value

    def _folded(self, equation: JaxprEqn, arguments: Sequence[Value]) -> Value | None:
        arrays = [self.data.get(value, value.literal) for value in arguments]
        if equation.primitive.multiple_results or any(array is None for array in arrays):
            return None
        result = Value(equation.outvars[0].aval.shape, equation.outvars[0].aval.dtype)
        shapes = [value.shape for value in (*arguments, result)]
        if (array := fold(equation.primitive.name, equation.params, arrays, shapes, result.dtype)) is None:
            return None
        if array.size == 1 and not self.data.keys() & arguments:
            result.literal = array
        else:
            self.data[result] = array
        return result

    def flatten(self, closed: Any, inputs: Sequence[Value], steps: list[Step], caller: Any = None) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.constvars, map(self._datum, getattr(closed, "consts", [])), strict=True))
        known.update(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> Value:
            return self._literal(atom) if hasattr(atom, "val") else known[atom]

        for equation in jaxpr.eqns:
            arguments, name, loop = list(map(read, equation.invars)), equation.primitive.name, None
            varying = any(argument.varying for argument in arguments)
            if name in _CALLS:
                inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                known.update(
                    zip(equation.outvars, self.flatten(inner, arguments, steps, caller or equation), strict=True)
                )
                continue
            if not varying and (folded := self._folded(equation, arguments)):
                known[equation.outvars[0]] = folded
                continue
            if name == "scan" and varying:
                constant, carried = scan_counts(equation)
                body, inside = equation.params["jaxpr"], list[Step]()
                fixed, arguments = arguments[:constant], arguments[constant:]
                slots = [Value(one.shape, one.dtype, varying=True) for one in arguments[:carried]]
                slots += [Value(one.shape[1:], one.dtype, one.varying) for one in arguments[carried:]]
                results = self.flatten(body, [*fixed, *slots], inside)
                loop = Loop(carried, slots, needed(inside, results), results)
            outputs = [Value(one.aval.shape, one.aval.dtype, varying) for one in equation.outvars]
            known.update(zip(equation.outvars, outputs, strict=True))
            steps.append(Step(equation, arguments, outputs, loop, caller))
        return list(map(read, jaxpr.outvars))


def inside(call: Step) -> Graph:
    """The function that a step with a custom derivative computes."""
    flattener, steps = _Flattener(), list[Step]()
    inputs = [Value(one.shape, one.dtype, one.varying) for one in call.inputs]
    outputs = flattener.flatten(call.equation.params["call_jaxpr"], inputs, steps, call.caller or call.equation)
    return Graph(inputs, flattener.data, needed(steps, outputs), outputs)


def trace(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Graph:
    """Trace a function of float64 arrays of these shapes, inside `float64()`."""
    inputs = [Value(shape, np.dtype(np.float64), varying=at == 0) for at, shape in enumerate(shapes)]
    flattener, steps = _Flattener(), list[Step]()
    outputs = flattener.flatten(jaxpr_of(function, shapes), inputs, steps)
    steps = needed(steps, outputs)
    used = {*outputs, *(value for step in steps for value in step.reads)}
    return Graph(inputs, {value: array for value, array in flattener.data.items() if value in used}, steps, outputs)
