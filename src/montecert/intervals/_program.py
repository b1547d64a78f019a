"""A traced function as a flat list of steps, apart from its data."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.source_info_util import summarize

from montecert.errors import InputError
from montecert.intervals._interval import Array, is_float

FLOAT = np.dtype(np.float64)
BOOLEAN = np.dtype(np.bool_)
_SCATTERS = {"scatter": lax.scatter, "scatter-add": lax.scatter_add, "scatter-sub": lax.scatter_sub}
_SCATTERS |= {"scatter-max": lax.scatter_max, "scatter-min": lax.scatter_min, "scatter-mul": lax.scatter_mul}


class UnsupportedOperationError(InputError):
    """The function uses an operation that has no interval rule."""


@dataclass(eq=False)
class Value:
    """An array in a program. Every real array has the dtype float64, whatever precision its bounds will have.

    It is `varying` if it depends on the box. A `literal` is the one round number in all its entries.
    """

    shape: tuple[int, ...]
    dtype: Any
    varying: bool = False
    literal: Any = None


@dataclass(frozen=True, eq=False)
class Step:
    """One operation: a JAX primitive under its own name, or a form that the rewrites have recognised."""

    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    primitive: Any = None
    blocks: tuple[Block, ...] = ()
    origin: Any = None

    @property
    def source(self) -> str:
        """The file and line that made it."""
        return str(summarize(self.origin)) if self.origin else "an unknown line"

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and all that its blocks read."""
        inside = (value for block in self.blocks for step in block.steps for value in step.reads)
        return [*self.inputs, *inside, *(value for block in self.blocks for value in block.outputs)]

    def bind(self, *arrays: Array, **changes: Any) -> Array:
        """The primitive applied to plain arrays of any one dtype, with some parameters changed."""
        parameters = {**self.parameters, **changes}
        if self.name in _SCATTERS:
            return _SCATTERS[self.name](*arrays, **parameters)
        if self.primitive is None:
            return getattr(lax, "bitwise_not" if self.name == "not" else self.name)(*arrays, **parameters)
        return self.primitive.bind(*arrays, **parameters)


@dataclass(frozen=True, eq=False)
class Block:
    """The body of a loop, or a branch. Its steps may also read any value made before it."""

    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Program(Block):
    """A whole function. Programs that differ only in the numbers of their `constants` are equal.

    `witnesses` are values that nothing uses, such as the function's own value beside its gradient. Their faults count.
    """

    constants: tuple[Value, ...] = ()
    witnesses: tuple[Value, ...] = ()

    @cached_property
    def _structure(self) -> Hashable:
        numbers: dict[Value, int] = {}

        def named(values: Iterable[Value]) -> Hashable:
            return tuple(
                (numbers.setdefault(one, len(numbers)), one.shape, one.dtype, one.varying, one.literal)
                for one in values
            )

        def described(block: Block) -> Hashable:
            inputs = named(block.inputs)
            steps = tuple(
                (one.name, frozen(one.parameters), named(one.inputs + one.outputs), tuple(map(described, one.blocks)))
                for one in block.steps
            )
            return inputs, steps, named(block.outputs)

        return named(self.constants), described(self), named(self.witnesses)

    @cached_property
    def _hash(self) -> int:
        return hash(self._structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._structure == other._structure)


def unsupported(step: Step, circumstance: str = "", advice: str = "") -> UnsupportedOperationError:
    """The refusal of a step."""
    operation = f"{step.name!r} {circumstance}".strip()
    return UnsupportedOperationError(
        f"There is no interval rule for the primitive {operation}, at {step.source}.{advice}"
    )


def full_precision() -> tuple[Any, Any]:
    """The precision at which a dot or convolution rounds as its dtype does.

    Every setting does on a CPU, as the self-test checks, and there the highest forbids the fast order of summing.
    """
    return (lax.Precision.DEFAULT if jax.default_backend() == "cpu" else lax.Precision.HIGHEST,) * 2


def listed(results: Any) -> list[Any]:
    """The results of an operation that may have one or several."""
    return list(results) if isinstance(results, list | tuple) else [results]


def frozen(parameters: Mapping[str, Any]) -> Hashable:
    """A primitive's parameters as a key."""
    return tuple(sorted(parameters.items()))


def stored_dtype(dtype: Any) -> Any:
    """The dtype that a program gives to an array of this one."""
    # The empty tangents of integers are all zero.
    return FLOAT if is_float(dtype) else BOOLEAN if dtype == jax.dtypes.float0 else dtype


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, with those inside their blocks."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from every_step(block.steps)


def needed(steps: Sequence[Step], outputs: Iterable[Value]) -> tuple[Step, ...]:
    """The steps that the outputs depend on."""
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if wanted.intersection(step.outputs):
            wanted.update(step.reads)
            kept.append(step)
    return tuple(kept[::-1])
