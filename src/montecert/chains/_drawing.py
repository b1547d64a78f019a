"""Make draws with everything frozen, a chunk at a time: in one mode, or in several with jumps between them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from montecert.chains._faults import DIVERGENT, obstacles
from montecert.chains._kernel import Move
from montecert.chains._mixture import Mixture
from montecert.chains._moves import MOST_TROUBLES, Order, Piece, Span, move_between_modes, move_group
from montecert.chains._relay import Mover, Relay
from montecert.chains._tails import heavy_tails
from montecert.chains._warm_up import WarmUp
from montecert.rounding import Floats, Integers, Mask

# Diagnostics need this many draws in each chain.
FEWEST = 4
# The nominal seconds of one group's chunk, and the most numbers in it. Neither changes a draw.
_WORK, _NUMBERS = 0.5, 2**21
# The nominal seconds that Python spends on each mode in a hop, or on a leap, and how many precede the first draw.
_HOP, _DISCARDED = 5e-4, 40


@dataclass
class Stretch:
    """Consecutive draws. Each array ends in the axes (chains, draws)."""

    values: Floats
    log_density: Floats
    # The energy error of each move: the worst one, if several were made for a draw.
    errors: Floats
    labels: Integers

    @classmethod
    def empty(cls, size: int, chains: int, draws: int) -> Stretch:
        """Room for that many draws."""
        shape = chains, draws
        return cls(np.empty((size, *shape)), np.empty(shape), np.zeros(shape), np.zeros(shape, np.intp))

    def __getitem__(self, draws: slice) -> Stretch:
        return Stretch(*(array[..., draws] for array in vars(self).values()))

    def put(self, draws: slice, chains: slice, piece: Piece) -> None:
        """Store the draws of some chains."""
        self.values[:, chains, draws] = piece.values
        self.log_density[chains, draws] = piece.log_density
        self.labels[chains, draws] = piece.labels

    def lengthened(self, draws: int) -> Stretch:
        """A copy with room for that many draws in all."""
        longer = Stretch.empty(len(self.values), len(self.errors), draws)
        for new, old in zip(vars(longer).values(), vars(self).values(), strict=True):
            new[..., : old.shape[-1]] = old
        return longer

    def halved(self) -> Stretch:
        """Every second draw."""
        even = self.errors.shape[1] // 2 * 2
        errors = np.maximum(self.errors[:, :even:2], self.errors[:, 1:even:2])
        return Stretch(
            self.values[..., 1:even:2].copy(), self.log_density[:, 1:even:2], errors, self.labels[:, 1:even:2]
        )


class Drawer:
    """Moves the chains of the given modes on, and tallies what goes wrong."""

    def __init__(self, modes: Sequence[WarmUp], relay: Relay, generator: np.random.Generator) -> None:
        self.modes, self._relay, self._generator = modes, relay, generator
        self._kernel = modes[0].kernel
        chains = self._kernel.workers.chains
        # Each chain's count of accepted moves, and each mode's failed moves.
        self.moves, self.iterations = np.zeros(chains, np.intp), 0
        self._failures: list[list[Move]] = [[] for _ in modes]
        # How many moves ended in a NaN or an infinity, how many in another divergence, and where some of them began.
        self._failed = self._diverged = 0
        self.troubles: list[Floats] = []
        # The share of the failed moves that only met an edge of the support, and any NaN beside the mass.
        self._edges = 0.0
        self.fault: str | None = None
        tails, several = heavy_tails(modes), len(modes) > 1
        for mode in modes if tails else ():
            mode.drop_rotation()
        # The nominal seconds that Python adds to each iteration.
        self.overhead = _HOP * (len(modes) + (tails.leaps if tails else 0)) if tails or several else 0.0
        self._mover: Mover = partial(move_group, tails=tails)
        self._points = modes[0].points
        if several:
            idle = [one.points for one in modes]
            self._mover = partial(move_between_modes, mixture=Mixture(modes), idle=idle, tails=tails)
            # Every mode starts with chains, so that R-hat fails if the jumps do not work.
            starts = np.array([one.metric.position(one.points) for one in modes])
            self._points = starts[np.arange(chains) % len(modes), :, np.arange(chains)].T
        if self.overhead:
            discarded = _DISCARDED * tails.kinds // tails.leaps if tails else _DISCARDED
            self._advance(Span(0, discarded, discarded + 1))
            # These would hide a chain that sticks afterwards.
            self.moves[:] = 0

    def _chunk_length(self) -> int:
        kernel, size, tuning = self._kernel, self._relay.frozen.size + 3, self.modes[0].tuning
        if self.overhead:
            chains = kernel.workers.chains
            each = self.overhead + sum(kernel.cost * chains * mode.tuning.steps for mode in self.modes)
            return max(1, int(min(_WORK / each, _NUMBERS / (chains * (size + kernel.dimension)))))
        # Whole calls of the program, so that the random numbers fall alike wherever the chunks end.
        block, width = kernel.block_length(tuning), kernel.workers.width
        return block * max(1, int(min(_WORK / (kernel.cost * tuning.steps), _NUMBERS / size) / (width * block)))

    def _advance(self, span: Span) -> list[tuple[slice, Piece]]:
        """Move every chain through one chunk. Each piece comes with its place among the chains."""
        workers, modes = self._kernel.workers, self.modes
        shares = [(workers.columns(group), [one]) for group, one in enumerate(workers.generators)]
        if len(modes) > 1:
            shares = [(slice(None), [*workers.generators, self._generator])]
        metrics, tunings = [one.metric for one in modes], [one.tuning for one in modes]
        orders = [Order(span, self._points[:, chains], own, metrics, tunings) for chains, own in shares]
        pieces = self._relay.pieces(self._mover, orders, may_stop=self.iterations >= FEWEST)
        for (chains, generators), piece in zip(shares, pieces, strict=True):
            for generator, state in zip(generators, json.loads(str(piece.states)), strict=True):
                generator.bit_generator.state = state
            self.moves[chains] += piece.moves
            workers.gradients[0] += int(piece.gradients.sum())
            self.troubles += list(piece.troubles[: MOST_TROUBLES - len(self.troubles)])
            for label, move in piece.failed():
                if len(self._failures[label]) < workers.chains:
                    self._failures[label].append(move)
        self._points = np.hstack([piece.points for piece in pieces])
        if len(modes) == 1:
            modes[0].points = self._points
        return [(chains, piece) for (chains, _), piece in zip(shares, pieces, strict=True)]

    def fill(self, stretch: Stretch, thinning: int) -> Iterator[int]:
        """Make the next draws, each after `thinning` iterations. After each chunk, give the number made so far."""
        total, length = stretch.errors.shape[1] * thinning, self._chunk_length()
        for done in range(0, total, length):
            span = Span(done, min(length, total - done), thinning)
            owners = np.arange(done, done + span.iterations) // thinning
            starts, touched = np.flatnonzero(np.diff(owners, prepend=-1)), slice(owners[0], owners[-1] + 1)
            pieces = self._advance(span)
            # Filling fresh memory takes a fifth of a cheap model's time, so the threads share it.
            list(self._kernel.workers.pool.map(partial(stretch.put, span.kept), *zip(*pieces, strict=True)))
            for chains, piece in pieces:
                errors = np.where(failed := ~np.isfinite(piece.errors), np.inf, piece.errors)
                self._failed += (count := int(np.count_nonzero(failed)))
                self._diverged += int(np.count_nonzero(errors > DIVERGENT)) - count
                worst = np.maximum.reduceat(errors, starts, axis=1) if thinning > 1 else errors
                stretch.errors[chains, touched] = np.maximum(stretch.errors[chains, touched], worst)
            self.iterations += span.iterations
            yield span.kept.stop
        self.inspect()

    def inspect(self) -> None:
        """Find out what the failed moves met."""
        met = [
            obstacles(mode.kernel, mode.metric, moves, mode.tuning.rotation, mode.names)
            for mode, moves in zip(self.modes, self._failures, strict=True)
            if moves
        ]
        if met:
            self._edges = float(np.mean([one.edges for one in met]))
            self.fault = next((one.fault for one in met if one.fault), self.fault)

    @property
    def positions(self) -> Floats:
        """Where the chains are."""
        return self._points if len(self.modes) > 1 else self.modes[0].metric.position(self._points)

    @property
    def divergence_rate(self) -> float:
        """The share of all moves that diverged."""
        return (self._diverged + self._failed * (1 - self._edges)) / (self.iterations * len(self.moves))

    def divergent(self, errors: Floats) -> Mask:
        """Which of these energy errors were divergences."""
        return (errors > DIVERGENT) & (np.isfinite(errors) | (self._edges < 0.5))
