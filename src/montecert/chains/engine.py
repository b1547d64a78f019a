"""Run chains until their diagnostics pass or the budget ends. Importing this loads JAX."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from montecert.chains._diagnostics import FEW, Diagnostics, diagnose
from montecert.chains._drawing import FEWEST, Drawer
from montecert.chains._kernel import layered_graph
from montecert.chains._metric import Metric
from montecert.chains._mixture import Mixture
from montecert.chains._modes import Search
from montecert.chains._moves import Frozen
from montecert.chains._oracles import Landscape, oracle_of
from montecert.chains._precision import HARMLESS, rounding_effect, too_coarse
from montecert.chains._preparing import prepare
from montecert.chains._program import advance, turning
from montecert.chains._readout import Batched, Readout
from montecert.chains._relay import Journal, Relay
from montecert.chains._rounds import LEAST_DRAWS, MOST_DIVERGENT, Rounds
from montecert.chains._workers import workers_for
from montecert.densities import Density, check_graph
from montecert.pools import Place, pool_for
from montecert.rounding import Floats, Integers, Mask
from montecert.variables import check_size

__all__ = [
    "HARMLESS",
    "Batched",
    "Chains",
    "Landscape",
    "Metric",
    "Options",
    "Readout",
    "Sampler",
    "advance",
    "oracle_of",
    "turning",
    "warmed_up",
]


@dataclass(frozen=True)
class Options:
    """What the user asked for. `start_given` says that the start is theirs, and so must be valid."""

    draws: int
    chains: int | None
    budget: float
    # Which of the density's values to keep, and how many terms of the pointwise log likelihood follow them.
    rows: Integers
    terms: int
    start_given: bool
    progress: Callable[[str], None]
    # On the clock of `time.monotonic`.
    deadline: float
    journal: Journal | None
    cluster: Place | None


@dataclass(frozen=True)
class Chains:
    """The draws of a run. Arrays end in the axes (chains, draws)."""

    values: Floats
    pointwise: Floats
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
    # A NaN or an infinity beside the mass, which is among the failures.
    fault: str | None
    landscape: Landscape


def _move_failures(drawer: Drawer, names: Sequence[str]) -> Iterator[str]:
    """What the moves themselves show to be wrong."""
    if drawer.fault:
        yield drawer.fault
    elif (rate := drawer.divergence_rate) > MOST_DIVERGENT:
        # Ranks, because the effects in a funnel have heavy tails.
        usual = drawer.modes[0].positions
        shifts = np.mean([(usual < one[:, None]).mean(axis=1) for one in drawer.troubles], axis=0) - 0.5
        worst = int(np.argmax(np.abs(shifts)))
        yield (
            f"{100 * rate:.3g}% of the moves diverged, mostly where {names[worst]!r} is "
            f"{'low' if shifts[worst] < 0 else 'high'}. The chains may miss that region, as they do the neck of a "
            "funnel. Put scales on the log scale, and write effects as a scale times a standard score."
        )
    if idle := int((drawer.moves < drawer.iterations / 50).sum()):
        yield f"{idle} of {len(drawer.moves)} chains are stuck: they accept almost no move."


def _search_notes(search: Search) -> Iterator[str]:
    if len(search.modes) > 1:
        yield f"The search found {len(search.modes)} separated modes, and the chains jump between them to weigh them."
    if search.minor:
        yield "The search also found minor peaks of negligible mass, which are left out."


def _stored_rows(size: int, options: Options) -> Integers | None:
    """None if all are kept. Otherwise the log density is stored too, and is judged in place of those left out."""
    if len(options.rows) == size:
        return None
    return np.asarray(np.r_[options.rows, size + options.terms, size + np.arange(options.terms)])


class Sampler:
    """Chains that have warmed up. Get one from `warmed_up`."""

    def __init__(
        self,
        density: Density,
        options: Options,
        search: Search,
        relay: Relay,
        generator: np.random.Generator,
        warm_up_seconds: float,
    ) -> None:
        self._density, self._options, self._search, self._relay = density, options, search, relay
        self._workers, self._warm_up_seconds, names = relay.frozen.kernel.workers, warm_up_seconds, density.names
        self._judged = [names[row] for row in options.rows] + ["the log density"] * (len(options.rows) < len(names))
        self._rounds = Rounds(
            search.modes,
            relay,
            generator,
            wanted=_length(options.draws, self._workers.chains),
            diagnosed=len(self._judged),
            # More draws cannot make up for modes that were missed.
            budget=options.budget if search.complete else 0,
            progress=options.progress,
        )

    def reach(self, draws: int, *, retune: bool) -> Chains:
        """Go on to this many draws in all, and then until the diagnostics pass or the budget ends.

        With `retune`, chains that do poorly start again. Past the deadline it raises `OutOfTimeError`.
        """
        length = _length(draws, self._workers.chains)
        check_size(length * self._workers.chains, len(self._options.rows) + self._options.terms)
        return self._chains(self._rounds.run(length, self._workers.pool, retune=retune), ended=True)

    def so_far(self) -> Chains | None:
        """The whole chunks of a run that was cut short. None if they are too few, or the journal may hold more."""
        store = self._rounds.store
        if store.length < FEWEST or self._relay.replaying:
            return None
        store.drawer.inspect()
        return self._chains(diagnose(store.stretch.values[: len(self._judged)], self._workers.pool), ended=False)

    def _allowing_for_light_modes(self, diagnostics: Diagnostics) -> Diagnostics:
        """A mode that holds hardly any draws still moves the means, so its own variance is added to their errors."""
        modes, stretch, errors = self._search.modes, self._rounds.store.stretch, diagnostics.mcse_mean
        visits = np.bincount(stretch.labels.ravel(), minlength=len(modes))
        for mode, share, count in zip(modes, Mixture(modes).shares, visits, strict=True):
            if count < FEW:
                there = self._relay.frozen.values(mode.positions, mode.log_density[None])[: len(errors)]
                gaps = there.mean(axis=(1, 2)) - stretch.values[: len(errors)].mean(axis=(1, 2))
                errors = np.hypot(errors, np.nan_to_num(gaps) * math.sqrt(share / stretch.labels.size))
        return replace(diagnostics, mcse_mean=errors)

    def _chains(self, diagnostics: Diagnostics, *, ended: bool) -> Chains:
        density, search, store, kept = self._density, self._search, self._rounds.store, len(self._options.rows)
        stretch, drawer = store.stretch, store.drawer
        failures = [*_move_failures(drawer, density.coordinates), *diagnostics.failures(self._judged)]
        notes = [*density.notes, *_search_notes(search)]
        if ended and 1 < diagnostics.shortfall < math.inf and not drawer.fault:
            failures[-1] += " The run ended at its budget; a larger budget, or more draws, may help."
        failures += too_coarse(drawer.positions, stretch.log_density, density.coordinates)
        if store.length < LEAST_DRAWS:
            failures.append(f"Each chain has only {store.length} draws, and the diagnostics need {LEAST_DRAWS}.")
        if not search.complete:
            failures.append(
                "There are so many modes that the search has probably missed some. "
                "Order the components of a mixture, or constrain what is symmetric."
            )
        if effect := rounding_effect(search.modes[0], density.coordinates):
            (failures if effect[0] else notes).append(effect[1])
        if kept < len(self._judged):
            notes.append("The diagnostics judge only the kept variables and the log density.")
        return Chains(
            stretch.values[:kept],
            stretch.values[len(self._judged) :],
            stretch.log_density,
            drawer.divergent(stretch.errors),
            stretch.labels,
            self._allowing_for_light_modes(diagnostics.first(kept)),
            tuple(failures),
            tuple(notes),
            sum(self._workers.gradients),
            self._warm_up_seconds,
            self._rounds.seconds,
            drawer.fault,
            Landscape(search.modes),
        )


def _length(draws: int, chains: int) -> int:
    return max(math.ceil(draws / chains), LEAST_DRAWS)


@contextmanager
def warmed_up(density: Density, options: Options, pool: Executor, seed: np.random.SeedSequence) -> Iterator[Sampler]:
    """Compile, warm up and search for modes, all in this process. The caller has turned float64 on."""
    started, graph = time.perf_counter(), layered_graph(density, density.layers)
    check_graph(graph)
    own, shared = seed.spawn(2)
    generator = np.random.default_rng(own)
    workers = workers_for(graph, options.draws, options.chains, pool, shared)
    check_size(_length(options.draws, workers.chains) * workers.chains, len(options.rows) + options.terms)
    search, readout = prepare(
        density, graph, workers, generator, given=options.start_given, pointwise=options.terms > 0
    )
    seconds, steps = time.perf_counter() - started, max(mode.tuning.steps for mode in search.modes)
    options.progress(
        f"Method mcmc: {workers.chains} chains have warmed up; gradients for each move: about {steps:,.0f}."
    )
    frozen = Frozen(search.modes[0].kernel, readout, _stored_rows(readout.size - options.terms, options))
    with pool_for(options.cluster, frozen) if options.cluster else nullcontext() as cluster:
        relay = Relay(frozen, cluster, options.journal, options.deadline, options.progress)
        yield Sampler(density, options, search, relay, generator, seconds)
