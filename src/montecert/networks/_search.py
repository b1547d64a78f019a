"""Branch and bound, in rounds of batches. No clock or number of cores changes its course."""

import heapq
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from itertools import count
from threading import Event
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from montecert.intervals import enclosure
from montecert.intervals._constants import load
from montecert.intervals._tracing import trace
from montecert.networks._bounds import Branch, T, bound, layers_of, neuron_bounds
from montecert.networks._branching import linear_margins, shrink, split
from montecert.networks._counterexamples import Counterexample, confirm, descend
from montecert.networks._goals import goals_of
from montecert.networks._network import Network
from montecert.networks._property import Property
from montecert.rounding import Floats, Integers

Result = TypeVar("Result")

_MOST_SPLIT_INPUTS = T("MI", 16)
_MOST_REFINED_NEURONS = T("MR", 2000)
_BATCHES_IN_A_ROUND = 4
_MOST_UNDECIDED = 200
# Past this many bytes of open branches, the newest go first, and then their number grows only with the depth.
_MOST_BYTES = 500_000_000


class StoppedError(Exception):
    """The search was told to stop."""


class _Candidates(NamedTuple):
    goals: Integers
    values: Floats
    points: Floats


class _Step(NamedTuple):
    """What became of a batch. Each child comes with the least margin found in its parent."""

    candidates: _Candidates
    children: list[tuple[float, Branch]]
    undecided: int


