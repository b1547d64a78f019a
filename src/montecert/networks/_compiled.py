"""The engine for any network: its linear relaxation and its gradient, compiled for batches of one size."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from montecert.certificate import Hypothesis
from montecert.intervals import Enclosure, Program, Traced, enclosure, engine_hypothesis, load
from montecert.intervals.linear import Relaxation, relax
from montecert.networks._bounds import bound
from montecert.networks._engine import MOST_NEURONS_IF_SMALL, Bounds, Ends, Lines
from montecert.networks._goals import Margins
from montecert.networks._layers import CURVES, Branch, Layers, joined
from montecert.networks._network import Graph, Network
from montecert.networks._windows import Array
from montecert.rounding import Floats

_BATCH = 16
# Optimising doubles the time to compile, which so small a network rarely earns back.
_MOST_NEURONS_UNOPTIMISED = 64


class _Plan(NamedTuple):
    """What is compiled. If it `refines`, each branch's neurons are bounded afresh."""

    program: Program
    layers: Layers
    refines: bool
    few_inputs: bool


def _neurons(relaxation: Relaxation) -> Ends:
    low, high = (joined(jnp, [ends[side].ravel() for ends in relaxation.inner], jnp.zeros(0)) for side in (0, 1))
    return low, high


class _Relaxed:
    def __init__(self, relaxation: Relaxation, layers: Layers) -> None:
        self._relaxation, self._layers = relaxation, layers
        self.neurons, self.outputs, self.undefined = _neurons(relaxation), relaxation.output, relaxation.undefined

    def lines(self, rows: Array, extra: Array, slopes: Array = None) -> Lines:
        layers = self._layers
        chosen = None if slopes is None else layers.split(slopes, ["relu"])
        linear = self._relaxation.below(rows, slopes=chosen, extra=layers.split(extra, CURVES))
        weights = [
            weight.reshape(len(rows), size) if kind in CURVES else jnp.zeros((len(rows), size))
            for weight, kind, size in zip(linear.weights, layers.kinds, layers.sizes, strict=True)
        ]
        return Lines(linear.coefficients, linear.offset[:, None], joined(jnp, weights, extra))

    def line(self, row: Array, extra: Array, slopes: Array) -> tuple[Lines, Callable[[Array], tuple[Array, ...]]]:
        def one(*choices: Array) -> tuple[tuple[Array, Array], Lines]:
            lines = Lines(*(part[0] for part in self.lines(*(choice[None] for choice in choices))))
            return (lines.coefficients, lines.offsets), lines

        _, pull, lines = jax.vjp(one, row, extra, slopes, has_aux=True)
        return lines, lambda point: pull((point, jnp.ones(1)))


@partial(jax.jit, static_argnums=0)
def _layers_of(program: Program, constants: Any) -> Layers:
    """The layers that the program's relaxation has. It need only be traced."""
    point = jnp.zeros(program.inputs[0].shape)
    relaxation = relax(program, constants, point - 1, point + 1, refine=False)
    return Layers(relaxation.kinds, tuple(low.shape for low, _ in relaxation.inner))


@partial(jax.jit, static_argnums=0)
def _first_bounds(program: Program, constants: Any, lower: Array, upper: Array) -> Ends:
    return _neurons(relax(program, constants, lower, upper))


@partial(jax.vmap, in_axes=(None, None, None, 0, 0))
def _bound(plan: _Plan, constants: Any, steps: Array, margins: Margins, branch: Branch) -> Bounds:
    layers = plan.layers
    known = list(zip(layers.split(branch.low), layers.split(branch.high), strict=True))
    relaxation = relax(plan.program, constants, branch.lower, branch.upper, known=known, refine=plan.refines)
    return bound(jnp, _Relaxed(relaxation, layers), layers, steps, margins, branch, plan.few_inputs)


_OPTIMISED = jax.jit(_bound, static_argnums=0)
_UNOPTIMISED = jax.jit(_bound, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0))
def _largest(graph: Graph, weights: Any, margins: Margins, point: Array) -> tuple[Array, Array]:
    value, gradient = jax.value_and_grad(lambda inputs: margins.at(inputs, graph.apply(weights, inputs)).max())(point)
    return value, gradient


class Compiled:
    """An `Engine`. Networks with one graph share its programs."""

    batches = 4

    def __init__(self, network: Network, traced: Traced, few_inputs: bool) -> None:
        self._network, self._weights = network, jax.device_put(network.weights)
        self._constants = jax.device_put(load(traced.program, traced.data, np.float64))
        self.layers: Layers = _layers_of.eval_shape(traced.program, self._constants)
        small = self.layers.neurons <= MOST_NEURONS_IF_SMALL
        self._plan = _Plan(traced.program, self.layers, refines=few_inputs or small, few_inputs=few_inputs)
        self.batch = _BATCH if small else _BATCH // 4

    def _on_batch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the function on a batch that is filled up with copies."""
        count = len(jax.tree.leaves(arguments)[0])
        found = function(*jax.tree.map(lambda array: array[np.arange(self.batch) % count], arguments))
        return jax.tree.map(lambda array: np.asarray(array)[:count], found)

    def hypotheses(self) -> tuple[Hypothesis, ...]:
        """That XLA's arithmetic passes its self-test."""
        return (engine_hypothesis(),)

    def first_bounds(self, lower: Floats, upper: Floats) -> Ends:
        """None are needed if every branch gets its own."""
        if self._plan.refines:
            return self.layers.unbounded
        ends: Ends = jax.device_get(_first_bounds(self._plan.program, self._constants, lower, upper))
        return ends

    def bound(self, steps: int, margins: Margins, batch: Branch) -> Bounds:
        """One call of the compiled step."""
        compiled = _UNOPTIMISED if self.layers.neurons <= _MOST_NEURONS_UNOPTIMISED else _OPTIMISED
        found: Bounds = self._on_batch(partial(compiled, self._plan, self._constants, steps), margins, batch)
        return found

    def largest(self, margins: Margins, points: Floats) -> tuple[Floats, Callable[[], Floats]]:
        """By JAX's own derivative."""
        values, gradients = self._on_batch(partial(_largest, self._network.graph, self._weights), margins, points)
        return values, lambda: gradients

    @cached_property
    def _enclosure(self) -> Callable[[Floats, Floats], Enclosure]:
        return enclosure(self._network, np.zeros(self._network.inputs))

    def enclose(self, lower: Floats, upper: Floats) -> Ends:
        """By the interval engine."""
        found = self._enclosure(lower, upper)
        return np.where(found.maybe_undefined, -np.inf, found.lower), found.upper
