"""Terms with no unknown scale, as a `RidgeSum`."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from montecert.errors import NoExactRouteError
from montecert.models import (
    Absolute,
    CentredExponential,
    Exponential,
    Probit,
    Ridge,
    RidgeSum,
    Shape,
    Softplus,
    Square,
    StudentLog,
    identical_rows,
)
from montecert.rounding import Floats
from montecert.structure._atoms import Kind
from montecert.structure._line import Line
from montecert.structure._terms import Rows, Terms
from montecert.structure._unknown import unknown_ridges

MOST_CELLS = 50_000_000


def dense(matrix: sparse.csr_array) -> Floats:
    """The matrix in full, unless it is too large for any route."""
    if matrix.shape[0] * matrix.shape[1] > MOST_CELLS or matrix.shape[1] > 2000:
        raise NoExactRouteError(f"{matrix.shape[0]:,} terms in {matrix.shape[1]:,} coefficients are too many")
    return np.asarray(matrix.toarray(), dtype=np.float64)


def _ridge(shape: Shape, design: Floats, *columns: Floats) -> Ridge:
    return Ridge(shape, design, *(column[:, None] for column in columns))


def _known(kind: Kind, rows: Rows) -> list[Ridge]:
    """Rows of one kind, with copies merged, in the forms that lose the fewest digits."""
    design = dense(rows.matrix)
    order, starts = identical_rows(design, rows.offset)
    design, offset = design[order[starts]], rows.offset[order[starts]]
    weight, tilt = (np.add.reduceat(part[order], starts) for part in (rows.weight, rows.tilt))
    if kind == Kind.SOFTPLUS:
        signs = np.where(2 * tilt > weight, -1.0, 1.0)
        return [_ridge(Softplus(), design * signs[:, None], offset * signs, weight, np.minimum(tilt, weight - tilt))]
    if kind == Kind.EXP:
        centred = _ridge(CentredExponential(), design, offset - np.log(tilt / weight), tilt, tilt)
        return [centred[tilt > 0], _ridge(Exponential(), design, offset, weight, tilt)[tilt <= 0]]
    if kind == Kind.SQUARE:
        sizes = np.sqrt(2 * weight)
        return [_ridge(Square(), design * sizes[:, None], offset * sizes, np.ones_like(sizes), tilt)]
    if kind == Kind.ABSOLUTE:
        return [_ridge(Absolute(), design * weight[:, None], offset * weight, np.ones_like(weight), tilt / weight)]
    return [_ridge(Probit() if kind == Kind.PROBIT else StudentLog(1.0), design, offset, weight, tilt)]


def _quadratic(terms: Terms, products: Line, squares: Rows) -> Ridge:
    """Products of two affine forms, together with all squares, as a sum of squares."""
    factors = terms.atoms.operand(products).times(-products.slope), terms.atoms.operand(products, 1)
    left, right = (dense(terms.affine(one)) for one in factors)
    design = dense(squares.matrix)
    left, right = np.vstack([left, design * squares.weight[:, None]]), np.vstack([right, design])
    first, second = np.r_[factors[0].offset, squares.offset * squares.weight], np.r_[factors[1].offset, squares.offset]
    used = left.any(axis=0) | right.any(axis=0)
    hessian = left[:, used].T @ right[:, used]
    hessian, gradient = hessian + hessian.T, (second @ left + first @ right)[used]
    sizes = np.sqrt(np.abs(np.diag(hessian))) + 1e-300
    if not (np.isfinite(hessian).all() and (np.linalg.eigvalsh(hessian / np.outer(sizes, sizes)) > 1e-9).all()):
        raise terms.blame.refusal(int(products.atom[0]), "gives a quadratic form that is not clearly positive definite")
    factor, whole = np.linalg.cholesky(hessian), np.zeros((len(hessian), terms.dimension))
    whole[:, used] = factor.T
    return _ridge(Square(), whole, np.linalg.solve(factor, gradient), np.ones(len(whole)), np.zeros(len(whole)))


def _absorbed(ridges: list[Ridge], linear: Floats) -> list[Ridge]:
    """The ridges, with a linear term shared out among the convex ones as tilts."""
    if not linear.any():
        return ridges
    convex = RidgeSum(tuple(ridges), 0.0, len(linear)).convex_part()
    basis = convex.whitening([ridge.weight for ridge in convex.ridges])
    direction = basis @ (linear @ basis)
    return [
        replace(one, tilt=one.tilt + one.weight * (one.design @ direction)[:, None]) if one.shape.convex else one
        for one in ridges
    ]


def ridge_sum(terms: Terms) -> RidgeSum:
    """The target, up to a constant factor."""
    atoms, (rows, linear) = terms.atoms, terms.tilted(terms.rows)
    rows, others = rows[np.diff(rows.matrix.indptr) > 0], Line.of(terms.others).times(terms.weights)
    affine = atoms.table["linear"][atoms.table["atom"][others.atom]].all(axis=1)
    products, ridges = atoms.has(others, Kind.PRODUCT) & affine, list[Ridge]()
    if products.any():
        ridges += filter(len, [_quadratic(terms, others[products], rows[rows.kind == Kind.SQUARE])])
        rows = rows[rows.kind != Kind.SQUARE]
    for kind in np.unique(rows.kind):
        ridges += filter(len, _known(Kind(kind), rows[rows.kind == kind]))
    ridges += unknown_ridges(terms, -others[~products])
    if not any(ridge.shape.convex for ridge in ridges):
        raise NoExactRouteError("no term of the log density is concave")
    return RidgeSum(tuple(_absorbed(ridges, linear)), 0.0, terms.dimension)
