"""Branch and bound, in rounds of batches. No clock changes its course."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import cached_property
from itertools import batched, count, islice
from threading import Event
from typing import NamedTuple

import jax
import numpy as np

from montecert.intervals import trace
from montecert.networks import _programming
from montecert.networks._branching import linear_margins, shrink, split
from montecert.networks._compiled import Compiled
from montecert.networks._counterexamples import Counterexample, confirm
from montecert.networks._dense import Dense
from montecert.networks._descent import Candidates, Descent
from montecert.networks._engine import MOST_NEURONS_IF_SMALL, Bounds, Engine
from montecert.networks._goals import goals_of
from montecert.networks._layers import Branch
from montecert.networks._network import Network
from montecert.networks._perceptron import perceptron
from montecert.networks._property import Property
from montecert.rounding import Floats, Mask

_STEPS_IF_INPUTS_SPLIT, _STEPS_IF_NEURONS_SPLIT = 6, 20
_ROUNDS_BETWEEN_DESCENTS, _SAMPLES = 8, 64
_MOST_SPLIT_INPUTS = 16
_OPEN_PER_PAIR_OF_INPUTS = 0.6
# Trying every sign of so few ReLUs ends soon. Halving boxes around a ridge where they meet may never end.
_FEW_OPEN = 10
_MOST_UNDECIDED = 200
# Past this many bytes of open branches, the newest go first, and then their number grows only with the depth.
_MOST_BYTES = 500_000_000


class StoppedError(Exception):
    """The search was told to stop."""


class _Step(NamedTuple):
    """What became of a batch. Each child comes with the least margin found in its parent."""

    candidates: Candidates
    children: list[tuple[float, Branch]]
    undecided: int


def _row(batch: Branch, row: int) -> Branch:
    return Branch(*(field[row].copy() for field in batch))


class Search:
    """One run. Another thread may read `branches` and set `stop` while it lasts."""

    def __init__(self, network: Network, claim: Property, pool: Executor, stop: Event) -> None:
        self.network, self.pool, self.stop = network, pool, stop
        self.goals = goals_of(claim)
        free = max(region.free_inputs for region in claim.regions)
        self.few_inputs = few_inputs = free <= _MOST_SPLIT_INPUTS
        self._traced = trace(network, np.zeros(network.inputs))
        chain = perceptron(self._traced, MOST_NEURONS_IF_SMALL)
        self.engine: Engine = Dense(chain, few_inputs) if chain else self._compiled
        self.descent, layers = Descent(self.engine, self.goals), self.engine.layers
        # A neuron is split, rather than an input, where no more than this many are open.
        most_open = max(_OPEN_PER_PAIR_OF_INPUTS * free**2, _FEW_OPEN) if set(layers.kinds) == {"relu"} else 0
        self.most_open = most_open if few_inputs else np.inf
        # Random points say little about a box of many dimensions.
        self.samples = _SAMPLES if few_inputs and layers.neurons <= MOST_NEURONS_IF_SMALL else 1
        self.generator = np.random.default_rng(0)
        self.branches = self.undecided = 0

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self.network, self._traced, self.few_inputs)

    def _engines(self) -> Iterator[Engine]:
        """Only the compiled engine keeps exact values exact, as `(<= Y_0 0)` needs of a ReLU that is off."""
        yield self.engine
        if isinstance(self.engine, Dense):
            yield self._compiled

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def _each[Item, Result](self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        def run(item: Item) -> Result:
            self._check_stop()
            with jax.enable_x64(True), np.errstate(all="ignore"):
                return task(item)

        return list(self.pool.map(run, items) if len(items) > 1 else map(run, items))

    def _descend(self, batches: int) -> Counterexample | None:
        goals = np.resize(self.generator.permutation(len(self.goals.cases)), (batches, self.engine.batch))
        starts = list(zip(goals, self.generator.integers(2**63, size=batches), strict=True))
        return self._confirm(self._each(lambda one: self.descent.from_samples(one[0], self.samples, one[1]), starts))

    def _confirm(self, batches: list[Candidates]) -> Counterexample | None:
        goals, values, points = map(np.concatenate, zip(*batches, strict=True))
        for at in np.argsort(values)[:2]:
            if values[at] <= 0:
                point = self.descent.deepened(goals[at], points[at])
                region, case = self.goals.cases[goals[at]]
                for engine in self._engines():
                    if found := confirm(point, region, case, self.network.input_type, engine.enclose):
                        # The verdict rests on this engine's hypotheses.
                        self.engine = engine
                        return found
        return None

    def _roots(self) -> Iterator[Branch]:
        zeros, width = np.zeros(self.engine.layers.neurons), self.goals.margins.thresholds.shape[1]
        never = zeros.astype(bool)
        for region, box in enumerate(zip(self.goals.lower, self.goals.upper, strict=True)):
            self._check_stop()
            ends = self.engine.first_bounds(*box)
            for goal in np.flatnonzero(self.goals.region == region):
                yield Branch(goal, *box, *ends, never, never, zeros + np.nan, zeros, np.full(width, 1 / width))

    def _bound(self, branches: Sequence[Branch], steps: int) -> tuple[Bounds, Floats, Floats]:
        """Bounds on a batch, and their linear margins."""
        self._check_stop()
        batch = Branch(*map(np.array, zip(*branches, strict=True)))
        margins = self.goals.margins.of(batch.goal)
        found = self.engine.bound(steps, margins, batch)
        return found, *linear_margins(found, margins)

    def _solve(self, branch: Branch) -> tuple[Branch, Floats] | None:
        constraints = _programming.constraints_of(branch)
        parts = [self._bound(some, 1)[1:] for some in batched(constraints, self.engine.batch, strict=False)]
        slopes, least = (np.concatenate(part)[:, 0] for part in zip(*parts, strict=True))
        return _programming.solve(branch, slopes, least)

    def _stalled(self, found: Bounds, least: Floats) -> Mask:
        """Where the bound falls short by far more than the relaxation's error can explain."""
        splits, error = found.branch.splits, found.neuron_scores.sum(axis=1)
        # Until a neuron is split, halving a box of few inputs is quicker.
        worthwhile = (splits > 0) | ((error == 0) & (not self.few_inputs))
        worthwhile &= (splits <= _programming.MOST_SPLITS) & np.isfinite(least[:, 0])
        return np.asarray(worthwhile & (2 * error < -least[:, 0]))

    def _step(self, branches: Sequence[Branch]) -> _Step:
        at_inputs = self.few_inputs and not any(branch.splits for branch in branches)
        found, slopes, least = self._bound(branches, _STEPS_IF_INPUTS_SPLIT if at_inputs else _STEPS_IF_NEURONS_SPLIT)
        batch, safe = shrink(found, slopes, least)
        box: tuple[Floats, Floats] = found.branch.lower, found.branch.upper
        starts = np.where(slopes[:, 0] > 0, *box)
        stalled = np.flatnonzero(self._stalled(found, least) & ~safe).tolist()
        if solved := {row: answer for row in stalled if (answer := self._solve(_row(batch, row)))}:
            rows, (improved, points) = list(solved), zip(*solved.values(), strict=True)
            safe[rows], starts[rows] = shrink(*self._bound(improved, 1))[1], points
            batch = batch._replace(mixture=batch.mixture.copy(), multipliers=batch.multipliers.copy())
            for row, branch in zip(rows, improved, strict=True):
                batch.mixture[row], batch.multipliers[row] = branch.mixture, branch.multipliers
        candidates = self.descent.in_branches(batch.goal, box, starts)
        opened = (found.neuron_scores > 0).sum(axis=1)
        by_neuron = (opened > 0) & (opened <= self.most_open) & ~found.undefined
        lower, upper = self.goals.box(batch.goal)
        *halves, divisible = split(batch, found, upper - lower, by_neuron)
        rows = np.flatnonzero(divisible & ~safe).tolist()
        children = [(float(candidates.values[row]), _row(half, row)) for row in rows for half in halves]
        return _Step(candidates, children, int((~divisible & ~safe).sum()))

    def run(self) -> Counterexample | None:
        """A counterexample, if one is found. If none is, and `undecided` is zero, there is none."""
        if found := self._descend(max(self.engine.batches, 2 * len(self.goals.cases) // self.engine.batch)):
            return found
        roots, order = self._roots(), count(0, -1)
        waiting: list[tuple[float, int, Branch]] = []
        room = self.engine.batches * self.engine.batch
        most = _MOST_BYTES // (34 * self.engine.layers.neurons + 16 * self.network.inputs + 1500)
        for number in count(1):
            taken = list(islice(roots, room))
            taken += [heapq.heappop(waiting)[2] for _ in range(min(len(waiting), room - len(taken)))]
            if not taken or self.undecided > _MOST_UNDECIDED:
                break
            steps = self._each(self._step, list(batched(taken, self.engine.batch, strict=False)))
            self.branches += len(taken)
            self.undecided += sum(step.undecided for step in steps)
            if found := self._confirm([step.candidates for step in steps]):
                return found
            if number % _ROUNDS_BETWEEN_DESCENTS == 0 and (found := self._descend(self.engine.batches)):
                return found
            for step in steps:
                for value, child in step.children:
                    heapq.heappush(waiting, (value if len(waiting) < most else -np.inf, next(order), child))
        return None
