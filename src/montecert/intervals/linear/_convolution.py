"""Coefficients carried back through a convolution."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._interval import Array
from montecert.intervals.linear._nodes import Shape


class Convolution(NamedTuple):
    """A convolution without groups or dilation.

    `kernel` is shaped (out, in, *spatial). `axes` lists the batch, feature and spatial axes, of input and output alike.
    `before` is the padding at the start of each spatial axis.
    """

    kernel: Array
    axes: Shape
    strides: Shape
    before: Shape

    def transposed(self, rows: Array, shape: Shape) -> Array:
        """One matrix product that gives a whole stride of the input at each position.

        JAX's own transposition multiplies the zeros between strides too, and is ten times slower in float64.
        """
        rank, (outputs, inputs, *sizes) = len(self.strides), self.kernel.shape
        zero, count = np.zeros((), rows.dtype), len(rows)
        taps = [-(-size // stride) for size, stride in zip(sizes, self.strides, strict=True)]
        spare = [(0, tap * stride - size, 0) for tap, stride, size in zip(taps, self.strides, sizes, strict=True)]
        kernel = lax.pad(self.kernel, zero, [(0, 0, 0), (0, 0, 0), *spare])
        kernel = kernel.reshape(outputs, inputs, *itertools.chain(*zip(taps, self.strides, strict=True)))
        kernel = kernel.transpose(*range(2, 2 * rank + 2, 2), 0, *range(3, 2 * rank + 2, 2), 1)

        rows = rows.transpose(0, *(1 + axis for axis in (self.axes[0], *self.axes[2:], self.axes[1])))
        rows = rows.reshape(-1, *rows.shape[2:])
        shifted = [
            lax.pad(rows, zero, [(0, 0, 0), *((a, b - 1 - a, 0) for a, b in zip(shift, taps, strict=True)), (0, 0, 0)])
            for shift in np.ndindex(*taps)
        ]
        matrix = kernel.reshape(math.prod(taps) * outputs, -1)
        blocks = jnp.matmul(jnp.concatenate(shifted, -1), matrix, precision=lax.Precision.HIGHEST)

        places = blocks.shape[1:-1]
        lengths = [place * stride for place, stride in zip(places, self.strides, strict=True)]
        order = itertools.chain(*((1 + axis, 1 + rank + axis) for axis in range(rank)))
        whole = blocks.reshape(-1, *places, *self.strides, inputs).transpose(0, 2 * rank + 1, *order)
        crop = [
            (-before, shape[axis] + before - length, 0)
            for axis, before, length in zip(self.axes[2:], self.before, lengths, strict=True)
        ]
        whole = lax.pad(whole.reshape(count, -1, inputs, *lengths), zero, [(0, 0, 0)] * 3 + crop)
        return whole.transpose(0, *(1 + np.argsort(self.axes)))
