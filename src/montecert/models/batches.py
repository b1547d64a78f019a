"""Call a compiled function on any number of rows, at one fixed shape so that it compiles once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

__all__ = ["in_batches"]


def in_batches(function: Callable[..., Sequence[Any]], size: int, *arrays: Any) -> list[Any]:
    """The function's results for all rows of the arrays, which must have some. The last row fills the last batch."""
    count, parts = len(arrays[0]), []
    for start in range(0, count, size):
        rows = slice(start, start + size) if start + size <= count else np.minimum(start + np.arange(size), count - 1)
        parts.append([np.asarray(result) for result in function(*(array[rows] for array in arrays))])
    return [np.concatenate(results)[:count] for results in zip(*parts, strict=True)]