class Search:
    """One run. Another thread may read `branches` and set `stop` while it lasts."""

    def __init__(self, network: Network, claim: Property, stop: Event) -> None:
        self.network, self.stop = network, stop
        self.goals = goals_of(claim)
        self.weights = jax.device_put(network.weights)
        traced = trace(network, np.zeros(network.inputs))
        self.program, self.constants = traced.program, jax.device_put(load(traced.program, traced.data, np.float64))
        self.layers = layers_of(self.program, self.constants)
        self.neurons = sum(self.layers.sizes)
        self.splits_neurons = int((self.goals.upper > self.goals.lower).sum(axis=1).max()) > _MOST_SPLIT_INPUTS
        self.refines = not self.splits_neurons or self.neurons <= _MOST_REFINED_NEURONS
        self.batch = T("B", 16) if self.neurons <= _MOST_REFINED_NEURONS else 4
        self.generator = np.random.default_rng(0)
        self.branches = self.undecided = 0

    @cached_property
    def _enclose(self) -> Any:
        return enclosure(self.network, np.zeros(self.network.inputs))

    def _each(self, pool: Executor, task: Callable[[Any], Result], items: list[Any]) -> list[Result]:
        def run(item: Any) -> Result:
            if self.stop.is_set():
                raise StoppedError
            with jax.enable_x64(True), np.errstate(all="ignore"):
                return task(item)

        return list(pool.map(run, items) if len(items) > 1 else map(run, items))

    def _descend(self, goals: Integers, lower: Floats, upper: Floats, starts: Floats, steps: int) -> _Candidates:
        margins = self.goals.margins.of(goals)
        found = descend(self.network.graph, self.weights, steps, margins, lower, upper, np.clip(starts, lower, upper))
        return _Candidates(goals, *jax.device_get(found))

    def _attack(self, pool: Executor, batches: int) -> Counterexample | None:
        """Descend from random points, a share of them on the faces of their boxes."""

        def task(start: tuple[Integers, Floats]) -> _Candidates:
            goals, shares = start
            lower, upper = self.goals.lower[self.goals.region[goals]], self.goals.upper[self.goals.region[goals]]
            return self._descend(goals, lower, upper, lower + shares * (upper - lower), T("AS", 50))

        goals = np.resize(self.generator.permutation(len(self.goals.cases)), (batches, self.batch))
        shares = self.generator.uniform(-0.1, 1.1, (*goals.shape, self.network.inputs))
        return self._confirm(self._each(pool, task, list(zip(goals, shares, strict=True))))

    def _confirm(self, batches: list[_Candidates]) -> Counterexample | None:
        goals, values, points = map(np.concatenate, zip(*batches, strict=True))
        for at in np.argsort(values)[:2]:
            if values[at] <= 0:
                # A wider margin survives the rounding of a float32 runtime.
                near = np.full(self.batch, at)
                region = self.goals.region[goals[near]]
                lower, upper = self.goals.lower[region], self.goals.upper[region]
                reach = (upper - lower) * np.geomspace(1, 1e-4, self.batch)[:, None]
                box = np.maximum(lower, points[near] - reach), np.minimum(upper, points[near] + reach)
                better = self._descend(goals[near], *box, points[near], 50)
                point = better.points[better.values.argmin()]
                if found := confirm(point, *self.goals.cases[goals[at]], self.network.input_type, self._enclose):
                    return found
        return None

    def _roots(self) -> Iterator[Branch]:
        zeros, width = np.zeros(self.neurons), self.goals.margins.thresholds.shape[1]
        ends = zeros - np.inf, zeros + np.inf
        for region, box in enumerate(zip(self.goals.lower, self.goals.upper, strict=True)):
            if not self.refines:
                ends = jax.device_get(neuron_bounds(self.program, self.constants, *box))
            for goal in np.flatnonzero(self.goals.region == region):
                yield Branch(goal, *box, *ends, zeros, zeros + np.nan, zeros, np.full(width, 1 / width))

    def _step(self, branches: list[Branch]) -> _Step:
        padded = branches + branches[:1] * (self.batch - len(branches))
        batch = Branch(*map(np.array, zip(*padded, strict=True)))
        steps = T("NS", 20) if self.splits_neurons else T("IS", 5)
        margins = self.goals.margins.of(batch.goal)
        found = bound(
            self.program, self.layers, self.refines, self.splits_neurons, self.constants, steps, margins, batch
        )
        found = jax.device_get(found)
        slopes, least = linear_margins(found, margins)
        shrunk, safe = shrink(found, slopes, least)
        corners = np.where(slopes[:, 0] > 0, batch.lower, batch.upper)
        candidates = self._descend(batch.goal, batch.lower, batch.upper, corners, T("DS", 5))
        region = self.goals.region[batch.goal]
        widths = self.goals.upper[region] - self.goals.lower[region]
        *halves, divisible = split(shrunk, found, widths, neurons=self.splits_neurons)
        left = np.flatnonzero(~safe[: len(branches)])
        children = [
            (float(candidates.values[row]), Branch(*(field[row].copy() for field in half)))
            for row in left[divisible[left]]
            for half in halves
        ]
        return _Step(candidates, children, int((~divisible[left]).sum()))

    def run(self, pool: Executor) -> Counterexample | None:
        """A counterexample, if one is found. If none is, and `undecided` is zero, there is none."""
        if found := self._attack(pool, max(_BATCHES_IN_A_ROUND, 2 * len(self.goals.cases) // self.batch)):
            return found
        roots, order = self._roots(), count(0, -1)
        waiting: list[tuple[float, int, Branch]] = []
        room = _BATCHES_IN_A_ROUND * self.batch
        most = _MOST_BYTES // (40 * self.neurons + 16 * self.network.inputs + 1500)
        for number in count(1):
            taken = [root for _, root in zip(range(room), roots, strict=False)]
            taken += [heapq.heappop(waiting)[2] for _ in range(min(len(waiting), room - len(taken)))]
            if not taken:
                break
            if self.undecided > _MOST_UNDECIDED:
                break
            batches = [taken[start : start + self.batch] for start in range(0, len(taken), self.batch)]
            steps = self._each(pool, self._step, batches)
            self.branches += len(taken)
            self.undecided += sum(step.undecided for step in steps)
            found = self._confirm([step.candidates for step in steps])
            if found := found or (None if number % T("AE", 8) else self._attack(pool, _BATCHES_IN_A_ROUND)):
                return found
            for step in steps:
                for value, child in step.children:
                    heapq.heappush(waiting, (value if len(waiting) < most else -np.inf, next(order), child))
        return None
