"""Exact multipliers by linear programming, for branches that are nearly linear and on which tuning has stalled."""

import numpy as np

from montecert.networks._layers import Branch
from montecert.rounding import Floats

MOST_SPLITS = 200
# The least that the solver allows. Its default would hide a margin of 1e-7 of the outputs' range.
_TOLERANCE = 1e-10


def constraints_of(branch: Branch) -> list[Branch]:
    """Copies of the branch whose choices each pick out one margin, or one split."""
    return [_chosen(branch, weights) for weights in np.eye(len(branch.mixture) + branch.splits)]


def _chosen(branch: Branch, weights: Floats) -> Branch:
    mixture, on_caps, on_floors = np.split(weights, np.cumsum([len(branch.mixture), branch.capped.sum()]))
    multipliers = np.zeros_like(branch.multipliers)
    multipliers[branch.capped] += on_caps
    multipliers[branch.floored] -= on_floors
    return branch._replace(mixture=mixture, multipliers=multipliers)


def solve(branch: Branch, slopes: Floats, least: Floats) -> tuple[Branch, Floats] | None:
    """The branch with the best choices, and the point of its box that best meets its constraints.

    Each constraint is a linear function, given by its slopes and its least value on the box. The answer is not
    trusted: the choices are bounded like any others, and the point must be confirmed.
    """
    # Most searches never come here, and would spend a third of their time on this import.
    from scipy.optimize import linprog

    widths = branch.upper - branch.lower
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
        options={"primal_feasibility_tolerance": _TOLERANCE, "dual_feasibility_tolerance": _TOLERANCE},
    )
    if not result.success or result.x is None:
        return None
    # With no weight on the margins, the tuning would divide by zero.
    weights = np.maximum(-result.ineqlin.marginals, 1e-12) / scales
    return _chosen(branch, weights / weights[: len(branch.mixture)].sum()), branch.lower + widths * result.x[:-1]
