"""One step of branch and bound: linear bounds on a branch, and scores for splitting it.

The arrays are NumPy's, with a batch axis, or JAX's under `vmap`.
"""

from functools import cache
from typing import Any

import numpy as np

from montecert.networks._engine import Bounds, Relaxed
from montecert.networks._goals import Margins
from montecert.networks._layers import CURVES, Branch, Layers, joined
from montecert.networks._tuning import tune
from montecert.networks._windows import Array
from montecert.rounding import Floats

_PROBES = 8
# A positive weight takes the lower line, which is tuned, and so costs less than the upper.
_LOWER_LINE_COST = 0.3


def _gaps(xp: Any, kind: str, low: Array, high: Array) -> tuple[Array, Array]:
    """Where to split each neuron, and about how far its curve strays from its chord."""
    zeros = xp.zeros_like(low)
    if kind not in CURVES:
        return zeros, zeros
    if kind == "relu":
        cuts, gaps = zeros, high * (low / (low - high))
    else:
        curve, cuts = CURVES[kind], low / 2 + high / 2
        first, last = curve(low), curve(high)
        gaps = xp.maximum(*(abs(curve(low + at * (high - low)) - first - at * (last - first)) for at in (0.3, 0.7)))
    return cuts, xp.where((low < cuts) & (cuts < high) & xp.isfinite(gaps), gaps, 0.0)


@cache
def _signs(margins: int, neurons: int) -> Floats:
    signs = np.random.default_rng(0).choice([-1, 1], (margins + _PROBES, neurons)).astype(np.float64)
    signs[:margins] = 0
    return signs


def bound(
    xp: Any, relaxed: Relaxed, layers: Layers, steps: Array, margins: Margins, branch: Branch, few_inputs: bool
) -> Bounds:
    """Bound the margins on a branch, with so many steps of tuning. `xp` is `numpy` or `jax.numpy`."""
    low, high = relaxed.neurons
    branch = branch._replace(low=low, high=high)
    choices, (coefficients, offsets, weights) = tune(xp, relaxed, margins, branch, steps)
    pairs = [_gaps(xp, *layer) for layer in zip(layers.kinds, layers.parts(low), layers.parts(high), strict=True)]
    cuts, gaps = (joined(xp, [pair[side] for pair in pairs], low) for side in (0, 1))
    scores = gaps * xp.maximum(-weights, _LOWER_LINE_COST * weights)
    mixtures, input_scores, coefficients = choices.mixture[..., None, :], abs(coefficients), coefficients[..., None, :]
    if few_inputs:
        # Each margin is also bounded alone. Further rows, with random signs on the neurons that cost the most,
        # measure how much each input adds to their ranges.
        *batch, width, outputs = margins.on_outputs.shape
        rows = xp.concatenate([margins.on_outputs, xp.zeros((*batch, _PROBES, outputs))], axis=-2)
        extra = _signs(width, low.shape[-1]) * xp.where(scores > 0, scores / (high - low), 0.0)[..., None, :]
        each = relaxed.lines(rows, extra)
        mixtures = xp.concatenate([mixtures, xp.broadcast_to(xp.eye(width), (*batch, width, width))], axis=-2)
        coefficients = xp.concatenate([coefficients, each.coefficients[..., :width, :]], axis=-2)
        offsets = xp.concatenate([offsets, each.offsets[..., :width, 0]], axis=-1)
        input_scores = abs(each.coefficients[..., width:, :]).mean(axis=-2)
    sizes = xp.maximum(-relaxed.outputs[0], relaxed.outputs[1])
    branch = branch._replace(**choices._asdict())
    return Bounds(branch, mixtures, coefficients, offsets, sizes, relaxed.undefined, input_scores, scores, cuts)
