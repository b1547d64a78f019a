"""Raise a branch's linear bound by Adam. No value chosen here needs to be good for the bound to hold."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from montecert.intervals.linear import Relaxation
from montecert.networks._goals import Margins
from montecert.networks._layers import CURVES, Branch, Layers, joined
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


class Tuned(NamedTuple):
    """Choices, the linear bound that they give as one row, and the coefficient that reached each neuron's result."""

    choices: Choices
    coefficients: Array
    offsets: Array
    weights: Array


def _moved(now: Tuned, moves: Choices, branch: Branch) -> Choices:
    slopes, multipliers, mixture = now.choices
    # A multiplier has the units of its neuron's coefficient.
    units = jnp.abs(now.weights) + jnp.abs(now.weights).sum() / max(1, len(slopes))
    multipliers += _MULTIPLIER_STEP * units * moves.multipliers
    mixture *= jnp.exp(_MIXTURE_STEP * moves.mixture)
    return Choices(
        jnp.clip(slopes + _SLOPE_STEP * moves.slopes, 0.0, 1.0),
        jnp.where(jnp.where(multipliers > 0, branch.capped, branch.floored), multipliers, 0.0),
        jnp.maximum(mixture / mixture.sum(), _LEAST_WEIGHT),
    )


def tune(relaxation: Relaxation, layers: Layers, margins: Margins, branch: Branch, steps: Array) -> Tuned:
    """The best of so many bounds on a mixture of the margins. The first takes the branch's own choices."""
    floors = jnp.where(branch.floored, branch.low, jnp.where(branch.capped, branch.high, 0.0))
    caps = jnp.where(branch.capped, branch.high, floors)

    def attempt(choices: Choices) -> tuple[Array, Tuned]:
        slopes, multipliers, mixture = choices
        linear = relaxation.below(
            mixture[None] @ margins.on_outputs,
            slopes=layers.split(slopes[None], ["relu"]),
            extra=layers.split(multipliers[None], CURVES),
        )
        weights = [
            weight if kind in CURVES else jnp.zeros(size)
            for weight, kind, size in zip(linear.weights, layers.kinds, layers.sizes, strict=True)
        ]
        tilt = linear.coefficients[0] + (0 if margins.on_inputs is None else mixture @ margins.on_inputs)
        height = linear.offset[0] + tilt @ jnp.where(tilt > 0, branch.lower, branch.upper)
        height -= multipliers @ jnp.where(multipliers > 0, caps, floors)
        # Dividing keeps the gradient in the mixture from rewarding its scale.
        height = (height - mixture @ margins.thresholds) / mixture.sum()
        return height, Tuned(choices, linear.coefficients, linear.offset, joined(weights))

    def step(count: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        choices, means, squares, highest, best = state
        (height, now), gradients = jax.value_and_grad(attempt, has_aux=True)(choices)
        best = jax.tree.map(partial(jnp.where, (count == 0) | (height > highest)), now, best)
        gradients = jax.tree.map(lambda one: jnp.where(jnp.isfinite(one), one, 0.0), gradients)
        means = jax.tree.map(lambda mean, one: one + _MOMENTUM * (mean - one), means, gradients)
        squares = jax.tree.map(lambda square, one: one**2 + _MEMORY * (square - one**2), squares, gradients)
        rate = _DECAY ** (count / steps) * jnp.sqrt(1 - _MEMORY ** (count + 1.0)) / (1 - _MOMENTUM ** (count + 1.0))
        moves = jax.tree.map(lambda mean, square: rate * mean / (jnp.sqrt(square) + 1e-150), means, squares)
        return _moved(now, moves, branch), means, squares, jnp.fmax(height, highest), best

    slopes = jnp.where(jnp.isnan(branch.slopes), branch.high > -branch.low, branch.slopes)
    first = Choices(slopes, branch.multipliers, branch.mixture)
    zeros = jax.tree.map(jnp.zeros_like, first)
    nothing = Tuned(first, jnp.zeros((1, len(branch.lower))), jnp.full(1, -jnp.inf), zeros.slopes)
    best: Tuned = lax.fori_loop(0, steps, step, (first, zeros, zeros, jnp.float64(-jnp.inf), nothing))[-1]
    return best
