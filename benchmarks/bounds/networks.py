"""Three ReLU networks with random weights, as lists of layers that both libraries are built from."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

RADIUS = 0.01
STRIDE, PADDING = 2, 1


class Network(NamedTuple):
    """Each layer is (weights, bias). Weights with four axes make a convolution. ReLUs lie between the layers."""

    shape: tuple[int, ...]
    layers: list[tuple[np.ndarray, np.ndarray]]

    def __call__(self, x):
        for depth, (weights, bias) in enumerate(self.layers):
            x = jnp.maximum(x, 0) if depth else x
            if weights.ndim == 4:
                x = x.reshape(1, *x.shape[-3:])
                x = lax.conv_general_dilated(x, weights.astype(x.dtype), (STRIDE,) * 2, [(PADDING,) * 2] * 2)
                x = x + bias[None, :, None, None]
            else:
                x = weights @ x.ravel() + bias
        return x

    def boxes(self, count, dtype):
        centres = np.random.default_rng(count).random((count, *self.shape))
        return (centres - RADIUS).astype(dtype), (centres + RADIUS).astype(dtype)


def _network(shape, kernels, widths):
    """PyTorch's default initialisation, in numbers that float32 holds exactly."""
    generator, layers = np.random.default_rng(0), []
    for size in (*kernels, *((after, before) for before, after in itertools.pairwise(widths))):
        limit = math.prod(size[1:]) ** -0.5
        layers.append(tuple(generator.uniform(-limit, limit, part).astype(np.float32) for part in (size, size[0])))
    return Network(shape, layers)


def networks():
    return {
        "MLP": _network((784,), [], [784, 256, 256, 256, 10]),
        "CNN": _network((1, 28, 28), [(16, 1, 4, 4), (32, 16, 4, 4)], [32 * 7 * 7, 100, 10]),
        "small": _network((5,), [], [5, *[50] * 6, 5]),
    }
