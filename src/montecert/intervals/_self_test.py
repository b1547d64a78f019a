"""Check, once for each process and precision, that this machine's arithmetic is what the bounds assume.

Each elementary function has a test of its own, in `_budgets.py`, since a program uses few of them.
"""

from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError
from montecert.intervals._budgets import compiled, distrust, setting
from montecert.intervals._casts import below
from montecert.intervals._interval import Array, down, up
from montecert.intervals._program import full_precision

_ASSUMPTIONS = ("outward rounding", "subnormal inputs", "overflow", "NaN", "the precision of dot products")
# Large enough for XLA to hand the product to a library.
_ROWS = 128


def _assumptions(specials: Array) -> Array:
    one, eps, subnormal, infinity = specials
    holds = [
        (down(one + eps * eps) < one) & (up(one + eps * eps) > one),
        below(-subnormal, one.dtype) < 0,
        down(infinity) < infinity,
        jnp.isnan(jnp.maximum(jnp.minimum(infinity * (one - 1), one), -one)),
    ]
    return jnp.stack(holds)


@cache
def _failures(dtype: Any) -> list[str]:
    limits = np.finfo(dtype)
    specials = np.array([1, limits.eps, limits.smallest_subnormal, np.inf], dtype)
    full = np.full((_ROWS, _ROWS), 1 + limits.eps, dtype)
    product = compiled(partial(jnp.dot, precision=full_precision()), full, full)(full, np.eye(_ROWS, dtype=dtype))
    holds = [*compiled(_assumptions, specials)(specials), (product == full).all()]
    return [name for name, held in zip(_ASSUMPTIONS, holds, strict=True) if not held]


def checked_dtype(dtype: Any) -> Any:
    """The working precision as a NumPy dtype, once its self-test has passed."""
    if not any(dtype == one or dtype == one.name for one in map(np.dtype, ("float32", "float64"))) or dtype is None:
        raise InputError(f"dtype is float64 or float32, not {dtype!r}.")
    if failures := _failures(dtype := np.dtype(dtype)):
        raise distrust(dtype, ", ".join(failures))
    return dtype


def engine_hypothesis(dtype: Any = np.float64) -> Hypothesis:
    """What a certificate that rests on `enclose` assumes. It raises `EnvelopeError` if the self-test fails."""
    return Hypothesis(
        f"{setting(checked_dtype(dtype))} passed the self-test of IEEE arithmetic and of the measured error budget "
        "of each elementary function used",
        Status.CHECKED,
    )
