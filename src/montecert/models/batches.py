"""Call a compiled function on any number of rows, at one fixed shape so that it compiles once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

__all__ = ["compiled", "in_batches"]

# A batch is too small for XLA's threads to pay.
_OPTIONS: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def compiled(function: Callable[..., Sequence[Any]], size: int, *shapes: tuple[int, ...]) -> Callable[..., list[Any]]:
    """The function, compiled now for batches of float64 arrays whose rows have these shapes.

    What it does not return is not compiled. The flags of an enclosure would take as long as its ends.
    """
    with jax.enable_x64(True):
        program = jax.jit(function).lower(*(np.zeros((size, *shape)) for shape in shapes)).compile(_OPTIONS)
    return lambda *arrays: in_batches(program, size, *arrays)


def in_batches(function: Callable[..., Sequence[Any]], size: int, *arrays: Any) -> list[Any]:
    """The function's results for all rows of the arrays, which must have some. The last row fills the last batch."""
    count, parts = len(arrays[0]), []
    with jax.enable_x64(True):
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            batch = (array[rows] if start + size > count else array[start : start + size] for array in arrays)
            parts.append([np.asarray(result) for result in function(*batch)])
    return [np.concatenate(results)[:count] for results in zip(*parts, strict=True)]
