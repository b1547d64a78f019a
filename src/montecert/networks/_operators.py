"""ONNX's operators in JAX.

Inputs are positional and attributes are keywords, so one function serves the opsets on both sides of an attribute's
becoming an input. No constant is rounded here: all arithmetic is left in the trace, where it is enclosed.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.networks._windows import MOST_PADDING, Array, Sizes, average_pool, convolution, max_pool

# TensorProto's codes.
FLOAT_TYPES = {1: np.float32, 10: np.float16, 11: np.float64}
_INTEGER_TYPES = (6, 7)


def _whole(values: Any) -> list[int]:
    if not isinstance(values, tuple | np.ndarray):
        raise ValueError("shapes, axes and indices must be constant integers")
    return [int(value) for value in np.ravel(values)]


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range")
    return axis % rank


def _broadcasting(operation: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def apply(left: Array, right: Array) -> Array:
        rank = max(left.ndim, right.ndim)
        return operation(*(lax.broadcast_to_rank(one, rank) for one in (left, right)))

    return apply


def _matrix_product(left: Array, right: Array) -> Array:
    if min(left.ndim, right.ndim) > 2:
        return _broadcasting(jnp.matmul)(left, right)
    return jnp.matmul(left, right)


def _gemm(
    left: Array,
    right: Array,
    bias: Array = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transa: int = 0,
    transb: int = 0,
) -> Array:
    if left.ndim != 2 or right.ndim != 2:
        raise ValueError(f"it takes two matrices, not arrays shaped {left.shape} and {right.shape}")
    product = lax.dot_general(left, right, (((0 if transa else 1,), (1 if transb else 0,)), ((), ())))
    product = product if alpha == 1 else alpha * product
    if bias is None:
        return product
    return product + jnp.broadcast_to(bias if beta == 1 else beta * bias, product.shape)


def _leaky_relu(data: Array, *, alpha: float = float(np.float32(0.01))) -> Array:
    positive = jnp.maximum(data, 0.0)
    return positive + alpha * (data - positive)


def _clip(data: Array, min: Array = None, max: Array = None) -> Array:
    data = data if min is None else jnp.maximum(data, jnp.reshape(min, ()))
    return data if max is None else jnp.minimum(data, jnp.reshape(max, ()))


def _batch_normalization(
    data: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = float(np.float32(1e-5)),
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    if training_mode or not spatial:
        raise ValueError("training_mode=1 and spatial=0 are not supported")
    shape = (1, data.shape[1], *[1] * (data.ndim - 2))
    return (data - mean.reshape(shape)) * (scale * lax.rsqrt(variance + epsilon)).reshape(shape) + bias.reshape(shape)


def _dropout(data: Array, ratio: Array = None, training_mode: Array = None, *, seed: int = 0) -> Array:
    if training_mode is not None and any(_whole(training_mode)):
        raise ValueError("training_mode=1 is not supported")
    return data


def _reduction(operation: Callable[..., Array]) -> Callable[..., Array]:
    def apply(data: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        chosen = () if axes is None else tuple(_whole(axes))
        if noop_with_empty_axes and not chosen:
            return data
        return operation(data, axis=chosen or None, keepdims=bool(keepdims))

    return apply


def _flatten(data: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == data.ndim else _axis(axis, data.ndim)
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


def _reshape(data: Array, shape: Any, *, allowzero: int = 0) -> Array:
    return data.reshape([size if size or allowzero else data.shape[at] for at, size in enumerate(_whole(shape))])


def _pad(data: Array, pads: Any, value: Array = None, axes: Any = None, *, mode: str = "constant") -> Array:
    chosen = range(data.ndim) if axes is None else [_axis(axis, data.ndim) for axis in _whole(axes)]
    amounts = _whole(pads)
    if len(amounts) != 2 * len(chosen) or mode not in ("constant", "reflect", "edge", "wrap"):
        raise ValueError(f"pads={amounts} with mode={mode!r} does not fit an input shaped {data.shape}")
    if max(map(abs, amounts), default=0) > MOST_PADDING:
        raise ValueError(f"pads={amounts} pass the limit of a million")
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        if min(before, after) < 0:
            data = lax.slice_in_dim(data, max(0, -before), data.shape[axis] + min(0, after), axis=axis)
        widths = [(max(0, before), max(0, after)) if at == axis else (0, 0) for at in range(data.ndim)]
        if max(before, after) <= 0:
            continue
        if mode == "constant":
            data = jnp.pad(data, widths, constant_values=0 if value is None else jnp.reshape(value, ()))
        elif max(before, after) > data.shape[axis] + 1000:
            raise ValueError(f"pads={amounts} exceed the input's size by more than the limit of 1000")
        else:
            data = jnp.pad(data, widths, mode)
    return data


def _slice(data: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    count = len(_whole(starts))
    chosen = range(count) if axes is None else [_axis(axis, data.ndim) for axis in _whole(axes)]
    strides = [1] * count if steps is None else _whole(steps)
    for axis, start, end, step in zip(chosen, _whole(starts), _whole(ends), strides, strict=True):
        size = data.shape[axis]
        # Unlike Python, ONNX clamps a start before the first element even when the step is negative.
        kept = range(size)[max(start, -size) : end : step]
        if step < 0:
            data, kept = lax.rev(data, (axis,)), range(size - 1 - kept.start, size - 1 - kept.stop, -step)
        data = lax.slice_in_dim(data, kept.start, max(kept.start, kept.stop), min(kept.step, size), axis)
    return data


def _gather(data: Array, indices: Any, *, axis: int = 0) -> Array:
    size = data.shape[_axis(axis, data.ndim)]
    if not all(-size <= index < size for index in _whole(indices)):
        raise ValueError(f"an index is out of range for an axis of size {size}")
    return jnp.take(data, indices % size, axis, mode="clip")


def _cast(data: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    if to in FLOAT_TYPES:
        return data.astype(np.float64)
    if to not in _INTEGER_TYPES or data.dtype.kind == "f":
        raise ValueError(f"a cast of these values to type {to} is not supported")
    return data


def _transpose(data: Array, *, perm: Sizes | None = None) -> Array:
    return jnp.transpose(data, perm)


OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": _broadcasting(lax.add),
    "AveragePool": average_pool,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "Conv": convolution,
    "Cos": lambda data: lax.cos(data),
    "Div": _broadcasting(lax.div),
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda data: jnp.mean(data, tuple(range(2, data.ndim)), keepdims=True),
    "Identity": lambda data: data,
    "LeakyRelu": _leaky_relu,
    "MatMul": _matrix_product,
    "MaxPool": max_pool,
    "Mul": _broadcasting(lax.mul),
    "Neg": lambda data: -data,
    "Pad": _pad,
    "ReduceMean": _reduction(jnp.mean),
    "ReduceSum": _reduction(jnp.sum),
    "Relu": lambda data: jnp.maximum(data, 0.0),
    "Reshape": _reshape,
    "Shape": lambda data, *, start=0, end=None: np.array(data.shape[start:end], np.int64),
    "Sigmoid": lambda data: lax.logistic(data),
    "Sin": lambda data: lax.sin(data),
    "Slice": _slice,
    "Squeeze": lambda data, axes=None: jnp.squeeze(data, None if axes is None else _whole(axes)),
    "Sub": _broadcasting(lax.sub),
    "Tanh": lambda data: lax.tanh(data),
    "Transpose": _transpose,
    "Unsqueeze": lambda data, axes: jnp.expand_dims(data, _whole(axes)),
}
