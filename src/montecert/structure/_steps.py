"""What can be found out about one step without symbols: its results on numbers, and the function that it calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from montecert.densities import Step, bind, fold, trace

# XLA would take a hundredth of a second to compile each of these.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "lgamma": lambda array, **_: special.gammaln(array),
    "transpose": lambda array, permutation, **_: array.transpose(permutation),
    "slice": lambda array, start_indices, limit_indices, strides, **_: array[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * array.ndim, strict=True))
    ],
    "reduce_sum": lambda array, axes, **_: array.sum(axes),
    "reduce_and": lambda array, axes, **_: np.bitwise_and.reduce(array, axes),
    "xor": lambda left, right, **_: left ^ right,
}


def evaluate(step: Step, arrays: Sequence[Any], dtype: Any = None, **changes: Any) -> list[Any]:
    """The step's results on plain arrays."""
    name, parameters, result = step.name, step.equation.params, step.outputs[0]
    dtype, shapes = dtype or result.dtype, [value.shape for value in (*step.inputs, result)]
    if name in _IN_NUMPY:
        return [np.asarray(_IN_NUMPY[name](*arrays, **parameters), dtype)]
    if len(step.outputs) == 1 and (folded := fold(name, parameters, arrays, shapes, dtype)) is not None:
        return [np.broadcast_to(folded, result.shape)]
    return [np.asarray(one) for one in bind(step, arrays, **changes)]


def is_call_of(step: Step, function: Callable[..., Any]) -> bool:
    """Whether a step holds the very code that the function has. Its name is only a hint."""
    code = step.equation.params["call_jaxpr"]
    if function.__name__ not in getattr(code, "jaxpr", code).debug_info.func_name:
        return False
    reference = trace(function, *(value.shape for value in step.inputs)).steps
    return len(reference) == 1 and str(reference[0].equation.params.get("call_jaxpr")) == str(code)
