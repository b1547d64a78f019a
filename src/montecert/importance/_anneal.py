"""`anneal`: weighted draws from a JAX log density, and its normalising constant."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from montecert.arrays import reals
from montecert.certificate import Certificate
from montecert.errors import InputError
from montecert.importance._anneal_limits import evidence_certificate, without_noise
from montecert.options import fraction, positive, seed_of, whole
from montecert.pools import Place, checked_place, is_cluster
from montecert.rounding import Floats
from montecert.variables import check_size

_FEWEST_PILOTS, _MOST_PILOTS, _MOST_STEPS, _MOST_TEMPERATURES = 4, 32, 8, 10**6


@dataclass(frozen=True, eq=False)
class Annealed:
    """Independent runs. The mean of a weight is the density's integral, and weighted end points follow the density."""

    # The end points, shaped (runs, ...), and the log density at each.
    points: Floats
    log_density: Floats
    log_weights: Floats
    temperatures: Floats
    seed: int
    # The rounding error of each log density, and a measure of the mass that no run reached.
    _noise: Floats = field(default_factory=lambda: np.zeros(1), repr=False)
    _far_share: float = field(default=0.0, repr=False)

    def log_evidence(self, *, confidence: float = 0.95, estimate: bool = False) -> Certificate:
        """A proved lower limit on the log of the integral, or with `estimate` an estimated interval."""
        log_weights, confidence = without_noise(self.log_weights, self._noise), fraction(confidence, "confidence")
        return evidence_certificate(log_weights, confidence, estimate=estimate, far_share=self._far_share)


def _numbers(value: ArrayLike, role: str) -> Floats:
    array = reals(value, role).astype(np.float64)
    if not (array.size and np.isfinite(array).all()):
        raise InputError(f"{role} must hold at least one number, and only finite ones.")
    return array


def _stretching(centre: Floats, scale: Floats) -> tuple[Callable[[Any], Any], float]:
    """The map from standard points to the density's, for flat vectors along the last axis, and its log determinant."""
    size, origin = centre.size, centre.ravel()
    if centre.shape == (size,) and scale.shape == (size, size):
        if not np.linalg.cond(scale / (np.abs(scale).max(axis=1, keepdims=True) + 1e-300)) < 1e10:
            raise InputError("scale is a singular matrix, or nearly so.")
        return lambda points: origin + points @ scale.T, float(np.linalg.slogdet(scale)[1])
    if scale.shape not in ((), centre.shape) or not (scale > 0).all():
        raise InputError(
            f"scale must be a positive number, positive numbers shaped {centre.shape} as centre is, or a square matrix."
        )
    widths = np.broadcast_to(scale, centre.shape).ravel()
    return lambda points: origin + points * widths, float(np.log(widths).sum())


def anneal(
    log_density: Callable[[Any], Any],
    centre: ArrayLike,
    scale: ArrayLike = 1.0,
    *,
    freedom: float | None = None,
    runs: int = 1000,
    temperatures: int | None = None,
    budget: float = 20.0,
    seed: int | None = None,
    executor: Place | None = None,
) -> Annealed:
    """Annealed importance sampling (Neal, 2001), by HMC, from the reference `centre + scale z` to a density.

    A poor reference or poor mixing makes the weights uneven, and the lower limit loose, but never false.

    Args:
        log_density: A JAX function of an array shaped as `centre`. It returns -inf outside its support.
        centre: The reference's centre.
        scale: A number, an array shaped as `centre`, or a square matrix such as a covariance's Cholesky factor.
        freedom: Makes z multivariate Student-t with these degrees of freedom, in place of standard normal.
        runs: How many independent runs to make.
        temperatures: How many to pass through. By default, enough to make the weights even, within the budget.
        budget: The most work for the runs, in predicted seconds of one core, unless `temperatures` is given.
        seed: Fixes the result. Without one, a fresh seed is made and recorded.
        executor: What runs the chunks of runs: a `ThreadPoolExecutor`, a Dask client, or the address of a Dask
            scheduler. It does not change the result.
    """
    from montecert.chains.engine import oracle_of
    from montecert.densities import density_of, float64
    from montecert.importance._anneal_checks import far_share, noise_at
    from montecert.importance.annealing import LANES, Path, pilot, run, settled

    if not callable(log_density):
        raise InputError(f"log_density must be a JAX function, not {type(log_density).__name__}.")
    if not ((remote := is_cluster(executor)) or isinstance(executor, ThreadPoolExecutor | None)):
        raise InputError("executor must be a ThreadPoolExecutor, a Dask client or a scheduler's address.")
    executor = checked_place(executor)
    origin, runs, budget = _numbers(centre, "centre"), whole(runs, "runs", 1), positive(budget, "budget")
    freedom = math.inf if freedom is None else positive(freedom, "freedom")
    count = None if temperatures is None else whole(temperatures, "temperatures", 1)
    if count and count > _MOST_TEMPERATURES:
        raise InputError(f"temperatures may be at most {_MOST_TEMPERATURES:,}, not {count:,}.")
    check_size(runs, origin.size)
    (stretch, log_volume), seed = _stretching(origin, _numbers(scale, "scale")), seed_of(seed)
    with float64():
        flat = density_of(log_density, origin).log_density
    target, cost = oracle_of(
        lambda point: flat(stretch(point)) + log_volume, origin.size, min(runs, LANES), portable=remote
    )
    path, (tuning, trials, final) = Path(target, origin.size, freedom, cost), np.random.SeedSequence(seed).spawn(3)
    with threadpool_limits(1, "blas"):
        tuned = pilot(path, min(max(runs, _FEWEST_PILOTS), _MOST_PILOTS), _MOST_STEPS, tuning)
        schedule = tuned.schedule(count) if count else settled(path, tuned, runs, budget, trials)
        points, values, log_weights = found = run(path, schedule, runs, final, executor)
        with np.errstate(all="ignore"):
            checks = noise_at(path, found), far_share(path, found)
    ends = stretch(points.T).reshape(runs, *origin.shape)
    return Annealed(ends, values - log_volume, log_weights, schedule.temperatures, seed, *checks)
