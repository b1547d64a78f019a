"""The L-lag coupling estimate of burn-in (Biswas, Jacob and Vanetti, 2019). Importing this loads JAX."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.chains._kernel import layered_graph
from montecert.chains._preparing import prepare
from montecert.chains._program import advance, turning
from montecert.chains._start import drawn_in
from montecert.chains._warm_up import WarmUp
from montecert.chains._workers import workers_for
from montecert.densities import Density
from montecert.options import fraction, whole
from montecert.rounding import Floats, Mask

__all__ = ["BurnIn", "couple", "meeting_times", "reflected"]

_PAIRS, _LAG, _MOST_ITERATIONS = 200, 30, 1000
_TOLERANCE = 0.01
# Moves two sets of chains, which are columns. Each alone follows the kernel, and a pair that meets is exactly equal.
# Given one array twice, it need move only one set.
Step = Callable[[Floats, Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class BurnIn:
    """When each pair of chains met, counted for the one that ran `lag` iterations ahead; infinite if it did not."""

    lag: int
    meetings: Floats

    def _terms(self, iteration: int) -> Floats:
        return np.maximum(0, np.ceil((self.meetings - self.lag - whole(iteration, "iteration", 0)) / self.lag))

    def estimate(self, iteration: int) -> float:
        """An unbiased estimate of a bound on the total variation from the posterior, after that many iterations."""
        return float(self._terms(iteration).mean())

    @property
    def iterations(self) -> float:
        """The first iteration whose estimate is at most 0.01, or infinity."""
        if not np.isfinite(self.meetings).all():
            return math.inf
        return next(at for at in range(int(self.meetings.max())) if self.estimate(at) <= _TOLERANCE)

    def certificate(self, iteration: int, confidence: float = 0.95) -> Certificate:
        """The estimate with its error, and an allowance for meetings too late to have been seen."""
        terms, miss, upper = self._terms(iteration), 1 - fraction(confidence, "confidence"), math.inf
        if np.isfinite(terms).all():
            error = -NormalDist().inv_cdf(miss) * terms.std() / math.sqrt(len(terms))
            upper = min(1.0, float(terms.mean() + error) - math.log(miss) / len(terms))
        typical = Hypothesis(f"the {len(terms):,} pairs show the tail of the meeting time", Status.APPROXIMATE)
        theorem = f"the coupling of chains {self.lag} iterations apart"
        return Certificate(f"total_variation[iteration {iteration}]", 0, upper, confidence, theorem, (typical,))


def reflected(noise: Floats, gap: Floats, generator: np.random.Generator) -> tuple[Floats, Mask]:
    """Standard normal columns that equal `noise + gap` as often as can be, and otherwise mirror `noise`."""
    along, squares = (noise * gap).sum(axis=0), (gap * gap).sum(axis=0)
    same = generator.standard_exponential(len(along)) >= along + squares / 2
    return np.where(same, noise + gap, noise - 2 * gap * along / np.where(same, 1, squares)), same


def meeting_times(step: Step, ahead: Floats, behind: Floats, lag: int, most: int) -> BurnIn:
    """Run pairs from independent starts until they meet, for at most `most` iterations after the lag."""
    for _ in range(lag):
        ahead = step(ahead, ahead)[0]
    meetings, waiting = np.full(ahead.shape[1], np.inf), np.arange(ahead.shape[1])
    for iteration in range(lag + 1, lag + most + 1):
        ahead, behind = step(ahead, behind)
        apart = (ahead != behind).any(axis=0)
        meetings[waiting[~apart]] = iteration
        waiting, ahead, behind = waiting[apart], ahead[:, apart], behind[:, apart]
        if not len(waiting):
            break
    return BurnIn(lag, meetings)


def _step(mode: WarmUp, generator: np.random.Generator, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """One tuned move with shared noise, which brings a pair close, then a move of one step, in which it can meet."""
    evaluate, count, copies = partial(mode.kernel.evaluate, mode.metric), first.shape[1], 1 if first is second else 2
    points = np.hstack([first, second][:copies])
    values, gradients = evaluate(points)
    (length,), sizes = mode.tuning.trajectories(generator, 1, count)
    turn, met = turning(np.tile(sizes, copies), mode.tuning.rotation), np.zeros(count, bool)
    for steps, meeting in ((length, False), (1, copies == 2)):
        noise = generator.standard_normal(first.shape)
        momenta = np.tile(noise, copies)
        if meeting:
            # One step proposes a normal law. The gap is between its two centres, in units of the momentum.
            half, cosine, sine, _, spring = turn
            gap = np.subtract(*np.split(points * (cosine / sine + spring) + half * gradients, 2, axis=1))
            # Far apart, a reflection would only undo the contraction.
            near = np.linalg.norm(gap, axis=0) < 1
            momenta[:, count:], same = reflected(noise, np.where(near, gap, 0), generator)
            met = near & same
        state = points, momenta, gradients, values
        for _ in range(steps):
            state = advance(evaluate, state, turn)
        errors = values - state[3] + ((state[1] ** 2).sum(axis=0) - (momenta**2).sum(axis=0)) / 2
        accepted = np.isfinite(errors) & (errors < np.tile(generator.standard_exponential(count), copies))
        moved = zip((state[0], state[2], state[3]), (points, gradients, values), strict=True)
        points, gradients, values = (np.where(accepted, new, old) for new, old in moved)
    met &= accepted[:count] & accepted[-count:]
    return points[:, :count], np.where(met, points[:, :count], points[:, -count:])


def couple(density: Density, budget: float, pool: Executor, seed: np.random.SeedSequence) -> BurnIn:
    """Tune our kernel for the density, freeze it, and couple chains from the normal laws fitted to its modes."""
    graph, (own, shared) = layered_graph(density, density.layers), seed.spawn(2)
    generator, workers = np.random.default_rng(own), workers_for(graph, 0, None, pool, shared)
    modes = prepare(density, graph, workers, generator, given=False, pointwise=False)[0].modes
    main, starts = modes[0], []
    for mode in modes:
        noise = generator.standard_normal((len(density.start), 2 * _PAIRS))
        inside = drawn_in(partial(mode.kernel.evaluate, mode.metric), np.zeros_like(noise[:, :1]), noise)[0]
        starts.append(main.metric.whiten(mode.metric.position(inside)))
    chosen = np.array(starts)[generator.integers(len(modes), size=2 * _PAIRS), :, np.arange(2 * _PAIRS)].T
    most = int(np.clip(budget / (2 * _PAIRS * main.kernel.cost * (main.tuning.steps + 2)), _LAG, _MOST_ITERATIONS))
    return meeting_times(partial(_step, main, generator), chosen[:, :_PAIRS], chosen[:, _PAIRS:], _LAG, most)
