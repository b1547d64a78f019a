"""Draw in rounds until the diagnostics pass or the budget ends, and retune when they show that it is needed."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from montecert.chains._diagnostics import Diagnostics, diagnose
from montecert.chains._drawing import Drawer, Stretch
from montecert.chains._relay import Relay
from montecert.chains._warm_up import WarmUp
from montecert.progress import Meter

LEAST_DRAWS = 100
MOST_DIVERGENT = 1 / 4000
# A run that goes on past the draws asked for is thinned to about this many numbers.
_KEPT_VALUES = 30_000_000
_MOST_RETRIES, _MOST_GROWTH = 4, 256
# The budget grows in proportion, for a model whose requested draws take more predicted seconds than this.
_COSTLY = 2.0


class Store:
    """The draws of one tuning. Past a bound on their memory, every second one is dropped."""

    def __init__(self, drawer: Drawer, size: int, chains: int, wanted: int) -> None:
        self.drawer, self.length, self.wanted, self._thinning = drawer, 0, wanted, 1
        self._spare = int(np.clip(_KEPT_VALUES // (size * chains), 4 * LEAST_DRAWS, 64 * LEAST_DRAWS))
        self._whole = Stretch.empty(size, chains, wanted)

    @property
    def stretch(self) -> Stretch:
        """The draws so far."""
        return self._whole[: self.length]

    def extend(self, length: int) -> Iterator[int]:
        """Lengthen each chain towards this many draws, counted at the present thinning.

        After each chunk, give the length aimed at.
        """
        room = max(2 * self.wanted, self._spare)
        if length > room and self.length >= 2 * self.wanted:
            self._whole, self.length = self.stretch.halved(), self.length // 2
            self._thinning, length = 2 * self._thinning, math.ceil(length / 2)
        start, length = self.length, min(length, room)
        if length > self._whole.errors.shape[1]:
            self._whole = self.stretch.lengthened(length)
        for made in self.drawer.fill(self._whole[start:length], self._thinning):
            self.length = start + made
            yield max(length, self.wanted)


class Rounds:
    """The sampling phase. `wanted` counts the draws of one chain, and `diagnosed` the values that diagnostics judge."""

    def __init__(
        self,
        modes: Sequence[WarmUp],
        relay: Relay,
        generator: np.random.Generator,
        *,
        wanted: int,
        diagnosed: int,
        budget: float,
        progress: Callable[[str], None],
    ) -> None:
        self._modes, self._relay, self._generator = modes, relay, generator
        self._wanted, self._diagnosed, self._budget, self._progress = wanted, diagnosed, budget, progress
        self._kernel = modes[0].kernel
        # The nominal seconds of work at which the run ends, of one more draw in every chain, and spent in Python.
        self._limit, self._each, self._overhead = math.inf, 0.0, 0.0
        self.seconds, self.retries, self._retune = 0.0, 0, True
        self.store = self._fresh_store()

    def _fresh_store(self) -> Store:
        drawer = Drawer(self._modes, self._relay, self._generator)
        self._meter = Meter(self._progress, 0, self._relay.deadline)
        return Store(drawer, self._relay.frozen.size, self._kernel.workers.chains, self._wanted)

    @property
    def _work(self) -> float:
        return self._kernel.cost * sum(self._kernel.workers.gradients) + self._overhead

    @property
    def _may_retry(self) -> bool:
        affordable = self._work + 2 * self._each * self._wanted < self._limit
        return self._retune and affordable and self.retries < _MOST_RETRIES and not self.store.drawer.fault

    def _extend(self, length: int) -> None:
        started, work, drawer, chains = time.perf_counter(), self._work, self.store.drawer, self._kernel.workers.chains
        iterations, seconds = drawer.iterations, self.seconds
        for aim in self.store.extend(length):
            self.seconds = seconds + time.perf_counter() - started
            if self._relay.replaying:
                # Chunks that are only read say nothing of the time left.
                self._meter = Meter(self._progress, chains * self.store.length, self._relay.deadline)
            self._meter(chains * self.store.length, chains * aim)
        self._overhead += drawer.overhead * (drawer.iterations - iterations)
        self._each = (self._work - work) / (drawer.iterations - iterations) * drawer.iterations / self.store.length
        requested = self._each * self._wanted
        self._limit = min(self._limit, work + requested + self._budget * max(1, requested / _COSTLY))

    def _retry(self, reason: str) -> None:
        self._progress(reason)
        self.retries += 1
        self.store = self._fresh_store()

    def _next_length(self) -> int:
        """A long run grows in stages, so that little is lost if the tuning must change."""
        length = max(6 * self.store.length, LEAST_DRAWS)
        return self._wanted if self._wanted < 3 * length else length

    def run(self, wanted: int, pool: Executor, *, retune: bool) -> Diagnostics:
        """Lengthen each chain to `wanted` draws or more, and diagnose them. With `retune`, they may start again."""
        self._wanted = self.store.wanted = wanted
        self._limit, self._retune, length = math.inf, retune, 0
        while True:
            self._extend(length if self.store.length >= self._wanted else self._next_length())
            store, rate = self.store, self.store.drawer.divergence_rate
            partial = store.length < self._wanted
            # A margin early on spares a long run from failing narrowly at its end.
            if self._may_retry and rate > MOST_DIVERGENT / (2 if partial else 1):
                for mode in self._modes:
                    mode.shorten_steps(0.55 if rate > 8 * MOST_DIVERGENT else 0.75)
                self._retry("Some moves diverged; starting again with smaller steps.")
                continue
            if partial:
                continue
            diagnostics = diagnose(store.stretch.values[: self._diagnosed], pool)
            shortfall = diagnostics.shortfall
            if self._may_retry and self.retries < 2 and store.length == self._wanted and 25 < shortfall < math.inf:
                for mode in self._modes:
                    mode.prolong()
                self._retry("The chains mixed poorly; starting again after a longer warm-up.")
                continue
            affordable = store.length + (self._limit - self._work) / self._each
            length = int(min(store.length * min(1.2 * shortfall, 3), affordable))
            exhausted = length < 1.1 * store.length or store.drawer.iterations > _MOST_GROWTH * self._wanted
            if shortfall <= 1 or math.isinf(shortfall) or store.drawer.fault or exhausted:
                return diagnostics
            self._progress(f"{store.stretch.errors.size:,} draws do not yet pass the diagnostics; going on.")
