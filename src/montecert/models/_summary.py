"""Sufficient statistics of least squares with group terms, formed without cancellation."""

from collections.abc import Sequence

import numpy as np

from montecert.models._rows import Rows
from montecert.rounding import Floats, Integers, triangular_factor


def orthonormalise(terms: Sequence[Floats], index: Integers, levels: int) -> tuple[list[Floats], Floats]:
    """Within each level, orthonormal columns and the loadings (column, term, level) that rebuild the terms."""
    columns: list[Floats] = []
    loadings = np.zeros((len(terms), len(terms), levels))
    for at, values in enumerate(terms):
        rest = values
        # The second sweep removes what rounding left of the first.
        for before, column in [*enumerate(columns)] * 2:
            share = np.bincount(index, column * rest, levels)
            loadings[before, at] += share
            rest = rest - share[index] * column
        squares = np.bincount(index, rest**2, levels)
        fresh = squares > 1e-28 * np.bincount(index, values**2, levels)
        loadings[at, at] = np.sqrt(squares) * fresh
        columns.append(rest / np.where(fresh, loadings[at, at], np.inf)[index])
    return columns, loadings


def summarise(rows: Rows) -> tuple[Rows, Floats]:
    """Split the rows' sum of squares in two. A cell is a combination of levels that occurs.

    The first part is what the group terms can move, as rows shaped (summary, cell). The second is a triangular
    factor of the rest, whose columns are the design's and then the offset.
    """
    cells = np.zeros(len(rows.offset), np.intp)
    for codes in rows.codes:
        cells = np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)[1]
    firsts = np.unique(cells, return_index=True)[1]
    units, loadings = orthonormalise(rows.values, cells, len(firsts))
    kept = np.flatnonzero([unit.any() for unit in units])
    rest = np.c_[rows.design, rows.offset]
    between = np.zeros((len(kept), len(firsts), rest.shape[1]))
    for summary, at in zip(between, kept, strict=True):
        # The second sweep removes what rounding left of the first.
        for _ in range(2):
            shares = np.column_stack([np.bincount(cells, units[at] * column, len(firsts)) for column in rest.T])
            summary += shares
            rest -= units[at][:, None] * shares[cells]
    values = tuple(loadings[kept].transpose(1, 0, 2))
    summaries = Rows(between[..., :-1], between[..., -1], tuple(codes[firsts] for codes in rows.codes), values)
    return summaries, triangular_factor([rest], rest.shape[1])
