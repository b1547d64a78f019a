"""Annealed importance sampling (Neal, 2001), on the chains' integrator. Importing this loads JAX.

Runs start from a reference q and move through q^(1 - b) f^b as the temperature b rises to 1. A weight's mean is the
integral of f however poorly the moves mix, provided that nothing adapts. So a pilot tunes, and then all is frozen.
Points are columns, in coordinates in which the reference is standard.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from montecert.chains.engine import advance, turning
from montecert.errors import InputError
from montecert.importance._anneal_limits import MOST_NOISE, evidence_certificate
from montecert.pools import Place, pool_for
from montecert.rounding import Floats, Integers

__all__ = [
    "LANES",
    "MOST_NOISE",
    "Path",
    "Pilot",
    "Runs",
    "Schedule",
    "State",
    "evidence_certificate",
    "pilot",
    "run",
    "settled",
]

# The runs that a compiled program takes at once.
LANES = 16
# In a normal law this length of trajectory gives an independent draw.
_QUARTER_TURN = math.pi / 2
_ACCEPTANCE = 0.75
# Nominal seconds in a step: for each coordinate, for Python, and for a chunk large enough to hide Python's share.
_STEP, _OVERHEAD, _CHUNK_STEP = 5e-8, 2e-4, 2e-3
# The variance of the log weights that is aimed at, and the runs that measure it.
_VARIANCE, _TRIALS = 0.5, 32
# Counts of temperatures.
_FEWEST, _AMPLE, _LONGEST_TRIAL, _MOST = 8, 200, 400, 100_000


class State(NamedTuple):
    """Points, with log(f / q) and its gradient at each. The ratio is -inf where f is zero."""

    points: Floats
    ratios: Floats
    slopes: Floats

    def columns(self, which: Integers) -> State:
        """Some of the runs."""
        return State(*(part[..., which] for part in self))


@dataclass(frozen=True)
class Schedule:
    """The temperatures, which end at 1, and the step size of the one move at each."""

    temperatures: Floats
    sizes: Floats
    most_steps: int

    @property
    def steps(self) -> Integers:
        """Each move's number of steps."""
        return np.minimum(np.ceil(_QUARTER_TURN / self.sizes - 0.25), self.most_steps).astype(np.intp)

    @property
    def gradients(self) -> int:
        """The number of gradients in one run."""
        return 1 + int(self.steps.sum())


@dataclass(frozen=True)
class Path:
    """From a standard normal or Student-t law to f. `target` gives log f and its gradient at each column."""

    target: Callable[[Floats], tuple[Floats, Floats]]
    dimension: int
    # Infinite for the normal law.
    freedom: float
    # The nominal seconds of one gradient of the target.
    cost: float

    @property
    def work(self) -> float:
        """The nominal seconds of one run's step."""
        return self.cost + _STEP * (self.dimension + 10)

    def reference(self, points: Floats) -> tuple[Floats, Floats]:
        """The normalised log density of q, and its gradient."""
        size, freedom, squares = self.dimension, self.freedom, np.einsum("ij,ij->j", points, points)
        if math.isinf(freedom):
            return -(squares + size * math.log(math.tau)) / 2, -points
        peak = gammaln(size / 2) - betaln(freedom / 2, size / 2) - size / 2 * math.log(freedom * math.pi)
        power = freedom + size
        return peak - power / 2 * np.log1p(squares / freedom), -power / (freedom + squares) * points

    def start(self, generator: np.random.Generator, count: int) -> State:
        """Independent draws of the reference."""
        points = generator.standard_normal((self.dimension, count))
        if math.isfinite(self.freedom):
            points *= np.sqrt(self.freedom / generator.chisquare(self.freedom, count))
        (values, gradients), (base, pull) = self.target(points), self.reference(points)
        if not (values < np.inf).all():
            raise InputError(
                "The log density is NaN or +inf at a draw of the reference. Outside its support, return -inf."
            )
        return State(points, values - base, gradients - pull)

    def move(
        self, state: State, temperature: float, size: float, steps: int, generator: np.random.Generator
    ) -> tuple[State, Floats]:
        """One Metropolis-adjusted trajectory for each run, and the chance that each had of being accepted."""

        def evaluate(points: Floats) -> tuple[tuple[Floats, State], Floats]:
            (values, gradients), (base, pull) = self.target(points), self.reference(points)
            reached = State(points, values - base, gradients - pull)
            return (base, reached), pull + temperature * reached.slopes

        count, (base, pull) = len(state.ratios), self.reference(state.points)
        momenta = generator.standard_normal(state.points.shape)
        # Sizes that vary keep trajectories from resonating, and let a run out of a tight corner.
        turn = turning(size * generator.uniform(0.7, 1.15, count), 1.0)
        flow = state.points, momenta, pull + temperature * state.slopes, (base, state)
        for _ in range(steps):
            flow = advance(evaluate, flow, turn)
        _, last, _, (new_base, reached) = flow
        errors = base - new_base + temperature * (state.ratios - reached.ratios)
        errors += np.einsum("ij,ij->j", last - momenta, last + momenta) / 2
        # A move to a NaN or an infinity is refused, and a run of weight zero stays where it is.
        errors[~np.isfinite(errors)] = np.inf
        accepted = errors < generator.standard_exponential(count)
        moved = State(*(np.where(accepted, new, old) for new, old in zip(reached, state, strict=True)))
        return moved, np.exp(-np.maximum(errors, 0))


def _spread(values: Floats) -> float:
    """The standard deviation of the finite values, with outliers drawn in."""
    if len(values := values[np.isfinite(values)]) < 2:
        return 0.0
    gaps = values - np.median(values)
    reach = 6 * np.median(np.abs(gaps))
    return float(np.clip(gaps, -reach, reach).std(ddof=1))


