"""Move the start to the mode, so that the plan hardly depends on `init`, and test the constants there."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.chains.scores._score import CANCELLATION, Field, Score
from montecert.errors import InputError
from montecert.rounding import Floats

# The descent ends about this many standard deviations from the mode.
_NEAR = 1e-4
# The length of a probe, in the target's least standard deviation.
_PROBE = 0.1
# The sides of the loop around which the score is integrated.
_SIDES = 128


def _query(field: Field, point: Array, earlier: Array, earlier_gradient: Array) -> tuple[Array, Array]:
    gradient = field.gradient(point)
    # The descent may travel far from the start, for which the allowance was made.
    size = (field.middle + field.radius) * jnp.linalg.norm(point) + jnp.linalg.norm(gradient)
    field = replace(field, allowance=field.allowance + CANCELLATION * size)
    return gradient, field.watch(jnp.zeros((3, 1)), point - earlier, gradient - earlier_gradient)


def _probe(program: Callable[..., Any], score: Score, point: Floats, gradient: Floats, condition: float) -> int:
    """Seek a direction in which the curvature at `point` breaks the constants, and return the gradients spent.

    Among many dimensions, a chain's random steps hide one bad direction. Chebyshev's recurrence on the Hessian leaves
    the good ones bounded, and makes a bad one grow until the check sees it.
    """
    low, high = score.strong_convexity, score.smoothness
    # With no room between the constants, the first step shows any fault.
    if not (radius := (high - low) / 2):
        radius = high
    step, earlier = np.random.default_rng(0).standard_normal(point.shape), np.zeros(point.shape)
    count = math.ceil(2 * math.sqrt(condition) * math.log(10 * condition * score.dimension))
    for _ in range(count):
        scale = _PROBE / math.sqrt(high) / np.linalg.norm(step)
        step, earlier = scale * step, scale * earlier
        moved, evidence = map(np.asarray, program(point + step, point, gradient))
        score.judge(evidence)
        step, earlier = (2 * (moved - gradient) - (low + high) * step) / radius - earlier, step
        if not step.any():
            step = earlier
    return count


def _check_curl(program: Callable[..., Any], score: Score, point: Floats, gradient: Floats) -> int:
    """Refuse a score that does work around a closed loop, as no gradient can, and return the gradients spent."""
    if score.dimension == 1:
        return 0
    angles, high = np.linspace(0, math.tau, _SIDES + 1), score.smoothness

    def change(step: Floats) -> Floats:
        moved, evidence = map(np.asarray, program(point + step[:, None], point, gradient))
        score.judge(evidence)
        return np.asarray(moved - gradient)[:, 0]

    # Among many dimensions a random plane would miss the curl. That of a step and the change it makes does not.
    step = np.random.default_rng(0).standard_normal(score.dimension) / math.sqrt(high * score.dimension)
    plane = np.linalg.qr(np.column_stack([step, change(step)]))[0]
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / math.sqrt(high)
    work = sum(change(plane @ (first + second) / 2) @ plane @ (second - first) for first, second in pairwise(corners))
    side = math.tau / _SIDES / math.sqrt(high)
    # On each side the midpoint rule errs by at most a quarter of smoothness times the squared length.
    rounding = CANCELLATION * (high * np.linalg.norm(point) + np.linalg.norm(gradient))
    if abs(work) > _SIDES * side * (high * side / 4 + rounding):
        raise InputError(
            "The score is not the gradient of any function with this smoothness: its integral around a closed loop "
            "is not zero. Compare it with jax.grad of the log density, and look for a missing transpose."
        )
    return _SIDES + 1


def descend(score: Score, pull: float = 0.0) -> tuple[Score, int]:
    """The score with its start moved by Nesterov's method, and the gradients that this took.

    What is minimised is the energy plus `pull` |x - start|^2 / 2. No bound relies on the minimum being reached.
    """
    low, high = score.strong_convexity + pull, score.smoothness + pull
    root = math.sqrt(high / low)
    start = score.start[:, None]
    # Automatic differentiation of a smooth function can be wrong at a round number, as a stable softplus is at 0.
    nudge = np.random.default_rng(0).uniform(0.1, 0.5, start.shape) * _NEAR / math.sqrt(high * score.dimension)
    point = landing = start + nudge
    program = score.compile(_query, point, point, point)
    gradient: Floats = np.asarray(program(point, point, point)[0])
    if not math.isfinite(distance := float(np.linalg.norm(gradient)) / math.sqrt(low)):
        score.judge(np.full((3, 1), distance))
    count = 1
    # The method's rate gives this limit, which ends a descent that rounding has stalled.
    while count < 4 * root * math.log1p(root * distance / _NEAR):
        slope = gradient + pull * (point - start)
        if np.linalg.norm(slope) <= _NEAR * math.sqrt(low):
            break
        earlier, before, landing = point, landing, point - slope / high
        point = landing + (root - 1) / (root + 1) * (landing - before)
        gradient, evidence = map(np.asarray, program(point, earlier, gradient))
        score.judge(evidence)
        count += 1
    count += _probe(program, score, point, gradient, high / low) + _check_curl(program, score, point, gradient)
    return replace(score, start=point[:, 0], start_gradient=float(np.linalg.norm(gradient))), count
