"""Find coefficients that the data leave undetermined, through collinearity or separation."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from montecert.errors import InputError
from montecert.models._ridges import RidgeSum
from montecert.rounding import Floats, triangular_factor


def _involved(directions: Floats, names: Sequence[str]) -> str:
    """The coefficients that move along some direction. Each direction is a column, in standardised units."""
    shares = np.linalg.norm(np.linalg.qr(directions)[0], axis=1)
    chosen = [repr(name) for name, share in zip(names, shares, strict=True) if share > 1e-3]
    return ", ".join(chosen[:8]) + (f" and {len(chosen) - 8} more" if len(chosen) > 8 else "")


def _unbounded_directions(likelihood: RidgeSum) -> Floats | None:
    """The directions along which a likelihood with orthonormal columns keeps rising, if there are any."""
    point = np.zeros(likelihood.dimension)
    start = likelihood.first_guess()[0]
    for point, step, _ in islice(likelihood.newton_steps(start), 28):  # noqa: B007
        # Under separation, Newton's method moves some row by about one unit for ever.
        if max(np.abs(ridge.design @ step).max() for ridge in likelihood.ridges) < 0.03:
            return None
    values, vectors = np.linalg.eigh(likelihood.quadratic(point)[2])
    return vectors[:, values < 1e-7] if values[0] < 1e-7 else None


def _findings(triangle: Floats, likelihood: RidgeSum | None, names: Sequence[str], used: list[int]) -> list[str]:
    lengths = np.linalg.norm(triangle[:, used], axis=0)
    lengths[lengths == 0] = 1.0
    _, values, vectors = np.linalg.svd(triangle[:, used] / lengths)
    kept, names = values > 1e-9, [names[at] for at in used]
    findings = []
    if not kept.all():
        findings.append(f"The columns for {_involved(vectors[~kept].T, names)} are collinear or constant")
    if likelihood is not None and likelihood.ridges and kept.any():
        whitening = vectors[kept].T / values[kept]
        basis = np.eye(len(triangle))[:, used] @ (whitening / lengths[:, None])
        directions = _unbounded_directions(likelihood.along(np.zeros(len(triangle)), basis))
        if directions is not None:
            findings.append(
                f"The outcome is separated (predicted perfectly) by {_involved(whitening @ directions, names)}"
            )
    return findings


def identification_notes(
    matrix: Floats, likelihood: RidgeSum | None, names: Sequence[str], flat: Sequence[str]
) -> list[str]:
    """Notes on what only the prior decides. Where that prior is flat, the model is refused.

    The columns are those of the likelihood, if there is one, and else those of `matrix`.
    """
    if not names:
        return []
    designs = [matrix] if likelihood is None else [ridge.design for ridge in likelihood.ridges]
    triangle = triangular_factor(designs, len(names))
    findings = _findings(triangle, likelihood, names, list(range(len(names))))
    if findings and flat and (fatal := _findings(triangle, likelihood, names, [names.index(name) for name in flat])):
        raise InputError(f"{fatal[0]}, so under a flat prior the posterior is improper. Use a normal prior.")
    return [f"{finding}, so the prior decides those coefficients." for finding in findings]
