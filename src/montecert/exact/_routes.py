"""Choose the exact route with the least predicted work."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from montecert.errors import NoExactRouteError
from montecert.exact import _work
from montecert.exact._boxes import MOST_VARIANCES, BoxEnvelope
from montecert.exact._diagonal import may_be_diagonal
from montecert.exact._ellipsoid import EllipsoidEnvelope
from montecert.exact._envelope import Envelope
from montecert.exact._interval_boxes import IntervalBoxEnvelope
from montecert.exact._ladder import LadderEnvelope
from montecert.exact._ladder_building import build_ladder
from montecert.exact._pilot import CostError, Plan, duration, pilot
from montecert.exact._reduction import local_terms
from montecert.exact._transport import TransportEnvelope
from montecert.models import BoundedDensity, GaussianModel, RidgeSum, Target

ROUTES = (
    EllipsoidEnvelope.method,
    TransportEnvelope.method,
    BoxEnvelope.method,
    LadderEnvelope.method,
    IntervalBoxEnvelope.method,
)
# By the number of unknown scales.
_LEAST_BOXES = (1, 20, 100, 500)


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
        _work.ellipsoid_setup(rows, dimension) if dimension <= _work.MOST_ELLIPSOID_COEFFICIENTS else math.inf,
        lambda: EllipsoidEnvelope(target, *whole()),
    )
    work = _work.transport_setup(rows, dimension) + draws * _work.transport_least(rows, dimension)
    yield _Candidate(
        TransportEnvelope.method,
        work if rows <= _work.MOST_TRANSPORT_ROWS else math.inf,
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
    work = _work.reduction(len(model.outcome), size) + _work.BOX * _LEAST_BOXES[scales] * _work.marginal(local, size)
    work += draws * (_work.diagonal(size) if may_be_diagonal(model) else _work.marginal(local, size))
    yield _Candidate(BoxEnvelope.method, work, lambda: BoxEnvelope(model, draws, budget))


def _candidates(target: Target, draws: int, budget: float, generator: np.random.Generator) -> Iterator[_Candidate]:
    if isinstance(target, RidgeSum):
        yield from _ridge_candidates(target, draws)
    elif isinstance(target, GaussianModel):
        yield from _gaussian_candidates(target, draws, budget)
    elif isinstance(target, BoundedDensity):
        yield _Candidate(IntervalBoxEnvelope.method, 0.0, lambda: IntervalBoxEnvelope(target, draws, budget))
    else:
        yield _Candidate(LadderEnvelope.method, 0.0, lambda: build_ladder(target, draws, budget, generator))


def _advice(target: Target, *, costly: bool) -> str:
    if isinstance(target, BoundedDensity):
        return ""
    if isinstance(target, RidgeSum):
        heavy = not target.log_concave
    elif isinstance(target, GaussianModel):
        heavy = sum(bool(prior.mixing) for prior in target.priors) > 1
    else:
        heavy = costly and not all(prior.law in ("normal", "flat", "laplace") for prior in target.priors)
    if heavy:
        return " Student-t, Cauchy or Laplace priors on coefficients may be the cause; normal priors are far easier."
    return " Fewer coefficients or levels, fewer draws or a larger budget may help." if costly else ""


def plan(target: Target, draws: int, budget: float, seed: np.random.SeedSequence, routes: tuple[str, ...]) -> Plan:
    """The cheapest of `routes` whose predicted work is within `budget`, or else an error that says why not."""
    generator = np.random.default_rng(seed)
    best, limit, reasons, costly = None, budget, [], False
    for candidate in _candidates(target, draws, budget, generator):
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
            found = pilot(candidate.build(), generator, min(limit / draws, 0.05))
        except CostError as error:
            reasons.append(f"{candidate.name} {error}")
            costly = True
            continue
        except NoExactRouteError as error:
            reasons.append(f"{candidate.name} fails because {error}")
            continue
        if found.successes and found.work * draws <= limit:
            best, limit = found, found.work * draws
        else:
            reasons.append(f"{candidate.name} {found.complaint(draws)}")
            costly = True
    if best is None and not reasons:
        raise NoExactRouteError(f"The method {routes[0]} does not apply to this family.")
    if best is None:
        within = f" within the budget of {budget:g} s" if costly else ""
        raise NoExactRouteError(f"No exact route{within}: {'; '.join(reasons)}.{_advice(target, costly=costly)}")
    return best
