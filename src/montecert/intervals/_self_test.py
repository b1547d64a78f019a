"""Check, once for each process and precision, that this machine's arithmetic is what the bounds assume."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import lax

from montecert.certificate import Hypothesis, Status
from montecert.errors import EnvelopeError, InputError
from montecert.intervals._budgets import WORST_POINTS, budget
from montecert.intervals._casts import below
from montecert.intervals._interval import Array, down, up

_KERNELS = {"log2": jnp.log2, "pow": lambda x: lax.pow(x, x), "atan2": lambda x: lax.atan2(x, 1 - x)}


def _probes(points: Array, specials: Array) -> Array:
    """Each kernel at its worst known point, then whether each assumption about plain arithmetic holds."""
    values = [(_KERNELS.get(name) or getattr(lax, name))(points[at]) for at, name in enumerate(WORST_POINTS)]
    one, eps, subnormal, infinity = specials
    rows = jnp.full((8, 8), one + eps)
    holds = [
        (down(one + eps * eps) < one) & (up(one + eps * eps) > one),
        below(-subnormal, one.dtype) < 0,
        down(infinity) < infinity,
        jnp.isnan(infinity * (one - 1)),
        (jnp.dot(rows, jnp.diag(jnp.full(8, one)), precision=lax.Precision.HIGHEST) == rows).all(),
    ]
    return jnp.stack(values), jnp.stack(holds)


_ASSUMPTIONS = ("outward rounding", "subnormal inputs", "overflow", "NaN", "the precision of dot products")


@cache
def _failures(dtype: Any) -> list[str]:
    limits = np.finfo(dtype)
    rows = [pair[dtype == np.float64] for pair in WORST_POINTS.values()]
    arguments = (
        np.array([point for point, _ in rows], dtype),
        np.array([1, limits.eps, limits.smallest_subnormal, np.inf], dtype),
    )
    with jax.enable_x64(True):
        values, holds = map(np.asarray, jax.jit(_probes).lower(*arguments).compile()(*arguments))
    failures = [name for name, held in zip(_ASSUMPTIONS, holds, strict=True) if not held]
    for name, value, (_, reference) in zip(WORST_POINTS, values.tolist(), rows, strict=True):
        size = max(abs(reference), 1) if "gamma" in name else abs(reference)
        if not abs(value - reference) <= budget(name, dtype) / 2 * float(limits.eps) * size:
            failures.append(name)
    return failures


def _setting(dtype: Any) -> str:
    return f"jaxlib {jaxlib.__version__} on {jax.default_backend()} in {dtype}"


def checked_dtype(dtype: Any) -> Any:
    """The working precision as a NumPy dtype, once its self-test has passed."""
    if not any(dtype == one or dtype == one.name for one in map(np.dtype, ("float32", "float64"))) or dtype is None:
        raise InputError(f"dtype is float64 or float32, not {dtype!r}.")
    if failures := _failures(dtype := np.dtype(dtype)):
        raise EnvelopeError(
            f"No bound can be trusted: {_setting(dtype)} failed the self-test of {', '.join(failures)}."
        )
    return dtype


def engine_hypothesis(dtype: Any = np.float64) -> Hypothesis:
    """What a certificate that rests on `enclose` assumes. It raises `EnvelopeError` if the self-test fails."""
    return Hypothesis(
        f"{_setting(checked_dtype(dtype))} passed the self-test of IEEE arithmetic and of the measured error budgets "
        "of its elementary functions",
        Status.CHECKED,
    )
