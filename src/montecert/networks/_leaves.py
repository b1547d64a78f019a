"""Branches with no neuron left to split. The network is linear there, so a linear program does what tuning cannot."""

import numpy as np
from scipy.optimize import linprog

from montecert.networks._layers import Branch
from montecert.rounding import Floats

MOST_SPLITS = 200


def constraints_of(leaf: Branch) -> list[Branch]:
    """Copies of the leaf whose choices each pick out one margin, or one split."""
    split, width = np.flatnonzero(leaf.sides), len(leaf.mixture)
    return [_chosen(leaf, weights) for weights in np.eye(width + len(split))]


def _chosen(leaf: Branch, weights: Floats) -> Branch:
    multipliers, width = np.zeros_like(leaf.multipliers), len(leaf.mixture)
    multipliers[leaf.sides != 0] = weights[width:]
    return leaf._replace(mixture=weights[:width], multipliers=multipliers)


def solve(leaf: Branch, slopes: Floats, least: Floats) -> tuple[Branch, Floats] | None:
    """The leaf with the best choices, and the point of its box that best meets its constraints.

    Each constraint is a linear function, given by its slopes and its least value on the box. The answer is not
    trusted: the choices are bounded like any others, and the point must be confirmed.
    """
    widths = leaf.upper - leaf.lower
    rows = slopes * widths
    at_lower = least - np.minimum(rows, 0).sum(axis=1)
    scales = np.abs(rows).sum(axis=1) + np.abs(at_lower)
    if not (np.isfinite(scales) & (scales > 0)).all():
        return None
    # The variables are the inputs as shares of the box, and the largest of the scaled constraints.
    result = linprog(
        np.append(np.zeros_like(widths), 1),
        np.column_stack([rows / scales[:, None], -np.ones_like(scales)]),
        -at_lower / scales,
        bounds=[(0, 1)] * len(widths) + [(None, None)],
    )
    if not result.success or result.x is None:
        return None
    # With no weight on the margins, the tuning would divide by zero.
    weights = np.maximum(-result.ineqlin.marginals, 1e-12) / scales
    return _chosen(leaf, weights / weights[: len(leaf.mixture)].sum()), leaf.lower + widths * result.x[:-1]
