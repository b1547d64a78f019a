"""Coordinates in which each prior of a hierarchy is about one coefficient or effect of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from montecert.errors import NoExactRouteError
from montecert.models import CoefficientPrior, GroupTerm, ScalePrior
from montecert.rounding import Floats, Mask
from montecert.structure._atoms import Kind
from montecert.structure._pivots import pivoted
from montecert.structure._ridge_sum import dense
from montecert.structure._scales import Scale
from montecert.structure._terms import Rows


def _coefficient_prior(kind: int, weight: float) -> CoefficientPrior:
    if kind == Kind.STUDENT:
        return CoefficientPrior("student-t", (2 * weight - 1, 0.0, (2 * weight - 1) ** -0.5))
    return CoefficientPrior("normal" if kind == Kind.SQUARE else "laplace", (0.0, 1.0))


class Layout:
    """Effects in which every prior row has a coordinate of its own: the coefficients, then those of each scale."""

    def __init__(self, priors: Rows, data: Any, linear: Mask, scales: Sequence[Scale]) -> None:
        unusable = (priors.tilt != 0) | ((priors.kind == Kind.STUDENT) & (priors.weight < 0.55))
        # The coordinates that fewest rows of data read are the likeliest effects, and the others their means.
        reads = np.bincount(data.indices, minlength=len(linear))
        change = None if unusable.any() else pivoted(priors.matrix, priors.offset, np.where(reads, 1 / (reads + 1), 0))
        if change is None:
            raise NoExactRouteError(
                "the other terms do not give each coefficient and effect one law of its own, as when it has two "
                "priors, or the observations have several unknown scales"
            )
        groups = [change.pivots[priors.scale == scale.coordinate] for scale in scales]
        fixed = np.setdiff1d(np.flatnonzero(linear), change.pivots[priors.scale >= 0])
        laws = dict(
            zip(change.pivots.tolist(), zip(priors.kind.tolist(), priors.weight.tolist(), strict=True), strict=True)
        )
        self.priors = tuple(
            _coefficient_prior(*laws[at]) if at in laws else CoefficientPrior("flat", ()) for at in fixed.tolist()
        )
        self.matrix = sparse.csr_array(change.matrix[:, np.concatenate([fixed, *groups])])
        self.offset, self.log_determinant = change.offset, change.log_determinant
        self._ends = np.cumsum([len(fixed), *map(len, groups)])

    def split(self, data: Any, offset: Floats) -> tuple[Floats, Floats, list[Any]]:
        """The rows' design for the coefficients, their offset, and their matrix for each scale's effects."""
        whole = sparse.csr_array(data @ self.matrix)
        whole.eliminate_zeros()
        blocks = [whole[:, start:stop] for start, stop in zip(self._ends, self._ends[1:], strict=False)]
        return dense(whole[:, : self._ends[0]]), offset + data @ self.offset, blocks

    def terms(self, blocks: Sequence[Any], priors: Sequence[ScalePrior], names: Sequence[str]) -> tuple[GroupTerm, ...]:
        """The group terms, if each row has at most one effect of each scale."""
        terms = []
        for block, prior, name in zip(blocks, priors, names, strict=True):
            if ((sizes := np.diff(block.indptr)) > 1).any():
                raise NoExactRouteError(f"one observation depends on several effects whose scale is {name}")
            index, values = np.zeros(len(sizes), np.intp), np.zeros(len(sizes))
            index[sizes == 1], values[sizes == 1] = block.indices, block.data
            terms.append(GroupTerm(index, block.shape[1], values, prior))
        return tuple(terms)

    def rotated(self, design: Floats, offset: Floats, effects: Floats) -> tuple[Floats, Floats, list[Any]]:
        """Rotate the rows and one scale's effects, which keeps their laws, until no row has two effects."""
        (count, size), fixed = effects.shape, design.shape[1]
        triangle = np.linalg.qr(np.c_[effects, design, offset], mode="r")
        left, values, right = np.linalg.svd(triangle[:, :size])
        rest = np.pad(left.T @ triangle[:, size:], [(0, count - len(triangle)), (0, 0)])
        self.matrix = sparse.csr_array(self.matrix @ sparse.block_diag([sparse.eye_array(fixed), right.T]))
        return (
            rest[:, :-1],
            rest[:, -1],
            [sparse.csr_array((values, (np.arange(len(values)),) * 2), shape=(count, size))],
        )
