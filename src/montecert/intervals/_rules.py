"""The rule for each step's name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from montecert.intervals import (
    _arithmetic,
    _casts,
    _control,
    _elementary,
    _logic,
    _movement,
    _periodic,
    _products,
    _reductions,
    _softplus,
    _special,
)

_ELEMENTARY = "exp exp2 expm1 log log2 log1p tanh logistic sqrt rsqrt cbrt sinh cosh asinh acosh atanh asin acos atan"

# JAX's elementwise primitives. Each rule takes the operands and the step's parameters.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": _arithmetic.add,
    "sub": _arithmetic.subtract,
    "mul": _arithmetic.multiply,
    "div": _arithmetic.divide,
    "rem": _arithmetic.remainder,
    "neg": _arithmetic.negate,
    "abs": _arithmetic.absolute,
    "max": _arithmetic.maximum,
    "min": _arithmetic.minimum,
    "square": _arithmetic.square,
    "integer_pow": _arithmetic.integer_power,
    "pow": _elementary.power,
    "atan2": _elementary.atan2,
    **{name: partial(_arithmetic.staircase, getattr(jnp, name)) for name in ("floor", "ceil", "sign")},
    "round": lambda value, **method: _arithmetic.staircase(partial(lax.round, **method), value),
    **{name: getattr(_elementary, name) for name in _ELEMENTARY.split()},
    **{name: getattr(_periodic, name) for name in ("sin", "cos", "tan")},
    **{name: getattr(_special, name) for name in ("erf", "erfc", "erf_inv", "bessel_i0e", "bessel_i1e")},
    **{name: getattr(_special, name) for name in ("lgamma", "digamma")},
    "lt": _logic.less,
    "le": _logic.at_most,
    "gt": lambda first, second: _logic.less(second, first),
    "ge": lambda first, second: _logic.at_most(second, first),
    "eq": _logic.equal,
    "ne": lambda first, second: _logic.invert(_logic.equal(first, second)),
    "not": _logic.invert,
    "is_finite": _logic.is_finite,
    "select_n": _logic.select,
}

# Elementwise forms that only the rewrites make.
ELEMENTWISE_FORMS: dict[str, Callable[..., Any]] = {
    "softplus": _softplus.softplus,
    "logaddexp": _softplus.logaddexp,
    "log_ndtr": _special.log_ndtr,
    "digamma_derivative": _special.polygamma,
    "parabola": _arithmetic.parabola,
    "narrow": _casts.narrow,
    "given": _logic.given,
    "is_nan": _logic.is_nan,
    "is_infinity": _logic.is_infinity,
    "signbit": _logic.signbit,
}
FORMS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE_FORMS,
    "logsumexp": _softplus.logsumexp,
    "softmax": _softplus.softmax,
    "log_softmax": _softplus.log_softmax,
    "is_extreme": _logic.is_extreme,
}

PLAIN = ELEMENTWISE | FORMS
PLAIN["argmax"] = partial(_logic.place_of_extreme, largest=True)
PLAIN["argmin"] = partial(_logic.place_of_extreme, largest=False)

# Each of these takes the step and its operands.
STRUCTURED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_movement.MOVES, lambda step, *operands: _movement.moved(step.bind, operands)),
    **dict.fromkeys(["dot_general", "conv_general_dilated"], _products.bilinear),
    **dict.fromkeys(["reduce_sum", "cumsum", "reduce_window_sum"], _reductions.total),
    **dict.fromkeys(["reduce_max", "reduce_min", "reduce_and", "reduce_or"], _reductions.extreme),
    **dict.fromkeys(["reduce_window_max", "reduce_window_min"], _reductions.pool),
    "sort": _reductions.sort,
}

# Which operands are indices, and a rule that takes the step and its operands with those as plain arrays.
INDEXED: dict[str, tuple[slice, Callable[..., Any]]] = {
    "gather": (slice(1, 2), _movement.gather),
    "scatter": (slice(1, 2), _movement.indexed),
    "scatter-add": (slice(1, 2), _reductions.scatter_add),
    "scatter-max": (slice(1, 2), _reductions.scatter_extreme),
    "scatter-min": (slice(1, 2), _reductions.scatter_extreme),
    "dynamic_slice": (slice(1, None), _movement.indexed),
    "dynamic_update_slice": (slice(2, None), _movement.indexed),
}

CONTROL: dict[str, Callable[..., Any]] = {"cond": _control.cond, "scan": _control.scan, "while": _control.while_loop}

# Integers that vary take the rules for real numbers in these, and their own ends in those that keep order.
ARITHMETIC = {"add", "sub", "mul", "neg", "abs", "sign", "square", "integer_pow", "reduce_sum", "cumsum", "dot_general"}
ORDERED = {"max", "min", "lt", "le", "gt", "ge", "eq", "ne", "not", "select_n", "reduce_max", "reduce_min", "sort"}
ORDERED |= {"given", "argmax", "argmin", "gather", "scatter", "dynamic_slice", "dynamic_update_slice", *_movement.MOVES}
BITWISE = {"and", "or", "xor", "div", "rem", "shift_left", "shift_right_arithmetic", "shift_right_logical"}
LOGICAL: dict[str, Callable[..., Any]] = {
    "and": _arithmetic.minimum,
    "or": _arithmetic.maximum,
    "xor": ELEMENTWISE["ne"],
}

KNOWN = {*PLAIN, *STRUCTURED, *INDEXED, *CONTROL, *BITWISE, "convert_element_type"}
