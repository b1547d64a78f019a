"""Choose the exact route with the least predicted work."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._boxes import MOST_VARIANCES, BoxEnvelope
from montecert.exact._ellipsoid import EllipsoidEnvelope
from montecert.exact._envelope import Envelope, attempt, check_weights
from montecert.exact._interval_boxes import IntervalBoxEnvelope
from montecert.exact._reduction import local_terms
from montecert.exact._transport import TransportEnvelope
from montecert.models import BoundedDensity, GaussianModel, RidgeSum, Target

ROUTES = (EllipsoidEnvelope.method, TransportEnvelope.method, BoxEnvelope.method, IntervalBoxEnvelope.method)
_PILOT, _SUCCESSES, _AUDITED = 200, 30, 16
# The transport envelope's tables take a few kilobytes a row.
_MOST_TRANSPORT_ROWS = 400_000
_MOST_ELLIPSOID_COEFFICIENTS = 100
# By the number of unknown scales.
_LEAST_BOXES = (1, 20, 100, 500)


@dataclass(frozen=True)
class Plan:
    """An envelope, with what its pilot predicts: the acceptance rate, and nominal seconds for each draw."""

    envelope: Envelope
    dimension: int
    successes: int
    acceptance: float
    work: float


@dataclass(frozen=True)
class _Candidate:
    name: str
    least_work: float
    build: Callable[[], Envelope]


def _ridge_candidates(target: RidgeSum, draws: int) -> Iterator[_Candidate]:
    rows, dimension = target.rows, target.dimension
    whole = cache(target.laplace)
    convex = whole if target.log_concave else target.convex_part().laplace
    yield _Candidate(
        EllipsoidEnvelope.method,
        _work.ellipsoid_setup(rows, dimension) if dimension <= _MOST_ELLIPSOID_COEFFICIENTS else math.inf,
        lambda: EllipsoidEnvelope(target, *whole()),
    )
    work = _work.transport_setup(rows, dimension) + draws * _work.transport_least(rows, dimension)
    yield _Candidate(
        TransportEnvelope.method,
        work if rows <= _MOST_TRANSPORT_ROWS else math.inf,
        lambda: TransportEnvelope(target, *convex()),
    )


def _gaussian_candidates(model: GaussianModel, draws: int, budget: float) -> Iterator[_Candidate]:
    scales = len(model.scale_priors)
    if scales > MOST_VARIANCES:
        raise NoExactRouteError(
            f"No exact route: the model has {scales} unknown scales (sigma and one for each group term), "
            f"and exact sampling covers {MOST_VARIANCES}."
        )
    local = sum(model.terms[at].levels for at in local_terms(model))
    size = model.effects - local
    evaluations = draws + _work.BOX * _LEAST_BOXES[scales]
    work = _work.reduction(len(model.outcome), size) + evaluations * _work.marginal(local, size)
    yield _Candidate(BoxEnvelope.method, work, lambda: BoxEnvelope(model, draws, budget))


def _pilot(envelope: Envelope, generator: np.random.Generator, allowed: float) -> Plan:
    """Try proposals, which are then discarded, until the rate is known or is plainly too low to afford."""
    # Squeezes hide most weights from the run's own check, so a few are computed in full here.
    audited = envelope.propose(generator, np.full(min(envelope.batch, _AUDITED), np.nan))
    check_weights(audited.log_weights, envelope.rounding)
    count, successes, work = 0, 0, 0.0
    while count < _PILOT or (successes < _SUCCESSES and work < _SUCCESSES * allowed):
        proposals, accepted = attempt(envelope, generator, min(envelope.batch, max(_PILOT, count)))
        count, successes, work = count + len(accepted), successes + int(accepted.sum()), work + proposals.work
    acceptance = max(successes, 0.1) / count
    return Plan(envelope, proposals.points.shape[1], successes, acceptance, work / count / acceptance)


def duration(seconds: float) -> str:
    """A rough time, in plain digits."""
    return f"{float(f'{seconds:.2g}'):,.10g} s"


def _advice(target: Target, *, costly: bool) -> str:
    if isinstance(target, BoundedDensity):
        return ""
    heavy = (
        not target.log_concave
        if isinstance(target, RidgeSum)
        else sum(bool(prior.mixing) for prior in target.priors) > 1
    )
    if heavy:
        return " Student-t, Cauchy or Laplace priors on coefficients may be the cause; normal priors are far easier."
    return " Fewer coefficients or levels, fewer draws or a larger budget may help." if costly else ""


def plan(target: Target, draws: int, budget: float, seed: np.random.SeedSequence, routes: tuple[str, ...]) -> Plan:
    """The cheapest of `routes` whose predicted work is within `budget`, or else an error that says why not."""
    if not isinstance(target, RidgeSum | GaussianModel | BoundedDensity):
        raise NoExactRouteError("No exact route: this model has none.")
    candidates = (
        _ridge_candidates(target, draws)
        if isinstance(target, RidgeSum)
        else iter([_Candidate(IntervalBoxEnvelope.method, 0.0, lambda: IntervalBoxEnvelope(target, draws, budget))])
        if isinstance(target, BoundedDensity)
        else _gaussian_candidates(target, draws, budget)
    )
    generator = np.random.default_rng(seed)
    best, limit, reasons, costly = None, budget, [], False
    for candidate in candidates:
        if candidate.name not in routes:
            continue
        if candidate.least_work > limit or math.isinf(candidate.least_work):
            problem = f"would need at least {duration(candidate.least_work)}"
            reasons.append(
                f"{candidate.name} {problem if candidate.least_work < math.inf else 'is past its size limit'}"
            )
            costly = True
            continue
        try:
            found = _pilot(candidate.build(), generator, min(limit / draws, 0.05))
        except NoExactRouteError as error:
            reasons.append(f"{candidate.name} fails because {error}")
            continue
        if found.successes and found.work * draws <= limit:
            best, limit = found, found.work * draws
        else:
            rate, amount = f"about {found.acceptance:.1g}", f"about {duration(found.work * draws)}"
            if not found.successes:
                rate, amount = "none", f"over {duration(found.work * draws / 30)}"
            reasons.append(f"{candidate.name} accepts {rate} of its trial proposals and would need {amount}")
            costly = True
    if best is None and not reasons:
        raise NoExactRouteError(f"The method {routes[0]} does not apply to this family.")
    if best is None:
        within = f" within the budget of {budget:g} s" if costly else ""
        raise NoExactRouteError(f"No exact route{within}: {'; '.join(reasons)}.{_advice(target, costly=costly)}")
    return best
