"""Check a reading against the model's own code, far from the posterior's mass as well as near it."""

from functools import partial

import jax
import numpy as np

from montecert.densities import density_of, float64, trace
from montecert.errors import NoExactRouteError
from montecert.structure import audit, log_density, readings


def unchecked_reading(model, init=None):
    """The density and its first reading, or the reason why there is none."""
    with float64(), np.errstate(all="ignore"):
        density = density_of(model, init)
        density = density.plain() if density.plain else density
        return density, next(readings(density, trace(density.log_density, density.start.shape)))


def first_reading(model, init=None):
    """The reading, checked at scattered points, or the reason why there is none."""
    with float64(), np.errstate(all="ignore"):
        density, reading = unchecked_reading(model, init)
        if isinstance(reading, NoExactRouteError):
            return reading
        target, generator = reading.target, np.random.default_rng(0)
        points = generator.normal(size=(target.dimension, 32)) * np.geomspace(0.03, 1.5, 32)
        if scales := len(reading.hierarchy.scales) if reading.hierarchy else 0:
            points[-scales:] = generator.uniform(0.15, 4, (scales, 32))
        code = jax.jit(jax.vmap(density.log_density, 1)).lower(points).compile({"xla_backend_optimization_level": 0})

        def own(positions):
            return np.concatenate([code(part) for part in np.hsplit(positions, positions.shape[1] // 32)])

        assert audit(reading, points, own, partial(log_density, target))[1] < 1e-6
        return reading
