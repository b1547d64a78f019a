"""Cut a run into chunks of chains, each with its own random stream, and run them on threads."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, as_completed
from dataclasses import dataclass, field

import jax
import numpy as np

from montecert.chains.scores._split_mix import Stream
from montecert.progress import Meter
from montecert.rounding import Floats


@dataclass
class Job:
    """The threads of a run, its seed, and a count of its gradients."""

    pool: Executor
    seed: np.random.SeedSequence
    draws: int
    # The gradients that the plan expects in all.
    expected: float
    progress: Callable[[str], None]
    gradients: int = 0
    _stopped: threading.Event = field(default_factory=threading.Event)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._meter = Meter(self.progress)

    def spend(self, gradients: int) -> None:
        """Count gradients. A chunk calls this between short blocks of work, and stops here if the run has ended."""
        if self._stopped.is_set():
            raise CancelledError
        with self._lock:
            self.gradients += gradients
            # Chains run side by side, so their work is told as the number of draws that it is worth.
            self._meter(min(int(self.draws * self.gradients / self.expected), self.draws - 1), self.draws)

    def run(self, chunk: Callable[[Stream], Floats], dimension: int, size: int) -> Floats:
        """All the draws, one in each column. `chunk` makes `size` of them, and any spare ones at the end are unused."""
        points = np.empty((dimension, self.draws))

        def fill(start: int, stream: Stream) -> None:
            with jax.enable_x64(True), np.errstate(all="ignore"):
                made = chunk(stream)
            points[:, start : start + size] = made[:, : self.draws - start]

        starts, pending = range(0, self.draws, size), []
        # Stretches that were a power of two apart would share their low bits.
        origin, stretch = int(self.seed.generate_state(1, np.uint64)[0]), 2**64 // (2 * len(starts) + 1)
        try:
            for at, seed in enumerate(self.seed.spawn(len(starts))):
                pending.append(self.pool.submit(fill, starts[at], Stream(seed, origin + at * stretch)))
            for future in as_completed(pending):
                future.result()
        finally:
            self._stopped.set()
            for future in pending:
                future.cancel()
        self._meter(self.draws, self.draws)
        return points
