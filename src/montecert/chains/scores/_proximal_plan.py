"""Plan the proximal sampler, or a single call of its oracle."""

import math
from dataclasses import dataclass, replace

from montecert.certificate import Hypothesis, Status
from montecert.chains.scores._bounds import (
    BOUNDS,
    CLIP,
    LEAST_THETA,
    RESIDUAL,
    UP,
    CallError,
    boundary,
    exponential,
    folded_theta,
)
from montecert.chains.scores._plan import Plan, Problem
from montecert.errors import InputError

# Steps grow with the log of the tolerance left to mixing, but only with the root of the log of the rest.
_MIXING_SHARE = 0.7


@dataclass(frozen=True)
class ProximalPlan(Plan):
    """Calls of first-order rejection sampling. An infinite `step_size` means that one call draws from the target."""

    # The curvature that is folded into the proposal, and the step size times the Lipschitz constant of what is left.
    fold: float
    theta: float
    clip: float
    residual: float
    call: CallError
    # The two terms of the certificate's upper end.
    mixing_error: float
    clipping_error: float


def _costs(steps: int, clip: float) -> tuple[float, float]:
    """The gradients and the vectors of noise, with one gradient for each centre."""
    gradients = steps * (2 * math.exp(clip) - 1)
    return gradients, 2 * gradients


def _named(bound: str, call: CallError) -> str:
    order = "lambda" if bound == "sharp" else "Renyi order"
    return f"the {bound} bound for first-order rejection sampling, at {order} {call.order!r}"


def _centred(residual: float) -> Hypothesis:
    return Hypothesis(f"each centre passes its test, at rho = {residual:.4g}, or the run fails", Status.CHECKED)


def chain_errors(problem: Problem, step_size: float, steps: int, call: CallError) -> tuple[float, float]:
    """Bounds on the distance that the exact chain leaves, and on what inexact calls add."""
    rate = problem.strong_convexity * step_size
    mixing = UP * _start_distance(problem) * exponential(-steps * math.log1p(rate)) if rate < math.inf else 0.0
    if problem.metric == "total_variation":
        return mixing, UP * steps * call.total_variation
    return mixing, UP * math.sqrt(2 * call.divergence * (1 + 1 / rate)) / math.sqrt(problem.strong_convexity)


def _start_distance(problem: Problem) -> float:
    """From N(start, I / smoothness) to the target, by way of KL and Pinsker's or Talagrand's inequality."""
    low, high = problem.strong_convexity, problem.smoothness
    divergence = (problem.dimension * math.log1p((high - low) / low) + problem.start_gradient**2 / low) / 2
    return math.sqrt(divergence / 2 if problem.metric == "total_variation" else 2 * divergence / low)


def plan_proximal(
    problem: Problem, bound: str = "sharp", *, folded: bool = True, tuned: bool = True, largest_step: float = math.inf
) -> ProximalPlan:
    """The longest step at which clipping keeps to its share of the tolerance, and the steps that mixing then needs.

    With `folded` and `tuned` off it is the plain plan that benchmarks compare with, whose shares are halves.
    """
    low, high, tolerance = problem.strong_convexity, problem.smoothness, problem.tolerance
    fold = (low + high) / 2 if folded else 0.0
    # A centre's first try misses by under a third of the proposal's deviation, in any dimension.
    share, usual = (_MIXING_SHARE, min(RESIDUAL, problem.dimension**-0.5)) if tuned else (0.5, RESIDUAL)

    def planned(step_size: float, residual: float = usual) -> tuple[int, float, CallError, float, float]:
        theta = folded_theta(low, high, fold, step_size)
        call = BOUNDS[bound](theta, problem.dimension, CLIP, residual)
        # The margin leaves room for outward rounding.
        shrinking = math.log(max(tolerance, 1.0000000005 * _start_distance(problem) / share)) - math.log(tolerance)
        steps = max(1, math.ceil(shrinking / math.log1p(low * step_size)))
        return steps, theta, call, *chain_errors(problem, step_size, steps, call)

    # In a single call the centre is the start itself, whose residual is known.
    step_size, residual = math.inf, min(RESIDUAL, problem.start_gradient / math.sqrt(low * problem.dimension) + 0.01)
    if not (folded and largest_step == math.inf and UP * planned(step_size, residual)[-1] <= tolerance):
        shortest, residual = min(LEAST_THETA / high, largest_step), usual
        step_size = boundary(
            lambda step: UP * planned(step)[-1] <= (1 - share) * tolerance, shortest, min(largest_step, 1e9 / high)
        )
    steps, theta, call, mixing, clipping = planned(step_size, residual)
    if not (distance := UP * (mixing + clipping)) <= tolerance:
        raise InputError(f"No step size is proved to reach {problem.metric}={tolerance:.3g}. Ask for a larger one.")
    theorem = _named(bound, call)
    if step_size < math.inf:
        theorem = f"the contraction of the proximal sampler, with {theorem}"
    certificate = problem.certificate(distance, theorem, _centred(residual))
    return ProximalPlan(
        "proximal",
        step_size,
        steps,
        *_costs(steps, CLIP),
        certificate,
        fold,
        theta,
        CLIP,
        residual,
        call,
        mixing,
        clipping,
    )


def plan_oracle(problem: Problem, step_size: float, bound: str, clip: float) -> ProximalPlan:
    """One call at a given step size, whatever its error. The strong convexity may be negative."""
    low, high, dimension = problem.strong_convexity, problem.smoothness, problem.dimension
    fold = (low + high) / 2

    def error(step: float) -> CallError:
        return BOUNDS[bound](folded_theta(low, high, fold, step), dimension, clip, RESIDUAL)

    if not (distance := (call := error(step_size)).total_variation) < 1:
        enough = boundary(lambda step: error(step).total_variation <= 1e-3, LEAST_THETA / high, step_size)
        raise InputError(
            f"step_size={step_size:.6g} is too long for the {bound} bound to say anything. "
            f"About {0.99 * enough:.3g} would give a total variation of 0.001."
        )
    restricted = replace(problem, smoothness=high + 1 / step_size)
    certificate = restricted.certificate(distance, _named(bound, call), _centred(RESIDUAL))
    theta = folded_theta(low, high, fold, step_size)
    return ProximalPlan(
        "oracle", step_size, 1, *_costs(1, clip), certificate, fold, theta, clip, RESIDUAL, call, 0, distance
    )
