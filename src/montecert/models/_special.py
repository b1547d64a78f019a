"""Special functions in JAX. They take fewer operations than JAX's own, and do not cancel for huge arguments."""

import math

import jax.numpy as jnp
from jax import lax

from montecert.models._arrays import Values, library

LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_SHIFT = 6
# Further left than this, erfc is near underflow and the asymptotic series has ten digits.
_TAIL = -30.0


def stirling_error(points: Values) -> Values:
    """log Gamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), to within 1e-11."""
    arrays = library(points)
    inverse = 1 / (points + _SHIFT)
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
    # The product of (x + k) / (x + 6) for k from 0 to 5, whose inner factors pair up.
    middle = 1 - 3 * inverse
    pair = middle * middle - square
    product = points * inverse * middle * pair * (pair - 3 * square)
    return series + (points - 0.5) * arrays.log1p(_SHIFT / points) - _SHIFT - arrays.log(product)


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
