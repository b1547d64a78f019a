"""Pooling windows and convolutions as slices."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from montecert.intervals._interval import Array
from montecert.intervals._program import Step

_MOST_PATCHES = 25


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
        first = [min(at, length) for at, length in zip(start, padded.shape, strict=True)]
        return lax.slice(padded, first, [at + span for at, span in zip(first, spans, strict=True)], strides)

    return [seen(start) for start in itertools.product(*offsets)]


def _window(parameters: Mapping[str, Any], sizes: Sequence[int], leading: int) -> Mapping[str, Any]:
    """A convolution's window, for an image with some axes before its places."""
    ones = (1,) * leading
    return {
        "window_dimensions": (*ones, *sizes),
        "window_strides": (*ones, *parameters["window_strides"]),
        "padding": (*((0, 0),) * leading, *parameters["padding"]),
        "base_dilation": (*ones, *parameters["lhs_dilation"]),
        "window_dilation": (*ones, *parameters["rhs_dilation"]),
    }


def _stacked_patches(array: Array, window: Mapping[str, Any]) -> Array:
    """The patches along a last axis. Taken one axis at a time, they are few enough for XLA to fuse."""
    places = array.ndim
    for axis in range(1, places):
        part = {
            key: [sizes[at] if at == axis else (0, 0) if key == "padding" else 1 for at in range(array.ndim)]
            for key, sizes in window.items()
        }
        array = jnp.stack(patches(array, 0, part), -1)
    return lax.collapse(array, places)


class ChannelsLast:
    """A convolution in the one layout that XLA runs quickly on a CPU inside a branch or a loop.

    Images and results are flat, since XLA would give any other shape the memory order of the step's own layout.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        images, kernels, results = step.parameters["dimension_numbers"]
        self._image_axes, self._result_axes = ((axes[0], *axes[2:], axes[1]) for axes in (images, results))
        self._kernel_axes = (*kernels[2:], kernels[1], kernels[0])

    def image(self, array: Array) -> Array:
        """In the order (batch, *places, channel)."""
        return jnp.transpose(array, self._image_axes).ravel()

    def kernel(self, array: Array) -> Array:
        """As (*places, channel in, channel out)."""
        return jnp.transpose(array, self._kernel_axes)

    def result(self, array: Array) -> Array:
        """In the step's own layout."""
        array = array.reshape([self._step.outputs[0].shape[axis] for axis in self._result_axes])
        return jnp.transpose(array, [self._result_axes.index(axis) for axis in range(array.ndim)])

    def convolve(self, image: Array, kernel: Array) -> Array:
        """The convolution, with operands and result in this layout."""
        image = image.reshape([self._step.inputs[0].shape[axis] for axis in self._image_axes])
        parameters, size, last = self._step.parameters, math.prod(kernel.shape[:-1]), kernel.ndim - 1
        if image.shape[-1] == 1 == parameters["batch_group_count"] and 1 < size <= _MOST_PATCHES and image.size:
            # XLA's own is several times slower than this on one channel.
            seen = _stacked_patches(image[..., 0], _window(parameters, kernel.shape[:-2], 1))
            return jnp.dot(seen, kernel.reshape(size, kernel.shape[-1]), precision=parameters["precision"]).ravel()
        order = (0, last, *range(1, last))
        numbers = lax.ConvDimensionNumbers(order, (last, last - 1, *range(last - 1)), order)
        return self._step.bind(image, kernel, dimension_numbers=numbers).ravel()


def convolve_by_dots(image: Array, kernel: Array, parameters: Mapping[str, Any]) -> Array:
    """A convolution as plain sums of products. An accelerator's own may use transforms, whose errors are larger."""
    image_order, kernel_order, result_order = parameters["dimension_numbers"]
    image, kernel = jnp.transpose(image, image_order), jnp.transpose(kernel, kernel_order)
    seen = jnp.stack(patches(image, 0, _window(parameters, kernel.shape[2:], 2)), 2)
    batches, features, places = parameters["batch_group_count"], parameters["feature_group_count"], seen.shape[3:]
    seen = seen.reshape(batches, len(seen) // batches, features, kernel.shape[1] * seen.shape[2], *places)
    weights = kernel.reshape(batches, features, len(kernel) // (batches * features), seen.shape[3])
    result = jnp.einsum("bnfk...,bfok->nbfo...", seen, weights, precision=lax.Precision.HIGHEST)
    result = result.reshape(len(result), len(kernel), *places)
    return jnp.transpose(result, [result_order.index(axis) for axis in range(result.ndim)])
