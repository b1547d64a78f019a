"""A program under construction. Each step is made once, and is folded or rewritten as it arrives."""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from montecert.intervals._folding import Constant, fold
from montecert.intervals._interval import Array
from montecert.intervals._program import BOOLEAN, FLOAT, Block, Step, Value, frozen, needed

_TESTS = {"lt", "le", "gt", "ge", "eq", "ne", "is_finite", "is_nan", "is_infinity", "signbit", "is_extreme"}


def _is_round(number: Any) -> bool:
    """Only round numbers are compiled in. Any other may come from the data, and must not force a new compilation."""
    return bool(math.isinf(number) or (abs(number) <= 8 and number % 0.25 == 0) or number in (31, 63))


class Builder:
    """The steps so far, and the data they read."""

    def __init__(self, rewrite: Callable[[Builder, Step], Value | None]) -> None:
        self.data: dict[Value, Array] = {}
        self.steps: list[Step] = []
        self.makers: dict[Value, Step] = {}
        self.origin: Any = None
        self._rewrite = rewrite
        self._literals: dict[Hashable, Value] = {}
        self._made: ChainMap[Hashable, tuple[Value, ...]] = ChainMap()

    def literal(self, number: Any, shape: tuple[int, ...] = (), dtype: Any = FLOAT) -> Value:
        """One round number in every entry."""
        number = np.asarray(number, dtype).item()
        return self._literals.setdefault((number, shape, dtype), Value(shape, dtype, literal=number or type(number)()))

    def constant(self, array: Constant) -> Value:
        """An array on the host, which must not change afterwards."""
        if array.size and _is_round(first := array.flat[0].item()) and (array == first).all():
            return self.literal(first, array.shape, array.dtype)
        if array.ndim == 0:
            return self._literals.setdefault(
                array.dtype.str.encode() + array.tobytes(), self.opaque(array, (), array.dtype)
            )
        return self.opaque(array, array.shape, array.dtype)

    def opaque(self, data: Array, shape: tuple[int, ...], dtype: Any) -> Value:
        """Data of any kind."""
        self.data[value := Value(shape, dtype)] = data
        return value

    def host(self, value: Value) -> Constant | None:
        """A value's numbers, if they are known exactly."""
        if value.literal is not None:
            return np.broadcast_to(np.asarray(value.literal, value.dtype), value.shape)
        array = self.data.get(value)
        return array if isinstance(array, np.ndarray) else None

    def _folded(self, step: Step) -> Value | None:
        result = step.outputs[0]
        if step.name == "broadcast_in_dim" and step.inputs[0].literal is not None:
            return self.literal(step.inputs[0].literal, result.shape, result.dtype)
        arrays = [array for value in step.inputs if (array := self.host(value)) is not None]
        if len(arrays) < len(step.inputs) or (array := fold(step.name, step.parameters, arrays, result)) is None:
            return None
        return self.constant(array)

    def emit(self, step: Step) -> tuple[Value, ...]:
        """Values equal to the step's outputs."""
        key = (step.name, step.inputs, frozen(step.parameters), step.blocks)
        if key not in self._made:
            self.steps.append(step := replace(step, origin=self.origin))
            self.makers.update(dict.fromkeys(step.outputs, step))
            better = (self._folded(step) or self._rewrite(self, step)) if len(step.outputs) == 1 else None
            self._made[key] = (self.broadcast(better, step.outputs[0].shape),) if better else step.outputs
        return self._made[key]

    def make(self, name: str, *inputs: Value, like: Value | None = None, **parameters: Any) -> Value:
        """A step by its name in `jax.lax`, or a form. Unless it is elementwise, its result is shaped `like` a value."""
        shape = like.shape if like else np.broadcast_shapes(*(value.shape for value in inputs))
        dtype = parameters.get("new_dtype", BOOLEAN if name in _TESTS else inputs[-1].dtype)
        result = Value(shape, dtype, any(value.varying for value in inputs))
        return self.emit(Step(name, inputs, (result,), parameters))[0]

    def broadcast(self, value: Value, shape: tuple[int, ...]) -> Value:
        """A value stretched as the operand of an elementwise step would be."""
        if value.shape == shape:
            return value
        kept = tuple(range(len(value.shape)))
        return self.make("broadcast_in_dim", value, like=Value(shape, None), shape=shape, broadcast_dimensions=kept)

    def reshape(self, value: Value, shape: tuple[int, ...]) -> Value:
        """The same entries in another shape."""
        if value.shape == shape:
            return value
        return self.make("reshape", value, like=Value(shape, None), new_sizes=shape, dimensions=None)

    def block(self, inputs: Sequence[Value], build: Callable[[], Sequence[Value]]) -> Block:
        """The steps that `build` makes, kept apart."""
        outer, self.steps, self._made = self.steps, [], self._made.new_child()
        outputs = tuple(build())
        steps, self.steps, self._made = self.steps, outer, self._made.parents
        return Block(tuple(inputs), needed(steps, outputs), outputs)
