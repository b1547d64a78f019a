"""Arithmetic on data, done on the host where it is exact, so that exponents, indices and weights stay exact."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.intervals._program import FLOAT, Value

Constant = NDArray[Any]

# A larger broadcast is cheaper to leave to compiled code.
_LARGEST_BROADCAST = 4096


def _sum(first: Constant, second: Constant) -> Constant | None:
    total = first + second
    # Knuth's error term, which is safe here, unlike in XLA.
    share = total - first
    return total if ((first - (total - share)) + (second - share) == 0).all() else None


def _has_digits(array: Constant, digits: int) -> Constant:
    return np.asarray(np.ldexp(np.frexp(array)[0], digits) % 1 == 0)


def _product(first: Constant, second: Constant) -> Constant | None:
    product = first * second
    short = (_has_digits(first, 26) & _has_digits(second, 26)) | _has_digits(first, 1) | _has_digits(second, 1)
    in_range = (np.abs(product) > np.finfo(FLOAT).tiny) | (first == 0) | (second == 0)
    return product if (short & in_range & np.isfinite(product)).all() else None


def _quotient(first: Constant, second: Constant) -> Constant | None:
    product = _product(quotient := first / second, second)
    return quotient if product is not None and (product == first).all() else None


def _cast(array: Constant, new_dtype: Any) -> Constant | None:
    cast = array.astype(new_dtype)
    return cast if (cast == array).all() and (np.abs(array.astype(FLOAT)) < 2**53).all() else None


def _narrowed(array: Constant, exponent_bits: int, mantissa_bits: int) -> Constant | None:
    size, reach = np.abs(array), 2 ** (exponent_bits - 1)
    fits = _has_digits(array, mantissa_bits + 1) & (size >= 2.0 ** (2 - reach)) & (size / 2 < 2.0 ** (reach - 1))
    return array if (fits | (size == 0) | ~np.isfinite(size)).all() else None


def _broadcast(array: Constant, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any) -> Constant:
    return np.expand_dims(array, tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions))


def _slice(array: Constant, start_indices: Any, limit_indices: Any, strides: Any) -> Constant:
    return np.asarray(array[tuple(map(slice, start_indices, limit_indices, strides or [1] * array.ndim, strict=True))])


_REAL: dict[str, Callable[..., Any]] = {
    "add": _sum,
    "sub": lambda first, second: _sum(first, -second),
    "mul": _product,
    "div": _quotient,
    "square": lambda array: _product(array, array),
    "narrow": _narrowed,
}
_WHOLE: dict[str, Callable[..., Any]] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "not": np.invert}
_WHOLE |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_ANY: dict[str, Callable[..., Any]] = {
    **{"neg": np.negative, "abs": np.abs, "max": np.maximum, "min": np.minimum, "floor": np.floor, "ceil": np.ceil},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "is_finite": np.isfinite},
    "select_n": lambda which, *cases: np.choose(which.astype(np.intp), cases, mode="clip"),
    "convert_element_type": _cast,
    "broadcast_in_dim": _broadcast,
    "reshape": lambda array, new_sizes, dimensions, **_: array.transpose(dimensions or range(array.ndim)).reshape(
        new_sizes
    ),
    "squeeze": lambda array, dimensions: np.squeeze(array, dimensions),
    "transpose": lambda array, permutation: array.transpose(permutation),
    "rev": lambda array, dimensions: np.flip(array, dimensions),
    "slice": _slice,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
}


def fold(name: str, parameters: Mapping[str, Any], arrays: Sequence[Constant], result: Value) -> Constant | None:
    """A step's result, or None if it is left to the interval rules."""
    function = _ANY.get(name) or (_REAL if result.dtype == FLOAT else _WHOLE).get(name)
    if function is None or math.prod(result.shape) > max(sum(array.size for array in arrays), _LARGEST_BROADCAST):
        return None
    with np.errstate(all="ignore"):
        array = function(*arrays, **parameters)
    return None if array is None else np.array(np.broadcast_to(array, result.shape), result.dtype, order="C")
