"""Run chains until their diagnostics pass or the budget ends. Importing this loads JAX."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import jax
import numpy as np

from montecert.chains._diagnostics import Diagnostics, diagnose
from montecert.chains._drawing import Drawer, Stretch
from montecert.chains._faults import DIVERGENT, listed, obstacles
from montecert.chains._kernel import Batched, Workers, layered_graph
from montecert.chains._precision import rounding_effect
from montecert.chains._preparing import prepare
from montecert.chains._warm_up import WINDOWS
from montecert.densities import Density, Graph, check_graph
from montecert.rounding import Floats, Integers, Mask
from montecert.variables import check_size

__all__ = ["Batched", "Chains", "Options", "run_chains"]

# A run that goes on past the draws asked for is thinned to about this many numbers.
_KEPT_VALUES = 30_000_000
_LEAST_DRAWS = 100
_MOST_DIVERGENT = 1 / 4000
_MOST_RETRIES = 4
# The budget grows in proportion, for a model whose first draws take more predicted seconds than this.
_COSTLY = 4.0


@dataclass(frozen=True)
class Options:
    """What the user asked for. `start_given` says that the start is theirs, and so must be valid."""

    draws: int
    chains: int | None
    budget: float
    pointwise: bool
    start_given: bool
    progress: Callable[[str], None]


@dataclass(frozen=True)
class Chains:
    """A finished run. Arrays end in the axes (chains, draws); `values` ends with any pointwise log likelihood."""

    values: Floats
    log_density: Floats
    divergent: Mask
    # Each draw's mode.
    labels: Integers
    diagnostics: Diagnostics
    # Any failure makes the run unreliable.
    failures: tuple[str, ...]
    notes: tuple[str, ...]
    gradient_evaluations: int
    warm_up_seconds: float
    sampling_seconds: float


def _workers(graph: Graph, options: Options, pool: Executor, seed: np.random.SeedSequence) -> Workers:
    # More chains share the cost of each operation, but each needs its own hundred effective draws for R-hat.
    chains = 16 if graph.operations > 20_000 else 128 if graph.operations < 3000 and options.draws >= 50_000 else 32
    groups = (
        2
        if options.chains is None
        else max(2, math.gcd(options.chains, 2 ** int(math.log2(max(options.chains // 32, 1)))))
    )
    # An accelerator runs all chains in one call.
    groups = groups if jax.default_backend() == "cpu" else 1
    generators = [np.random.Generator(np.random.SFC64(one)) for one in seed.spawn(groups)]
    return Workers(pool, generators, (options.chains or chains) // groups)


class _Sampling:
    """Rounds of drawing and judging."""

    def __init__(self, density: Density, drawer: Drawer, options: Options, size: int) -> None:
        self._density, self._options, self.drawer = density, options, drawer
        self._workers = drawer.modes[0].kernel.workers
        self.length = 0
        self.seconds, self._thinning = 0.0, 1
        self.wanted = max(math.ceil(options.draws / self._workers.chains), _LEAST_DRAWS)
        self._room = max(
            self.wanted, min(64 * _LEAST_DRAWS, max(4 * _LEAST_DRAWS, _KEPT_VALUES // (size * self._workers.chains)))
        )

        self._store = Stretch.empty(size, self._workers.chains, self.wanted)

    @property
    def stretch(self) -> Stretch:
        """The draws so far."""
        return self._store[: self.length]

    def extend(self, length: int) -> None:
        """Lengthen each chain to this many draws, at the present thinning."""
        started = time.perf_counter()
        while length > self._room and self.length >= 2 * self.wanted:
            self._store = self.stretch.halved()
            self.length, self._thinning, length = self.length // 2, 2 * self._thinning, math.ceil(length / 2)
        done, length = self.length, max(min(length, max(self._room, 2 * self.wanted)), self.length + 1)
        if length > self._store.errors.shape[1]:
            self._store = self.stretch.lengthened(length)
        self.drawer.fill(self._store[done:length], self._thinning)
        self.length = length
        self.seconds += time.perf_counter() - started

    def trouble(self) -> tuple[float, float, str | None]:
        """The share of moves that diverged, the share of failed ones that only met an edge, and any fault."""
        drawer, names = self.drawer, self._density.coordinates
        found = [
            obstacles(mode.kernel, mode.metric, moves, mode.tuning.rotation, names)
            for mode, moves in zip(drawer.modes, drawer.failures, strict=True)
            if moves
        ]
        edges = float(np.mean([one.edges for one in found])) if found else 0.0
        rate = (drawer.diverged + drawer.failed * (1 - edges)) / (drawer.iterations * self._workers.chains)
        return rate, edges, next((one.fault for one in found if one.fault), None)

    def divergence_note(self, rate: float) -> str:
        mode = self.drawer.modes[0]
        centre, spread = mode.positions.mean(axis=1), mode.positions.std(axis=1) + 1e-300
        shifts = (np.mean(self.drawer.troubles, axis=0) - centre) / spread
        worst = int(np.argmax(np.abs(shifts)))
        return (
            f"{100 * rate:.2g}% of the moves diverged even with small steps, mostly where "
            f"{listed([self._density.coordinates[worst]])} is {'low' if shifts[worst] < 0 else 'high'}. "
            "The chains may miss that region, as they do the neck of a funnel. Reparameterise: put scales on the log "
            "scale, and write effects as a scale times a standard score."
        )


def run_chains(density: Density, options: Options, pool: Executor, seed: np.random.SeedSequence) -> Chains:
    """Sample a density. The caller has turned float64 on."""
    started, progress = time.perf_counter(), options.progress
    graph = layered_graph(density, density.layers)
    check_graph(graph)
    own, shared = seed.spawn(2)
    generator = np.random.default_rng(own)
    workers = _workers(graph, options, pool, shared)
    names = [name for variable in density.variables for name in variable.scalars]
    size = len(names) + (density.observed.variables[-1].span.stop if options.pointwise and density.observed else 0)
    check_size(max(options.draws, _LEAST_DRAWS * workers.chains), size)
    prepared = prepare(density, graph, workers, generator, given=options.start_given, pointwise=options.pointwise)
    modes, kernel = prepared.search.modes, prepared.search.modes[0].kernel
    warm_up_seconds, sampling_seconds = time.perf_counter() - started, 0.0
    steps = max(mode.tuning.steps for mode in modes)
    progress(f"Method mcmc: {workers.chains} chains have warmed up; gradients for each move: about {steps:,.0f}.")

    def work() -> float:
        return kernel.cost * sum(workers.gradients)

    limit, retries = math.inf, 0
    sampling = _Sampling(density, Drawer(modes, prepared.readout, generator), options, size)
    # A long run starts with a short round, so that little is lost if the tuning must change.
    length = _LEAST_DRAWS if sampling.wanted > 4 * _LEAST_DRAWS else sampling.wanted
    while True:
        before, earlier = work(), sampling.length
        sampling.extend(length)
        each = (work() - before) / max(sampling.length - earlier, sampling.length / 2)
        limit = min(limit, work() + options.budget * max(1, each * sampling.wanted / _COSTLY))
        rate, edges, fault = sampling.trouble()
        retry = retries < _MOST_RETRIES and work() + 2 * each * sampling.wanted < limit and not fault
        unsettled = False
        if not (retry and rate > _MOST_DIVERGENT / (2 if sampling.length < sampling.wanted else 1)):
            if sampling.length < sampling.wanted:
                length = sampling.wanted if sampling.wanted < 16 * sampling.length else 6 * sampling.length
                continue
            diagnostics = diagnose(sampling.stretch.values[: len(names)], pool)
            shortfall = diagnostics.shortfall
            unsettled = retry and retries < 2 and 12 < shortfall < math.inf and sampling.length == sampling.wanted
            if not unsettled:
                length = int(min(sampling.length * min(1.2 * shortfall, 3), sampling.length + (limit - work()) / each))
                exhausted = length < 1.1 * sampling.length or sampling.drawer.iterations > 256 * sampling.wanted
                if shortfall <= 1 or math.isinf(shortfall) or fault or exhausted:
                    break
                progress(f"{sampling.length * workers.chains:,} draws do not yet pass the diagnostics; going on.")
                continue
        retries += 1
        sampling_seconds += sampling.seconds
        for mode in modes:
            if unsettled:
                for iterations in (WINDOWS[-1], 2 * WINDOWS[-1], 4 * WINDOWS[-1]):
                    mode.window(iterations, cull=iterations == WINDOWS[-1])
            else:
                mode.caution /= 3
                mode.tuning = replace(
                    mode.tuning,
                    size=min(mode.tuning.size, mode.tuning.length) * (0.55 if rate > 8 * _MOST_DIVERGENT else 0.75),
                )
        progress(
            "The chains mix poorly; warming up further."
            if unsettled
            else "Some moves diverged; starting again with smaller steps."
        )
        sampling = _Sampling(density, Drawer(modes, prepared.readout, generator), options, size)
        length = min(length, sampling.wanted)

    stretch, notes = sampling.stretch, list(density.notes)
    failures = [*filter(None, [fault]), *diagnostics.failures(names)]
    if diagnostics.failures(names) and not fault and math.isfinite(diagnostics.shortfall):
        failures[-1] += f" The run ended at its budget of {options.budget:g} s; a larger one may help."
    if rate > _MOST_DIVERGENT:
        failures.append(sampling.divergence_note(rate))
    if (idle := int((sampling.drawer.moves < sampling.drawer.iterations / 50).sum())) > 0:
        failures.append(f"{idle} of {workers.chains} chains are stuck: they accept almost no move.")
    if len(modes) > 1:
        notes.append(f"The search found {len(modes)} separated modes, and the chains jump between them to weigh them.")
    if not prepared.search.complete:
        failures.append(
            "There are so many modes that the search has probably missed some. "
            "Order the components of a mixture, or constrain what is symmetric."
        )
    if count := prepared.search.negligible:
        notes.append(f"The search also found {count} minor {'mode' if count == 1 else 'modes'} of negligible mass.")
    if effect := rounding_effect(modes[0], density.coordinates):
        (failures if effect[0] else notes).append(effect[1])
    return Chains(
        stretch.values,
        stretch.log_density,
        (stretch.errors > DIVERGENT) & (np.isfinite(stretch.errors) | (edges < 0.5)),
        stretch.labels,
        diagnostics,
        tuple(failures),
        tuple(notes),
        sum(workers.gradients),
        warm_up_seconds,
        sampling_seconds + sampling.seconds,
    )
