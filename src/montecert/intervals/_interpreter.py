"""Run a program on intervals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from montecert.intervals._arithmetic import point
from montecert.intervals._casts import read, through_floats, to_float, to_integer
from montecert.intervals._constants import interval_of
from montecert.intervals._interval import Faults, Interval, either, is_float
from montecert.intervals._program import Block, Program, Step, Value, listed, unsupported
from montecert.intervals._rules import ARITHMETIC, BITWISE, CONTROL, INDEXED, LOGICAL, ORDERED, PLAIN, STRUCTURED


class Scope(dict[Value, Interval]):
    """The bounds of a program's values, in the working `dtype`. Literals are made when asked for."""

    def __init__(self, dtype: Any, known: Any = ()) -> None:
        super().__init__(known)
        self.dtype = np.dtype(dtype)

    def __missing__(self, value: Value) -> Interval:
        if value.literal is None:
            raise KeyError(value)
        number = interval_of(np.asarray(value.literal, value.dtype), self.dtype)
        return number.map(lambda end: jnp.full(value.shape, end)).marked(number.faults.map(jnp.asarray))


def _at_indices(step: Step, operands: list[Interval]) -> list[Interval]:
    """An index made from rounded data may be in doubt, and then nothing is known of the result."""
    places, rule = INDEXED[step.name]
    indices, arguments = operands[places], list[Any](operands)
    arguments[places] = [index.lower for index in indices]
    doubt = either(*((index.lower != index.upper).any() for index in indices if not index.exact))
    faults = Faults(undefined=doubt).join(*(index.faults.map(jnp.any) for index in indices))
    return [result.unbounded(doubt).marked(faults) for result in listed(rule(step, *arguments))]


def _on_integers(step: Step, operands: list[Interval]) -> Interval | None:
    """The result of a step on integers or booleans that are not known exactly, if it needs a rule of its own."""
    dtype = step.outputs[0].dtype
    if dtype == np.bool_ and step.name in LOGICAL:
        return cast(Interval, LOGICAL[step.name](*operands))
    if step.name in BITWISE:
        doubt = either(*(operand.lower != operand.upper for operand in operands))
        result = point(step.bind(*(operand.lower for operand in operands))).unbounded(doubt)
        return result.marked(*(operand.faults for operand in operands))
    if step.name in ARITHMETIC and dtype != np.bool_:
        rule = (
            partial(PLAIN[step.name], **step.parameters) if step.name in PLAIN else partial(STRUCTURED[step.name], step)
        )
        return through_floats(rule, dtype, *operands)
    if step.name in ORDERED or (dtype == np.bool_ and step.name in ("reduce_and", "reduce_or")):
        return None
    raise unsupported(step, "on integers that depend on the box")


def _results(step: Step, operands: list[Interval], scope: Scope) -> Interval | list[Interval]:
    name, result = step.name, step.outputs[0]
    if name in CONTROL:
        return listed(CONTROL[name](step, partial(_run, scope), *operands))
    whole = not any(is_float(value.dtype) for value in step.inputs)
    if whole and all(operand.exact for operand in operands) and name != "convert_element_type":
        faults = Faults().join(*(operand.faults.map(jnp.any) for operand in operands))
        arrays = listed(step.bind(*(operand.lower for operand in operands)))
        return [read(array, scope.dtype).marked(faults) for array in arrays]
    if name == "convert_element_type":
        (value,) = operands
        if is_float(result.dtype):
            return to_float(value, scope.dtype)
        if whole and value.exact:
            return value.map(lambda end: end.astype(result.dtype)).marked(value.faults)
        return to_integer(value, result.dtype)
    if whole and (special := _on_integers(step, operands)):
        return special
    if name in INDEXED:
        return _at_indices(step, operands)
    if name in PLAIN:
        return listed(PLAIN[name](*operands, **step.parameters))
    if name in STRUCTURED:
        return listed(STRUCTURED[name](step, *operands))
    raise unsupported(step)


def _tidied(result: Interval, value: Value) -> Interval:
    """The result without faults that it cannot have: a constant is smooth, and a bounded value finite."""
    faults = result.faults
    if not value.varying:
        faults = faults._replace(nonsmooth=None, discontinuous=None)
    if faults.infinite is not None:
        unbounded = faults.infinite & (result.farthest == jnp.inf) if is_float(value.dtype) else None
        faults = faults._replace(infinite=unbounded)
    if result.shape != value.shape:
        result = result.map(lambda end: jnp.broadcast_to(end, value.shape))
    return replace(result, faults=faults)


def apply(step: Step, scope: Scope) -> list[Interval]:
    """Bounds on a step's outputs, from those on its inputs."""
    results = listed(_results(step, [scope[value] for value in step.inputs], scope))
    return [_tidied(*pair) for pair in zip(results, step.outputs, strict=True)]


def _run(outer: Scope, block: Block, inputs: Sequence[Interval]) -> list[Interval]:
    scope = Scope(outer.dtype, [*outer.items(), *zip(block.inputs, inputs, strict=True)])
    for step in block.steps:
        scope.update(zip(step.outputs, apply(step, scope), strict=True))
    return [scope[value] for value in block.outputs]


def propagate(program: Program, constants: Sequence[Interval], box: Sequence[Interval]) -> Scope:
    """Bounds on every value of the program over the box."""
    scope = Scope(box[0].dtype, zip((*program.constants, *program.inputs), (*constants, *box), strict=True))
    for step in program.steps:
        scope.update(zip(step.outputs, apply(step, scope), strict=True))
    return scope
