"""Refuse an index that lies outside its array, which JAX would clamp or drop without a word."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.lax import GatherScatterMode

from montecert.densities._density import Density
from montecert.densities._graph import Graph, Step, Value, every_step
from montecert.errors import InputError

_ADVICE = "Indices count from 0, so groups numbered from 1 need 1 taken off."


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
    for step in every_step(graph.steps):
        indices = [graph.data.get(value, value.literal) for value in _indices(step)]
        if not indices or any(array is None for array in indices):
            continue
        axes = _axes(step)
        parts = np.stack(
            list(map(np.broadcast_to, indices, [value.shape for value in _indices(step)])), axis=-1
        ).reshape(-1, max(len(axes), 1))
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
    if any(
        step.name in ("while", "cond")
        or any(value.literal is None and value not in graphs[0].data for value in _indices(step))
        for step in every_step(graphs[0].steps)
    ):
        from jax.experimental import checkify

        checked = checkify.checkify(density.log_density, errors=checkify.index_checks)
        if message := jax.jit(lambda position: checked(position)[0])(density.start).get():
            raise InputError(f"An index is out of range: {message.strip()} {_ADVICE}")
