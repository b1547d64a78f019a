"""Recognise JAX's special functions, whose formulas use series, branches and bit tricks, and read them as exact.

A function's name only says which reference to trace from the installed JAX. The structure must then be the same.
"""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.scipy import special, stats

from montecert.intervals._patterns import Expression

_HAZARD = ("log_ndtr 1", "x")
_NORM = ("sqrt", ("add", ("square", "x"), ("square", "y")))
_PI = ("acos", -1)
_ROOT_OF_PI, _TAIL = ("sqrt", _PI), ("neg", ("mul", ("sqrt", 2), "x"))
_ERFCX = ("div", ("sqrt", ("div", 2, _PI)), ("log_ndtr 1", _TAIL))
_ERFCX_SLOPE = ("div", ("mul", 2, ("log_ndtr 2", _TAIL)), ("mul", _ROOT_OF_PI, ("square", ("log_ndtr 1", _TAIL))))
_LOG_NORMAL = ("mul", -0.5, ("add", ("square", "x"), ("log", ("mul", 2, _PI))))
_LOG_SHARE = ("log", ("neg", ("expm1", ("sub", ("log_ndtr 0", "y"), ("log_ndtr 0", "z")))))

# The name of a function inside JAX, a public one that calls it, and its results as expressions of x, y and z.
_REFERENCES: dict[str, tuple[Callable[..., Any], list[Expression]]] = {
    "log_ndtr": (special.log_ndtr, [("log_ndtr 0", "x")]),
    "_log_ndtr": (special.log_ndtr, [("log_ndtr 0", "x")]),
    "_log_ndtr_grad_and_shift": (jax.hessian(special.log_ndtr), [_HAZARD, ("add", "x", _HAZARD)]),
    # The budget of erfc covers the rounding of this constant.
    "_ndtr": (special.ndtr, [("mul", 0.5, ("erfc", ("mul", -math.sqrt(0.5), "x")))]),
    "_ndtri": (special.ndtri, [("mul", math.sqrt(2), ("erf_inv", ("sub", ("mul", 2, "x"), 1)))]),
    "exp_neg_sq": (jax.grad(special.erf), [("exp", ("neg", ("square", "x")))]),
    "exp_neg_half_sq": (jax.grad(special.ndtr), [("exp", ("mul", -0.5, ("square", "x")))]),
    "_logit": (special.logit, [("sub", ("log", "x"), ("log1p", ("neg", "x")))]),
    "gamma_real": (special.gamma, [("exp", ("lgamma", "x"))]),
    "_betaln": (special.betaln, [("sub", ("add", ("lgamma", "x"), ("lgamma", "y")), ("lgamma", ("add", "x", "y")))]),
    "hypot": (lambda *pair: jax.jvp(jax.numpy.hypot, pair, pair), [_NORM, ("div", "x", _NORM), ("div", "y", _NORM)]),
    "_erfcx": (special.erfcx, [_ERFCX]),
    "_erfcx_grad": (lambda x, y: jax.jvp(special.erfcx, (x,), (y,)), [_ERFCX_SLOPE]),
    "_std_pdf_or_logpdf": (
        lambda x, y, z, _: stats.truncnorm.logpdf(x, y, z),
        [("sub", _LOG_NORMAL, ("add", ("log_ndtr 0", "z"), _LOG_SHARE))],
    ),
}
if erfcinv := getattr(special, "erfcinv", None):  # JAX 0.10 has none.
    _REFERENCES["_erfcinv"] = erfcinv, [("erf_inv", ("sub", 1, "x"))]
    _REFERENCES["_erfcinv_grad"] = (
        lambda x, y: jax.jvp(erfcinv, (x,), (y,)),
        [("mul", ("mul", -0.5, _ROOT_OF_PI), ("exp", ("square", "y")))],
    )
_ARGUMENTS = {"_betaln": 2, "hypot": 2, "_erfcx_grad": 2, "_erfcinv_grad": 2, "_std_pdf_or_logpdf": 4}


def opened(closed: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr and its constants. JAX 0.10 wraps some jaxprs, and later versions none."""
    return getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])


def _changes_nothing(equation: Any) -> bool:
    """Whether it only spreads a scalar, or makes a weak type strong."""
    if equation.primitive.name == "convert_element_type":
        return bool(equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype)
    return equation.primitive.name == "broadcast_in_dim" and not equation.invars[0].aval.shape


def _digests(closed: Any, inputs: Sequence[object]) -> list[object]:
    """A digest of each result's formula, which is the same for arguments of any shape."""
    jaxpr, constants = opened(closed)
    known: dict[Any, object] = dict(zip(jaxpr.invars, inputs, strict=True))
    known.update((variable, id(one)) for variable, one in zip(jaxpr.constvars, constants, strict=True))

    def read(atom: Any) -> object:
        return repr(np.asarray(atom.val, atom.aval.dtype).tolist()) if hasattr(atom, "val") else known[atom]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in ("jit", "custom_jvp_call"):
            results = _digests(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)
        elif _changes_nothing(equation):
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
        for inner in jaxprs_in_params(equation.params):
            yield inner
            yield from _bodies(inner)


@lru_cache(maxsize=256)
def _reference(name: str, shapes: tuple[tuple[int, ...], ...], dtype: Any, wide: bool) -> dict[object, Expression]:
    """For each of a function's results, its digest and its meaning."""
    function, meanings = _REFERENCES[name]
    with jax.enable_x64(wide):
        traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))
    whole = (body for body in _bodies(traced) if _name(body) == name and len(body.outvars) == len(meanings))
    return next((dict(zip(_formula(body), meanings, strict=True)) for body in whole), {})


def recognised(body: Any) -> list[Expression] | None:
    """The results of a function, if it is one of JAX's special functions. JAX may have dropped some of them."""
    name, arguments = _name(body), [variable.aval for variable in opened(body)[0].invars]
    if name not in _REFERENCES or len(arguments) != _ARGUMENTS.get(name, 1):
        return None
    shapes, dtype = tuple(one.shape for one in arguments), arguments[0].dtype
    if dtype not in (np.float64, np.float32) or len({len(shape) for shape in shapes} - {0}) > 1:
        return None
    formula, scalars = _formula(body), ((),) * len(shapes)
    # Several arguments are broadcast together inside the function, so its formula depends on their shapes.
    likes = (shapes, scalars) if name in _ARGUMENTS else (scalars,)
    for like, wide in itertools.product(likes, (True,) if dtype == np.float64 else (True, False)):
        if (meanings := _reference(name, like, dtype, wide)).keys() >= set(formula):
            return [meanings[one] for one in formula]
    return None
