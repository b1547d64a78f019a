"""From a target to its draws, by rejection from a proved envelope."""

import numpy as np

from montecert.exact import ROUTES, Envelope, Spread, duration, plan
from montecert.models import Description, Target
from montecert.results import Run
from montecert.rounding import Floats
from montecert.runs._driver import drive
from montecert.runs._request import Request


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


def by_envelope(target: Target, description: Description, request: Request) -> tuple[Floats, Run]:
    """The draws, one in each column, and their record. If no route is affordable, raise `NoExactRouteError`."""
    draws = request.draws
    planning, drawing = np.random.SeedSequence(request.seed).spawn(2)
    chosen = plan(target, draws, request.budget, planning, (request.method,) if request.method in ROUTES else ROUTES)
    envelope = chosen.envelope
    request.progress(
        f"Method {envelope.method} accepts {100 * chosen.acceptance:.3g}% of its proposals; "
        f"about {duration(chosen.work * draws)} of work."
    )
    points, proposals = drive(chosen, draws, drawing, request.executor, request.progress)
    fixed = len(description.uncentring)
    points[:fixed] = description.uncentring @ points[:fixed]
    run = Run(
        method=envelope.method,
        seed=request.seed,
        confidence=request.confidence,
        hypotheses=envelope.hypotheses,
        proposals=proposals,
        log_bound=envelope.log_bound,
        evidence_margin=envelope.evidence_margin,
        pilot_acceptance=chosen.acceptance,
        log_concave=target.log_concave,
        spreads={} if target.log_concave else _spreads(envelope, target, description),
    )
    return points, run
