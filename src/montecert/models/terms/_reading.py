"""Read an elementwise JAX function into a graph, with everything that depends on the data alone computed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from montecert.errors import NoExactRouteError
from montecert.intervals import Step, Traced, Value, evaluate, needed, trace
from montecert.models._arrays import Values
from montecert.models.terms import _expressions as make
from montecert.models.terms._expressions import Node, apply, constant
from montecert.models.terms._rules import FUNCTIONS

# The graph is walked by recursion.
_MOST_STEPS = 150
_ZERO, _ONE = constant(0), constant(1)


def _opposite(truth: Node) -> Node:
    return make.select(truth, _ONE, _ZERO)


def _raised(order: float) -> Callable[[Node], Node]:
    return lambda base: make.power(base, constant(order))


def _differ(first: Node, second: Node) -> Node:
    return make.select(apply("less", first, second), apply("less", second, first), _ONE)


def _bell(value: Node) -> Node:
    return make.multiply(apply("logistic", value), apply("logistic", make.negate(value)))


_READINGS: dict[str, Callable[..., Node]] = {
    "add": make.add,
    "sub": lambda first, second: make.add(first, make.negate(second)),
    "neg": make.negate,
    "mul": make.multiply,
    "div": lambda first, second: make.multiply(first, _raised(-1)(second)),
    "pow": make.power,
    "square": _raised(2),
    "sqrt": _raised(0.5),
    "rsqrt": _raised(-0.5),
    "exp2": lambda value: apply("exp", make.multiply(constant(math.log(2)), value)),
    "log": make.logarithm,
    "log1p": make.logarithm_one_plus,
    "logaddexp": make.log_add_exp,
    "parabola": lambda value: make.multiply(value, make.add(_ONE, make.negate(value))),
    "max": lambda first, second: apply("max", first, second),
    "min": lambda first, second: make.negate(apply("max", make.negate(first), make.negate(second))),
    "sign": lambda value: make.add(apply("less", _ZERO, value), make.negate(apply("less", value, _ZERO))),
    "given": lambda value, limit: value,
    "lt": lambda first, second: apply("less", first, second),
    "gt": lambda first, second: apply("less", second, first),
    "le": lambda first, second: _opposite(apply("less", second, first)),
    "ge": lambda first, second: _opposite(apply("less", first, second)),
    "ne": _differ,
    "eq": lambda first, second: _opposite(_differ(first, second)),
    "is_nan": lambda value: apply("is_nan", value),
}
_ON_TRUTHS: dict[str, Callable[..., Node]] = {
    "not": _opposite,
    "and": lambda first, second: make.select(first, _ZERO, second),
    "or": lambda first, second: make.select(first, second, _ONE),
    "convert_element_type": lambda truth: truth,
    "select_n": make.select,
}


def _node(step: Step, inputs: Sequence[Node]) -> Node | None:
    name, order, kind = step.name, step.parameters.get("order", 0), step.inputs[0].dtype.kind
    if kind != "f":
        return _ON_TRUTHS[name](*inputs) if kind == "b" and name in _ON_TRUTHS else None
    if name == "integer_pow":
        return _raised(step.parameters["y"])(*inputs)
    if (name, order) == ("softplus", 2):
        return _bell(*inputs)
    if name in _READINGS:
        return _READINGS[name](*inputs)
    return apply(name, *inputs) if name in FUNCTIONS and not order else None


def _constants(traced: Traced) -> dict[Value, Node]:
    """The values that do not depend on the argument, and that something which does reads."""
    program = traced.program
    reads = (value for step in program.steps if step.outputs[0].varying for value in step.inputs)
    wanted = tuple(dict.fromkeys(value for value in (*reads, *program.outputs) if not value.varying))
    if not all(isinstance(array, np.ndarray) for array in traced.data):
        raise NoExactRouteError("some of its data is known only in float32")
    steady = replace(program, inputs=(), steps=needed(program.steps, wanted), outputs=wanted)
    with jax.enable_x64(True):
        arrays = jax.jit(lambda data: evaluate(steady, data, []))(traced.data)
    return dict(zip(wanted, map(constant, arrays), strict=True))


def read_term(energy: Callable[..., Values], rows: int, parameters: Sequence[Any]) -> tuple[Node, Node]:
    """The graph of a function of scalars that is applied to each row, and the node of its first argument."""
    traced = trace(lambda points: jax.vmap(energy)(points, *parameters), jax.ShapeDtypeStruct((rows,), np.float64))
    steps = [step for step in traced.program.steps if step.outputs[0].varying]
    if [output.shape for output in traced.program.outputs] != [(rows,)]:
        raise NoExactRouteError("its energy is not one number for each row")
    if len(steps) > _MOST_STEPS:
        raise NoExactRouteError(f"its energy has more than {_MOST_STEPS} operations")
    variable = Node("variable")
    known = _constants(traced) | {traced.program.inputs[0]: variable}
    for step in steps:
        node = _node(step, [known[value] for value in step.inputs]) if step.outputs[0].shape == (rows,) else None
        if node is None or node.name == "varying power":
            raise NoExactRouteError(f"its energy uses {step.name!r}, which has no rule for convexity")
        known[step.outputs[0]] = node
    return known[traced.program.outputs[0]], variable
