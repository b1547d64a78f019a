"""Read and check the two corners of a box."""

from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from montecert.errors import InputError
from montecert.intervals._interval import Array, is_float


def _table_shape(node: Any) -> tuple[int, ...] | None:
    """The shape of evenly nested lists of scalars."""
    if type(node) not in (list, tuple):
        return () if isinstance(node, Number) or getattr(node, "shape", None) == () else None
    shapes = set(map(_table_shape, node))
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(node), *inner)


def _is_table(node: Any) -> bool:
    return type(node) in (list, tuple) and _table_shape(node) is not None


def is_traced(array: Any) -> bool:
    """Whether a JAX transform stands between us and the numbers."""
    return isinstance(array, jax.core.Tracer)


def _floats(leaf: Any, name: str) -> Array:
    """One array of ends. Integers and fractions that float64 cannot hold are rounded outward."""
    if _is_table(leaf) and any(map(is_traced, jax.tree.leaves(leaf))):
        leaf = jnp.asarray(leaf)
    array = leaf if is_traced(leaf) or isinstance(leaf, jax.ShapeDtypeStruct) else np.asarray(leaf)
    if not (array.dtype.kind in "fiuO" or is_float(array.dtype)):
        raise InputError(f"The {name} bounds must be real numbers, not {array.dtype}.")
    if not isinstance(array, np.ndarray):
        return array
    if _is_table(leaf) and array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        # NumPy has rounded any large integer that stood beside a float.
        array = np.array(leaf, object)
    if array.dtype in (np.float64, np.float32):
        # A new view, of which JAX cannot hold a float32 copy.
        return array.view()
    try:
        wide, sign = array.astype(np.float64), 1 if name == "upper" else -1
        inward = sign * wide.astype(object) < sign * array.astype(object)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {name} bounds must be real numbers that float64 can hold: {error}.") from None
    return np.where(inward, np.nextafter(wide, sign * np.inf), wide)


def corner(ends: Any, name: str) -> tuple[list[Array], Any]:
    """The arrays in one corner, and how they are nested. A list of numbers counts as one array."""
    leaves, tree = jax.tree.flatten(ends, _is_table)
    if not leaves:
        raise InputError(f"The {name} bounds hold no numbers.")
    return [_floats(leaf, name) for leaf in leaves], tree


def corners(lower: Any, upper: Any) -> tuple[list[Array], list[Array], Any]:
    """The arrays of two corners that match, and how they are nested."""
    (lowers, tree), (uppers, other) = corner(lower, "lower"), corner(upper, "upper")
    if tree != other:
        raise InputError(f"The lower and upper bounds are nested differently: {tree} and {other}.")
    for low, high in zip(lowers, uppers, strict=True):
        if low.shape != high.shape:
            raise InputError(f"The lower bounds have shape {low.shape}, but the upper bounds {high.shape}.")
    return lowers, uppers, tree


def is_sound(lower: Array, upper: Array) -> Array:
    """Where some real number lies between two ends."""
    return (lower <= upper) & (lower < np.inf) & (upper > -np.inf)


def check_box(lowers: list[Array], uppers: list[Array], tree: Any) -> None:
    """Refuse a box with a NaN, or with no point in it, as far as its numbers are known."""
    for at, (lower, upper) in enumerate(zip(lowers, uppers, strict=True)):
        if is_traced(lower) or is_traced(upper) or (sound := is_sound(lower, upper)).all():
            continue
        index = tuple(map(int, np.unravel_index(np.argmin(sound), lower.shape)))
        path, _ = jax.tree.leaves_with_path(tree.unflatten(lowers))[at]
        place = f"x{jax.tree_util.keystr(path)}{list(index) if index else ''}"
        fault = "holds NaN" if np.isnan(lower[index]) or np.isnan(upper[index]) else "is empty"
        raise InputError(f"The box {fault}: {place} has lower bound {lower[index]} and upper bound {upper[index]}.")
