"""Check a reading against the model's own code, far from the posterior's mass as well as near it."""

import jax
import numpy as np

from montecert.densities import density_of, float64, trace
from montecert.errors import NoExactRouteError
from montecert.structure import audit, readings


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
        points = generator.normal(size=(target.dimension, 24)) * np.geomspace(0.03, 1.5, 24)
        if scales := len(reading.hierarchy.scales) if reading.hierarchy else 0:
            points[-scales:] = generator.uniform(0.15, 4, (scales, 24))
        positions, log_jacobian = reading.positions(points)
        own = jax.jit(jax.vmap(density.log_density, 1)).lower(positions).compile({"xla_backend_optimization_level": 0})
        assert audit(target, points, np.asarray(own(positions)) + log_jacobian)[1] < 1e-6
        return reading
