"""Groups of chains, each with its own thread and random stream."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import jax
import numpy as np

from montecert.densities import Graph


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

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.generators, self.width)

    @property
    def chains(self) -> int:
        """The number of chains in all groups."""
        return self.width * len(self.generators)

    def columns(self, group: int) -> slice:
        """A group's place among the chains."""
        return slice(group * self.width, (group + 1) * self.width)

    def each[Result](self, task: Callable[[int], Result], *, parallel: bool = True) -> list[Result]:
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


def _arrived(generators: list[np.random.Generator], width: int) -> Workers:
    """Threads stay behind when the groups go to another process."""
    return Workers(ThreadPoolExecutor(1), generators, width)


def workers_for(graph: Graph, draws: int, chains: int | None, pool: Executor, seed: np.random.SeedSequence) -> Workers:
    """The groups for a density. They do not depend on the number of cores."""
    if chains is None:
        # More chains share the cost of each operation, but each needs its own hundred effective draws for R-hat.
        operations = graph.operations
        small_steps = operations < 3000 or any(step.loop for step in graph.steps)
        groups, chains = 2, 16 if operations > 20_000 else 128 if small_steps and draws >= 50_000 else 32
    else:
        groups = math.gcd(chains, 2 ** int(math.log2(max(chains // 16, 2))))
    # An accelerator runs all chains in one call.
    groups = groups if jax.default_backend() == "cpu" else 1
    return Workers(pool, [np.random.Generator(np.random.SFC64(one)) for one in seed.spawn(groups)], chains // groups)
