"""Run the compiled programs on groups of chains, a thread for each group."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from threading import Event
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.chains._layers import members, unfold, uninformed
from montecert.chains._metric import Metric, isotropic
from montecert.chains._program import PLACING, Block, Plan, compiled, transitions, turning
from montecert.densities import Density, Graph, Layer, batch, trace
from montecert.rounding import Floats, Integers, Mask

MOST_DENSE = 64
# Nominal seconds for each of a graph's operations.
_OPERATION = 0.5e-9
_WORTH_A_THREAD = 4e-4
Result = TypeVar("Result")


@dataclass(frozen=True)
class Tuning:
    """Trajectories of about this `length`, in steps of at most about this `size`."""

    size: float
    length: float
    rotation: float = 1.0
    most_steps: int = 1024
    # Lengths vary by this share, which keeps trajectories from resonating.
    jitter: float = 0.5

    @property
    def steps(self) -> float:
        """The mean number of steps."""
        return min(max(self.length / self.size, 1.0), self.most_steps)

    def trajectories(self, generator: np.random.Generator, count: int, chains: int) -> tuple[Integers, Floats]:
        """Each iteration's number of steps, and each chain's step size in it."""
        lengths = min(self.length, self.size * self.most_steps) * generator.uniform(
            1 - self.jitter, 1 + self.jitter, count
        )
        steps = np.maximum(1, np.ceil(lengths / self.size - 0.35)).astype(np.intp)
        # Smaller steps, now and then, let a chain out of a tight corner.
        spread = 0.1 + 0.4 * self.jitter
        sizes = np.minimum(lengths / steps, self.size)[:, None] * generator.uniform(
            1 - spread, 1 + spread, (count, chains)
        )
        return steps, sizes


@dataclass(frozen=True)
class Move:
    """A trajectory that ended in a NaN or an infinity, kept so that it can be replayed."""

    point: Floats
    momentum: Floats
    size: float
    steps: int


@dataclass
class Workers:
    """The threads and the random streams of the groups, and a count of all their gradients."""

    pool: Executor
    generators: list[np.random.Generator]
    width: int
    gradients: list[int] = field(init=False)
    stopped: Event = field(default_factory=Event)

    def __post_init__(self) -> None:
        self.gradients = [0] * len(self.generators)

    @property
    def chains(self) -> int:
        """The number of chains in all groups."""
        return self.width * len(self.generators)

    def columns(self, group: int) -> slice:
        """A group's place among the chains."""
        return slice(group * self.width, (group + 1) * self.width)

    def each(self, task: Callable[[int], Result], *, parallel: bool = True) -> list[Result]:
        """Run a task for each group. The first runs in this thread, where Ctrl-C reaches it."""

        def elsewhere(group: int) -> Result:
            with jax.enable_x64(True), np.errstate(all="ignore"):
                return task(group)

        if not parallel:
            return [task(group) for group in range(len(self.generators))]
        pending = [self.pool.submit(elsewhere, group) for group in range(1, len(self.generators))]
        try:
            return [task(0), *(future.result() for future in pending)]
        except BaseException:
            self.stopped.set()
            raise


def _aligned(shape: tuple[int, ...]) -> Floats:
    """An empty array that XLA can read where it lies."""
    memory = np.empty(math.prod(shape) + 8)
    skipped = -memory.ctypes.data % 64 // 8
    return memory[skipped : skipped + math.prod(shape)].reshape(shape)


def layered_graph(density: Density, layers: Sequence[Layer]) -> Graph:
    """The log density of the coordinates that the chains move."""

    def log_density(scores: Array, factors: Array) -> Array:
        position, log_jacobian, _ = unfold(layers, scores, factors)
        return density.log_density(position) + log_jacobian if layers else density.log_density(position)

    return trace(log_density, density.start.shape, uninformed(layers).shape)


