"""ONNX's operators with a sliding window: convolution and pooling."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jax import lax

Array = Any
Sizes = Sequence[int]

MOST_PADDING = 10**6


class _Axis(NamedTuple):
    """How a window slides along one axis. `beyond` is what `ceil_mode` adds after the padding."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    beyond: int

    def cells(self, *, padding: bool) -> Any:
        """How many cells of the input, and of its `padding` if asked, each window covers."""
        reach = (self.kernel - 1) * self.dilation
        starts = np.arange(-self.before, self.size + self.after + self.beyond - reach, self.stride)
        first, last = (-self.before, self.size + self.after - 1) if padding else (0, self.size - 1)
        skipped = np.maximum(0, -((starts - first) // self.dilation))
        return np.minimum(self.kernel - 1, (last - starts) // self.dilation) - skipped + 1


def _axes(
    data: Array, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str, ceil_mode: int = 0
) -> list[_Axis]:
    rank = data.ndim - 2
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * (2 * rank)
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"kernel_shape, strides, dilations and pads do not fit an input shaped {data.shape}")
    if min(*kernel, *strides, *dilations) < 1 or not 0 <= min(pads) <= max(pads) <= MOST_PADDING:
        raise ValueError("kernel_shape, strides and dilations must be positive, and pads between 0 and a million")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or (auto_pad != "NOTSET" and any(pads)):
        raise ValueError(f"auto_pad={auto_pad!r} is unknown, or comes with pads")
    axes = []
    for at, (size, stride) in enumerate(zip(data.shape[2:], strides, strict=True)):
        span, before, after = (kernel[at] - 1) * dilations[at] + 1, pads[at], pads[rank + at]
        if auto_pad.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + span - size)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        room = size + before + after - span
        beyond = -room % stride if ceil_mode else 0
        # A last window that would start past the input is dropped.
        if ceil_mode and room + beyond >= size + before:
            beyond -= stride
        if room + beyond < 0:
            raise ValueError(f"the window is larger than the input, which is shaped {data.shape}")
        axes.append(_Axis(size, kernel[at], stride, dilations[at], before, after, beyond))
    return axes


def convolution(
    data: Array,
    weight: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    """Conv."""
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape={kernel_shape} does not fit weights shaped {weight.shape}")
    axes = _axes(data, weight.shape[2:], strides, dilations, pads, auto_pad)
    result = lax.conv_general_dilated(
        data,
        weight,
        [axis.stride for axis in axes],
        [(axis.before, axis.after) for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        feature_group_count=group,
    )
    return result if bias is None else result + bias.reshape(1, len(weight), *[1] * len(axes))


def _pool(data: Array, axes: list[_Axis], neutral: float, operation: Any) -> Array:
    if any(axis.cells(padding=False).min() < 1 for axis in axes):
        raise ValueError("its pads leave a window with no cell of the input")
    return lax.reduce_window(
        data,
        neutral,
        operation,
        (1, 1, *(axis.kernel for axis in axes)),
        (1, 1, *(axis.stride for axis in axes)),
        ((0, 0), (0, 0), *((axis.before, max(0, axis.after + axis.beyond)) for axis in axes)),
        window_dilation=(1, 1, *(axis.dilation for axis in axes)),
    )


def max_pool(
    data: Array,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Array:
    """MaxPool. `storage_order` affects only its second output, which is refused."""
    return _pool(data, _axes(data, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode), -np.inf, lax.max)


def average_pool(
    data: Array,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    """AveragePool."""
    axes = _axes(data, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    sums = _pool(data, axes, 0.0, lax.add)
    counts = reduce(np.multiply.outer, [axis.cells(padding=bool(count_include_pad)) for axis in axes])
    return sums / counts.astype(np.float64)[None, None]
