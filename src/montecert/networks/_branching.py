"""Rule out, shrink and split branches, on the host, where `nextafter` rounds outward."""

import jax
import numpy as np

from montecert.intervals import round_down, round_up
from montecert.networks._engine import Bounds
from montecert.networks._goals import Margins
from montecert.networks._layers import Branch
from montecert.rounding import Floats, Mask, sum_error

# An input is not split below this share of its first width: rounding error would decide everything.
_FINEST = 2.0**-40
_EVENNESS = 1e-3


def linear_margins(found: Bounds, margins: Margins) -> tuple[Floats, Floats]:
    """Linear functions that are not positive at any unsafe input: their slopes, and their least values on the box."""
    branch, mixtures, slopes = found.branch, found.mixtures, found.coefficients
    reach = np.maximum(-branch.lower, branch.upper)
    # `sizes` adds up every term's absolute value, which bounds the rounding here, of the mixed rows on the device,
    # and of the property's coefficients.
    sizes = np.abs(margins.thresholds) + np.matvec(np.abs(margins.on_outputs), found.sizes)
    if margins.on_inputs is not None:
        slopes, sizes = slopes + mixtures @ margins.on_inputs, sizes + np.matvec(np.abs(margins.on_inputs), reach)
    sizes = np.matvec(mixtures, sizes) + np.matvec(np.abs(found.coefficients), reach) + np.abs(found.offsets)
    corners = np.where(slopes > 0, branch.lower[:, None], branch.upper[:, None])
    least = found.offsets + (slopes * corners).sum(axis=2) - np.matvec(mixtures, margins.thresholds)
    # The most that the multipliers of split neurons can have added to the first row.
    extra = branch.multipliers
    added = extra * np.where(extra > 0, branch.high, np.where(extra < 0, branch.low, 0.0))
    least[:, 0] -= added.sum(axis=1)
    sizes[:, 0] += np.abs(added).sum(axis=1)
    terms = reach.shape[1] + extra.shape[1] + mixtures.shape[2] + 8
    underflow = terms * 1e-300 * (1 + found.sizes.sum(axis=1) + reach.sum(axis=1))
    least -= sum_error(terms) * sizes + underflow[:, None]
    return slopes, np.where(np.isfinite(least) & ~found.undefined[:, None], least, -np.inf)


def shrink(found: Bounds, slopes: Floats, least: Floats) -> tuple[Branch, Mask]:
    """The branches without the parts of their boxes where a linear margin is positive, and which have none left."""
    branch = found.branch
    # A linear function exceeds its least value by at least |slope| times the distance from its best face.
    reach = np.nextafter(-least[..., None] / np.abs(slopes), np.inf)
    lower, upper = branch.lower[:, None], branch.upper[:, None]
    usable = np.isfinite(slopes) & np.isfinite(reach)
    above = np.where(usable & (slopes < 0), np.nextafter(upper - reach, -np.inf), -np.inf).max(axis=1)
    below = np.where(usable & (slopes > 0), np.nextafter(lower + reach, np.inf), np.inf).min(axis=1)
    lower = np.maximum(branch.lower, round_down(above, np.float64))
    upper = np.minimum(branch.upper, round_up(below, np.float64))
    empty = (lower > upper).any(axis=1) | ((branch.low > branch.high).any(axis=1) & ~found.undefined)
    return branch._replace(lower=lower, upper=upper), empty | (least > 0).any(axis=1)


def split(branch: Branch, found: Bounds, widths: Floats, by_neuron: Mask) -> tuple[Branch, Branch, Mask]:
    """Two batches that together cover the branches, and which branches could be split at all.

    Those that are not split `by_neuron` are split at an input, whose first `widths` are given.
    """
    below, above = (jax.tree.map(np.copy, branch) for _ in range(2))
    if by_neuron.any():
        rows = np.flatnonzero(by_neuron)
        at = rows, np.nan_to_num(found.neuron_scores[rows]).argmax(axis=1)
        below.high[at] = above.low[at] = found.cuts[at]
        below.capped[at] = above.floored[at] = True
    middle = round_down(branch.lower / 2 + branch.upper / 2, np.float64)
    shares = (branch.upper - branch.lower) / widths
    wide = (branch.lower < middle) & (middle < branch.upper) & (shares > _FINEST)
    scores = np.nan_to_num(found.input_scores * (branch.upper - branch.lower))
    # The second term takes over where the scores say nothing, and keeps any one input from being left out for ever.
    scores = np.nan_to_num(scores / scores.max(axis=1, keepdims=True))
    scores += _EVENNESS * shares / np.where(wide, shares, np.inf).min(axis=1, keepdims=True)
    rows = np.flatnonzero(wide.any(axis=1) & ~by_neuron)
    at = rows, np.where(wide, scores, -1.0)[rows].argmax(axis=1)
    below.upper[at] = above.lower[at] = middle[at]
    return below, above, by_neuron | wide.any(axis=1)
