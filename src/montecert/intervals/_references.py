"""Recognise JAX's special functions, whose formulas use series, branches and bit tricks, and read them as exact.

A function's name only says which reference to trace from the installed JAX. The structure must then be the same.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.scipy import special

from montecert.intervals._patterns import Expression

_HAZARD = ("log_ndtr 1", "x")
_NORM = ("sqrt", ("add", ("square", "x"), ("square", "y")))

# The name of a function inside JAX, a public one that calls it, and its results as expressions of x and y.
_REFERENCES: dict[str, tuple[Callable[..., Any], list[Expression]]] = {
    "log_ndtr": (special.log_ndtr, [("log_ndtr 0", "x")]),
    "_log_ndtr": (special.log_ndtr, [("log_ndtr 0", "x")]),
    "_log_ndtr_grad_and_shift": (jax.grad(special.log_ndtr), [_HAZARD, ("add", "x", _HAZARD)]),
    # The budget of erfc covers the rounding of this constant.
    "_ndtr": (special.ndtr, [("mul", 0.5, ("erfc", ("mul", -math.sqrt(0.5), "x")))]),
    "_ndtri": (special.ndtri, [("mul", math.sqrt(2), ("erf_inv", ("sub", ("mul", 2, "x"), 1)))]),
    "exp_neg_sq": (jax.grad(special.erf), [("exp", ("neg", ("square", "x")))]),
    "exp_neg_half_sq": (jax.grad(special.ndtr), [("exp", ("mul", -0.5, ("square", "x")))]),
    "_logit": (special.logit, [("sub", ("log", "x"), ("log1p", ("neg", "x")))]),
    "hypot": (lambda x: jax.numpy.hypot(x, x), [_NORM, ("div", "x", _NORM), ("div", "y", _NORM)]),
}


def opened(closed: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr and its constants. JAX 0.10 wraps some jaxprs, and later versions none."""
    return getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])


def _digests(closed: Any, inputs: Sequence[object]) -> list[object]:
    """A digest of each result's formula, which is the same for arguments of any shape."""
    jaxpr, constants = opened(closed)
    known: dict[Any, object] = dict(zip(jaxpr.invars, inputs, strict=True))
    known.update((variable, id(one)) for variable, one in zip(jaxpr.constvars, constants, strict=True))

    def read(atom: Any) -> object:
        return np.asarray(atom.val, atom.aval.dtype).tolist() if hasattr(atom, "val") else known[atom]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in ("jit", "custom_jvp_call"):
            results = _digests(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)
        elif name == "broadcast_in_dim" and not equation.invars[0].aval.shape:
            results = operands
        else:
            formula = hashlib.sha256(repr((name, sorted(equation.params.items()), operands)).encode()).digest()
            results = [(formula, at) for at in range(len(equation.outvars))]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _formula(closed: Any) -> list[object]:
    return _digests(closed, [f"argument {at}" for at in range(len(opened(closed)[0].invars))])


def _name(closed: Any) -> str:
    return str(opened(closed)[0].debug_info.func_name)


def _bodies(closed: Any) -> Iterator[Any]:
    for equation in opened(closed)[0].eqns:
        if equation.primitive.name == "custom_jvp_call":
            yield equation.params["call_jaxpr"]
        for inner in jaxprs_in_params(equation.params):
            yield from _bodies(inner)


@cache
def _reference(name: str, dtype: Any, wide: bool) -> list[object] | None:
    with jax.enable_x64(wide):
        traced = jax.make_jaxpr(_REFERENCES[name][0])(jax.ShapeDtypeStruct((), dtype))
    return next((_formula(body) for body in _bodies(traced) if _name(body) == name), None)


def recognised(body: Any) -> list[Expression] | None:
    """The results of a function that has its own derivative rule, if it is one of JAX's special functions."""
    if (name := _name(body)) not in _REFERENCES or not (arguments := opened(body)[0].invars):
        return None
    dtype, formula = arguments[0].aval.dtype, _formula(body)
    modes = {np.dtype(np.float64): [True], np.dtype(np.float32): [True, False]}.get(dtype, [])
    return _REFERENCES[name][1] if any(formula == _reference(name, dtype, wide) for wide in modes) else None