@dataclass(frozen=True)
class Pilot:
    """At some temperatures from 0 to 1: the step size, and the length so far, in standard deviations of log weight."""

    temperatures: Floats
    sizes: Floats
    lengths: Floats
    most_steps: int
    gradients: int

    def schedule(self, count: int) -> Schedule:
        """`count` temperatures, spaced so that each adds the same variance to the log weight."""
        places = np.linspace(0, self.lengths[-1], count + 1)[1:]
        temperatures = np.r_[np.interp(places[:-1], self.lengths, self.temperatures), 1.0]
        return Schedule(temperatures, np.exp(np.interp(places, self.lengths, np.log(self.sizes))), self.most_steps)


def _without_stragglers(state: State, rise: float) -> State:
    """Replace the runs that this rise in temperature leaves with next to no weight."""
    ratios = state.ratios
    kept = np.flatnonzero(rise * (ratios - np.median(ratios[np.isfinite(ratios)])) > -5 - 3 * rise * _spread(ratios))
    return state.columns(np.resize(kept, len(ratios)))


def pilot(path: Path, count: int, most_steps: int, seed: np.random.SeedSequence) -> Pilot:
    """Take `count` runs along the path in long strides, adapting as they go. Nothing of them is kept but the tuning."""
    generator, temperatures, sizes, size = np.random.default_rng(seed), [0.0], [1.0], 1.0
    with np.errstate(all="ignore"):
        state, gradients = path.start(generator, count), count
        if not np.isfinite(state.ratios).any():
            raise InputError(f"The density is zero at all of {count} draws of the reference, which must overlap it.")
        spreads = [_spread(state.ratios)]
        while (before := temperatures[-1]) < 1:
            rise = min(max(1 / (spreads[-1] + 4), 0.5 * before), 1 - before)
            state, tried = _without_stragglers(state, rise), list[float]()
            temperatures.append(before + rise if rise < 1 - before else 1.0)
            for _ in range(30):
                steps = int(Schedule(np.ones(1), np.array([size]), most_steps).steps[0])
                state, chances = path.move(state, temperatures[-1], size, steps, generator)
                size = min(size * math.exp(float(chances.mean()) - _ACCEPTANCE), _QUARTER_TURN)
                gradients += count * steps
                # A step size that is far too large has moved nothing, and does not count.
                tried += [size] if chances.mean() > 0.2 else []
                if len(tried) == 2:
                    break
            sizes.append(float(np.mean(tried or [size])))
            spreads.append(_spread(state.ratios))
    heights = np.array(spreads) + 0.01
    lengths = np.cumsum(np.r_[0, np.diff(temperatures) * np.sqrt(heights[1:]) * np.sqrt(heights[:-1])])
    return Pilot(np.array(temperatures), np.array([sizes[1], *sizes[1:]]), lengths, most_steps, gradients)


class Runs(NamedTuple):
    """Each run's end point, as a column, with log f there, and its log weight."""

    points: Floats
    log_density: Floats
    log_weights: Floats


def _chunk(path: Path, schedule: Schedule, count: int, seed: np.random.SeedSequence, stopped: Event) -> Runs:
    generator, log_weights, before = np.random.default_rng(seed), np.zeros(count), 0.0
    with np.errstate(all="ignore"):
        state = path.start(generator, count)
        for temperature, size, steps in zip(schedule.temperatures, schedule.sizes, schedule.steps, strict=True):
            if stopped.is_set():
                raise InterruptedError
            if temperature > before:
                log_weights += (temperature - before) * state.ratios
            state, before = path.move(state, temperature, size, steps, generator)[0], temperature
    return Runs(state.points, state.ratios + path.reference(state.points)[0], log_weights)


class _Stop(Event):
    """Ends the chunks in this process's threads. A cluster's workers get one that is never set."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stop, ()


def run(path: Path, schedule: Schedule, count: int, seed: np.random.SeedSequence, place: Place | None) -> Runs:
    """`count` independent runs. Each chunk has a fixed size and its own seed, so any place gives the same runs."""
    width = LANES * math.ceil(min(_CHUNK_STEP / path.work, count / 2) / LANES)
    counts, stopped = [min(width, count - start) for start in range(0, count, width)], _Stop()
    with pool_for(place, path) as pool:
        pending = [
            pool.submit(_chunk, schedule, size, child, stopped)
            for size, child in zip(counts, seed.spawn(len(counts)), strict=True)
        ]
        try:
            chunks = [one.result() for one in pending]
        finally:
            stopped.set()
            for future in pending:
                future.cancel()
    return Runs(*(np.concatenate(parts, axis=-1) for parts in zip(*chunks, strict=True)))


def settled(path: Path, tuning: Pilot, runs: int, budget: float, seed: np.random.SeedSequence) -> Schedule:
    """A schedule whose log weights vary little, or else the longest with which `runs` fit the budget."""
    each = (runs * path.work + _OVERHEAD) * tuning.schedule(64).gradients / 64
    longest = max(_FEWEST, int(min(budget / each, _MOST)))
    # This count suits moves that mix perfectly, and trial runs show how far they fall short.
    count = max(_FEWEST, math.ceil(tuning.lengths[-1] ** 2 / _VARIANCE))
    if count < longest:
        tried = min(2 * count, _LONGEST_TRIAL)
        variance = (
            _spread(_chunk(path, tuning.schedule(tried), min(max(runs, 8), _TRIALS), seed, Event()).log_weights) ** 2
        )
        count = max(count, math.ceil(tried * variance / _VARIANCE))
    # Rare runs into a heavy tail escape the trial. More temperatures even their weights out, where that is cheap.
    return tuning.schedule(min(max(count, min(longest // 16, _AMPLE)), longest))
