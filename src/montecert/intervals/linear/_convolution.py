"""Coefficients carried back through a convolution."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._interval import Array
from montecert.intervals._program import full_precision
from montecert.intervals.linear._nodes import Shape, added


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
        """One matrix product, whose columns fall into blocks of one stride each, and a sum of the shifted blocks.

        JAX's own transposition multiplies the zeros between strides too. The barriers keep XLA from repeating a change
        of layout in each of its readers.
        """
        rank, (outputs, inputs, *sizes) = len(self.strides), self.kernel.shape
        zero, count, whole = np.zeros((), rows.dtype), len(rows), (0, 0, 0)
        taps = [-(-size // stride) for size, stride in zip(sizes, self.strides, strict=True)]
        spare = [(0, tap * stride - size, 0) for tap, stride, size in zip(taps, self.strides, sizes, strict=True)]
        kernel = lax.pad(self.kernel, zero, [whole, whole, *spare])
        kernel = kernel.reshape(outputs, inputs, *itertools.chain(*zip(taps, self.strides, strict=True)))
        kernel = kernel.transpose(0, *range(2, 2 * rank + 2, 2), *range(3, 2 * rank + 2, 2), 1)

        rows = rows.transpose(0, *(1 + axis for axis in (self.axes[0], *self.axes[2:], self.axes[1])))
        flat = lax.optimization_barrier(rows.reshape(-1, outputs))
        columns = jnp.matmul(flat, kernel.reshape(outputs, -1), precision=full_precision())
        columns = columns.reshape(-1, *rows.shape[2:-1], math.prod(taps), math.prod(self.strides) * inputs)
        margins = ([(a, b - 1 - a, 0) for a, b in zip(shift, taps, strict=True)] for shift in np.ndindex(*taps))
        blocks = added(lax.pad(columns[..., at, :], zero, [whole, *some, whole]) for at, some in enumerate(margins))

        places = blocks.shape[1:-1]
        lengths = [place * stride for place, stride in zip(places, self.strides, strict=True)]
        order = itertools.chain(*((1 + axis, 1 + rank + axis) for axis in range(rank)))
        blocks = lax.optimization_barrier(blocks).reshape(-1, *places, *self.strides, inputs)
        image = blocks.transpose(0, 2 * rank + 1, *order).reshape(count, -1, inputs, *lengths)
        crop = [
            (-before, shape[axis] + before - length, 0)
            for axis, before, length in zip(self.axes[2:], self.before, lengths, strict=True)
        ]
        return lax.pad(image, zero, [whole] * 3 + crop).transpose(0, *(1 + np.argsort(self.axes)))