class Kernel:
    """A density, compiled. `factors` sets its layers' coordinates, and may be changed between calls."""

    def __init__(self, graph: Graph, layers: Sequence[Layer], workers: Workers, *, dense: bool) -> None:
        self.graph, self.layers, self.workers, self.dense = graph, tuple(layers), workers, dense
        self.dimension, self.members = graph.inputs[0].shape[0], members(layers)
        self.factors = uninformed(layers)
        self.data = jax.device_put(list(graph.data.values()))
        self.identity = isotropic(np.zeros((self.dimension, 1)), 1.0, dense=dense)
        # Nominal seconds for one chain's step.
        self.cost = _OPERATION * (graph.operations + 400 + self.dimension * (self.dimension / 3 if dense else 30))
        self._rows = 1 + int(np.clip(2**16 // (workers.width * self.dimension), 2, 128))
        wide, narrow = np.zeros((self._rows, self.dimension, workers.width)), np.zeros((self._rows, workers.width))
        self._blank = jax.device_put(([wide[0], wide[0], narrow[0]], Block(wide, wide, narrow, narrow)))
        self._placed: tuple[Metric, Floats, Any] | None = None
        arguments = self._plan(1), 1, self._blank, self.identity, self.factors, self.data
        self._program: Future[Any] = workers.pool.submit(compiled, jax.jit(transitions(graph)).lower(*arguments))

    def _plan(self, placings: int) -> Plan:
        plan = Plan(*(_aligned((self._rows, size, self.workers.width)) for size in (self.dimension, len(PLACING))))
        plan.settings[:placings] = PLACING
        return plan

    def _call(self, metric: Metric, plan: Plan, count: int) -> Block:
        placed = self._placed
        if placed is None or placed[0] is not metric or placed[1] is not self.factors:
            self._placed = placed = metric, self.factors, jax.device_put((metric, self.factors))
        block = self._program.result()(plan, count, self._blank, *placed[2], self.data)
        return Block(*(np.asarray(part)[:count] for part in block))

    def evaluate(self, metric: Metric, points: Floats) -> tuple[Floats, Floats]:
        """The log density and its gradient at any number of whitened points."""
        workers, (size, count) = self.workers, points.shape
        rows, finite = math.ceil(count / workers.width), np.isfinite(points).all(axis=0)
        padded = np.where(finite, points, 0)[:, np.minimum(np.arange(rows * workers.width), count - 1)]
        padded = padded.reshape(size, rows, workers.width)
        values, gradients = np.empty(padded.shape[1:]), np.empty(padded.shape)
        groups = len(workers.generators) if self.cost * count > _WORTH_A_THREAD else 1

        def task(group: int) -> None:
            stop = min(rows * (group + 1) // groups, rows)
            for start in range(rows * group // groups, stop, self._rows):
                part = slice(start, min(start + self._rows, stop))
                plan = self._plan(length := part.stop - start)
                plan.momenta[:length] = padded[:, part].transpose(1, 0, 2)
                block = self._call(metric, plan, length)
                values[part], gradients[:, part] = block.log_density, block.gradients.transpose(1, 0, 2)

        workers.each(task, parallel=groups > 1 and rows > 1)
        workers.gradients[0] += values.size
        return np.where(finite, values.ravel()[:count], np.nan), gradients.reshape(size, -1)[:, :count]

    def blocks(
        self, group: int, metric: Metric, points: Floats, tuning: Tuning, iterations: int, failures: list[Move]
    ) -> Iterator[tuple[Block, Mask]]:
        """Move one group on from whitened `points`. Each block comes with which of its moves were accepted."""
        workers, generator = self.workers, self.workers.generators[group]
        # A call cannot be interrupted, so it is kept short.
        most = int(np.clip(0.5 / (self.cost * workers.width * tuning.steps), 1, self._rows - 1))
        while iterations > 0 and not workers.stopped.is_set():
            count, plan = min(iterations, most), self._plan(1)
            plan.momenta[0] = points
            momenta = generator.standard_normal(out=plan.momenta[1 : count + 1])
            allowances = generator.standard_exponential((count, workers.width))
            steps, sizes = tuning.trajectories(generator, count, workers.width)
            for row, setting in enumerate([*turning(sizes, tuning.rotation), allowances, steps[:, None]]):
                plan.settings[1 : count + 1, row] = setting
            whole = self._call(metric, plan, count + 1)
            workers.gradients[group] += workers.width * int(1 + steps.sum())
            block = Block(*(part[1:] for part in whole))
            finite = np.isfinite(block.errors)
            for row, chain in np.argwhere(~finite)[: max(0, workers.width - len(failures))]:
                start, momentum = whole.points[row, :, chain].copy(), momenta[row, :, chain].copy()
                failures.append(Move(start, momentum, sizes[row, chain], steps[row]))
            yield block, finite & (block.errors < allowances)
            points, iterations = block.points[-1], iterations - count

    def run(self, metric: Metric, points: Floats, tuning: Tuning, iterations: int) -> tuple[Block, Mask, list[Move]]:
        """All groups' iterations as one block, which moves were accepted, and some that failed."""
        workers = self.workers
        failures: list[list[Move]] = [[] for _ in workers.generators]

        def task(group: int) -> list[Any]:
            blocks = self.blocks(group, metric, points[:, workers.columns(group)], tuning, iterations, failures[group])
            return [
                np.concatenate(parts) for parts in zip(*((*block, accepted) for block, accepted in blocks), strict=True)
            ]

        groups = workers.each(task, parallel=self.cost * workers.chains * iterations * tuning.steps > _WORTH_A_THREAD)
        *parts, accepted = (np.concatenate(parts, axis=-1) for parts in zip(*groups, strict=True))
        return Block(*parts), accepted, [move for moves in failures for move in moves]


class Readout:
    """From the chains' coordinates to what is reported, and to the layers' values, locations and scales."""

    def __init__(self, density: Density, layers: Sequence[Layer], pool: Executor, *, pointwise: bool) -> None:
        def outputs(scores: Array, factors: Array) -> list[Array]:
            position, _, priors = unfold(layers, scores, factors)
            values = density.values(position)
            if pointwise and density.observed:
                values = jnp.concatenate([values, density.observed.log_likelihood(position)])
            return [values, position, jnp.concatenate(priors, axis=1)] if layers else [values]

        self.graph = trace(outputs, density.start.shape, uninformed(layers).shape)
        self.size = self.graph.outputs[0].shape[0]
        self._program = Batched(self.graph, pool) if self.graph.steps else None

    def values(self, scores: Floats, factors: Floats) -> Floats:
        """The reported values, and then any pointwise log likelihood."""
        return self._program(scores, [factors], 1)[0] if self._program else scores

    def layers(self, scores: Floats, factors: Floats) -> tuple[Floats, Floats, Floats]:
        """The model's positions, and the prior locations and scales of the layered coordinates."""
        assert self._program
        _, positions, (locations, scales) = self._program(scores, [factors], 3)
        return positions, locations, scales


class Batched:
    """A graph, compiled for any number of positions."""

    def __init__(self, graph: Graph, pool: Executor) -> None:
        largest = (
            max(math.prod(value.shape) for step in graph.steps for value in step.outputs if value.varying)
            if any(step.outputs[0].varying for step in graph.steps)
            else 1
        )
        self._width = int(np.clip(2**16 // largest, 8, 512))
        self._data = jax.device_put(list(graph.data.values()))
        position, *settings = (np.zeros(value.shape) for value in graph.inputs)
        lowered = jax.jit(lambda points, settings, data: batch(graph, settings, data)(points)).lower(
            np.zeros((len(position), self._width)), settings, self._data
        )
        self._program = pool.submit(compiled, lowered)

    def __call__(self, points: Floats, settings: list[Floats], wanted: int) -> list[Floats]:
        """The first `wanted` outputs, with a last axis for the points."""
        count, pieces = points.shape[1], []
        for start in range(0, count, self._width):
            piece = points[:, start : start + self._width]
            piece = (
                np.pad(piece, ((0, 0), (0, self._width - piece.shape[1])), "edge")
                if piece.shape[1] < self._width
                else piece
            )
            pieces.append(self._program.result()(np.ascontiguousarray(piece), settings, self._data)[:wanted])
        return [np.concatenate(parts, axis=-1)[..., :count] for parts in zip(*pieces, strict=True)]
