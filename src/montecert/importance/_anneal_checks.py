"""Two looks at a density around the end points of annealing runs: for rounding errors, and for mass beyond them."""

import math

import numpy as np
from scipy.special import logsumexp

from montecert.importance.annealing import Path, Runs
from montecert.rounding import Floats

# These round every step afresh.
_NUDGES = 1e-10 * np.arange(1, 6)
# Mass is sought beyond this share of the runs, by stretching with this factor.
_OUTER_SHARE, _STRETCH = 0.02, 4


def noise_at(path: Path, runs: Runs) -> Floats:
    """The size of the log density's rounding errors at each end point."""
    reach = 1 + np.abs(runs.points)
    bends = np.array(
        [sum(path.target(runs.points + way * reach)[0] - runs.log_density for way in (-one, one)) for one in _NUDGES]
    )
    # Under a far wider reference, even these steps show curvature. Unlike rounding, it grows with their squares.
    curvature = np.nan_to_num(bends[-1], neginf=0) * (_NUDGES[:, None] / _NUDGES[-1]) ** 2
    noise = np.fmax.reduce(np.abs(bends - curvature) / 2, initial=0)
    return np.where(runs.log_weights > -math.inf, noise, 0)


def far_share(path: Path, runs: Runs) -> float:
    """Roughly the density's mass at two to four times the distance of the outer runs, over the mass that they found.

    Stretching a weighted point, in all its coordinates or in the farthest one, gives a weighted point out there.
    """
    if not (live := runs.log_weights > -math.inf).any():
        return 0.0
    points, shares = runs.points[:, live], runs.log_weights[live] - logsumexp(runs.log_weights)
    offsets = points - np.median(points, axis=1, keepdims=True)
    distances = np.abs(offsets) / (np.median(np.abs(offsets), axis=1, keepdims=True) + 1e-300)
    farthest = distances.max(axis=0)
    outer = _STRETCH * farthest > 2 * np.quantile(farthest, 1 - _OUTER_SHARE)
    found = []
    for moved in (distances == farthest, np.ones(points.shape, bool)):
        values = path.target(points + (_STRETCH - 1) * offsets * moved)[0]
        far = shares + values - runs.log_density[live] + math.log(_STRETCH) * moved.sum(axis=0)
        found.append(float(np.nansum(np.exp(far[outer]))))
    return max(found)
