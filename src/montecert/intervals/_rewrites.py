"""Identities of real arithmetic that give tighter bounds, or smooth ones, and are matched on structure alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from montecert.intervals import _normalisers
from montecert.intervals._builder import Builder
from montecert.intervals._patterns import Expression, Found, all_match, build, label, matches
from montecert.intervals._program import FLOAT, Step, Value
from montecert.intervals._special import HIGHEST_POLYGAMMA

Rewrite = Callable[[Builder, Step], Value | None]

_SOFTPLUS, _MIRRORED = ("softplus 0", "x"), ("softplus 0", ("neg", "x"))
_BUMP = ("softplus 0", ("neg", ("abs", "x")))
_TANH, _TANH_SLOPE = ("tanh", "x"), ("mul", 4, ("softplus 2", ("mul", 2, "x")))
_GAP, _HAZARD = ("sub", "a", "b"), ("log_ndtr 1", "x")
_SCALED = ("mul", "g", ("sub", 1, _TANH))
_DEFINED, _SHARE = ("not", ("is_nan", "x")), ("div", "g", "x")


def _capped(value: Expression) -> Expression:
    return ("select_n", ("is_infinity 1", value), value, 0)


def _tests_against_infinity() -> Iterator[tuple[Expression, Expression]]:
    """An unbounded interval would leave these undecided, though a real number is never infinite."""
    for sign, short, long in ((1, "l", "g"), (-1, "g", "l")):
        infinity, reached = sign * math.inf, (f"is_infinity {sign}", "x")
        yield ("eq", "x", infinity), reached
        yield ("ne", "x", infinity), ("not", reached)
        for inward, outward, operands in ((short, long, ("x", infinity)), (long, short, (infinity, "x"))):
            yield (f"{inward}t", *operands), ("not", reached)
            yield (f"{inward}e", *operands), ("not", ("is_nan", "x"))
            yield (f"{outward}e", *operands), reached


_IDENTITIES: list[tuple[Expression, Expression]] = [
    (("add", "x", 0), "x"),
    (("sub", "x", 0), "x"),
    (("sub", 0, "x"), ("neg", "x")),
    (("sub", "x", "x"), ("mul", "x", 0)),
    (("mul", "x", 1), "x"),
    (("mul", "x", -1), ("neg", "x")),
    (("div", "x", 1), "x"),
    (("neg", ("neg", "x")), "x"),
    (("abs", ("neg", "x")), ("abs", "x")),
    (("max", "x", -math.inf), "x"),
    (("min", "x", math.inf), "x"),
    (("log", ("exp", "x")), "x"),
    # Squares.
    (("mul", "x", "x"), ("square", "x")),
    (("integer_pow 2", "x"), ("square", "x")),
    (("integer_pow 1", "x"), "x"),
    (("square", ("abs", "x")), ("square", "x")),
    (("mul", ("neg", "x"), "x"), ("neg", ("square", "x"))),
    (("mul", ("square", "x"), "x"), ("integer_pow 3", "x")),
    (("mul", ("integer_pow 3", "x"), "x"), ("integer_pow 4", "x")),
    (("mul", ("mul", "c", "x"), "x"), ("mul", "c", ("square", "x"))),
    (("mul", "x", ("sub", 1, "x")), ("parabola", "x")),
    (("pow", "x", 0.5), ("sqrt", "x")),
    # Softplus, as JAX, NumPyro and people write it.
    (("log1p", ("exp", "x")), _SOFTPLUS),
    (("log", ("add", 1, ("exp", "x"))), _SOFTPLUS),
    (("add", ("max", "x", 0), _BUMP), _SOFTPLUS),
    (("add", ("max", ("neg", "x"), 0), _BUMP), _MIRRORED),
    (("sub", ("min", "x", 0), _BUMP), ("neg", _MIRRORED)),
    (("select_n", ("is_nan", "x"), _SOFTPLUS, "x"), _SOFTPLUS),
    (("sub", _SOFTPLUS, "x"), _MIRRORED),
    (("sub", "x", _SOFTPLUS), ("neg", _MIRRORED)),
    (("sub", _capped("x"), _capped(_SOFTPLUS)), ("neg", _MIRRORED)),
    (("log", ("logistic", "x")), ("neg", _MIRRORED)),
    (("add", ("max", "a", "b"), ("softplus 0", ("neg", ("abs", _GAP)))), ("logaddexp", "a", "b")),
    (("select_n", ("is_nan", _GAP), ("logaddexp", "a", "b"), ("add", "a", "b")), ("logaddexp", "a", "b")),
    # Its derivatives, and that of tanh.
    (("exp", ("neg", _SOFTPLUS)), ("logistic", ("neg", "x"))),
    (("div", ("exp", "x"), ("add", 1, ("exp", "x"))), ("logistic", "x")),
    (("div", "c", ("add", 1, ("exp", "x"))), ("mul", "c", ("logistic", ("neg", "x")))),
    (("div", "c", ("exp", "x")), ("mul", "c", ("exp", ("neg", "x")))),
    (("parabola", ("logistic", "x")), ("softplus 2", "x")),
    (("mul", ("logistic", "x"), ("logistic", ("neg", "x"))), ("softplus 2", "x")),
    (("sub", 1, ("square", _TANH)), _TANH_SLOPE),
    (("mul", ("add", 1, _TANH), ("sub", 1, _TANH)), _TANH_SLOPE),
    (("add", ("sub", 1, _TANH), ("parabola", _TANH)), _TANH_SLOPE),
    (("add", _SCALED, ("mul", _SCALED, _TANH)), ("mul", "g", _TANH_SLOPE)),
    (("mul", ("add", "g", ("mul", "g", _TANH)), ("sub", 1, _TANH)), ("mul", "g", _TANH_SLOPE)),
    # The normal distribution function.
    (("select_n", ("gt", "x", 0), ("erfc", ("abs", "x")), ("sub", 2, ("erfc", ("abs", "x")))), ("erfc", ("neg", "x"))),
    (("select_n", "test", ("erfc", ("neg", "x")), ("add", 1, ("erf", "x"))), ("erfc", ("neg", "x"))),
    (("mul", _HAZARD, ("add", "x", _HAZARD)), ("neg", ("log_ndtr 2", "x"))),
    # The derivative of abs, at a sum of exponentials.
    (("add", ("select_n", _DEFINED, 0, _SHARE), ("neg", ("select_n", _DEFINED, _SHARE, 0))), _SHARE),
    # Tests that repeat a value.
    (("ne", "x", "x"), ("is_nan", "x")),
    (("eq", "x", "x"), ("not", ("is_nan", "x"))),
    (("eq", "a", ("max", "a", "b")), ("ge", "a", "b")),
    (("eq", "a", ("min", "a", "b")), ("le", "a", "b")),
    *_tests_against_infinity(),
]
_BY_LABEL: defaultdict[str, list[tuple[Expression, Expression]]] = defaultdict(list)
for _identity in _IDENTITIES:
    _BY_LABEL[_identity[0][0]].append(_identity)


def _found(builder: Builder, pattern: Expression, step: Step) -> Iterator[Found]:
    return matches(builder, pattern, step.outputs[0], {})


def _by_identity(builder: Builder, step: Step) -> Value | None:
    if step.inputs and step.inputs[-1].dtype == FLOAT:
        for pattern, replacement in _BY_LABEL.get(label(step), ()):
            for found in _found(builder, pattern, step):
                return build(builder, replacement, found)
    return None


def _bernoulli_loss(builder: Builder, step: Step) -> Value | None:
    """softplus(x) - y x is y softplus(-x) + (1 - y) softplus(x), in which nothing cancels for y in [0, 1]."""
    scaled, loss = ("mul", "x", "y"), ("add", ("mul", "y", _MIRRORED), ("mul", ("sub", 1, "y"), _SOFTPLUS))
    for pattern, result in ((("sub", _SOFTPLUS, scaled), loss), (("sub", scaled, _SOFTPLUS), ("neg", loss))):
        for found in _found(builder, pattern, step):
            if (outcomes := builder.host(found["y"])) is not None and ((outcomes >= 0) & (outcomes <= 1)).all():
                return build(builder, result, found)
    return None


def _known_choice(builder: Builder, step: Step) -> Value | None:
    which, *cases = step.inputs
    return None if which.literal is None else cases[min(max(int(which.literal), 0), len(cases) - 1)]


def _whole_power(builder: Builder, step: Step) -> Value | None:
    base, exponent = step.inputs
    if exponent.literal is None or exponent.literal % 1 != 0:
        return None
    return builder.make("integer_pow", base, y=int(exponent.literal))


def _polygamma(builder: Builder, step: Step) -> Value | None:
    order, value = step.inputs
    if order.literal not in range(HIGHEST_POLYGAMMA + 1):
        return None
    if order.literal == 0:
        return builder.make("digamma", value)
    return builder.make("digamma_derivative", value, order=int(order.literal))


def _sum_of_squares(builder: Builder, step: Step) -> Value | None:
    (summed, others), (batch, other_batch) = step.parameters["dimension_numbers"]
    left, right = step.inputs
    kept = [axis for axis in range(len(left.shape)) if axis not in summed]
    if left is not right or left.dtype != FLOAT or summed != others or not list(batch) == list(other_batch) == kept:
        return None
    return builder.make("reduce_sum", builder.make("square", left), like=step.outputs[0], axes=tuple(summed))


def _shares_of_one(builder: Builder, step: Step) -> Value | None:
    """The sum of the stack of x and 1 - x, which NumPyro's beta density tests against 1."""
    stack = builder.makers.get(step.inputs[0])
    if not stack or stack.name != "stack" or tuple(step.parameters["axes"]) != (stack.parameters["axis"],):
        return None
    shares = ("x", ("sub", 1, "x"))
    for pair in (shares, tuple(("select_n", "edge", share, 0.5) for share in shares)):
        for found in all_match(builder, pair, stack.inputs, {}) if len(stack.inputs) == 2 else ():
            if found["x"].dtype == FLOAT:
                # The product with zero keeps the faults.
                return build(builder, ("add", 1, ("mul", "share", 0)), {"share": stack.inputs[0]})
    return None


