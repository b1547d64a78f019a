"""What both readers of JAX's traces, `densities` and `intervals`, must know of JAX's own ways. This loads JAX.

While anything holds JAX's copy of a NumPy array, JAX reuses that copy, whatever precision is asked for later. A float32
copy from the user's own calls would round the data, and a float64 copy left behind would break those calls.
"""

import gc
from collections.abc import Callable
from typing import Any

import jax

__all__ = ["forget_copies", "is_copy", "scan_counts", "without_jit"]

_JITTED = type(jax.jit(abs))


def is_copy(array: Any) -> bool:
    """Whether a captured array is JAX's copy of a NumPy one."""
    return type(array).__name__ == "TypedNdArray"


def forget_copies(remain: Callable[[], bool] = lambda: True) -> None:
    """Release the copies that JAX's caches hold, and those in garbage, for as long as any `remain`."""
    if remain():
        jax.clear_caches()
    if remain():
        gc.collect()


def without_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without its own `jit`, a function reads today's data, and leaves nothing in JAX's caches."""
    return getattr(function, "__wrapped__", function) if type(function) is _JITTED else function


def scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's inputs are constant, and how many are carried. JAX 0.12 stores them as trees."""
    if "ft_in" in equation.params:
        constant, carried, _ = equation.params["ft_in"].unpack()
        return len(constant), len(carried)
    return equation.params["num_consts"], equation.params["num_carry"]
