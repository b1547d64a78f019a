"""Operation counts, in nominal seconds of one core. Routes are chosen by these and never by a clock."""

import math

from montecert.models import RidgeSum

_ELEMENT = 1e-9
_MULTIPLY = 6e-11
# The marginal likelihoods that one variance box costs to find and bound.
BOX = 14
# The bookkeeping of one transport or ladder proposal, which is most of its cost on a tiny table.
PROPOSAL = 1000 * _ELEMENT
# The transport envelope's tables take a few kilobytes a row.
MOST_TRANSPORT_ROWS = 400_000
MOST_ELLIPSOID_COEFFICIENTS = 100


def data_pass(target: RidgeSum) -> float:
    """The energy of every row at one point."""
    return sum(len(one) * (one.shape.cost * _ELEMENT + one.design.shape[1] * _MULTIPLY) for one in target.ridges)


def screen(rows: int, dimension: int) -> float:
    """The same for logit rows in float32."""
    return rows * (3 * _ELEMENT + dimension * _MULTIPLY / 2)


def transport_map(rows: int, dimension: int) -> float:
    """One evaluation of Theta."""
    return rows * (8 * _ELEMENT + 2 * dimension * _MULTIPLY)


def transport_product(rows: int, dimension: int) -> float:
    """One product with its Jacobian."""
    return rows * (_ELEMENT / 2 + dimension * _MULTIPLY)


def transport_determinant(rows: int, dimension: int) -> float:
    """The determinant of its Jacobian."""
    return rows * (15 * _ELEMENT + dimension**2 * _MULTIPLY / 2) + factorisation(dimension)


def transport_setup(rows: int, dimension: int) -> float:
    """Tuning and proving every row."""
    return rows * (30_000 * _ELEMENT + 30 * dimension**2 * _MULTIPLY) + 0.005


def transport_least(rows: int, dimension: int) -> float:
    """A proposal on the easiest data."""
    return 3 * transport_map(min(rows, dimension**2), dimension) + screen(rows, dimension)


def level_map(rows: int, columns: int) -> float:
    """One evaluation of Theta, where each row has one group effect besides its `columns` coefficients."""
    return transport_map(rows, columns) + 13 * rows * _ELEMENT


def level_product(rows: int, columns: int) -> float:
    """One product with its Jacobian."""
    return transport_product(rows, columns) + rows * _ELEMENT


def level_determinant(rows: int, columns: int, levels: int) -> float:
    """The determinant of its Jacobian."""
    return rows * columns * (_ELEMENT / 2 + columns * _MULTIPLY / 2) + marginal(levels, columns)


def level_search(dimension: int) -> float:
    """A proposal's share of its batch's overhead, and its passes over its own coordinates."""
    return (4000 + 200 * dimension) * _ELEMENT


def level_least(rows: int, columns: int, levels: int) -> float:
    """A proposal on the easiest data."""
    return 5 * level_map(rows, columns) + level_determinant(rows, columns, levels) + level_search(columns + levels)


def level_rung(rows: int, columns: int, levels: int) -> float:
    """A ladder's rung with group effects. A row's table is the longer, the more leverage the row has."""
    return transport_rung(rows, columns) + rows * math.pow((columns + levels) / rows, 0.4) * 170_000 * _ELEMENT


def transport_rung(rows: int, dimension: int) -> float:
    """A rung's envelope, the search for its place, and its share of each batch's overhead."""
    return transport_setup(rows, dimension) + 0.03


def ellipsoid_rung(rows: int, dimension: int) -> float:
    """The same for an ellipsoid, which for a rung's skewed rows takes all its bands."""
    return ellipsoid_setup(rows, dimension) + rows * 5000 * _ELEMENT + 0.025


def deviances(rows: int, counts: int, dimension: int) -> float:
    """A negative binomial deviance at three shapes, and the saturated likelihood, with `counts` distinct counts."""
    return rows * (28 * _ELEMENT + dimension * _MULTIPLY) + counts * 60 * _ELEMENT


def ellipsoid_setup(rows: int, dimension: int) -> float:
    """A dozen expansions, each with its cubic tensor."""
    return 12 * (rows * (200 * _ELEMENT + dimension**3 * _MULTIPLY / 2) + 30 * dimension**4 * _MULTIPLY)


def direction(dimension: int) -> float:
    """Drawing one point of a shell."""
    return (100 + 15 * dimension) * _ELEMENT


def polynomial(dimension: int) -> float:
    """A cubic polynomial at one point."""
    return (20 + 5 * dimension + dimension**2 / 3) * _ELEMENT + dimension**3 * _MULTIPLY / 3


def factorisation(size: int) -> float:
    """One small Cholesky factor."""
    return (200 + 5 * size**2) * _ELEMENT + size**3 * _MULTIPLY / 4


def marginal(local: int, size: int) -> float:
    """One Gaussian marginal likelihood, with `local` block-diagonal effects and `size` dense ones."""
    return local * ((20 + 3 * size) * _ELEMENT + size**2 * _MULTIPLY) + 2 * factorisation(size + 1)


def diagonal(size: int) -> float:
    """One proposal of a Gaussian model whose precision is diagonal."""
    return (400 + 40 * size) * _ELEMENT + size**2 * _MULTIPLY


def reduction(rows: int, size: int) -> float:
    """The sufficient statistics of a Gaussian model."""
    return rows * size * (10 * _ELEMENT + 4 * size * _MULTIPLY)
