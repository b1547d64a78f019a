"""Chains whose law and autocorrelation are known."""

import numpy as np
from scipy.signal import lfilter


def autoregression(generator, correlation, shape):
    """Stationary standard normal AR(1) chains along the last axis."""
    noise = generator.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise)
