"""Pooling windows and convolutions as slices."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from montecert.intervals._interval import Array


def patches(array: Array, fill: float, parameters: Mapping[str, Any]) -> list[Array]:
    """For each place in a window, in row-major order, the entries that it sees as the window slides."""
    ones = (1,) * array.ndim
    sizes, strides = parameters["window_dimensions"], parameters["window_strides"]
    spacing, reach = parameters.get("base_dilation", ones), parameters.get("window_dilation", ones)
    borders = [(low, high, gap - 1) for (low, high), gap in zip(parameters["padding"], spacing, strict=True)]
    padded = lax.pad(array, jnp.asarray(fill, array.dtype), borders)
    offsets = [range(0, size * gap, gap) for size, gap in zip(sizes, reach, strict=True)]
    spans = [max(length - places[-1], 0) for length, places in zip(padded.shape, offsets, strict=True)]

    def seen(start: Sequence[int]) -> Array:
        return padded[tuple(slice(at, at + span, step) for at, span, step in zip(start, spans, strides, strict=True))]

    return [seen(start) for start in itertools.product(*offsets)]


def convolve_by_dots(image: Array, kernel: Array, parameters: Mapping[str, Any]) -> Array:
    """A convolution as plain sums of products. An accelerator's own may use transforms, whose errors are larger."""
    image_order, kernel_order, result_order = parameters["dimension_numbers"]
    image, kernel = jnp.transpose(image, image_order), jnp.transpose(kernel, kernel_order)
    window = {
        "window_dimensions": (1, 1, *kernel.shape[2:]),
        "window_strides": (1, 1, *parameters["window_strides"]),
        "padding": ((0, 0), (0, 0), *parameters["padding"]),
        "base_dilation": (1, 1, *parameters["lhs_dilation"]),
        "window_dilation": (1, 1, *parameters["rhs_dilation"]),
    }
    seen = jnp.stack(patches(image, 0, window), 2)
    batches, features, places = parameters["batch_group_count"], parameters["feature_group_count"], seen.shape[3:]
    seen = seen.reshape(batches, len(seen) // batches, features, kernel.shape[1] * seen.shape[2], *places)
    weights = kernel.reshape(batches, features, len(kernel) // (batches * features), seen.shape[3])
    result = jnp.einsum("bnfk...,bfok->nbfo...", seen, weights, precision=lax.Precision.HIGHEST)
    result = result.reshape(len(result), len(kernel), *places)
    return jnp.transpose(result, [result_order.index(axis) for axis in range(result.ndim)])
