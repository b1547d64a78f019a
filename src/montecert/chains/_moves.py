"""A chunk of moves with everything frozen. It depends on its arguments alone, so it may run anywhere, or twice."""

import json
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from montecert.chains._faults import DIVERGENT
from montecert.chains._kernel import Kernel, Move, Tuning
from montecert.chains._metric import Metric
from montecert.chains._mixture import Mixture
from montecert.chains._readout import Readout
from montecert.chains._shipping import in_float64
from montecert.chains._tails import Tails
from montecert.rounding import Floats, Integers

MOST_TROUBLES = 100


@dataclass(frozen=True)
class Frozen:
    """What every chunk reads. `rows` picks the values to store, from the readout's and then the log density."""

    kernel: Kernel
    readout: Readout
    rows: Integers | None

    @property
    def size(self) -> int:
        """The number of values stored for each draw."""
        return self.readout.size if self.rows is None else len(self.rows)

    def values(self, positions: Floats, log_density: Floats) -> Floats:
        """What is stored of these columns, shaped (values, chains, draws)."""
        if not log_density.size:
            return np.empty((self.size, *log_density.shape))
        values = self.readout.values(positions, self.kernel.factors)
        if self.rows is not None:
            values = np.vstack([values, log_density.ravel()])[self.rows]
        return values.reshape(self.size, *log_density.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return in_float64(Frozen, self.kernel.detached(portable=True), self.readout.portable(), self.rows)


class Span(NamedTuple):
    """Some iterations after the first `done`. The last of each `thinning` is a draw."""

    done: int
    iterations: int
    thinning: int

    @property
    def chosen(self) -> slice:
        """The draws among its iterations."""
        return slice((-1 - self.done) % self.thinning, None, self.thinning)

    @property
    def kept(self) -> slice:
        """Their place among all draws."""
        return slice(self.done // self.thinning, (self.done + self.iterations) // self.thinning)


class Order(NamedTuple):
    """Move some chains on from `points`. Each mode has a metric and a tuning."""

    span: Span
    points: Floats
    generators: list[np.random.Generator]
    metrics: list[Metric]
    tunings: list[Tuning]


class Piece(NamedTuple):
    """What some chains did in a chunk. It is all arrays, so that it can be stored."""

    # These three end in the axes (chains, draws), and `errors` in (chains, iterations).
    values: Floats
    log_density: Floats
    labels: Integers
    errors: Floats
    # Each chain's count of accepted moves.
    moves: Integers
    gradients: Integers
    # Where the chains ended, and the random generators' states there, as JSON.
    points: Floats
    states: np.ndarray
    # A row for some of the moves that diverged, and for some that failed.
    troubles: Floats
    failures: Floats

    def failed(self) -> list[tuple[int, Move]]:
        """The moves that failed, each after its mode's label."""
        return [
            (int(label), Move(np.array(ends[: len(self.points)]), np.array(ends[len(self.points) :]), size, int(steps)))
            for label, size, steps, *ends in self.failures.tolist()
        ]


def _rows(failures: list[tuple[int, Move]]) -> Floats:
    return np.array([np.r_[label, move.size, move.steps, move.point, move.momentum] for label, move in failures])


def states_of(generators: list[np.random.Generator]) -> str:
    """The generators' states, as JSON."""
    return json.dumps([one.bit_generator.state for one in generators], default=np.ndarray.tolist)


def _own_kernel(kernel: Kernel, generators: list[np.random.Generator]) -> Kernel:
    """The kernel, with its own count of gradients and its own copies of these generators."""
    kernel = copy(kernel)
    kernel.workers = replace(kernel.workers, generators=deepcopy(generators))
    return kernel


def move_group(frozen: Frozen, order: Order, *, tails: Tails | None) -> Piece:
    """Move one group of chains in the only mode. Its points are whitened."""
    span, points, (metric,), (tuning,) = order.span, order.points, order.metrics, order.tunings
    kernel, width = _own_kernel(frozen.kernel, order.generators), points.shape[1]
    shape = width, span.kept.stop - span.kept.start
    values, log_density = np.empty((frozen.size, *shape)), np.empty(shape)
    errors, moves = np.empty((width, span.iterations)), np.zeros(width, np.intp)
    failures, troubles, done = list[Move](), list[Floats](), 0
    blocks = partial(tails.blocks, kernel) if tails else partial(kernel.blocks, 0)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        for block, accepted in blocks(metric, points, tuning, span.iterations, failures):
            points, part = block.points[-1], Span(span.done % span.thinning + done, len(block.points), span.thinning)
            errors[:, done : done + part.iterations] = block.errors.T
            done += part.iterations
            moves += accepted.sum(axis=0)
            if len(troubles) < MOST_TROUBLES:
                rows, which = np.nonzero(~(block.errors < DIVERGENT))
                troubles += list(metric.position(block.points[rows, :, which].T).T)
            scores = metric.position(block.points[part.chosen].transpose(1, 2, 0).reshape(len(points), -1))
            log_density[:, part.kept] = block.log_density[part.chosen].T
            values[..., part.kept] = frozen.values(scores, log_density[:, part.kept])
    return Piece(
        values,
        log_density,
        np.zeros(shape, np.int8),
        errors,
        moves,
        np.array(kernel.workers.gradients),
        points,
        np.array(states_of(kernel.workers.generators)),
        np.array(troubles[:MOST_TROUBLES]),
        _rows([(0, move) for move in failures]),
    )


class _Hopper:
    """All chains, at the model's positions. The last generator chooses the jumps."""

    def __init__(self, kernel: Kernel, order: Order, mixture: Mixture, idle: list[Floats], tails: Tails | None) -> None:
        self.kernel, self.generator = _own_kernel(kernel, order.generators[:-1]), deepcopy(order.generators[-1])
        self._order, self._mixture, self._idle, self._tails = order, mixture, idle, tails
        self.positions, self.moves = order.points, np.zeros(order.points.shape[1], np.intp)
        self.troubles: list[Floats] = []
        self.failures: list[list[Move]] = [[] for _ in idle]

    def hop(self) -> tuple[Floats, Floats, Integers]:
        """Give each chain a label, move it with that mode's tuning, then offer it the same place in another mode.

        Both moves are Metropolis steps for the posterior times the chance of the label, so the weights are exact.
        """
        generator, kernel, positions, mixture = self.generator, self.kernel, self.positions, self._mixture
        every, metrics = np.arange(positions.shape[1]), self._order.metrics
        if self._tails:
            positions = metrics[0].position(
                self._tails.leap(kernel, metrics[0], metrics[0].whiten(positions), generator)
            )
        chances = mixture.memberships(positions)
        labels = np.argmax(chances + generator.gumbel(size=chances.shape), axis=0)
        moved, errors = positions.copy(), np.empty(len(every))
        for label in np.unique(labels):
            metric, own = metrics[label], labels == label
            # The other chains idle at this mode's own points.
            points = np.where(own, metric.whiten(positions), self._idle[label])
            block, accepted, failures = kernel.run(metric, points, self._order.tunings[label], 1)
            moved[:, own], errors[own] = metric.position(block.points[0][:, own]), block.errors[0, own]
            self.moves += own & accepted[0]
            self.failures[label] += failures[: max(0, len(every) - len(self.failures[label]))]
        self.troubles += list(positions[:, ~(errors < DIVERGENT)].T)[: max(0, MOST_TROUBLES - len(self.troubles))]
        ratios = (mixture.memberships(moved) - chances)[labels, every]
        positions = np.where(-generator.standard_exponential(len(every)) < ratios, moved, positions)

        targets = generator.choice(len(metrics), len(every), p=np.exp(mixture.log_weights))
        whitened = np.array([one.whiten(positions) for one in metrics])[labels, :, every].T
        offers = np.array([one.position(whitened) for one in metrics])[targets, :, every].T
        here, there = np.split(kernel.evaluate(kernel.identity, np.c_[positions, offers])[0], 2)
        shares = mixture.volumes - mixture.log_weights
        ratios = there + mixture.memberships(offers)[targets, every] + shares[targets]
        ratios -= here + mixture.memberships(positions)[labels, every] + shares[labels]
        taken = np.isfinite(there) & (-generator.standard_exponential(len(every)) < ratios)
        self.positions = np.where(taken, offers, positions)
        return errors, np.where(taken, there, here), np.argmax(mixture.memberships(self.positions), axis=0)


def move_between_modes(
    frozen: Frozen, order: Order, *, mixture: Mixture, idle: list[Floats], tails: Tails | None
) -> Piece:
    """Move all chains, with jumps. `idle` has whitened points in each mode."""
    hopper, chosen = _Hopper(frozen.kernel, order, mixture, idle, tails), order.span.chosen
    with jax.enable_x64(True), np.errstate(all="ignore"):
        hops = [(*hopper.hop(), hopper.positions) for _ in range(order.span.iterations)]
        errors, log_density, labels, positions = (np.stack(part, axis=-1) for part in zip(*hops, strict=True))
        values = frozen.values(positions[..., chosen].reshape(len(positions), -1), log_density[:, chosen])
    return Piece(
        values,
        log_density[:, chosen],
        labels[:, chosen],
        errors,
        hopper.moves,
        np.array(hopper.kernel.workers.gradients),
        hopper.positions,
        np.array(states_of([*hopper.kernel.workers.generators, hopper.generator])),
        np.array(hopper.troubles),
        _rows([(label, move) for label, moves in enumerate(hopper.failures) for move in moves]),
    )
