"""Change coordinates so that each prior term is about one coordinate of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from montecert.rounding import Floats, Integers

# The most rounds, and the most entries to look at in all of them.
_MOST_LEVELS, _MOST_WORK = 1000, 20_000_000


@dataclass(frozen=True)
class Change:
    """x = matrix y + offset, where y[pivots[i]] is the value of row i, and the other coordinates stay."""

    pivots: Integers
    matrix: Any
    offset: Floats
    log_determinant: float


def _peeled(matrix: Any, wanted: Floats) -> tuple[Integers, Floats, list[Integers]] | None:
    """Each row's pivot and its entry, and the rows in rounds. Only rows of earlier rounds read another row's pivot."""
    entries, count = matrix.tocoo(), matrix.shape[0]
    order = np.argsort(-wanted[entries.col], kind="stable")
    row, column, data = entries.row[order], entries.col[order], entries.data[order]
    pivots, sizes, levels = np.full(count, -1), np.zeros(count), list[Integers]()
    while len(row):
        private = np.flatnonzero(np.bincount(column)[column] == 1)
        if not len(private) or len(levels) == _MOST_LEVELS or len(levels) * len(row) > _MOST_WORK:
            return None
        rows, first = np.unique(row[private], return_index=True)
        pivots[rows], sizes[rows] = column[private[first]], data[private[first]]
        levels.append(rows)
        row, column, data = (part[pivots[row] < 0] for part in (row, column, data))
    return (pivots, sizes, levels) if (pivots >= 0).all() else None


def pivoted(matrix: Any, offset: Floats, wanted: Floats) -> Change | None:
    """The change for the rows matrix x + offset, if they form a hierarchy. Pivots with a higher `wanted` go first."""
    if (found := _peeled(matrix, wanted)) is None:
        return None
    (pivots, sizes, levels), size = found, matrix.shape[1]
    inverse, shift = sparse.eye_array(size, format="csr"), np.zeros(size)
    for rows in reversed(levels):
        # x[pivot] = (y[pivot] - offset - the row's other terms) / size, and those terms are already solved.
        own = sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), pivots[rows])), shape=(len(rows), size))
        others = matrix[rows] - sparse.diags_array(sizes[rows]) @ own
        solved = sparse.diags_array(1 / sizes[rows]) @ (own - others @ inverse)
        inverse = sparse.csr_array(inverse - own.T @ own + own.T @ solved)
        shift[pivots[rows]] = -(offset[rows] + others @ shift) / sizes[rows]
    inverse.eliminate_zeros()
    return Change(pivots, inverse, shift, -float(np.log(np.abs(sizes)).sum()))
