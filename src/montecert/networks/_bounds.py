"""The compiled step of branch and bound: linear bounds on a batch of branches, and scores for splitting them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from montecert.intervals import Program
from montecert.intervals.linear import relax
from montecert.networks._goals import Margins
from montecert.networks._layers import CURVES, Branch, Layers, ends, joined
from montecert.networks._tuning import tune
from montecert.networks._windows import Array

_PROBES = 8
# A positive weight takes the lower line, which is tuned, and so costs less than the upper.
_LOWER_LINE_COST = 0.3
# Optimising doubles the time to compile, which so small a network rarely earns back.
_MOST_NEURONS_UNOPTIMISED = 64


class Plan(NamedTuple):
    """What is compiled. If it `refines`, each branch's neurons are bounded afresh."""

    program: Program
    layers: Layers
    refines: bool
    few_inputs: bool


class Bounds(NamedTuple):
    """What a step learns about a branch.

    `coefficients @ x + offsets` lies below `mixtures @ on_outputs @ y`, as that product was rounded. The first row
    also has `multipliers` times the neurons added. `sizes` bounds the outputs' absolute values.
    """

    branch: Branch
    mixtures: Array
    coefficients: Array
    offsets: Array
    sizes: Array
    undefined: Array
    input_scores: Array
    neuron_scores: Array
    cuts: Array


def _gaps(kind: str, low: Array, high: Array) -> tuple[Array, Array]:
    """Where to split each neuron, and about how far its curve strays from its chord."""
    if kind not in CURVES:
        return jnp.zeros_like(low), jnp.zeros_like(low)
    curve, middle = CURVES[kind], low / 2 + high / 2

    def gap(point: Array) -> Array:
        return jnp.abs(curve(low) + (curve(high) - curve(low)) * (point - low) / (high - low) - curve(point))

    if kind == "relu":
        cuts, gaps = jnp.zeros_like(low), gap(0.0)
    else:
        cuts, gaps = middle, jnp.maximum(gap(0.7 * low + 0.3 * high), gap(0.3 * low + 0.7 * high))
    return cuts, jnp.where((low < cuts) & (cuts < high) & jnp.isfinite(gaps), gaps, 0.0)


@partial(jax.vmap, in_axes=(None, None, None, 0, 0))
def _bound_batch(plan: Plan, constants: Any, steps: int, margins: Margins, branch: Branch) -> Bounds:
    layers = plan.layers
    known = list(zip(layers.split(branch.low), layers.split(branch.high), strict=True))
    relaxation = relax(plan.program, constants, branch.lower, branch.upper, known=known, refine=plan.refines)
    low, high = ends(relaxation)
    branch = branch._replace(low=low, high=high)
    choices, coefficients, offsets, weights = tune(relaxation, layers, margins, branch, steps)
    pairs = [_gaps(kind, *pair) for kind, pair in zip(layers.kinds, relaxation.inner, strict=True)]
    cuts, gaps = (joined([pair[side] for pair in pairs]) for side in (0, 1))
    scores = gaps * jnp.maximum(-weights, _LOWER_LINE_COST * weights)
    mixtures, input_scores = choices.mixture[None], jnp.abs(coefficients[0])
    if plan.few_inputs:
        # Each margin is also bounded alone. Further rows, with random signs on the neurons that cost the most,
        # measure how much each input adds to their ranges.
        width = len(choices.mixture)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (width + _PROBES, len(low)))
        signs[:width] = 0
        extra = signs * jnp.where(scores > 0, scores / (high - low), 0.0)[None]
        each = relaxation.below(jnp.pad(margins.on_outputs, ((0, _PROBES), (0, 0))), extra=layers.split(extra, CURVES))
        mixtures = jnp.concatenate([mixtures, jnp.eye(width)])
        coefficients = jnp.concatenate([coefficients, each.coefficients[:width]])
        offsets = jnp.concatenate([offsets, each.offset[:width]])
        input_scores = jnp.abs(each.coefficients[width:]).mean(axis=0)
    sizes = jnp.maximum(-relaxation.output[0], relaxation.output[1])
    branch = branch._replace(**choices._asdict())
    return Bounds(branch, mixtures, coefficients, offsets, sizes, relaxation.undefined, input_scores, scores, cuts)


_OPTIMISED = jax.jit(_bound_batch, static_argnums=0)
_UNOPTIMISED = jax.jit(_bound_batch, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})


def bound(plan: Plan, constants: Any, steps: int, margins: Margins, batch: Branch) -> Bounds:
    """Bound the margins on each branch of a batch, with so many steps of tuning."""
    compiled = _UNOPTIMISED if sum(plan.layers.sizes) <= _MOST_NEURONS_UNOPTIMISED else _OPTIMISED
    found: Bounds = jax.device_get(compiled(plan, constants, steps, margins, batch))
    return found
