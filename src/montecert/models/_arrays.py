"""Let one formula serve NumPy and JAX arrays, without importing JAX."""

from typing import Any

# A NumPy array or a JAX one. A function gives back the kind that it was given.
Values = Any


def library(values: Values) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return values.__array_namespace__()
