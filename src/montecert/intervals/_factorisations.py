"""Cholesky, LU and triangular solves as loops of plain arithmetic. They suit small matrices, and exact larger ones."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from montecert.intervals._interval import Array


@partial(jnp.vectorize, signature="(n,n)->(n,n)")
def cholesky(matrix: Array) -> Array:
    """The lower factor, from the lower triangle."""
    places = jnp.arange(len(matrix))

    def eliminate(rest: Array, at: Array) -> tuple[Array, Array]:
        root = jnp.sqrt(rest[at, at])
        column = jnp.where(places > at, rest[:, at] / root, 0)
        return rest - jnp.outer(column, column), jnp.where(places == at, root, column)

    factor = lax.scan(eliminate, matrix, places)[1].T
    # JAX gives no entry of the factor unless it can give the last.
    return factor + 0 / factor[-1, -1]


@partial(jnp.vectorize, signature="(n,n)->(n,n)")
def _lower_inverse(matrix: Array) -> Array:
    places = jnp.arange(len(matrix))

    def substitute(inverse: Array, at: Array) -> tuple[Array, None]:
        row = ((places == at) - jnp.where(places < at, matrix[at], 0) @ inverse) / matrix[at, at]
        return lax.dynamic_update_index_in_dim(inverse, jnp.where(places <= at, row, 0), at, 0), None

    return lax.scan(substitute, jnp.zeros_like(matrix), places)[0]


def triangular_solve(
    matrix: Array, right: Array, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: Any
) -> Array:
    """By the inverse, which for a fixed matrix uses each entry of the right side once."""
    if unit_diagonal:
        matrix = jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), 1, matrix)
    inverse = _lower_inverse(matrix if lower else matrix.mT)
    inverse = inverse.mT if lower == transpose_a else inverse
    return inverse @ right if left_side else right @ inverse


@partial(jnp.vectorize, signature="(m,n)->(m,n),(k),(m)")
def lu(matrix: Array) -> tuple[Array, Array, Array]:
    """The packed factors, the pivots and the permutation of the rows."""
    rows, columns = (jnp.arange(length, dtype=jnp.int32) for length in matrix.shape)

    def eliminate(state: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], Array]:
        pivot = jnp.argmax(jnp.where(rows >= at, jnp.abs(state[0][:, at]), -1)).astype(jnp.int32)
        swap = jnp.where(rows == at, pivot, jnp.where(rows == pivot, at, rows))
        packed, order = state[0][swap], state[1][swap]
        scales = jnp.where(rows > at, packed[:, at] / packed[at, at], 0)
        rest = jnp.where(columns == at, scales[:, None], packed - jnp.outer(scales, packed[at]))
        return (jnp.where((rows > at)[:, None] & (columns >= at), rest, packed), order), pivot

    (packed, order), pivots = lax.scan(eliminate, (matrix, rows), rows[: min(matrix.shape)])
    return packed, pivots, order
