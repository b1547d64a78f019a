"""Refuse an index that lies outside its array, which JAX would clamp or drop without a word."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import jax
import numpy as np
from jax.lax import GatherScatterMode

from montecert.densities._batching import batch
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


def _check_graph(graph: Graph, density: Density) -> None:
    steps = [step for step in every_step(graph.steps) if _indices(step)]
    known = {value: graph.data.get(value, value.literal) for step in steps for value in _indices(step)}
    made = {value for step in graph.steps for value in step.outputs}
    if computed := [value for value, array in known.items() if array is None and value in made]:
        settings, partial = [np.zeros(value.shape) for value in graph.inputs[1:]], replace(graph, outputs=computed)
        results = jax.jit(lambda data: batch(partial, settings, data)(density.start[:, None]))(
            list(graph.data.values())
        )
        known |= {value: np.asarray(result)[..., 0] for value, result in zip(computed, results, strict=True)}
    for step in steps:
        if any(known[value] is None for value in _indices(step)):
            continue
        axes = _axes(step)
        parts = np.stack([np.broadcast_to(known[value], value.shape) for value in _indices(step)], axis=-1)
        for part, (length, span) in zip(parts.reshape(-1, max(len(axes), 1)).T, axes, strict=False):
            if len(outside := part[(part < 0) | (part > length - span)]):
                subject = _subject(graph, step.inputs[0], density.coordinates)
                raise InputError(
                    f"The index {outside[0] - length * (outside[0] < 0)} is out of range for {subject}, whose length "
                    f"is {length}, at {step.source}. {_ADVICE}"
                )


def check_indices(density: Density, graphs: Sequence[Graph]) -> None:
    """Check the indices in these graphs of the density, the first of which is its log density, at the start."""
    for graph in graphs:
        _check_graph(graph, density)
    outer = set(graphs[0].steps)
    if any(
        (step.name in ("while", "cond") and step.outputs[0].varying)
        or (step not in outer and any(one.literal is None and one not in graphs[0].data for one in _indices(step)))
        for step in every_step(graphs[0].steps)
    ):
        from jax.experimental import checkify

        checked, fault = checkify.checkify(density.log_density, errors=checkify.index_checks), None
        # checkify cannot follow every valid loop, and does not know which scatters are meant to drop entries.
        with suppress(ValueError, NotImplementedError):
            fault = jax.jit(lambda position: checked(position)[0])(density.start).get_exception()
        if fault and not fault.prim.startswith("scatter"):
            raise InputError(f"An index is out of range: {str(fault).strip()} {_ADVICE}")
