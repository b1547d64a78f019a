"""From a target to its draws, by rejection from a proved envelope."""

from dataclasses import replace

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


def by_envelope(target: Target, request: Request) -> tuple[Floats, Envelope, Run]:
    """The draws as columns, their envelope and record. With no affordable route, raise `NoExactRouteError`."""
    draws = request.draws
    planning, drawing = np.random.SeedSequence(request.seed).spawn(2)
    chosen = plan(target, draws, request.budget, planning, (request.method,) if request.method in ROUTES else ROUTES)
    envelope = chosen.envelope
    request.progress(
        f"Method {envelope.method} accepts {100 * chosen.acceptance:.3g}% of its proposals; "
        f"about {duration(chosen.work * draws)} of work."
    )
    points, proposals = drive(chosen, draws, drawing, request.executor, request.progress)
    run = Run(
        method=envelope.method,
        seed=request.seed,
        confidence=request.confidence,
        hypotheses=envelope.hypotheses,
        proposals=proposals,
        log_bound=envelope.log_bound,
        evidence_margin=envelope.evidence_margin,
        pilot_acceptance=chosen.acceptance,
    )
    return points, envelope, run


def formula_draws(target: Target, description: Description, request: Request) -> tuple[Floats, Run]:
    """The same for a formula, whose coefficients the description names."""
    points, envelope, run = by_envelope(target, request)
    fixed, run = len(description.uncentring), replace(run, flat_priors=description.flat_priors)
    points[:fixed] = description.uncentring @ points[:fixed]
    if not target.log_concave:
        return points, replace(run, spreads=_spreads(envelope, target, description))
    return points, replace(run, log_concave=frozenset(name for one in description.variables for name in one.scalars))
