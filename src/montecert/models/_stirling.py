"""The error of Stirling's formula, for NumPy and JAX arrays alike."""

from montecert.models._arrays import Values, library

_SHIFT = 6


def stirling_error(points: Values) -> Values:
    """log Gamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), to within 1e-11."""
    arrays = library(points)
    inverse = 1 / (points + _SHIFT)
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
    # The product of (x + k) / (x + 6) for k from 0 to 5, whose inner factors pair up.
    middle = 1 - 3 * inverse
    pair = middle * middle - square
    product = points * inverse * middle * pair * (pair - 3 * square)
    return series + (points - 0.5) * arrays.log1p(_SHIFT / points) - _SHIFT - arrays.log(product)
