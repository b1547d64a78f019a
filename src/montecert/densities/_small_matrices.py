"""Linear algebra on small matrices with the chains last, where a library call for each chain would cost more."""

import numpy as np
from jax import Array, lax

LARGEST = 16


def cholesky(matrices: Array) -> Array:
    """The lower factors of matrices shaped (n, n, chains), from their lower triangles. NaN if not positive definite."""
    size = len(matrices)

    def eliminate(rest: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        at, below = step
        column = lax.dynamic_index_in_dim(rest, at, keepdims=False, allow_negative_indices=False)
        column = column * below * lax.rsqrt(lax.dynamic_index_in_dim(column, at, allow_negative_indices=False))
        return rest - column[:, None] * column, column

    return lax.scan(eliminate, matrices.swapaxes(0, 1), (np.arange(size), np.triu(np.ones((size, size)))[..., None]))[
        1
    ].swapaxes(0, 1)


def product(left: Array, right: Array, left_axis: int, right_axis: int) -> Array:
    """The contraction of one axis of each array, both with the chains last."""
    left, right = (
        lax.transpose(one, (axis, *(at for at in range(one.ndim) if at != axis)))
        for one, axis in ((left, left_axis), (right, right_axis))
    )
    left, right = (
        lax.expand_dims(left, range(left.ndim - 1, left.ndim + right.ndim - 3)),
        lax.expand_dims(right, range(1, left.ndim - 1)),
    )
    return (left * right).sum(axis=0)
