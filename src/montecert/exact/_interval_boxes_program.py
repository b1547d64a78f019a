"""A log density without the code that its box makes needless, and the same without its barriers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.source_info_util import user_context

from montecert.densities import Graph, Step, Value, bind, fold, needed
from montecert.rounding import Floats

# These only move or copy entries, if their result is float64.
_MOVES = {"broadcast_in_dim", "concatenate", "reshape", "slice", "split", "squeeze", "stack", "transpose", "unstack"}
_MOVES |= {"convert_element_type", "copy", "stop_gradient"}
_TESTS = {"lt", "le", "gt", "ge", "eq", "ne"}

Known = dict[Value, Any]


def _evaluated(step: Step, arrays: Sequence[Any]) -> list[Any]:
    shapes = [value.shape for value in (*step.inputs, *step.outputs)]
    if len(step.outputs) == 1 and all(isinstance(array, np.ndarray) for array in arrays):
        folded = fold(step.name, step.equation.params, arrays, shapes, step.outputs[0].dtype)
        if folded is not None:
            return [np.broadcast_to(folded, shapes[-1])]
    # A random key has no NumPy form.
    return [np.asarray(one) if isinstance(one.dtype, np.dtype) else one for one in bind(step, arrays)]


def _decided(name: str, first: Sequence[Floats], second: Sequence[Floats]) -> Any:
    """A coordinate's comparison with a constant, from their ranges, if it is the same almost everywhere."""
    below, above = first[1] <= second[0], first[0] >= second[1]
    if name in ("eq", "ne"):
        return np.full(np.shape(below), name == "ne")
    return np.asarray(below if name in ("lt", "le") else above) if np.all(below | above) else None


def _chosen(step: Step, case: Value) -> Step:
    """A selection that reads only one of its cases."""
    always = Value((), step.inputs[0].dtype, literal=np.zeros((), step.inputs[0].dtype))
    return replace(step, inputs=[always, case, case])


class Simplified:
    """The graph's function, at almost every point of the box.

    A barrier is `where(test, value, -inf)` on its way to the result through sums alone. Lifting it, which leaves
    `value`, can only raise the result.
    """

    def __init__(self, graph: Graph, lower: Floats, upper: Floats) -> None:
        self._input, self._output, self._ends = graph.inputs[0], graph.outputs[0], np.stack([lower, upper])
        self._known: Known = {
            value: np.broadcast_to(array, value.shape) if isinstance(array, np.ndarray) else array
            for value, array in graph.data.items()
        }
        # For values made only of coordinates, the number of each entry's coordinate.
        self._places: Known = {self._input: np.arange(len(lower), dtype=np.float64)}
        self._steps = needed([left for step in graph.steps if (left := self._reduced(step))], graph.outputs)
        self.barriers = self._barriers()
        lifted = [_chosen(step, self.barriers[step]) if step in self.barriers else step for step in self._steps]
        self._lifted = needed(lifted, graph.outputs)
        self.operations = Graph(steps=self._steps).operations

    def _constant(self, value: Value, known: Known | None = None) -> Any:
        if value.literal is None:
            return (self._known if known is None else known).get(value)
        return np.broadcast_to(value.literal, value.shape)

    def _range(self, value: Value) -> Any:
        if value in self._places:
            return self._ends[:, self._places[value].astype(np.intp)]
        return None if (array := self._constant(value)) is None else (array, array)

    def _reduced(self, step: Step) -> Step | None:
        """What is left of a step, once constants and tests that the box decides are computed."""
        arrays = list(map(self._constant, step.inputs))
        if step.name == "select_n" and arrays[0] is not None and len(which := np.unique(arrays[0])) == 1:
            step = _chosen(step, step.inputs[1 + int(np.clip(which[0], 0, len(arrays) - 2))])
            arrays = list(map(self._constant, step.inputs))
        if not step.loop and all(array is not None for array in arrays):
            self._known.update(zip(step.outputs, _evaluated(step, arrays), strict=True))
            return None
        placed = [value in self._places for value in step.inputs]
        if step.name in _MOVES and all(placed) and step.outputs[0].dtype == np.float64:
            moved = _evaluated(step, [self._places[value] for value in step.inputs])
            self._places.update(zip(step.outputs, moved, strict=True))
        elif step.name in _TESTS and sum(placed) == 1 and arrays[placed.index(False)] is not None:
            truths = _decided(step.name, *map(self._range, step.inputs))
            if truths is not None:
                self._known[step.outputs[0]] = np.broadcast_to(truths, step.outputs[0].shape)
                return None
        return step

    def _passing(self, step: Step) -> list[bool]:
        """For each input, whether a fall of its entries to -inf either takes the result's there or changes nothing."""
        if step.name == "mul":
            factors = map(self._constant, step.inputs[::-1])
            return [factor is not None and bool(((factor > 0) & (factor < np.inf)).all()) for factor in factors]
        if step.name == "sub":
            return [True, False]
        summed = step.name in ("add", "reduce_sum", "select_n") or step.name in _MOVES
        return [summed and value.dtype == step.outputs[0].dtype == np.float64 for value in step.inputs]

    def _barriers(self) -> dict[Step, Value]:
        """Each barrier, with its finite case."""
        exposed, found = set[Value](), {}
        for step in reversed(self._steps):
            if step.loop or exposed.intersection(step.outputs):
                exposed.update(step.reads)
                continue
            exposed.update(value for value, passes in zip(step.inputs, self._passing(step), strict=True) if not passes)
            if step.name == "select_n":
                cases = [value for value in step.inputs[1:] if not np.all(self._constant(value) == -np.inf)]
                if len(step.inputs) == 3 and len(cases) == 1:
                    found[step] = cases[0]
        return found

    def _scan(self, step: Step, arguments: list[Any], outer: Known) -> list[Any]:
        loop, parameters = step.loop, step.equation.params
        assert loop is not None

        def turn(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            known = self._run(loop.steps, outer | dict(zip(loop.inputs, state + row, strict=True)), None)
            results = [self._constant(value, known) for value in loop.outputs]
            return results[: loop.carried], results[loop.carried :]

        state, rows = arguments[: loop.carried], arguments[loop.carried :]
        last, stacked = lax.scan(turn, state, rows, parameters["length"], parameters["reverse"])
        return [*last, *stacked]

    def _run(self, steps: Sequence[Step], known: Known, lift: Any) -> Known:
        for step in steps:
            arguments = [self._constant(value, known) for value in step.inputs]
            # An operation with no interval rule is then reported at the user's own line.
            with user_context(step.equation.source_info.traceback):
                results = self._scan(step, arguments, known) if step.loop else bind(step, arguments)
            if lift is not None and step in self.barriers:
                results = [jnp.where(lift, self._constant(self.barriers[step], known), results[0])]
            known.update(zip(step.outputs, results, strict=True))
        return known

    def _result(self, steps: Sequence[Step], point: Any, lift: Any = None) -> Any:
        known = self._run(steps, self._known | {self._input: point}, lift)
        return jnp.asarray(self._constant(self._output, known), np.float64)

    def plain(self, point: Any) -> Any:
        """The log density."""
        return self._result(self._steps, point)

    def lifted(self, point: Any) -> Any:
        """The log density with its barriers lifted."""
        return self._result(self._lifted, point)

    def switched(self, extended: Any) -> Any:
        """One program for both: a last coordinate of 1 lifts the barriers, and one of 0 keeps them."""
        return self._result(self._steps, extended[:-1], extended[-1] > 0.5 if self.barriers else None)
