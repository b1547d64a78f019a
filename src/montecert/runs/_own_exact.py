"""Exact draws from a user's own model, where its structure can be read."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, cast

import numpy as np

from montecert.chains.engine import HARMLESS, Batched, Readout
from montecert.densities import Density, Graph, check_graph, check_indices, perturbed, possible_rounding, trace
from montecert.errors import NoExactRouteError
from montecert.exact import Envelope, Plan, Spread, draw
from montecert.models import BoundedDensity
from montecert.results import Draws, Pointwise, Posterior
from montecert.rounding import Floats
from montecert.runs._chunks import Report
from montecert.runs._exact import by_envelope, planned
from montecert.runs._keeping import kept
from montecert.runs._request import Request
from montecert.structure import READ, Reading, audit, log_density, readings

if TYPE_CHECKING:
    from montecert.exact._interval_boxes import IntervalBoxEnvelope

_AUDITED, _MOST_SPREADS = 64, 200
# The most values, kept or not, that are computed at once.
_BLOCK = 2**21


def _rounding_notes(graph: Graph, program: Batched, positions: Floats) -> list[str]:
    """No posterior mean moves by more standard deviations than the log density's change has."""
    arrays, generator = list(graph.data.values()), np.random.default_rng(0)
    if all(loss is None for loss in map(possible_rounding, arrays)):
        return []
    (own,) = program(positions, [], 1)
    changes = np.array([program(positions, [], 1, perturbed(arrays, generator))[0] - own for _ in range(6)])
    # As in the audit, a few draws at which the code is NaN are passed over.
    if (defined := ~np.isnan(changes).any(axis=0)).mean() > 0.5:
        changes = changes[:, defined]
    # Rounding errs by a quarter of the step tried.
    if not np.std(changes, axis=1).mean() / 4 <= HARMLESS:
        raise NoExactRouteError("some data were already rounded to float32, by enough to matter")
    narrow = any(array.dtype.itemsize < 8 and possible_rounding(array) is not None for array in arrays)
    return ["Some data were already rounded to float32, by too little to matter here."] if narrow else []


def _tails(
    reading: Reading, envelope: Envelope, values: Graph, names: Sequence[str]
) -> tuple[frozenset[str], dict[str, Spread]]:
    """What lets means be certified: the values whose laws are log-concave, and where others are proposed."""
    symbols = reading.reported(values)
    spreads = {
        names[row]: Spread(np.ones(1), np.array([low]), np.array([high]), 0.0)
        for row, low, high in zip(*reading.bounded_values(symbols), strict=True)
    }
    rows, directions, offsets = reading.linear_values(symbols)
    if reading.target.log_concave:
        return frozenset(names[row] for row in rows), spreads
    for at in np.flatnonzero((offsets == 0) & directions.any(axis=1))[:_MOST_SPREADS]:
        if spread := envelope.spread(directions[at]):
            spreads[names[rows[at]]] = spread
    return frozenset(), spreads


def programs(
    density: Density, graph: Graph, reading: Reading, pool: Executor, *, pointwise: bool, given: bool
) -> tuple[Readout, Batched]:
    """The programs of the reported values and of the log density, which compile while other work goes on."""
    readout = Readout(density, (), pool, pointwise=pointwise)
    if isinstance(box := reading.target, BoundedDensity) and not given:
        # An index may depend on the position, and the model's own start may lie outside the box.
        density = replace(density, start=box.lower / 2 + box.upper / 2)
    check_indices(density, [graph, readout.graph])
    return readout, Batched(graph, pool, _AUDITED)


def compared(
    graph: Graph, program: Batched, reading: Reading, chosen: Plan, seed: np.random.SeedSequence
) -> tuple[float, float, list[str]]:
    """Audit the reading with draws of its own. Returns the constant that it omits, that constant's error, and notes."""
    points = draw(chosen.envelope, seed, _AUDITED, chosen.acceptance)[0].T
    notes = _rounding_notes(graph, program, reading.positions(points)[0])
    read: Callable[[Floats], Floats] = partial(log_density, reading.target)
    if isinstance(reading.target, BoundedDensity):
        read = cast("IntervalBoxEnvelope", chosen.envelope).log_density
    return *audit(reading, points, lambda positions: program(positions, [], 1)[0], read), notes


def _posterior(
    density: Density, graph: Graph, reading: Reading, pool: Executor, *, request: Request, given: bool
) -> Posterior:
    names = density.names
    readout, program = programs(density, graph, reading, pool, pointwise=request.pointwise, given=given)
    variables, rows = kept(density.variables, request.keep)
    scalars, rows = len(rows), np.r_[rows, len(names) : readout.size]

    @cache
    def audited() -> tuple[float, float, list[str]]:
        """The audit has its own draws, so that it is the same however the run was cut short or resumed."""
        if given and not np.isfinite(program(density.start[:, None], [], 1)[0]).all():
            raise NoExactRouteError("the log density is not finite at init")
        return compared(graph, program, reading, chosen, np.random.SeedSequence(request.seed))

    def reported(points: Floats) -> Floats:
        # A wrong reading is thus found after one chunk, and the first chunks are drawn while the programs compile.
        audited()
        positions, parts, step = reading.positions(points)[0], [], max(1, _BLOCK // readout.size)
        for start in range(0, positions.shape[1], step):
            values = readout.values(positions[:, start : start + step], np.zeros(readout.graph.inputs[1].shape))
            if np.isnan(values).any():
                raise NoExactRouteError("some reported values are NaN")
            parts.append(values[rows])
        return np.hstack(parts)

    report = Report(reported, len(rows), scalars)
    chosen, draws = planned(reading.target, report, request)
    values, run = by_envelope(chosen, draws, report, request)
    envelope, (constant, margin, notes) = chosen.envelope, audited()
    concave, spreads = _tails(reading, envelope, trace(density.values, density.start.shape), names)
    run = replace(
        run,
        hypotheses=(READ, *run.hypotheses),
        log_bound=run.log_bound + constant,
        evidence_margin=run.evidence_margin + margin,
        log_concave=concave,
        spreads=spreads,
        notes=(*run.notes, *density.notes, *notes),
        flat_priors=density.flat_priors,
    )
    observed = density.observed if request.pointwise else None
    pointwise = Pointwise(values[scalars:], observed.variables, observed.data) if observed else None
    return Posterior(Draws(values[:scalars], variables), None, run, pointwise)


def by_first_reading[T](density: Density, attempt: Callable[[Density, Graph, Reading, Executor], T]) -> T:
    """The attempt's result on the first reading that it does not refuse. Float64 must be on."""
    density = density.plain() if density.plain else density
    graph, causes = trace(density.log_density, density.start.shape), []
    check_graph(graph)
    with np.errstate(all="ignore"), ThreadPoolExecutor(2) as pool:
        for reading in readings(density, graph):
            try:
                if isinstance(reading, NoExactRouteError):
                    raise reading
                return attempt(density, graph, reading, pool)
            except NoExactRouteError as error:
                causes.append(str(error).removeprefix("No exact route").removeprefix(": ").strip().removesuffix("."))
    raise NoExactRouteError(f"No exact route: {'; '.join(causes)}.")


def exactly(density: Density, request: Request, *, start_given: bool) -> Posterior:
    """Draw by the first reading that has an affordable route, or raise `NoExactRouteError`. Float64 must be on."""
    return by_first_reading(density, partial(_posterior, request=request, given=start_given))
