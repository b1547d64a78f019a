"""What the calls that take options, bs(), poly() and C(), learn from a column."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from montecert.errors import InputError, suggestion
from montecert.formulas._terms import MOST_COEFFICIENTS
from montecert.rounding import Floats
from montecert.tables import Factor, label_of


def _whole(value: object, role: str, least: int, most: int = MOST_COEFFICIENTS) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{role} must be a whole number from {least} to {most}, not {value!r}")
    return value


def spline_knots(
    values: Floats, df: int | None = None, knots: Any = None, degree: int = 3, intercept: bool = False
) -> list[Any]:
    """The knots, the degree and whether the first B-spline is kept. Inner knots are at quantiles."""
    fewest = _whole(degree, "degree", 1, 9) + bool(intercept)
    if knots is None:
        inner = _whole(fewest if df is None else df, "df", fewest) - fewest
        knots = np.quantile(values, np.linspace(0, 1, inner + 2)[1:-1])
    elif df is not None:
        raise ValueError("give df or knots, not both")
    knots, low, high = np.sort(np.asarray(knots, dtype=np.float64).ravel()), values.min(), values.max()
    if not (low < high and ((low < knots) & (knots < high)).all()):
        raise ValueError(f"the knots must lie strictly between {low:g} and {high:g}; use fewer, or give knots=[...]")
    return [np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)].tolist(), degree, bool(intercept)]


def polynomials(values: Floats, degree: int = 1, raw: bool = False) -> list[Any]:
    """A centre, a unit and the weights of descending powers: for plain powers, or for orthonormal polynomials."""
    size = _whole(degree, "degree", 1, 15) + 1
    if raw:
        return [0.0, 1.0, np.eye(size)[::-1, 1:].tolist()]
    if len(np.unique(values)) <= degree:
        raise ValueError("the degree must be less than the number of distinct values")
    mean, deviation = float(values.mean()), float(values.std())
    triangle = np.linalg.qr(np.vander((values - mean) / deviation, size, increasing=True), mode="r")
    return [mean, deviation, (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[::-1, 1:].tolist()]


def relevel(factor: Factor, ref: object = None) -> Factor:
    """The factor with the reference level first."""
    if ref is None:
        return factor
    if label_of(ref) not in factor.levels:
        raise ValueError(f"it has no level {label_of(ref)!r}. {suggestion(label_of(ref), factor.levels)[:-1]}")
    first = factor.levels.index(label_of(ref))
    order = [first, *(at for at in range(len(factor.levels)) if at != first)]
    return Factor(np.argsort(order)[factor.codes], tuple(factor.levels[at] for at in order))


def with_options(function: Callable[..., Any], first: object, tree: ast.Call) -> Any:
    """Apply a transform, whose options must be plain constants."""
    try:
        options = [ast.literal_eval(node) for node in tree.args[1:]]
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in tree.keywords}
    except ValueError, TypeError:
        raise InputError(
            f"In {ast.unparse(tree)}, options must be constants, like df=4, knots=[2, 3] or ref='b'."
        ) from None
    try:
        inspect.signature(function).bind(first, *options, **named)
        with np.errstate(all="ignore"):
            return function(first, *options, **named)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot compute {ast.unparse(tree)}: {error}.") from None
