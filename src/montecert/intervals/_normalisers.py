"""Recognise logsumexp, softmax and their kin, which subtract a maximum and divide by a sum along some axes."""

import math
from typing import NamedTuple

from montecert.intervals._builder import Builder
from montecert.intervals._patterns import matches
from montecert.intervals._program import FLOAT, Step, Value

Axes = tuple[int, ...]


class _Reduction(NamedTuple):
    """A reduction of `operand` along `axes`, whose axes longer than 1 have since moved to `places`."""

    operand: Value
    axes: Axes
    places: Axes

    def lines_up(self, operand: Value, result: Value) -> bool:
        """Whether, in an elementwise step, each entry of the operand meets its own reduction."""
        kept = tuple(axis for axis in _long_axes(operand) if axis not in self.axes)
        return self.operand is operand and self.places == kept and result.shape == operand.shape


def _long_axes(value: Value) -> Axes:
    return tuple(axis for axis, length in enumerate(value.shape) if length != 1)


def _reduction(builder: Builder, value: Value, name: str, guarded: bool = False) -> _Reduction | None:
    """The named reduction behind a value, seen through broadcasts and perhaps logsumexp's guard on its shift."""
    if (step := builder.makers.get(value)) is None or value.dtype != FLOAT:
        return None
    if step.name == name:
        return _Reduction(step.inputs[0], tuple(sorted(step.parameters["axes"])), _long_axes(value))
    if guarded:
        for found in matches(builder, ("select_n", ("is_finite", "x"), 0, "x"), value, {}):
            return _reduction(builder, found["x"], name)
    if step.name == "broadcast_in_dim":
        moves = dict(enumerate(step.parameters["broadcast_dimensions"]))
    elif step.name in ("reshape", "squeeze") and (step.name == "squeeze" or step.parameters["dimensions"] is None):
        before, after = ([one.shape[axis] for axis in _long_axes(one)] for one in (step.inputs[0], value))
        if before != after:
            return None
        moves = dict(zip(_long_axes(step.inputs[0]), _long_axes(value), strict=True))
    else:
        return None
    inner = _reduction(builder, step.inputs[0], name, guarded)
    return inner and inner._replace(places=tuple(moves[axis] for axis in inner.places))


def _operand(builder: Builder, value: Value, name: str) -> Value | None:
    step = builder.makers.get(value)
    return step.inputs[0] if step and step.name == name else None


def _total(builder: Builder, value: Value) -> _Reduction | None:
    """A sum of exponentials."""
    total = _reduction(builder, value, "reduce_sum")
    return total if total and _operand(builder, total.operand, "exp") and math.prod(total.operand.shape) else None


def _unshifted(builder: Builder, value: Value, axes: Axes) -> Value:
    """x, if the value is x less its maximum along the axes."""
    for found in matches(builder, ("sub", "x", "shift"), value, {}):
        peak = _reduction(builder, found["shift"], "reduce_max", guarded=True)
        if peak and peak.axes == axes and peak.lines_up(found["x"], value):
            return found["x"]
    return value


def _logsumexp(builder: Builder, value: Value, axes: Axes, result: Value) -> Value | None:
    shape = tuple(length for axis, length in enumerate(value.shape) if axis not in axes)
    if math.prod(shape) != math.prod(result.shape):
        return None
    return builder.reshape(builder.make("logsumexp", value, like=Value(shape, FLOAT), axes=axes), result.shape)


def logsumexp(builder: Builder, step: Step) -> Value | None:
    """log(sum(exp(x)))."""
    total = _total(builder, step.inputs[0])
    return total and _logsumexp(builder, builder.makers[total.operand].inputs[0], total.axes, step.outputs[0])


def unshifted_logsumexp(builder: Builder, step: Step) -> Value | None:
    """logsumexp(x - max(x)) + max(x)."""
    for first, second in (step.inputs, step.inputs[::-1]):
        shifted, peak = _reduction(builder, first, "logsumexp"), None
        if shifted and (peak := _reduction(builder, second, "reduce_max", guarded=True)) and peak[1:] == shifted[1:]:
            whole = _unshifted(builder, shifted.operand, peak.axes)
            if whole is peak.operand and whole is not shifted.operand:
                return _logsumexp(builder, whole, peak.axes, step.outputs[0])
    return None


def _softmax(builder: Builder, terms: Value, total: _Reduction | None, result: Value) -> Value | None:
    if not total or not total.lines_up(terms, result):
        return None
    return builder.make("softmax", _unshifted(builder, builder.makers[terms].inputs[0], total.axes), axes=total.axes)


def softmax(builder: Builder, step: Step) -> Value | None:
    """exp(x) / sum(exp(x))."""
    return _softmax(builder, step.inputs[0], _total(builder, step.inputs[1]), step.outputs[0])


def scaled_softmax(builder: Builder, step: Step) -> Value | None:
    """exp(x) * broadcast(g / sum(exp(x))), which is the gradient of logsumexp."""
    for found in matches(builder, ("mul", "terms", ("broadcast_in_dim", ("div", "g", "total"))), step.outputs[0], {}):
        spread = builder.makers[step.inputs[step.inputs[0] is found["terms"]]]
        if _total(builder, found["total"]):
            shape, result = spread.inputs[0].shape, spread.outputs[0]
            scale, total = (
                builder.make(spread.name, builder.broadcast(found[name], shape), like=result, **spread.parameters)
                for name in ("g", "total")
            )
            if shares := _softmax(builder, found["terms"], _total(builder, total), step.outputs[0]):
                return builder.make("mul", scale, shares)
    return None


def log_softmax(builder: Builder, step: Step) -> Value | None:
    """x - logsumexp(x)."""
    value, total = step.inputs[0], _reduction(builder, step.inputs[1], "logsumexp")
    if not total or not total.lines_up(value, step.outputs[0]):
        return None
    return builder.make("log_softmax", _unshifted(builder, value, total.axes), axes=total.axes)


def positive_total(builder: Builder, step: Step) -> Value | None:
    """The absolute value of a sum of exponentials, and the test of its sign."""
    if not _total(builder, total := step.inputs[0]):
        return None
    if step.name == "abs":
        return total
    return builder.make("not", builder.make("is_nan", total)) if step.inputs[1].literal == 0 else None


def is_leftover(builder: Builder, value: Value) -> bool:
    """Whether an unused value is the sign that logsumexp drops, or the count of ties that its gradient drops."""
    operand = _operand(builder, value, "sign")
    return bool((operand and _total(builder, operand)) or _operand(builder, value, "given"))


def is_extreme(builder: Builder, step: Step) -> Value | None:
    """x == max(x) or x == min(x)."""
    for value, other in (step.inputs, step.inputs[::-1]):
        for name in ("reduce_max", "reduce_min"):
            peak = _reduction(builder, other, name)
            if peak and peak.lines_up(value, step.outputs[0]):
                return builder.make("is_extreme", value, axes=peak.axes, largest=name == "reduce_max")
    return None


def count_of_extremes(builder: Builder, step: Step) -> Value | None:
    """The number of entries that equal the maximum, which is at least 1."""
    for found in matches(builder, ("convert_element_type", "marks"), step.inputs[0], {}):
        marks, result = builder.makers.get(found["marks"]), step.outputs[0]
        if marks and marks.name == "is_extreme" and set(marks.parameters["axes"]) <= set(step.parameters["axes"]):
            return builder.make("given", result, builder.literal(1, (), result.dtype), above=True)
    return None
