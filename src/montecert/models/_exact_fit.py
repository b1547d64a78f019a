"""Refuse a model that can fit its outcome exactly, so that its noise shrinks to nothing."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import logit

from montecert.errors import InputError
from montecert.formulas import NONE
from montecert.models._parts import Parts
from montecert.models._rows import Rows
from montecert.models._summary import summarise
from montecert.rounding import UNIT, Floats

# The families whose noise can vanish, and their links.
_LINKS = {"gaussian": np.positive, "student-t": np.positive, "gamma": np.log, "beta": logit}
# A residual below this share of the outcome counts as none.
RESIDUAL_ROUNDING = 1000 * UNIT


def _residual_and_spare_rows(rows: Rows, size: float) -> tuple[bool, int]:
    """Whether a residual is left when each cell has effects of its own, and how many rows exceed the rank."""
    between, triangle = summarise(rows)
    lengths = np.linalg.norm(rows.design, axis=0)
    matrix = triangle[:, :-1] / np.where(lengths > 0, lengths, 1.0)
    left, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    left, sizes = left[:, sizes > 1e-12], sizes[sizes > 1e-12]
    shares = triangle[:, -1] @ left
    residual = np.linalg.norm(triangle[:, -1] - left @ shares)
    rank = len(sizes) + int(np.any(between.values, axis=0).sum())
    return bool(residual > RESIDUAL_ROUNDING * (size + np.abs(shares / sizes).sum())), len(rows.offset) - rank


def _crossed_terms_fit(rows: Rows, size: float, extra: float) -> bool:
    """Whether the group terms, all together, leave no residual though there are more rows than their rank."""
    count = len(rows.offset)
    terms = zip(rows.values, rows.codes, strict=True)
    blocks = [sparse.csr_array((values, (np.arange(count), codes))) for values, codes in terms]
    matrix = sparse.hstack([sparse.csr_array(rows.design), *blocks], format="csr")
    lengths = np.sqrt(matrix.power(2).sum(axis=0))
    matrix = matrix @ sparse.diags_array(1 / np.where(lengths > 0, lengths, 1.0))

    def fits(target: Floats, tolerance: float) -> bool:
        solution = lsqr(matrix, target, atol=1e-15, btol=1e-15, conlim=0, iter_lim=500)[0]
        return bool(np.linalg.norm(matrix @ solution - target) <= tolerance)

    # If any outcome at all can be fitted, the prior of the effects keeps the likelihood bounded.
    return fits(rows.offset, RESIDUAL_ROUNDING * size) and (
        extra > 0 or not fits(np.sin(np.arange(count) ** 2.0 + 1), 1e-6)
    )


def _fits_exactly(rows: Rows, size: float, extra: float) -> bool:
    """`extra` is how far the total weight exceeds the number of rows."""
    same = ([np.array_equal(codes, other) for other in rows.codes] for codes in rows.codes)
    factors = dict.fromkeys(tuple(np.flatnonzero(marks)) for marks in same)
    for terms in [(), *factors]:
        part = replace(rows, codes=tuple(rows.codes[at] for at in terms), values=tuple(rows.values[at] for at in terms))
        residual, spare = _residual_and_spare_rows(part, size)
        if spare + max(extra, 0) > 0 and not residual:
            return True
    return len(factors) > 1 and not _residual_and_spare_rows(rows, size)[0] and _crossed_terms_fit(rows, size, extra)


def _refuse_heavy_rows(rows: Rows, weights: Floats) -> None:
    """Each coefficient or effect can fit one row exactly, and a student-t model can call all the others outliers."""
    heaviest = -np.sort(-weights)[: rows.design.shape[1] + sum(int(codes.max()) + 1 for codes in rows.codes)]
    if np.cumsum(2 * heaviest - 1).max(initial=0) > weights.sum():
        raise InputError(
            "A few rows hold over half of the weight. The student-t family can fit those exactly and call the rest "
            "outliers, so its posterior may be improper."
        )


def refuse_exact_fit(parts: Parts) -> None:
    """Raise an `InputError` if the likelihood grows without bound as the noise goes to 0."""
    family, outcome, rows = parts.family.name, parts.outcome, parts.rows
    if family not in _LINKS or outcome.errors is not None:
        return
    linked, weights = _LINKS[family](outcome.values), outcome.copies
    if outcome.censoring is not None:
        # A censored row's likelihood is at most 1.
        if not len(seen := np.flatnonzero(outcome.censoring == NONE)):
            return
        rows, linked, weights = rows[seen], linked[seen], weights[seen]
    limit = "sigma goes to 0" if parts.link == "identity" else f"{parts.family.parameters[0]} grows"
    # Outside the identity link, an outcome's relative rounding is an absolute one on the link's scale.
    size = float(np.linalg.norm(np.abs(linked) + np.abs(rows.offset) + (parts.link != "identity")))
    if _fits_exactly(replace(rows, offset=rows.offset - linked), size, round(float(weights.sum()) - len(weights), 6)):
        raise InputError(
            f"The model fits {outcome.name!r} exactly, as far as float64 can tell, so the likelihood has no bound "
            f"as {limit} and there is no posterior to sample. Look for predictors or groups that determine the "
            "outcome. An outcome that is far from zero may need a constant subtracted."
        )
    if family == "student-t" and outcome.weights is not None:
        _refuse_heavy_rows(rows, weights)
    if family == "student-t" and rows.design.size:
        values, ties, counts = np.unique(linked - rows.offset, return_inverse=True, return_counts=True)
        if 2 * (shares := np.bincount(ties, weights)).max() >= weights.sum() + rows.design.shape[1]:
            raise InputError(
                f"{outcome.name!r} is {values[shares.argmax()]:g} in {counts[shares.argmax()]:,} of {len(linked):,} "
                "rows. The student-t family can fit those exactly and call the rest outliers, so its posterior is "
                "improper."
            )
