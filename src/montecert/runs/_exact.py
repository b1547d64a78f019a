"""From a target to its draws, by rejection from a proved envelope."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from montecert.errors import InputError, NoExactRouteError
from montecert.exact import ROUTES, Envelope, Plan, Spread, duration, plan
from montecert.models import Description, Target
from montecert.results import ExactRun
from montecert.rounding import Floats, Integers
from montecert.runs._chunks import SERIES, Report
from montecert.runs._driver import drive
from montecert.runs._request import Request
from montecert.runs._stopping import stop_notes
from montecert.variables import check_size, most_draws

# An envelope made for more draws than this is hardly better, and takes longer to make.
_MOST_PLANNED = 100_000
# A shorter run is over before its forecast is read.
_BRIEF_SECONDS = 1


def _check_size(report: Report, request: Request) -> None:
    goal = request.goals[-1]
    check_size(goal.draws, report.size)
    needed, most = goal.forecast(report.scalars, request.confidence), most_draws(report.size)
    if needed > most and math.isinf(request.deadline):
        raise InputError(
            f"A precision of {goal.precision:g} needs about {needed:,} draws, and a run holds {most:,} draws of "
            f"{report.size:,} values. Keep fewer variables, ask for less precision, or set a time limit."
        )


def planned(target: Target, report: Report, request: Request) -> tuple[Plan, int]:
    """The plan, and the number of draws that it is for. With no affordable route, raise `NoExactRouteError`."""
    _check_size(report, request)
    first, last = (request.goals[at].forecast(report.scalars, request.confidence) for at in (0, -1))
    draws, routes = (
        max(request.draws, min(first, _MOST_PLANNED)),
        (request.method,) if request.method in ROUTES else ROUTES,
    )
    # The budget is for `request.draws`, so that asking for a precision does not turn exact draws into MCMC.
    budget = request.budget * (draws / request.draws)
    chosen = plan(target, draws, budget, np.random.SeedSequence(request.seed, spawn_key=(0,)), routes)
    if (work := chosen.work * last) > _BRIEF_SECONDS:
        request.progress(
            f"Method {chosen.envelope.method} accepts {100 * chosen.acceptance:.3g}% of its proposals; "
            f"about {duration(work)} of work."
        )
    return chosen, draws


def by_envelope(chosen: Plan, draws: int, report: Report, request: Request) -> tuple[Floats, ExactRun]:
    """The reported values, with a column for each draw, and the run's record."""
    envelope, goal = chosen.envelope, request.goals[-1]
    try:
        values, proposals, stopped = drive(
            chosen, draws, np.random.SeedSequence(request.seed, spawn_key=(1,)), report, request
        )
    except NoExactRouteError:
        # Another envelope may be tried next.
        if request.folder:
            request.folder.discard(SERIES)
        raise
    return values, ExactRun(
        method=envelope.method,
        seed=request.seed,
        confidence=request.confidence,
        hypotheses=envelope.hypotheses,
        proposals=proposals,
        log_bound=envelope.log_bound,
        evidence_margin=envelope.evidence_margin,
        pilot_acceptance=chosen.acceptance,
        notes=stop_notes(stopped, values.shape[1], goal, resumable=request.folder is not None),
        stopped=stopped,
        precision=goal.precision,
        # Even a run that beats its time limit might not have.
        sequential=bool(stopped or goal.precision or request.extensions) or math.isfinite(request.deadline),
    )


def _spreads(envelope: Envelope, target: Target, description: Description) -> dict[str, Spread]:
    """Where the envelope puts each coefficient and scale, which bounds the tails of their means."""
    spreads, fixed = {}, len(description.uncentring)
    for variable in description.variables:
        for at, name in enumerate([] if variable.role == "effects" else variable.scalars, variable.start):
            direction = np.eye(1, target.dimension, at)[0]
            direction[:fixed] = direction[:fixed] @ description.uncentring
            if spread := envelope.spread(direction):
                spreads[name] = spread
    return spreads


def formula_draws(
    target: Target,
    description: Description,
    rows: Integers,
    pointwise: Callable[[Floats], Floats] | None,
    request: Request,
) -> tuple[Floats, ExactRun]:
    """These rows of a formula's values, and below them any pointwise log likelihood."""
    fixed = len(description.uncentring)

    def reported(points: Floats) -> Floats:
        points = np.array(points, order="C")
        points[:fixed] = description.uncentring @ points[:fixed]
        return np.vstack([points[rows], pointwise(points)]) if pointwise else points[rows]

    report = Report(reported, len(rows) + (description.rows if pointwise else 0), len(rows))
    chosen, draws = planned(target, report, request)
    values, run = by_envelope(chosen, draws, report, request)
    run = replace(run, flat_priors=description.flat_priors)
    if not target.log_concave:
        return values, replace(run, spreads=_spreads(chosen.envelope, target, description))
    return values, replace(run, log_concave=frozenset(name for one in description.variables for name in one.scalars))
