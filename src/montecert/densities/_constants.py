"""Arithmetic on data alone, done once in NumPy, since every step left to XLA takes time to compile."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Constant = NDArray[Any]

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "add", "exp", "floor", "log", "log1p", "sqrt", "square")},
    **{"sub": np.subtract, "mul": np.multiply, "neg": np.negative, "max": np.maximum, "min": np.minimum},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "is_finite": np.isfinite},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    "select_n": lambda which, *cases: np.choose(which.astype(np.intp), cases),
}


def _was_float32(wide: Constant, largest: float) -> bool:
    """JAX widens some float32 arrays on sight. Their values fit float32, and fill it or are too large to be exact."""
    narrow = wide.astype(np.float32)
    return bool(np.array_equal(wide, narrow) and (largest >= 2**24 or (narrow.view(np.uint32) % 4).any()))


def possible_rounding(array: Any) -> Constant | None:
    """The most that each entry may have lost to float32 or less, or None if the array shows no sign of that."""
    if "float" not in str(array.dtype):
        return None
    wide, narrow = np.asarray(array, np.float64), array.dtype.itemsize < 8
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    if not narrow and not (wide.size > 1 and largest >= 2**16 and _was_float32(wide, largest)):
        return None
    precision = 2.0**-23 if array.dtype.itemsize >= 4 else 2.0**-7
    # Whole numbers that the format can tell apart were most likely exact.
    if largest * precision < 1 and np.array_equal(wide, np.round(wide)):
        return None
    return np.where(np.isfinite(wide), np.abs(wide) * precision, 0)


def perturbed(arrays: Sequence[Any], generator: np.random.Generator) -> list[Any]:
    """The arrays, each entry moved up or down by the most that it may have lost."""
    return [
        array
        if loss is None
        else (np.asarray(array) + loss * generator.choice([-1, 1], loss.shape)).astype(array.dtype)
        for array, loss in zip(arrays, map(possible_rounding, arrays), strict=True)
    ]


@np.errstate(all="ignore")
def fold(
    name: str, parameters: Mapping[str, Any], arrays: Sequence[Constant], shapes: Sequence[tuple[int, ...]], dtype: Any
) -> Constant | None:
    """A primitive's result, or None if it is left to XLA. `shapes` are those of the inputs and then the result.

    Arrays keep a length of 1 along the axes that they are broadcast over.
    """
    if not isinstance(dtype, np.dtype) or any(possible_rounding(array) is not None for array in arrays):
        return None
    shape, floating = shapes[-1], dtype.kind == "f"
    if name in _ELEMENTWISE:
        result = _ELEMENTWISE[name](*arrays)
    elif name == "div" and floating:
        result = arrays[0] / arrays[1]
    elif name == "integer_pow" and floating:
        result = arrays[0] ** parameters["y"]
    elif name == "convert_element_type":
        result = arrays[0]
    elif name == "broadcast_in_dim":
        kept = parameters["broadcast_dimensions"]
        result = np.expand_dims(arrays[0].transpose(np.argsort(kept)), tuple(set(range(len(shape))) - set(kept)))
    elif name == "iota":
        result = np.indices(shape, sparse=True)[parameters["dimension"]]
    elif name in ("squeeze", "reshape") and (name == "squeeze" or parameters["dimensions"] is None):
        result = np.broadcast_to(arrays[0], shapes[0]).reshape(shape)
    elif name == "concatenate":
        result = np.concatenate(list(map(np.broadcast_to, arrays, shapes, strict=False)), parameters["dimension"])
    else:
        return None
    return np.array(result, dtype)
