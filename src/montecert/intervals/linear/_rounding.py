"""Outward sums, and values that compiled code may not compute twice."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from montecert.intervals._interval import Array, summing_error, up


def _through_conditional(arrays: Any) -> Any:
    hidden = lax.optimization_barrier(jnp.array(True))
    return lax.cond(hidden, lambda same: same, lambda same: jax.tree.map(jnp.zeros_like, same), arrays)


_stored = jax.custom_jvp(_through_conditional)
_stored.defjvp(lambda arrays, tangents: (_stored(*arrays), *tangents))


def pinned[Tree](arrays: Tree) -> Tree:
    """The arrays, each computed once and stored.

    XLA repeats a cheap formula inside each of its readers, and may round the copies differently. Either copy of a
    bound is a bound, but an intercept holds only for the slope it was made for. A barrier alone is dropped too early
    on JAX 0.10, so it hides the test of a conditional.
    """
    stored: Tree = _stored(arrays)
    return stored


def pinned_together(*arrays: Array) -> list[Array]:
    """The same for arrays that broadcast to one shape, in one kernel."""
    return list(pinned(jnp.stack(jnp.broadcast_arrays(*arrays))))


def relative_error(terms: int, dtype: Any) -> float:
    """The relative error of a sum of products, with eight roundings to spare. Infinite if the sum is too long."""
    return summing_error(terms, dtype) / 2 if terms * float(jnp.finfo(dtype).eps) <= 0.02 else math.inf


def largest(dtype: Any) -> float:
    """The size past which an entry gets no linear bound. Below it, underflow in its coefficient costs little."""
    return float(2.0 ** (2 * int(jnp.finfo(dtype).maxexp) // 5))


def below(*terms: Array) -> Array:
    """A number below the exact sum of the terms, each of which was rounded at most four times. Overflow gives -inf."""
    total: Array = sum(terms[1:], terms[0])
    size = sum(map(abs, terms[1:]), abs(terms[0]))
    flushed = 16 * len(terms) * float(jnp.finfo(total.dtype).tiny)
    bound = total - (size * relative_error(len(terms), total.dtype) + flushed)
    return jnp.where(jnp.isfinite(bound), bound, -jnp.inf)


def above(*terms: Array) -> Array:
    """The mirror image of `below`."""
    return -below(*(-term for term in terms))


def middle(lower: Array, upper: Array) -> Array:
    """The midpoint, or zero if an end is infinite."""
    point = lower / 2 + upper / 2
    return jnp.where(jnp.isfinite(point), point, 0)


def radius(lower: Array, upper: Array, centre: Array) -> Array:
    """No less than the distance from the centre to either end."""
    return up(jnp.maximum(upper - centre, centre - lower))
