"""From a Python function to a program and its data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from montecert.errors import InputError
from montecert.intervals._branches import narrow_branches
from montecert.intervals._builder import Builder
from montecert.intervals._copies import Copies, with_true_data
from montecert.intervals._evaluation import evaluate
from montecert.intervals._flatten import Flattener
from montecert.intervals._interval import Array, Faults, Interval, is_float
from montecert.intervals._program import BOOLEAN, FLOAT, Program, Value, every_step, needed, stored_dtype, unsupported
from montecert.intervals._rewrites import rewrite
from montecert.intervals._rules import INDEXED, KNOWN
from montecert.jaxprs import without_jit

# Forward differentiation drops a branch that is ruled out together with its faults, so it is used up to this cost.
_MOST_FORWARD_PASSES = 16
_BIT_ADVICE = " If it comes from jax.grad or jax.hessian, as through betaln, pass derivative=1 or 2 in their place."


@dataclass(frozen=True)
class Traced:
    """A program, the data for its constants, and how its inputs and outputs are nested."""

    program: Program
    data: tuple[Array, ...]
    input_tree: Any
    output_tree: Any


class _Reader:
    def __init__(self, copies: Copies) -> None:
        self.builder, self._copies = Builder(rewrite), copies
        # Each array is kept beside its value, so that its id is not reused.
        self._read: dict[int, tuple[Any, Value]] = {}

    def _datum(self, data: Any, shape: Any) -> Value:
        if shape.dtype == jax.dtypes.float0:
            return self.builder.literal(False, shape.shape, BOOLEAN)
        if not isinstance(data, np.ndarray | jax.Array):
            return self.builder.constant(np.array(np.asarray(data, shape.dtype), stored_dtype(shape.dtype)))
        if id(data) not in self._read:
            self._read[id(data)] = data, self._array(data, shape.shape, stored_dtype(shape.dtype))
        return self._read[id(data)][1]

    def _array(self, data: Any, shape: tuple[int, ...], dtype: Any) -> Value:
        if isinstance(data, jax.core.Tracer) or not isinstance(dtype, np.dtype):
            return self.builder.opaque(data, shape, dtype)
        if dtype.kind == "c":
            raise InputError("The function uses complex numbers, which have no bounds.")
        array = np.array(np.asarray(data), dtype, order="C")
        if not self._copies.note(data):
            return self.builder.constant(array)
        if not np.isfinite(array).all():
            raise InputError("JAX holds a float32 copy of data that is not finite. Pass the function a copy of it.")
        error = np.abs(array) * 2.0**-23 + float(np.finfo(np.float32).tiny)
        return self.builder.opaque(Interval(array - error, array + error, Faults()), shape, dtype)

    def program(
        self, closed: Any, inputs: Sequence[Value], data: Sequence[Value] = (), kept: int | None = None
    ) -> Program:
        """The jaxpr of a function of data and inputs. Results past the first few that are `kept` become witnesses."""
        results, unused = Flattener(self.builder, self._datum).whole(closed, [*data, *inputs])
        outputs = tuple(results[:kept])
        return self.assembled(
            Program(tuple(inputs), tuple(self.builder.steps), outputs, (), (*results[len(outputs) :], *unused))
        )

    def assembled(self, program: Program) -> Program:
        witnesses = tuple(dict.fromkeys(program.witnesses))
        steps = needed(program.steps, program.outputs + witnesses)
        reads = (*(value for step in steps for value in step.reads), *program.outputs, *witnesses)
        constants = tuple(dict.fromkeys(value for value in reads if value in self.builder.data))
        return Program(program.inputs, steps, program.outputs, constants, witnesses)


def _check(program: Program) -> None:
    for step in every_step(program.steps):
        if step.name not in KNOWN and any(value.varying or is_float(value.dtype) for value in step.inputs):
            raise unsupported(step, advice=_BIT_ADVICE if step.name == "bitcast_convert_type" else "")
        if step.name in INDEXED and any(index.varying for index in step.inputs[INDEXED[step.name][0]]):
            raise unsupported(step, "at an index that depends on the box")


def _jaxpr(function: Callable[..., Any], tree: Any, shapes: Sequence[tuple[int, ...]]) -> tuple[Any, Any]:
    """The trace on float64 arguments, or on float32 ones if the function insists, as `lax` does on float32 weights."""
    failures = []
    for dtype, wide in ((np.float64, True), (np.float32, True), (np.float32, False)):
        argument = tree.unflatten([jax.ShapeDtypeStruct(shape, dtype) for shape in shapes])
        try:
            with jax.enable_x64(wide):
                # A fresh function each time, since JAX would reuse a trace whose data has since changed.
                closed, result = jax.make_jaxpr(lambda box: function(box), return_shape=True)(argument)
            return closed, result
        except TypeError as error:
            # Its traceback would keep the failed trace's copies of the data alive.
            failures.append(str(error))
    raise TypeError(failures[0])


def _derivative(reader: _Reader, program: Program, trees: tuple[Any, Any], order: int) -> tuple[Program, Any]:
    """The derivative of a program that has been rewritten, with the program's own results among its witnesses."""
    if any(output.dtype != FLOAT for output in program.outputs):
        raise InputError("Only a function with real results has a derivative.")
    size, results = (sum(math.prod(one.shape) for one in values) for values in (program.inputs, program.outputs))
    looping = any(step.name == "while" for step in every_step(program.steps))
    first = jax.jacfwd if looping or size <= results or size**order <= _MOST_FORWARD_PASSES else jax.jacrev

    def function(box: Any, data: list[Array]) -> tuple[Any, list[Array]]:
        values = evaluate(program, data, jax.tree.leaves(box), witnesses=True)
        return trees[1].unflatten(values[: len(program.outputs)]), values

    derived = first(function, has_aux=True) if order == 1 else jax.jacfwd(first(function, has_aux=True), has_aux=True)
    data, box = (
        [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in values] for values in (program.constants, program.inputs)
    )
    closed, (result, _) = jax.make_jaxpr(lambda data, box: derived(box, data), return_shape=True)(
        data, trees[0].unflatten(box)
    )
    tree = jax.tree.structure(result)
    return reader.program(closed, [replace(one) for one in program.inputs], program.constants, tree.num_leaves), tree


def _read(function: Callable[..., Any], like: Any, derivative: int, copies: Copies) -> Traced:
    leaves, input_tree = jax.tree.flatten(like)
    inputs = [Value(tuple(np.shape(leaf)), FLOAT, varying=True) for leaf in leaves]
    closed, result = _jaxpr(function, input_tree, [value.shape for value in inputs])
    with jax.enable_x64(True):
        reader, output_tree = _Reader(copies), jax.tree.structure(result)
        _check(program := reader.program(closed, inputs))
        if derivative:
            program, output_tree = _derivative(reader, program, (input_tree, output_tree), derivative)
            _check(program)
    program = reader.assembled(
        replace(program, steps=narrow_branches(program.steps, program.outputs + program.witnesses))
    )
    return Traced(program, tuple(reader.builder.data[value] for value in program.constants), input_tree, output_tree)


def trace(function: Callable[..., Any], like: Any, derivative: int = 0) -> Traced:
    """A function of one pytree of real arrays shaped `like` these, or its first or second derivative."""
    if not callable(function):
        raise InputError(f"The function to enclose must be callable, not {type(function).__name__}.")
    try:
        return with_true_data(partial(_read, without_jit(function), like, derivative))
    except TypeError as error:
        raise InputError(f"JAX could not trace the function on this box: {error}") from error
