"""Find and build small expressions in a program.

An expression is a tuple of a step's label and its operands, a number, or the name of any value. A label is a step's
name, followed by its order, power or sign if it has one: `softplus 2` is the second derivative of softplus.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from montecert.intervals._builder import Builder
from montecert.intervals._program import Step, Value

Expression = Any
Found = Mapping[str, Value]

_INDEXED_BY = {"softplus": "order", "log_ndtr": "order", "integer_pow": "y", "is_infinity": "sign"}
_COMMUTING = {"add", "mul", "max", "min", "eq", "ne"}


def label(step: Step) -> str:
    """What expressions call the step."""
    return f"{step.name} {step.parameters[_INDEXED_BY[step.name]]}" if step.name in _INDEXED_BY else step.name


def matches(builder: Builder, pattern: Expression, value: Value, found: Found) -> Iterator[Found]:
    """Each way of naming values, beyond those found so far, that makes the pattern the value."""
    if isinstance(pattern, str):
        known = found.get(pattern, value)
        if known is value or (known.literal is not None and known.literal == value.literal):
            yield {**found, pattern: value}
    elif not isinstance(pattern, tuple):
        if value.literal == pattern:
            yield found
    elif (step := builder.makers.get(value)) and label(step) == pattern[0] and len(step.inputs) == len(pattern) - 1:
        yield from all_match(builder, pattern[1:], step.inputs, found)
        if step.name in _COMMUTING:
            yield from all_match(builder, pattern[1:], step.inputs[::-1], found)


def all_match(builder: Builder, patterns: Expression, values: tuple[Value, ...], found: Found) -> Iterator[Found]:
    """The same for several patterns, each with its value."""
    if not values:
        yield found
        return
    for more in matches(builder, patterns[0], values[0], found):
        yield from all_match(builder, patterns[1:], values[1:], more)


def build(builder: Builder, expression: Expression, found: Found) -> Value:
    """The value of an elementwise expression. Its numbers are real."""
    if isinstance(expression, str):
        return found[expression]
    if not isinstance(expression, tuple):
        return builder.constant(np.asarray(expression, np.float64))
    name, _, index = expression[0].partition(" ")
    parameters: dict[str, Any] = {_INDEXED_BY[name]: int(index)} if index else {}
    return builder.make(name, *(build(builder, operand, found) for operand in expression[1:]), **parameters)
