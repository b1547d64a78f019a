"""From a user's own scalar term to rows of a ridge sum."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from montecert.errors import InputError, NoExactRouteError
from montecert.models._arrays import Values
from montecert.models._ridges import Ridge
from montecert.models.terms._convexity import prove_convex, refute
from montecert.models.terms._expressions import inner_argument
from montecert.models.terms._shape import TermRidge, TermShape
from montecert.rounding import Floats


def _proved(energy: Callable[..., Values], design: Floats, offset: Floats, parameters: list[Values]) -> Ridge:
    from montecert.intervals import engine_hypothesis
    from montecert.models.terms._compiled import compiled_term
    from montecert.models.terms._reading import read_term
    from montecert.models.terms._values import Formula

    output, variable = read_term(energy, len(design), parameters)
    argument, *line = inner_argument(output, variable)
    scale, shift = (np.broadcast_to(numbers, offset.shape) for numbers in line)
    formula = Formula(output, argument, len(design))
    if not (finite := np.isfinite(np.column_stack([scale, shift, formula.parameters])).all(axis=1)).all():
        raise NoExactRouteError(f"its energy holds a number that is not finite in row {np.argmin(finite)}")
    distinct, first, copies = np.unique(formula.parameters, axis=0, return_index=True, return_inverse=True)

    def place(row: int, point: float) -> str:
        row = first[row]
        return f"{(point - shift[row]) / scale[row]:.4g}" + (f" in row {row}" if len(design) > 1 else "")

    refute(formula, distinct, place)
    term = compiled_term(formula)
    joins = prove_convex(term, distinct, place).taken(copies.ravel())
    shape, ones = TermShape(term, formula.parameters, joins, engine_hypothesis()), np.ones((len(design), 1))
    return TermRidge(shape, design * scale[:, None], (offset * scale + shift)[:, None], ones, 0 * ones)


def convex_term(
    energy: Callable[..., Values], design: ArrayLike, offset: ArrayLike, parameters: Sequence[ArrayLike] = ()
) -> Ridge:
    """The rows energy(design[i] @ x + offset[i], parameters[0][i], ...), once each is proved convex.

    Args:
        energy: A JAX function of scalars: minus one row's whole log density.
        design: Shaped (rows, coordinates).
        offset: One number for each row.
        parameters: Arrays with one entry for each row.

    Raises:
        NoExactRouteError: Some row is not convex on the whole line, or cannot be shown to be.
    """
    from montecert.intervals import UnsupportedOperationError

    matrix, shifts = np.array(design, np.float64), np.array(offset, np.float64)
    columns = list(map(np.array, parameters))
    if matrix.ndim != 2 or not matrix.size or any(one.shape != matrix.shape[:1] for one in (shifts, *columns)):
        raise InputError("A term needs a design shaped (rows, coordinates), and one offset and parameter for each row.")
    if not (np.isfinite(matrix).all() and np.isfinite(shifts).all()):
        raise InputError("A term's design and offset must be finite.")
    columns = [column.astype(np.float64) if column.dtype.kind == "f" else column for column in columns]
    try:
        with np.errstate(all="ignore"):
            return _proved(energy, matrix, shifts, columns)
    except UnsupportedOperationError as error:
        raise NoExactRouteError(f"its energy cannot be bounded: {str(error).rstrip('.')}") from error