def _sign_bit(builder: Builder, step: Step) -> Value | None:
    dtype = step.outputs[0].dtype
    for found in _found(builder, (step.name, ("bitcast_convert_type", "x"), 8 * dtype.itemsize - 1), step):
        if (
            found["x"].dtype == FLOAT
            and found["x"].shape == step.outputs[0].shape
            and np.issubdtype(dtype, np.signedinteger)
        ):
            return builder.make(
                "neg", builder.make("convert_element_type", builder.make("signbit", found["x"]), new_dtype=dtype)
            )
    return None


_SPECIAL: dict[str, list[Rewrite]] = {
    "sub": [_bernoulli_loss, _normalisers.log_softmax],
    "add": [_normalisers.unshifted_logsumexp],
    "mul": [_normalisers.scaled_softmax],
    "div": [_normalisers.softmax],
    "log": [_normalisers.logsumexp],
    "abs": [_normalisers.positive_total],
    "ge": [_normalisers.positive_total],
    "eq": [_normalisers.is_extreme],
    "reduce_sum": [_normalisers.count_of_extremes, _shares_of_one],
    "select_n": [_known_choice],
    "pow": [_whole_power],
    "polygamma": [_polygamma],
    "dot_general": [_sum_of_squares],
    "shift_right_arithmetic": [_sign_bit],
}


def rewrite(builder: Builder, step: Step) -> Value | None:
    """A better value for the step's one result, if there is one."""
    results = (attempt(builder, step) for attempt in (*_SPECIAL.get(step.name, ()), _by_identity))
    return next(filter(None, results), None)
