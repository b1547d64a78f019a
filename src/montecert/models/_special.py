"""Special functions in JAX. They take fewer operations than JAX's own, and do not cancel for huge arguments."""

import math

import jax.numpy as jnp
from jax import lax

from montecert.models._arrays import Values, library
from montecert.models._stirling import stirling_error

LOG_ROOT_TAU = math.log(2 * math.pi) / 2
# Further left than this, erfc is near underflow and the asymptotic series has ten digits.
_TAIL = -30.0


def log_beta(first: Values, second: Values) -> Values:
    """log B(a, b)."""
    total = first + second
    leading = (first - 0.5) * jnp.log1p(second / first) + (second - 0.5) * jnp.log1p(first / second)
    errors = stirling_error(first) + stirling_error(second) - stirling_error(total)
    return LOG_ROOT_TAU - leading - jnp.log(total) / 2 + errors


def _log_normal_tail(points: Values) -> Values:
    inverse = 1 / (points * points)
    return library(points).log((inverse * (1 - inverse * (3 - 15 * inverse)) - 1) / points) - points * points / 2


def log_normal_cdf(points: Values) -> Values:
    """log Phi, to within 1e-9."""
    far = points < _TAIL
    near = jnp.log(lax.erfc(jnp.where(far, _TAIL, points) * -math.sqrt(0.5)) / 2)
    return jnp.where(far, _log_normal_tail(jnp.where(far, points, _TAIL)) - LOG_ROOT_TAU, near)
