"""Comparisons of a chain with a diffusion that carry no guarantee."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from scipy.special import stdtrit

from montecert.certificate import Certificate, Hypothesis, Status
from montecert.errors import InputError
from montecert.options import fraction, positive, seed_of, whole
from montecert.rounding import Floats
from montecert.stein._chain import Chain
from montecert.stein._diffusion import target_for
from montecert.stein._input import points_of, quietly
from montecert.stein._target import Target, called

_GRID = 2**19
_FEWEST_POINTS, _BATCHES = 200, 20
_SAMPLED = Hypothesis("batches of points from the stationary law have independent, normal means", Status.APPROXIMATE)


@dataclass(frozen=True)
class SampledMismatches:
    """Intervals for the three mismatches of a `DiffusionComparison`. Each holds singly, and is `estimated`."""

    drift: Certificate
    diffusion: Certificate
    higher: Certificate

    def __str__(self) -> str:
        return "\n".join(one.headline for one in (self.drift, self.diffusion, self.higher))


@quietly()
def sampled_mismatches(
    step: Callable[[Floats, np.random.Generator], ArrayLike],
    points: ArrayLike,
    drift: Any,
    diffusion: Any = 1.0,
    *,
    time_step: float,
    repeats: int = 100,
    confidence: float = 0.95,
    seed: int | None = None,
) -> SampledMismatches:
    """The mismatches of a chain that can only be simulated. `drift` and `diffusion` are as in `diffusion_bound`.

    `step(points, generator)` moves every point by one random step of length `time_step`. The points are
    draws from the stationary law, independent or along one long run, and each is moved `repeats` times.
    """
    places, flat = points_of(points, "points"), np.ndim(points) == 1
    count, dimension = places.shape
    if count < _FEWEST_POINTS:
        raise InputError(f"An interval needs at least {_FEWEST_POINTS} points, not {count}.")
    length, repeats = positive(time_step, "time_step"), whole(repeats, "repeats", 2)
    width = float(stdtrit(_BATCHES - 1, (1 + fraction(confidence, "confidence")) / 2))
    target, generator = Target(drift, diffusion, dimension, flat), np.random.default_rng(seed_of(seed))
    given, pull, spread = places[:, 0] if flat else places, target.drift(places), target.diffusion(places)
    totals = [np.zeros((count, size)) for size in (dimension, dimension**2, 1)]
    products = np.zeros((3, count))
    for _ in range(repeats):
        if (moved := called(step, "step", given, generator)).shape != given.shape:
            raise InputError(f"step moves all points at once. Given {given.shape}, it returned {moved.shape}.")
        jumps = moved.reshape(places.shape) - places
        second = jumps[:, None] * jumps[..., None] / (2 * length) - spread
        errors = jumps / length - pull, second.reshape(count, -1), np.linalg.norm(jumps, axis=1)[:, None] ** 3 / length
        # Only products of different jumps are unbiased for the squared mean.
        for product, total, error in zip(products, totals, errors, strict=True):
            product += (total * error).sum(axis=1)
            total += error
    intervals = []
    for name, squares in zip(("drift", "diffusion", "higher-moment"), products / math.comb(repeats, 2), strict=True):
        means = np.array([batch.mean() for batch in np.array_split(squares, _BATCHES)])
        mean, margin = squares.mean(), width * means.std(ddof=1) / math.sqrt(_BATCHES)
        # Squares are skewed, and a sample that lacks the large ones understates both their mean and their spread.
        unseen = width**2 * (means.max() - means.mean()) / _BATCHES
        # A negative estimate of a square must not close the interval at 0.
        ends = math.sqrt(max(mean - margin, 0)), math.sqrt(max(mean, 0) + margin + unseen)
        theorem = "the central limit theorem for products of independent jumps"
        intervals.append(Certificate(f"{name} mismatch", *ends, confidence, theorem, (_SAMPLED,)))
    return SampledMismatches(*intervals)


def _density(target: Target, grid: Floats) -> Floats:
    """The stationary density exp(∫ b/a) / a, with its peak at 1."""
    spread = target.diffusion(grid[:, None]).reshape(-1)
    if not spread.all():
        raise InputError("quantile_distance needs a diffusion that is positive on the whole line.")
    logs = cumulative_trapezoid(target.drift(grid[:, None])[:, 0] / spread, grid, initial=0) - np.log(spread)
    return np.asarray(np.exp(logs - logs.max()))


@quietly()
def quantile_distance(chain: Chain, drift: Any, diffusion: Any = 1.0) -> float:
    """W2 between the stationary laws of a chain and a diffusion on the line, on a fine grid. It is not a bound.

    It needs no curvature, and the diffusion may depend on the state. The arguments are as in `diffusion_bound`.
    """
    target = target_for(chain, drift, diffusion)
    if chain.moves.points.shape[1] > 1:
        raise InputError("quantile_distance needs a chain in one dimension.")
    order = np.argsort(chain.moves.points[:, 0])
    points, masses = chain.moves.points[order, 0], chain.stationary[order]
    mean = masses @ points
    scale = math.sqrt(masses @ (points - mean) ** 2)
    for reach in 16 * 4.0 ** np.arange(12):
        grid = mean + scale * np.sinh(np.linspace(-1, 1, _GRID) * math.asinh(reach))
        density = _density(target, grid)
        cumulative = cumulative_trapezoid(density, grid, initial=0)
        if (density * np.abs(grid - mean) ** 3)[[0, -1]].max() < 1e-10 * scale**2 * cumulative[-1]:
            break
    else:
        raise InputError("The diffusion has no stationary law with a variance that could be computed.")
    # Between two neighbouring levels, one quantile is constant and the other is linear.
    steps, cumulative = np.cumsum(masses)[:-1], cumulative / cumulative[-1]
    levels = np.unique(np.clip(np.append(steps, cumulative), 1e-100, 1))
    middles, widths = (levels[1:] + levels[:-1]) / 2, np.diff(levels)
    gaps = points[np.searchsorted(steps, middles)] - np.interp(middles, cumulative, grid)
    return math.sqrt(widths @ gaps**2)
