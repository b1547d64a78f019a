"""A scalar term as a graph of a few operations, with logarithms pushed inward as it is built.

That shows the convexity of a term such as -log(1 - exp(-exp(t))), and keeps log(cosh(t)) from overflowing.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from montecert.rounding import Floats


@dataclass(frozen=True, eq=False)
class Node:
    """A real function of the term's argument. A constant has `numbers`: one for each row, or one for all.

    A truth is 0 or 1, and select(c, a, b) is b where c is true.
    """

    name: str
    inputs: tuple[Node, ...] = ()
    numbers: Floats = field(default_factory=lambda: np.array(np.nan))

    @property
    def fixed(self) -> bool:
        """Whether it is a constant."""
        return self.name == "constant"

    def equals(self, number: float) -> bool:
        """Whether it is this constant in every row."""
        return bool((self.numbers == number).all())

    @cached_property
    def logged(self) -> tuple[int, Node] | None:
        """Its sign and the log of its size, if its form shows that it has one sign and is never zero."""
        return _logged(self)

    @cached_property
    def exponential(self) -> bool:
        """Whether it is a product of exponentials and constants."""
        if self.name in ("mul", "neg"):
            return all(one.exponential for one in self.inputs)
        return self.name in ("exp", "constant")


def constant(numbers: ArrayLike) -> Node:
    """A constant, kept as one number if all rows share it."""
    array = np.asarray(numbers, np.float64)
    first = np.array(array.flat[0])
    return Node(
        "constant", numbers=first if np.array_equal(array, np.full_like(array, first), equal_nan=True) else array
    )


def apply(name: str, *inputs: Node) -> Node:
    """An operation that needs no rewriting."""
    return Node(name, inputs)


def negate(node: Node) -> Node:
    """-x."""
    if node.fixed:
        return constant(-node.numbers)
    return node.inputs[0] if node.name == "neg" else apply("neg", node)


def add(first: Node, second: Node) -> Node:
    """x + y. A constant comes first."""
    if first.fixed and second.fixed:
        return constant(first.numbers + second.numbers)
    if second.fixed:
        return add(second, first)
    if first.fixed and second.name == "add" and second.inputs[0].fixed:
        return add(add(first, second.inputs[0]), second.inputs[1])
    if second.name == "neg" and second.inputs[0].name == "softplus" and second.inputs[0].inputs[0] is first:
        return _log_logistic(first)
    return second if first.equals(0) else apply("add", first, second)


def multiply(first: Node, second: Node) -> Node:
    """x * y. A constant comes first."""
    if first.fixed and second.fixed:
        return constant(first.numbers * second.numbers)
    if second.fixed:
        return multiply(second, first)
    if first.equals(1) or first.equals(-1):
        return second if first.equals(1) else negate(second)
    product = apply("mul", first, second)
    if not first.fixed and product.exponential and product.logged:
        return multiply(constant(product.logged[0]), apply("exp", product.logged[1]))
    return product


def power(base: Node, exponent: Node) -> Node:
    """x ** y."""
    if base.fixed and exponent.fixed:
        return constant(base.numbers**exponent.numbers)
    if (base.exponential or not exponent.fixed) and base.logged and base.logged[0] > 0:
        return apply("exp", multiply(exponent, base.logged[1]))
    return apply("power" if exponent.fixed else "varying power", base, exponent)


def select(which: Node, otherwise: Node, then: Node) -> Node:
    """`then` where `which` is true."""
    if which.equals(0) or which.equals(1):
        return then if which.equals(1) else otherwise
    return apply("select", which, otherwise, then)


def log_add_exp(first: Node, second: Node) -> Node:
    """log(exp(x) + exp(y))."""
    if first.equals(0) or second.equals(0):
        return apply("softplus", second if first.equals(0) else first)
    return apply("logaddexp", first, second)


def logarithm(node: Node) -> Node:
    """log(x)."""
    return node.logged[1] if node.logged and node.logged[0] > 0 else apply("log", node)


def logarithm_one_plus(node: Node) -> Node:
    """log(1 + x)."""
    total = add(constant(1), node)
    return total.logged[1] if total.logged and total.logged[0] > 0 else apply("log1p", node)


def _log_logistic(node: Node) -> Node:
    return negate(apply("softplus", negate(node)))


def _log_complement(log: Node) -> Node | None:
    """log(1 - exp(x)), if the form of x shows that it is negative. log_gumbel(v) is log(1 - exp(-exp(v)))."""
    if log.name == "neg" and log.inputs[0].name == "softplus":
        return _log_logistic(log.inputs[0].inputs[0])
    if log.name == "log_gumbel":
        return negate(apply("exp", log.inputs[0]))
    if log.name == "log_ndtr":
        return apply("log_ndtr", negate(log.inputs[0]))
    return apply("log_gumbel", log.logged[1]) if log.logged and log.logged[0] < 0 else None


def _logged_function(name: str, inner: Node) -> tuple[int, Node] | None:
    match name:
        case "exp":
            return 1, inner
        case "cosh":
            return 1, add(constant(-math.log(2)), log_add_exp(inner, negate(inner)))
        case "logistic":
            return 1, _log_logistic(inner)
        case "softplus":
            return 1, apply("log_softplus", inner)
        case "erfc":
            return 1, add(constant(math.log(2)), apply("log_ndtr", multiply(constant(-math.sqrt(2)), inner)))
        case "expm1" if rest := _log_complement(inner):
            return -1, rest
    return None


def _logged(node: Node) -> tuple[int, Node] | None:
    if node.fixed:
        signs = np.unique(np.sign(node.numbers) * np.isfinite(node.numbers))
        return (int(signs[0]), constant(np.log(np.abs(node.numbers)))) if signs.tolist() in ([1], [-1]) else None
    if len(node.inputs) == 1 and node.name != "neg":
        return _logged_function(node.name, node.inputs[0])
    parts = [one.logged for one in node.inputs]
    match node.name, parts:
        case "neg", [(sign, log)]:
            return -sign, log
        case "mul", [(sign, log), (other_sign, other)]:
            return sign * other_sign, add(log, other)
        case "power", [(1, log), _]:
            return 1, multiply(node.inputs[1], log)
        case "select", [_, (sign, log), (other_sign, other)] if sign == other_sign:
            return sign, select(node.inputs[0], log, other)
        case "add", [(sign, log), (other_sign, other)] if sign == other_sign:
            return sign, log_add_exp(log, other)
        case "add", [(sign, log), (_, other)] if log.equals(0) and (rest := _log_complement(other)):
            return sign, rest
    return None


def ordered(output: Node, leaves: Iterable[Node] = ()) -> list[Node]:
    """The nodes that the output needs, each after its inputs. Nothing below the leaves is visited."""
    stops, seen = set(leaves), dict[Node, None]()

    def visit(node: Node) -> None:
        if node not in seen:
            for one in () if node in stops else node.inputs:
                visit(one)
            seen[node] = None

    visit(output)
    return list(seen)


def inner_argument(output: Node, variable: Node) -> tuple[Node, Floats, Floats]:
    """The last node scale * variable + shift through which alone the output depends on the variable."""
    lines, best = {variable: (np.array(1.0), np.array(0.0))}, variable
    for node in ordered(output):
        if node.fixed:
            lines[node] = np.array(0.0), node.numbers
        elif node.inputs and all(one in lines for one in node.inputs):
            (scale, shift), (other_scale, other_shift) = lines[node.inputs[0]], lines[node.inputs[-1]]
            if node.name == "neg":
                lines[node] = -scale, -shift
            elif node.name == "add":
                lines[node] = scale + other_scale, shift + other_shift
            elif node.name == "mul" and node.inputs[0].fixed:
                lines[node] = shift * other_scale, shift * other_shift
            if node in lines and variable not in ordered(output, [node]):
                best = node
    return best, *lines[best]
