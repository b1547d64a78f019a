"""Refuse an index that lies outside its array, which JAX would clamp or drop without a word."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.lax import GatherScatterMode

from montecert.densities._batching import bind
from montecert.densities._density import Density
from montecert.densities._graph import Graph, Step, Value, every_step
from montecert.errors import InputError

_ADVICE = "Indices count from 0, so groups numbered from 1 need 1 taken off."


def _broadcast(step: Step, array: Any) -> Any:
    shape, kept = step.outputs[0].shape, step.equation.params["broadcast_dimensions"]
    return np.broadcast_to(np.expand_dims(array, [axis for axis in range(len(shape)) if axis not in kept]), shape)


# What JAX does to an index on its way to a gather. NumPy repeats it at once, where JAX would compile each step.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": lambda step, first, second: first + second,
    "sub": lambda step, first, second: first - second,
    "lt": lambda step, first, second: first < second,
    "select_n": lambda step, which, *cases: np.choose(which.astype(np.intp), cases),
    "convert_element_type": lambda step, array: array.astype(step.outputs[0].dtype),
    "squeeze": lambda step, array: array.reshape(step.outputs[0].shape),
    "concatenate": lambda step, *arrays: np.concatenate(arrays, step.equation.params["dimension"]),
    "reshape": lambda step, array: array.reshape(step.outputs[0].shape),
    "iota": lambda step: np.indices(step.outputs[0].shape)[step.equation.params["dimension"]],
    "broadcast_in_dim": _broadcast,
}


def _indices(step: Step) -> list[Value]:
    if step.name in ("dynamic_slice", "dynamic_update_slice"):
        return step.inputs[len(step.inputs) - len(step.inputs[0].shape) :]
    if step.name == "gather" or step.name.startswith("scatter"):
        # Clipping is always asked for, and JAX's own index arithmetic relies on dropping.
        mode = step.equation.params["mode"]
        meant = mode == GatherScatterMode.CLIP or (
            mode == GatherScatterMode.FILL_OR_DROP and not step.outputs[0].varying
        )
        return [] if meant else step.inputs[1:2]
    return []


def _axes(step: Step) -> list[tuple[int, int]]:
    """For each part of an index, the length of its axis and of the slice that it starts."""
    shape, parameters = step.inputs[0].shape, step.equation.params
    if step.name == "gather":
        return [
            (shape[axis], parameters["slice_sizes"][axis]) for axis in parameters["dimension_numbers"].start_index_map
        ]
    if step.name.startswith("scatter"):
        return [(shape[axis], 1) for axis in parameters["dimension_numbers"].scatter_dims_to_operand_dims]
    return list(zip(shape, parameters.get("slice_sizes") or step.inputs[1].shape, strict=True))


def _subject(graph: Graph, value: Value, names: Sequence[str]) -> str:
    """The variables from which an array is computed."""
    wanted, found = {value}, list[str]()
    for step in reversed(graph.steps):
        if wanted.intersection(step.outputs):
            if step.name == "slice" and step.inputs[0].varying and step.inputs[0].shape == (len(names),):
                found += names[step.equation.params["start_indices"][0] : step.equation.params["limit_indices"][0]]
            else:
                wanted.update(step.reads)
    variables = dict.fromkeys(name.partition("[")[0] for name in found or (names if graph.inputs[0] in wanted else []))
    return f"an array made from {', '.join(map(repr, list(variables)[:4]))}" if variables else "an array of data"


def _check_constants(graph: Graph, names: Sequence[str]) -> None:
    makers = {value: step for step in graph.steps for value in step.outputs}

    from_data = set(graph.data)
    for step in graph.steps:
        from_data.update(step.outputs if from_data.intersection(step.inputs) else [])

    @cache
    def constant(value: Value) -> Any:
        """None for what JAX builds from no data in many steps, as it does the indices of a triangle."""
        if value not in makers:
            return graph.data.get(value, value.literal)
        step = makers[value]
        if step.name not in _IN_NUMPY and value not in from_data:
            return None
        arguments = list(map(constant, step.inputs))
        if any(argument is None for argument in arguments):
            return None
        if step.name in _IN_NUMPY:
            return _IN_NUMPY[step.name](step, *map(np.asarray, arguments))
        return bind(step, arguments)[step.outputs.index(value)]

    for step in graph.steps:
        if not (indices := _indices(step)) or any(value.varying or constant(value) is None for value in indices):
            continue
        axes = _axes(step)
        parts = np.stack([np.asarray(constant(value)) for value in indices], axis=-1).reshape(-1, max(len(axes), 1))
        for part, (length, span) in zip(parts.T, axes, strict=False):
            if len(outside := part[(part < 0) | (part > length - span)]):
                index = outside[0] - length * (outside[0] < 0)
                raise InputError(
                    f"The index {index} is out of range for {_subject(graph, step.inputs[0], names)}, whose length is "
                    f"{length}, at {step.source}. {_ADVICE}"
                )


def check_indices(density: Density, graphs: Sequence[Graph]) -> None:
    """Check every fixed index in these graphs of the density, and at the start those that are not fixed."""
    for graph in graphs:
        _check_constants(graph, density.coordinates)
    outer = set(graphs[0].steps)
    if any(
        step.name in ("while", "cond")
        or any(value.varying or (step not in outer and value.literal is None) for value in _indices(step))
        for step in every_step(graphs[0].steps)
    ):
        from jax.experimental import checkify

        checked = checkify.checkify(density.log_density, errors=checkify.index_checks)
        if message := jax.jit(lambda position: checked(position)[0])(density.start).get():
            raise InputError(f"An index is out of range: {message.strip()} {_ADVICE}")
