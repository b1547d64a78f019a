"""A network as a JAX function. Its structure is kept apart from its weights, so that networks can share a program."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from montecert.errors import InputError
from montecert.networks._operators import OPERATORS
from montecert.networks._windows import Array
from montecert.rounding import Floats

MOST_NEURONS = 10_000_000


class Node(NamedTuple):
    """One operator. An input that is left out has an empty name."""

    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: tuple[tuple[str, Any], ...]

    def apply(self, values: Mapping[str, Array]) -> Array:
        """The node's output. Arithmetic on shapes and indices is done at once, and stays out of the trace."""
        arguments = [values[name] if name else None for name in self.inputs]
        function = OPERATORS[self.operator]
        if self.operator != "Cast" and all(one is None or one.dtype.kind == "i" for one in arguments):
            with jax.ensure_compile_time_eval():
                shape = jax.eval_shape(lambda: function(*arguments, **dict(self.attributes))).shape
                if math.prod(shape) > MOST_NEURONS:
                    raise ValueError(f"it makes more than the limit of {MOST_NEURONS:,} integers")
                return np.asarray(function(*arguments, **dict(self.attributes)))
        result = function(*arguments, **dict(self.attributes))
        return jnp.asarray(result) if result.dtype.kind == "f" else result


class Graph(NamedTuple):
    """Everything but the floating-point constants. `integers` holds the others' names, shapes and values."""

    input: str
    input_shape: tuple[int, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    integers: tuple[tuple[str, tuple[int, ...], bytes], ...]
    weight_shapes: tuple[tuple[str, tuple[int, ...]], ...]

    def placeholders(self) -> tuple[Any, Any]:
        """The shapes of `apply`'s arguments, with a flat input."""
        weights = {name: jax.ShapeDtypeStruct(shape, np.float64) for name, shape in self.weight_shapes}
        return weights, jax.ShapeDtypeStruct((math.prod(self.input_shape),), np.float64)

    def apply(self, weights: Mapping[str, Array], inputs: Array) -> Array:
        """The flat outputs, in ONNX's row-major order, at one input of any shape."""
        values = {name: np.frombuffer(raw, np.int64).reshape(shape) for name, shape, raw in self.integers}
        values |= {name: jnp.asarray(weight) for name, weight in weights.items()}
        values[self.input] = inputs.reshape(self.input_shape)
        neurons = 0
        for node in self.nodes:
            try:
                values[node.output] = node.apply(values)
            except (ValueError, TypeError, IndexError, ArithmeticError) as error:
                reason = str(error).splitlines()[0].rstrip(".")
                raise InputError(f"the {node.operator} that gives {node.output!r} cannot be used: {reason}.") from error
            neurons += values[node.output].size
            if neurons > MOST_NEURONS:
                raise InputError(f"the nodes compute more than the limit of {MOST_NEURONS:,} values.")
        outputs = [jnp.ravel(values[name]).astype(np.float64) for name in self.outputs]
        return outputs[0] if len(outputs) == 1 else jnp.concatenate(outputs)


@lru_cache(maxsize=32)
def output_count(graph: Graph) -> int:
    """The number of outputs. A graph whose nodes do not fit together is refused."""
    with jax.enable_x64(True):
        return int(jax.eval_shape(graph.apply, *graph.placeholders()).size)


@dataclass(frozen=True, eq=False)
class Network:
    """A JAX function from one input, flat or shaped as in its file, to the flat vector of outputs, in float64."""

    graph: Graph = field(repr=False)
    weights: dict[str, Floats] = field(repr=False)
    input_shape: tuple[int, ...]
    input_type: type[np.floating[Any]]
    outputs: int

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return math.prod(self.input_shape)

    def __call__(self, inputs: Array) -> Array:
        if np.size(inputs) != self.inputs:
            raise InputError(f"The network takes {self.inputs} inputs, not an array shaped {np.shape(inputs)}.")
        with jax.enable_x64(True):
            return self.graph.apply(self.weights, jnp.asarray(inputs, np.float64))
