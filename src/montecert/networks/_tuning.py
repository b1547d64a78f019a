"""Raise a branch's linear bound by Adam. No value chosen here needs to be good for the bound to hold.

The arrays are NumPy's, with a batch axis, or JAX's under `vmap`.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from montecert.networks._engine import Lines, Relaxed
from montecert.networks._goals import Margins
from montecert.networks._layers import Branch
from montecert.networks._windows import Array

_MOMENTUM, _MEMORY = 0.7, 0.99
# The first step in a slope, in a multiplier and in the logarithm of a weight, and the last as a share of the first.
_SLOPE_STEP, _MULTIPLIER_STEP, _MIXTURE_STEP, _DECAY = 0.4, 0.2, 1.0, 0.03
# A margin keeps this weight, so that it can return in a child. More would spoil bounds that are close to zero.
_LEAST_WEIGHT = 1e-5


class Choices(NamedTuple):
    """The ReLUs' lower slopes, the split neurons' Lagrange multipliers, and the weights of the margins."""

    slopes: Array
    multipliers: Array
    mixture: Array


def _attempt(
    xp: Any, relaxed: Relaxed, margins: Margins, branch: Branch, choices: Choices
) -> tuple[Lines, Array, Choices]:
    """The linear bound that the choices give, its least value on the box, and that value's gradient in them."""
    slopes, multipliers, mixture = choices
    lines, derivatives = relaxed.line(xp.vecmat(mixture, margins.on_outputs), multipliers, slopes)
    tilt = lines.coefficients + (0 if margins.on_inputs is None else xp.vecmat(mixture, margins.on_inputs))
    corner = xp.where(tilt > 0, branch.lower, branch.upper)
    limits = xp.where(branch.floored, branch.low, 0.0)
    limits = xp.where(branch.capped & ((multipliers > 0) | ~branch.floored), branch.high, limits)
    height = xp.vecdot(tilt, corner) - xp.vecdot(multipliers, limits) - xp.vecdot(mixture, margins.thresholds)
    # Dividing keeps the gradient in the mixture from rewarding its scale.
    total = mixture.sum(axis=-1, keepdims=True)
    height = (lines.offsets + height[..., None]) / total
    outputs, neurons, in_slopes = derivatives(corner)
    gradients = in_slopes, neurons - limits, margins.at(corner, outputs) - height
    return lines, height, Choices(*(xp.where(xp.isfinite(one), one / total, 0.0) for one in gradients))


def _moved(xp: Any, choices: Choices, moves: Choices, weights: Array, branch: Branch) -> Choices:
    # A multiplier has the units of its neuron's coefficient.
    units = abs(weights) + abs(weights).sum(axis=-1, keepdims=True) / max(1, weights.shape[-1])
    multipliers = choices.multipliers + _MULTIPLIER_STEP * units * moves.multipliers
    mixture = choices.mixture * xp.exp(_MIXTURE_STEP * moves.mixture)
    return Choices(
        xp.clip(choices.slopes + _SLOPE_STEP * moves.slopes, 0.0, 1.0),
        xp.where(xp.where(multipliers > 0, branch.capped, branch.floored), multipliers, 0.0),
        xp.maximum(mixture / mixture.sum(axis=-1, keepdims=True), _LEAST_WEIGHT),
    )


def tune(xp: Any, relaxed: Relaxed, margins: Margins, branch: Branch, steps: Array) -> tuple[Choices, Lines]:
    """The best of so many bounds on a mixture of the margins. The first takes the branch's own choices."""

    def step(count: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        choices, means, squares, highest, best = state
        lines, height, gradients = _attempt(xp, relaxed, margins, branch, choices)
        best = jax.tree.map(partial(xp.where, (count == 0) | (height > highest)), (choices, lines), best)
        means = jax.tree.map(lambda mean, one: one + _MOMENTUM * (mean - one), means, gradients)
        squares = jax.tree.map(lambda square, one: one**2 + _MEMORY * (square - one**2), squares, gradients)
        rate = _DECAY ** (count / steps) * xp.sqrt(1 - _MEMORY ** (count + 1.0)) / (1 - _MOMENTUM ** (count + 1.0))
        moves = jax.tree.map(lambda mean, square: rate * mean / (xp.sqrt(square) + 1e-150), means, squares)
        return _moved(xp, choices, moves, lines.weights, branch), means, squares, xp.fmax(height, highest), best

    slopes = xp.where(xp.isnan(branch.slopes), branch.high > -branch.low, branch.slopes)
    first = Choices(slopes, branch.multipliers, branch.mixture)
    zeros, lowest = jax.tree.map(xp.zeros_like, first), xp.full_like(branch.mixture[..., :1], -np.inf)
    start = first, zeros, zeros, lowest, (first, Lines(xp.zeros_like(branch.lower), lowest, zeros.slopes))
    if xp is np:
        end = reduce(lambda state, count: step(count, state), range(steps), start)
    else:
        end = lax.fori_loop(0, steps, step, start)
    return end[-1]
