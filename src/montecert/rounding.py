"""Bounds on float64 rounding error, and outward rounding for display."""

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "FUNCTION_ERROR",
    "MOST_ROUNDING",
    "SINGLE_FUNCTION_ERROR",
    "SINGLE_UNIT",
    "UNIT",
    "Floats",
    "Integers",
    "Mask",
    "Reals",
    "format_interval",
    "least_eigenvalue_bound",
    "sum_error",
    "triangular_factor",
]

Floats = NDArray[np.float64]
Reals = NDArray[np.floating[Any]]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]

UNIT = 2.0**-53
# The error allowed to a short formula of elementary functions, relative to the sizes of its terms.
FUNCTION_ERROR = 2e-14
# A model is refused if rounding could move a log weight by more than this.
MOST_ROUNDING = 1e-4
SINGLE_UNIT = 2.0**-24
# The relative error allowed to exp and log in float32.
SINGLE_FUNCTION_ERROR = 1e-6


def sum_error(terms: int) -> float:
    """A float sum of `terms` products, in any order, errs by at most this times the sum of their sizes."""
    # The spare terms cover the rounding of the bound itself.
    return 1.01 * (terms + 4) * UNIT


def least_eigenvalue_bound(matrix: Floats) -> float:
    """A number proved to be at most the least eigenvalue of the symmetric part of `matrix`."""
    if not np.isfinite(matrix).all():
        return -math.inf
    size = len(matrix)
    symmetric = (matrix + matrix.T) / 2
    norm = float(np.linalg.norm(symmetric))
    shift = float(np.linalg.eigvalsh(symmetric)[0]) - 8 * size * sum_error(size) * norm - 1e-300
    shifted = symmetric - shift * np.eye(size)
    try:
        factor = np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return -math.inf
    # shifted = factor factor' + residual, and the first term has no negative eigenvalue.
    residual = np.abs(shifted - factor @ factor.T)
    residual += sum_error(size) * (np.abs(factor) @ np.abs(factor).T + np.abs(shifted) + np.abs(symmetric))
    return math.nextafter(shift - 1.01 * float(np.linalg.norm(residual)), -math.inf)


def triangular_factor(blocks: Iterable[Floats], columns: int) -> Floats:
    """R with R'R = A'A, for the rows A of all blocks. Unlike A'A, it keeps nearly collinear columns' digits."""

    def reduced(rows: Floats) -> Floats:
        return np.asarray(np.linalg.qr(rows, mode="r"), dtype=np.float64)

    factors, step = [reduced(np.zeros((columns, columns)))], max(2048, 4 * columns)
    for block in blocks:
        for start in range(0, len(block), step):
            factors.append(reduced(block[start : start + step]))
            if len(factors) > 16:
                factors = [reduced(np.vstack(factors))]
    return reduced(np.vstack(factors))


def _rounded(value: float, digits: int, direction: str) -> str:
    number = float(Context(prec=digits, rounding=direction).create_decimal(repr(value)))
    return f"{number:.{digits}g}"


def format_interval(lower: float, upper: float) -> str:
    """The interval as text, rounded outward, with enough digits to show its width."""
    digits = 6
    if 0 < upper - lower < math.inf:
        digits = min(15, 3 + max(0, math.ceil(math.log10(max(abs(lower), abs(upper)) / (upper - lower)))))
    return f"[{_rounded(lower, digits, ROUND_FLOOR)}, {_rounded(upper, digits, ROUND_CEILING)}]"
