"""A graph in any of the forms that users hold, as one matrix of zeros and ones."""

from collections.abc import Iterator, Sequence, Set
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from montecert.errors import InputError
from montecert.rounding import Integers

type Adjacency = sparse.csr_array[np.float64]

_FORMS = "Pass an (n, K) array of neighbour indices, a SciPy sparse matrix, or a list of (node, neighbour) pairs."
# SciPy's graph routines index with 32 bits.
_MOST_EDGES = 2**31 - 1
_SAMPLED_EDGES = 5000
# Even in hundreds of dimensions, a larger share of nearest neighbours list each other.
FEW_MUTUAL = 0.02


def mutual_share(graph: Adjacency) -> float:
    """About what share of the edges are also listed in reverse."""
    edges = np.random.default_rng(0).choice(graph.nnz, min(graph.nnz, _SAMPLED_EDGES), replace=False)
    return float(graph[graph.indices[edges], np.searchsorted(graph.indptr, edges, side="right") - 1].mean())


def _cleaned(targets: Integers, starts: Integers) -> Adjacency:
    """The graph whose row i lists `targets[starts[i] : starts[i + 1]]`, less self-loops, repeats and -1."""
    count = len(starts) - 1
    if max(len(targets), count) > _MOST_EDGES:
        raise InputError(f"The graph has {len(targets):,} edges, and the limit is {_MOST_EDGES:,}.")
    kept = (targets != np.repeat(np.arange(count, dtype=np.int32), np.diff(starts))) & (targets >= 0)
    marks = sparse.csr_array(
        (kept, np.maximum(targets, 0, dtype=np.int32, casting="unsafe"), starts.astype(np.int32)), shape=(count, count)
    )
    marks.sum_duplicates()
    marks.eliminate_zeros()
    if not marks.nnz:
        raise InputError("The graph has no edge between two different nodes.")
    return sparse.csr_array((np.ones(marks.nnz), marks.indices, marks.indptr), shape=marks.shape)


def _from_matrix(matrix: Any) -> Adjacency:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"An adjacency matrix is square, but this one has shape {matrix.shape}.")
    matrix = sparse.csr_array(matrix)
    if not np.isfinite(matrix.data).all():
        raise InputError("The adjacency matrix holds NaN or infinity.")
    deleted = matrix.data == 0
    if deleted.any() and not np.isin(matrix.data, (0, 1)).all():
        # Among distances a stored zero may join two equal points, whose other distances then agree.
        rows, columns = (ends[deleted] for ends in matrix.tocoo().coords)
        totals = matrix.sum(axis=1)
        equal = np.isclose(totals[rows], totals[columns], rtol=1e-4, atol=0)[rows != columns]
        deleted &= 2 * equal.sum() < len(equal)
    return _cleaned(np.where(deleted, -1, matrix.indices), matrix.indptr)


def _from_indices(targets: np.ndarray, starts: Integers) -> Adjacency:
    count = len(starts) - 1
    if targets.dtype.kind not in "iuf":
        raise InputError(f"Neighbour indices are whole numbers, not {targets.dtype}. {_FORMS}")
    if targets.dtype.kind == "f" and (targets != np.floor(targets)).any():
        raise InputError("Neighbour indices are whole numbers. These look like distances or points, or hold NaN.")
    if len(targets) and not -1 <= targets.min() <= targets.max() < count:
        at = int(np.argmax((targets < -1) | (targets >= count)))
        raise InputError(
            f"Row {np.searchsorted(starts, at, side='right') - 1} names neighbour {targets[at]}, but with {count:,} "
            f"rows the indices run from 0 to {count - 1}, and -1 marks a missing neighbour. "
            "If these are edges, pass them in a DataFrame."
        )
    listed = np.bincount(targets.astype(np.intp) + 1, minlength=2)[1:]
    if listed.max() > 1.2 * count + 2:
        raise InputError(
            f"Index {listed.argmax()} is listed {listed.max():,} times in {count:,} rows. "
            "Mark a missing neighbour by -1, and pass a matrix of weights as a SciPy sparse matrix."
        )
    if 2 * len(listed) < count and listed.any():
        raise InputError(
            f"There are {count:,} rows, but the indices stop at {len(listed) - 1}. "
            "Row i must list the neighbours of node i. A list of edges has just two columns."
        )
    return _cleaned(targets, starts)


def _from_pairs(sources: Any, targets: Any) -> tuple[Adjacency, np.ndarray]:
    import pandas as pd

    codes, nodes = pd.factorize(pd.concat([pd.Series(sources), pd.Series(targets)]), sort=True)
    rows, columns = np.split(codes, 2)
    if (missing := (rows < 0) | (columns < 0)).any():
        raise InputError(f"Edge {int(np.argmax(missing)) + 1} lacks one of its two nodes.")
    if len(rows) and rows.min() < rows.max() and not np.isin(columns, rows).any():
        raise InputError("No neighbour is itself a node with neighbours. Both columns must use the same ids.")
    starts = np.concatenate([[0], np.bincount(rows, minlength=len(nodes)).cumsum()])
    return _cleaned(columns[np.argsort(rows, kind="stable")], starts), np.asarray(nodes)


def _indices_of(graph: Any) -> Any:
    """The indices of a pair that also holds distances: scikit-learn puts them last, and PyNNDescent first."""
    if isinstance(graph, tuple) and len(graph) == 2 and all(isinstance(part, np.ndarray) for part in graph):
        whole = [
            part for part in graph if len(part) and np.ndim(part[0]) == 1 and np.asarray(part[0]).dtype.kind in "iu"
        ]
        if len(whole) == 1:
            return whole[0]
    return graph


def adjacency_of(graph: Any) -> tuple[Adjacency, np.ndarray | None]:
    """The matrix, with a row for each node's neighbours, and the nodes' ids if they are not just 0 to n - 1."""
    if sparse.issparse(graph):
        return _from_matrix(graph), None
    if isinstance(graph, str | PathLike):
        from montecert.tables import read_edges

        graph = read_edges(Path(graph))
    if hasattr(graph, "columns"):
        from montecert.tables import edge_columns

        names = list(graph.columns)
        if ends := edge_columns([str(name) for name in names]):
            return _from_pairs(*(graph[names[at]] for at in ends))
        graph = graph.to_numpy()
    rows = _indices_of(graph)
    rows = list(rows) if isinstance(rows, Sequence | Set | Iterator) else np.asarray(rows)
    if getattr(rows, "ndim", 1) == 1 and len(rows) and all(np.ndim(row) == 1 for row in rows):
        lengths = [len(row) for row in rows]
        if min(lengths) < max(lengths):
            return _from_indices(np.concatenate(rows), np.cumsum([0, *lengths])), None
        rows = np.array(list(rows))
    if not isinstance(rows, np.ndarray) or rows.ndim != 2 or not rows.size:
        raise InputError(f"That is not a graph. {_FORMS}")
    # Two columns of numbers could be either form. Edges mostly have far more rows than nodes.
    paired = rows.shape[1] == 2
    if paired and (rows.dtype.kind in "OSUT" or 2 * len(np.unique(rows)) <= len(rows)):
        return _from_pairs(*rows.T)
    if rows.shape[0] == rows.shape[1] > 2 and np.isin(rows, (0, 1)).all():
        return _from_matrix(rows), None
    indexed = _from_indices(rows.ravel(), np.arange(0, rows.size + 1, rows.shape[1]))
    return _from_pairs(*rows.T) if paired and mutual_share(indexed) < 0.1 else (indexed, None)
