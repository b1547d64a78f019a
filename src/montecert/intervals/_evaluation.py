"""Run a program on plain arrays, with derivatives whose formulas have tight bounds."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from montecert.intervals._interval import Array
from montecert.intervals._program import Block, Program, Step, Value, listed
from montecert.intervals._softplus import Axes, logsumexp_kernel, softplus_kernel
from montecert.intervals._special import log_ndtr_kernel

# The forms that stay whole under JAX's transforms, so that a later trace finds them again.
OWN_PRIMITIVES: dict[str, Any] = {}


def _define(name: str, kernel: Callable[..., Array], tangent: Callable[..., Array]) -> Callable[..., Array]:
    OWN_PRIMITIVES[name] = primitive = Primitive(name)

    def shaped(operand: Any, axes: Axes = (), **_: Any) -> Any:
        kept = [length for axis, length in enumerate(operand.shape) if name != "logsumexp" or axis not in axes]
        return jax.core.ShapedArray(tuple(kept), operand.dtype)

    def batched(operands: Sequence[Array], places: Sequence[int], **parameters: Any) -> tuple[Array, int]:
        if "axes" in parameters:
            parameters["axes"] = tuple(axis + 1 for axis in parameters["axes"])
        return primitive.bind(jnp.moveaxis(operands[0], places[0], 0), **parameters), 0

    primitive.def_impl(kernel)
    primitive.def_abstract_eval(shaped)
    mlir.register_lowering(primitive, mlir.lower_fun(kernel, multiple_results=False))
    ad.defjvp(primitive, tangent)
    batching.primitive_batchers[primitive] = batched
    return lambda array, **parameters: primitive.bind(array, **parameters)


def _with_slope(function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Callable[[Array], Array]:
    wrapped = jax.custom_jvp(lambda array: function(array))
    wrapped.defjvps(lambda tangent, _, array: tangent * slope(array))
    return lambda array: wrapped(array)


def _softplus_tangent(tangent: Array, x: Array, order: int) -> Array:
    if order == 3:
        return tangent * (_softplus(x, order=2) * (1 - 6 * _softplus(x, order=2)))
    return tangent * (_softplus(x, order=3) if order else _logistic(x))


def _log_ndtr_tangent(tangent: Array, x: Array, order: int) -> Array:
    if order < 2:
        return tangent * _log_ndtr(x, order=order + 1)
    ratio, slope = _log_ndtr(x, order=1), _log_ndtr(x, order=2)
    return tangent * -(slope * (x + 2 * ratio) + ratio)


def _sum_of_others(array: Array, axes: Axes) -> Array:
    """For each entry, the sum without it. Subtracting it from the total would count its width twice."""
    rows = lax.collapse(moved := jnp.moveaxis(array, axes, range(len(axes))), 0, len(axes))
    blank = jnp.zeros_like(rows[:1])
    before = jnp.concatenate([blank, lax.cumsum(rows[:-1])])
    after = jnp.concatenate([lax.cumsum(rows[1:], reverse=True), blank])
    return jnp.moveaxis((before + after).reshape(moved.shape), range(len(axes)), axes)


def _softmax_tangent(tangent: Array, x: Array, axes: Axes) -> Array:
    shares = _softmax(x, axes=axes)
    return tangent * (shares * (1 - shares)) - shares * _sum_of_others(tangent * shares, axes)


def _log_softmax_tangent(tangent: Array, x: Array, axes: Axes) -> Array:
    shares = _softmax(x, axes=axes)
    return tangent * (1 - shares) - _sum_of_others(tangent * shares, axes)


def _logsumexp_tangent(tangent: Array, x: Array, axes: Axes) -> Array:
    return jnp.sum(tangent * _softmax(x, axes=axes), axes)


def _gaussian(x: Array) -> Array:
    return 2 / math.sqrt(math.pi) * jnp.exp(-lax.square(x))


def _bessel_slope(x: Array) -> Array:
    return lax.bessel_i0e(x) - _FUNCTIONS["bessel_i1e"](x) * (lax.sign(x) + 1 / x)


def _is_extreme(x: Array, axes: Axes, largest: bool) -> Array:
    return x == (jnp.max if largest else jnp.min)(x, axes, keepdims=True)


_softplus = _define("softplus", softplus_kernel, _softplus_tangent)
_log_ndtr = _define("log_ndtr", log_ndtr_kernel, _log_ndtr_tangent)
_logsumexp = _define("logsumexp", logsumexp_kernel, _logsumexp_tangent)
_softmax = _define("softmax", lambda x, axes: jax.nn.softmax(x, axes), _softmax_tangent)
_log_softmax = _define("log_softmax", lambda x, axes: jax.nn.log_softmax(x, axes), _log_softmax_tangent)
_logistic = _with_slope(lax.logistic, partial(_softplus, order=2))

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "softplus": _softplus,
    "log_ndtr": _log_ndtr,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logaddexp": lambda *pair: _logsumexp(jnp.stack(jnp.broadcast_arrays(*pair)), axes=(0,)),
    "logistic": _logistic,
    "tanh": _with_slope(lax.tanh, lambda x: 4 * _softplus(2 * x, order=2)),
    "erf": _with_slope(lax.erf, _gaussian),
    "erfc": _with_slope(lax.erfc, lambda x: -_gaussian(x)),
    "erf_inv": _with_slope(lax.erf_inv, lambda x: 1 / _gaussian(_FUNCTIONS["erf_inv"](x))),
    "asinh": _with_slope(lax.asinh, lambda x: lax.rsqrt(1 + lax.square(x))),
    # JAX's own rule gives a constant near zero.
    "bessel_i1e": _with_slope(lax.bessel_i1e, _bessel_slope),
    "parabola": _with_slope(lambda x: x * (1 - x), lambda x: 1 - 2 * x),
    "digamma_derivative": lambda x, order: lax.polygamma(float(order), x),
    "narrow": lambda x, **_: x,
    "given": lambda x, limit, above: x,
    "is_nan": lambda x: x != x,
    "is_infinity": lambda x, sign: x == sign * math.inf,
    "signbit": jnp.signbit,
    "is_extreme": _is_extreme,
}


def _control(step: Step, run: Callable[..., list[Array]], operands: list[Array]) -> Any:
    if step.name == "cond":
        return lax.switch(operands[0], [partial(run, block, []) for block in step.blocks])
    if step.name == "while":
        return lax.while_loop(lambda state: run(step.blocks[0], state)[0], partial(run, step.blocks[1]), operands)
    carried, length, reverse = (step.parameters[key] for key in ("carried", "length", "reverse"))

    def turn(state: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        results = run(step.blocks[0], [*state, *row])
        return results[:carried], results[carried:]

    last, stacked = lax.scan(turn, operands[:carried], operands[carried:], length, reverse)
    return [*last, *stacked]


def _run(outer: dict[Value, Array], block: Block, inputs: Sequence[Array]) -> list[Array]:
    known = {**outer, **dict(zip(block.inputs, inputs, strict=True))}

    def read(value: Value) -> Array:
        return known[value] if value.literal is None else jnp.full(value.shape, value.literal, value.dtype)

    for step in block.steps:
        operands = list(map(read, step.inputs))
        if step.blocks:
            results = _control(step, partial(_run, known), operands)
        elif step.name in _FUNCTIONS:
            results = _FUNCTIONS[step.name](*operands, **step.parameters)
        else:
            results = step.bind(*operands)
        # Only a cast of random bits can give a real array that is narrower than the program says.
        typed = (
            one if one.dtype == out.dtype else one.astype(out.dtype)
            for one, out in zip(listed(results), step.outputs, strict=True)
        )
        known.update(zip(step.outputs, typed, strict=True))
    return list(map(read, block.outputs))


def evaluate(program: Program, data: Sequence[Array], inputs: Sequence[Array], witnesses: bool = False) -> list[Array]:
    """The program's outputs in float64, followed by its witnesses if they are asked for."""
    constants = {value: jnp.asarray(array, value.dtype) for value, array in zip(program.constants, data, strict=True)}
    outputs = program.outputs + (program.witnesses if witnesses else ())
    arrays = [jnp.asarray(array, value.dtype) for value, array in zip(program.inputs, inputs, strict=True)]
    return _run(constants, Block(program.inputs, program.steps, outputs), arrays)
