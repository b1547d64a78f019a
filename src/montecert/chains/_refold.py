"""Learn the layers' factors, and carry the chains into the coordinates that they set."""

import numpy as np

from montecert.chains._kernel import Kernel
from montecert.chains._layers import Factors
from montecert.chains._readout import Readout
from montecert.rounding import Floats


def fold(kernel: Kernel, readout: Readout, positions: Floats) -> Floats:
    """From the model's positions to the chains' coordinates."""
    scores = positions.copy()
    # Each pass settles one more layer, since a layer's prior reads only earlier ones.
    for _ in kernel.layers:
        _, locations, scales = readout.layers(scores, kernel.factors)
        means, widths = Factors(*kernel.factors[..., None]).conditional(locations, scales)
        scores[kernel.members] = np.nan_to_num((positions[kernel.members] - means) / widths, posinf=0, neginf=0)
    return scores


def refold(kernel: Kernel, readout: Readout, scores: Floats, spreads: Floats) -> tuple[Floats, Floats]:
    """Set the kernel's factors from the curvature at the chains, whose coordinates vary by about `spreads`.

    Gives the chains' new coordinates, and how much each has typically been stretched.
    """
    members, gradients = kernel.members, kernel.evaluate(kernel.identity, scores)[1]
    curvatures, generator = np.zeros_like(scores), np.random.default_rng(0)
    for layer in kernel.layers:
        # A layer's coordinates seldom act on one another, and random signs cancel what they do.
        indices, nudge = np.ravel(layer.indices), np.zeros_like(scores)
        nudge[indices] = 0.1 * np.minimum(spreads[indices], 1) * generator.choice([-1, 1], nudge[indices].shape)
        curvatures[indices] = (gradients - kernel.evaluate(kernel.identity, scores + nudge)[1])[indices] / nudge[
            indices
        ]
    positions, locations, scales = readout.layers(scores, kernel.factors)
    values, widths = positions[members], Factors(*kernel.factors[..., None]).conditional(locations, scales)[1]
    information = np.maximum(np.median(np.nan_to_num(curvatures[members] / widths**2 - scales**-2), axis=1), 0)
    anchor = np.median(values, axis=1)
    slopes = gradients[members] / widths + (values - locations) / scales**2
    slope = np.median(np.nan_to_num(slopes + information[:, None] * (values - anchor[:, None])), axis=1)
    # A factor that says little must not pull far.
    slope = np.clip(slope, -10 * np.sqrt(information), 10 * np.sqrt(information))
    factors = np.array([information, anchor, slope])
    means, new_widths = Factors(*factors[..., None]).conditional(locations, scales)
    moved, stretch = scores.copy(), np.ones((len(scores), 1))
    moved[members] = (values - means) / new_widths
    if not np.isfinite(moved).all():
        return scores, stretch
    kernel.factors, stretch[members, 0] = factors, np.median(widths / new_widths, axis=1)
    return moved, stretch
