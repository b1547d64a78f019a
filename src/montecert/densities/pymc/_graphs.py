"""Evaluate PyTensor graphs without compiling them: NumPy computes what is fixed, and JAX traces the rest."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.typing import NDArray
from pytensor import scalar
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from montecert.densities.pymc._operations import traced
from montecert.densities.pymc._rewrites import scalar_operation
from montecert.errors import InputError


class Evaluation:
    """The values of a graph's variables, each computed once. `random` allows draws."""

    def __init__(self, inputs: Mapping[Any, Any], *, random: bool = False) -> None:
        self._values = dict(inputs)
        self._random = random

    def __call__(self, output: Any, name: str) -> Any:
        """The value of `output`, which is part of the site `name`."""
        for node in toposort([output], blockers=self._values):
            inputs = [self._value(variable) for variable in node.inputs]
            if not self._random and any(isinstance(variable.type, RandomType) for variable in node.inputs):
                raise InputError(f"{name!r} draws random numbers, as a minibatch does, so its value is not fixed.")
            try:
                self._values.update(zip(node.outputs, _apply(node, inputs), strict=True))
            except NotImplementedError as error:
                raise InputError(f"{name!r} uses the operation {node.op}, which has no JAX version: {error}") from error
            except IndexError as error:
                raise InputError(f"{name!r} has an index out of range: {error}. Indices count from 0.") from error
            except (AssertionError, TypeError, ValueError) as error:
                reason = str(error).strip().partition("\n")[0]
                raise InputError(f"{name!r} cannot be computed: {node.op} failed with: {reason}") from error
        return self._value(output)

    def impossible(self, log_probability: Any) -> NDArray[np.bool_]:
        """Where an evaluated log probability is -inf whatever the inputs, as far as its switches show."""
        value, node = self._value(log_probability), log_probability.owner
        if not isinstance(value, Tracer):
            return np.asarray(value == -np.inf)
        if node and isinstance(node.op, Alloc):
            return self.impossible(node.inputs[0])
        operation = scalar_operation(log_probability)
        if isinstance(operation, scalar.Add):
            return reduce(np.logical_or, map(self.impossible, node.inputs))
        if isinstance(operation, scalar.Sub):
            return self.impossible(node.inputs[0])
        if isinstance(operation, scalar.Switch):
            condition = self._value(node.inputs[0])
            first, second = map(self.impossible, node.inputs[1:])
            return first & second if isinstance(condition, Tracer) else np.where(condition, first, second)
        return np.zeros((), bool)

    def _value(self, variable: Any) -> Any:
        if isinstance(variable, SharedVariable):
            return variable.get_value()
        return variable.data if isinstance(variable, Constant) else self._values[variable]


def _apply(node: Any, inputs: list[Any]) -> Sequence[Any]:
    kind = type(node.op).__name__
    if kind == "JAXShapeTuple":
        return [tuple(map(int, inputs))]
    moving = [isinstance(value, Tracer) for value in inputs]
    if not any(moving):
        return _perform(node, inputs)
    if isinstance(node.op, Shape | Shape_i):
        return _perform(node, [_stand_in(inputs[0])])
    if isinstance(node.op, CheckAndRaise):
        return [_asserted(node, *inputs)]
    if "Subtensor" in kind and not any(moving[2 if "Inc" in kind else 1 :]):
        # JAX clamps an index that is out of range, where NumPy raises.
        _perform(node, [_stand_in(value) for value in inputs])
    return traced(node, inputs)


def _perform(node: Any, inputs: Sequence[Any]) -> list[Any]:
    storage = {variable: [value] for variable, value in zip(node.inputs, inputs, strict=True)}
    storage |= {variable: [None] for variable in node.outputs}
    computed = {variable: [variable not in node.outputs] for variable in storage}
    node.op.make_thunk(node, storage, computed, [], impl="py")()
    return [storage[variable][0] for variable in node.outputs]


def _stand_in(value: Any) -> Any:
    return np.zeros(value.shape, value.dtype) if isinstance(value, Tracer) else value


def _asserted(node: Any, value: Any, *conditions: Any) -> Any:
    """A traced assertion cannot raise, so a failure makes the value NaN."""
    for condition in conditions:
        if not isinstance(condition, Tracer):
            if not np.all(condition):
                raise ValueError(node.op.msg)
        elif value.dtype.kind == "f":
            value = jnp.where(condition, value, np.nan)
    return value
