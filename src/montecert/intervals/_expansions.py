"""Primitives written in terms of simpler ones, whose rules then apply."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun

from montecert.intervals import _factorisations
from montecert.intervals._interval import Array
from montecert.intervals._windows import patches


def _cumulative(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda array, axis, reverse: lax.associative_scan(combine, array, reverse, axis)


def _reduce_product(array: Array, axes: Sequence[int], **_: Any) -> Array:
    rows = lax.collapse(jnp.moveaxis(array, axes, range(len(axes))), 0, len(axes))
    while len(rows) > 1:
        half = len(rows) // 2
        rows = jnp.concatenate([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return rows[0] if len(rows) else jnp.ones(rows.shape[1:], rows.dtype)


def _top(array: Array, k: int, axis: int, **_: Any) -> list[Array]:
    flip = jnp.negative if jnp.issubdtype(array.dtype, jnp.floating) else jnp.invert
    values, places = lax.sort_key_val(flip(array), lax.broadcasted_iota(jnp.int32, array.shape, axis), axis)
    return [lax.slice_in_dim(one, 0, k, axis=axis) for one in (flip(values), places)]


def _pooled_tangent(tangent: Array, array: Array, select_prim: Any, **window: Any) -> Array:
    """The tangent at the first largest, or least, entry of each window."""
    keys = patches(array if select_prim.name == "ge" else -array, -jnp.inf, window)
    best, chosen = keys[0], (tangents := patches(tangent, 0, window))[0]
    for key, other in zip(keys[1:], tangents[1:], strict=True):
        best, chosen = jnp.maximum(best, key), jnp.where(best >= key, chosen, other)
    return chosen


def _pooled_cotangent(cotangent: Array, array: Array, **window: Any) -> Array:
    return jax.vjp(lambda tangent: _pooled_tangent(tangent, array, **window), array)[1](cotangent)[0]


def real_iota(shape: tuple[int, ...], dimension: int, **_: Any) -> Array:
    """Counting in integers, which are exact in any precision."""
    return lax.broadcasted_iota(jnp.int32, shape, dimension).astype(jnp.float64)


def sorted_broadcast(array: Array, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any) -> Array:
    """A broadcast that also permutes axes, as a transpose and a broadcast that does not."""
    order = sorted(range(array.ndim), key=broadcast_dimensions.__getitem__)
    return lax.broadcast_in_dim(lax.transpose(array, order), shape, sorted(broadcast_dimensions))


def _pi(like: Array) -> Array:
    """The number itself, which no stored constant is."""
    return lax.acos(jnp.array(-1, like.dtype))


def placement(dimension_numbers: Any, indices_are_sorted: bool, unique_indices: bool, mode: Any, **_: Any) -> Any:
    """Those of a scatter's parameters that say where its updates go."""
    options = {"indices_are_sorted": indices_are_sorted, "unique_indices": unique_indices, "mode": mode}
    return {"dimension_numbers": dimension_numbers, **options}


def _scatter_product(target: Array, indices: Array, updates: Array, **parameters: Any) -> Array:
    if parameters["unique_indices"]:
        return target * lax.scatter(jnp.ones_like(target), indices, updates, **placement(**parameters))
    raise NotImplementedError("at places that may repeat")


def _linear_solve(*arrays: Array, const_lengths: Any, jaxprs: Any) -> Any:
    start = const_lengths.matvec + const_lengths.vecmat
    constants = arrays[start : start + const_lengths.solve]
    return jaxpr_as_fun(jaxprs.solve)(*constants, *arrays[sum(const_lengths) :])


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "clamp": lambda least, array, most: jnp.minimum(jnp.maximum(array, least), most),
    "one_minus_square": lambda array: 1 - lax.square(array),
    **dict.fromkeys(["fma", "fmuladd"], lambda first, second, third: first * second + third),
    "polynomial": lambda x, *weights, **_: functools.reduce(lambda total, weight: total * x + weight, weights[::-1]),
    "sinpi": lambda x, **_: lax.sin(_pi(x) * x),
    "cospi": lambda x, **_: lax.cos(_pi(x) * x),
    "tanpi": lambda x, **_: lax.tan(_pi(x) * x),
    "asinpi": lambda x, **_: lax.asin(x) / _pi(x),
    "acospi": lambda x, **_: lax.acos(x) / _pi(x),
    "atanpi": lambda x, **_: lax.atan(x) / _pi(x),
    "exp2m1": lambda x, **_: lax.expm1(x * lax.log(jnp.array(2, x.dtype))),
    "log2p1": lambda x, **_: lax.log1p(x) / lax.log(jnp.array(2, x.dtype)),
    "atan2pi": lambda height, width, **_: lax.atan2(height, width) / _pi(height),
    # JAX removes NaN payloads and signs of zero before it compares in the total order.
    "lt_to": lambda x, y: (x < y) | ((y != y) & (x == x)),
    "le_to": lambda x, y: (x <= y) | (y != y),
    "cummax": _cumulative(lax.max),
    "cummin": _cumulative(lax.min),
    "cumprod": _cumulative(lax.mul),
    "cumlogsumexp": _cumulative(jnp.logaddexp),
    "reduce_prod": _reduce_product,
    "top_k": _top,
    "select_and_gather_add": _pooled_tangent,
    "select_and_scatter_add": _pooled_cotangent,
    "scatter-sub": lambda target, indices, updates, **rest: lax.scatter_add(
        target, indices, -updates, **placement(**rest)
    ),
    "scatter-mul": _scatter_product,
    "cholesky": _factorisations.cholesky,
    "triangular_solve": _factorisations.triangular_solve,
    "lu": _factorisations.lu,
    "custom_linear_solve": _linear_solve,
}
