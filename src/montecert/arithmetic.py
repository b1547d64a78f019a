"""Evaluate arithmetic on arrays from a syntax tree. Only what is listed here can run."""

import ast
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np

from montecert.errors import InputError, suggestion

__all__ = ["FUNCTIONS", "compute"]

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": np.asarray,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


def compute(
    tree: ast.expr, lookup: Callable[[str], Any], functions: dict[str, Callable[[Any], Any]], *, new_rows: bool = False
) -> Any:
    """The value of the tree, whose names `lookup` turns into arrays of numbers or labels.

    A label that no row has is taken for a mistake, except among `new_rows`.
    """

    def number(node: ast.expr) -> Any:
        result = np.asarray(visit(node))
        if result.dtype.kind == "U":
            raise InputError(f"{ast.unparse(node)!r} holds labels, where numbers are needed.")
        return result.astype(np.float64, copy=False)

    def truth(node: ast.expr) -> Any:
        # Or else `a & b > 0` and `x == 1 | 2` would run, and not mean what they seem to.
        if (((values := number(node)) != 0) & (values != 1)).any():
            raise InputError(f"{ast.unparse(node)!r} is not true or false. Compare it, as in a > 0 & b > 0.")
        return values

    def compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Any:
        sides = [np.asarray(visit(side)) for side in (left, right)]
        if all(side.dtype.kind == "U" for side in sides) and isinstance(operator, ast.Eq | ast.NotEq):
            label, column = sorted(sides, key=np.ndim)
            if label.ndim == 0 and not new_rows and not (column == label).any():
                raise InputError(
                    f"No row has the label {str(label)!r}. {suggestion(str(label), np.unique(column).tolist())}"
                )
            return _OPERATORS[type(operator)](*sides)
        sides = [number(left), number(right)]
        # A comparison would hide an undefined value.
        if any(np.isnan(side).any() for side in sides):
            raise InputError(f"A side of the comparison in {ast.unparse(tree)!r} is undefined (NaN).")
        return _OPERATORS[type(operator)](*sides)

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return lookup(name)
            case ast.Constant(str() | float() as value):
                return value
            case ast.Constant(int() as value):
                return float(Decimal(value))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](number(left), number(right))
            case ast.UnaryOp(ast.Not(), operand):
                return np.logical_not(truth(operand))
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](number(operand))
            case ast.BoolOp(operator, values):
                return reduce(_OPERATORS[type(operator)], map(truth, values))
            case ast.Compare(left, operators, rest) if all(type(one) in _OPERATORS for one in operators):
                return reduce(np.logical_and, map(compare, [left, *rest], operators, rest, strict=False))
            case ast.Call(function, arguments, keywords):
                name = ast.unparse(function)
                if name.removeprefix("np.") not in functions:
                    raise InputError(f"The function {name!r} is not allowed here. {suggestion(name, functions)}")
                if len(arguments) != 1 or keywords:
                    raise InputError(f"{name}() takes exactly one argument.")
                return functions[name.removeprefix("np.")](number(arguments[0]))
        raise InputError(f"{ast.unparse(node)[:80]!r} is not arithmetic that montecert evaluates.")

    try:
        with np.errstate(all="ignore"):
            return visit(tree)
    except RecursionError:
        raise InputError("An expression is nested too deeply.") from None
