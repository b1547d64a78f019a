"""What the data alone say of the coefficients: their estimates, or the collinearity or separation that hides them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from montecert.errors import InputError
from montecert.formulas import Outcome
from montecert.models._likeness import Likeness
from montecert.models._ridge_sum import RidgeSum
from montecert.rounding import Floats, triangular_factor


@dataclass(frozen=True)
class Estimates:
    """Maximum likelihood estimates and their standard errors."""

    values: Floats
    errors: Floats


def _climb(likelihood: RidgeSum) -> tuple[Floats, Floats, bool]:
    """Where Newton's method ends on a likelihood with orthonormal columns, the Hessian, and whether it converged."""
    point, converged = likelihood.first_guess()[0], False
    for point, step, _ in islice(likelihood.newton_steps(point), 28):  # noqa: B007, B020
        # Under separation, it moves some row by about one unit for ever.
        if converged := max(np.abs(ridge.design @ step).max() for ridge in likelihood.ridges) < 0.03:
            break
    return point, likelihood.quadratic(point)[2], bool(converged)


def refuse_flat_priors(flat: tuple[str, ...], outcome: Outcome, link: str) -> None:
    """Refuse flat priors where a design of full rank does not make the posterior proper."""
    if flat and (outcome.censoring is not None or (link == "identity" and outcome.copies.min() < 1)):
        cause = "weights below 1" if outcome.censoring is None else "censored outcomes"
        raise InputError(
            f"With {cause}, the flat prior for {flat[0]!r} can make the posterior improper. Use a normal prior."
        )


class Identification:
    """The named coefficients are `uncentring` times those of the likeness."""

    def __init__(self, likeness: Likeness, names: Sequence[str], uncentring: Floats, flat: Sequence[str]) -> None:
        data = likeness.data
        self._likeness, self._data, self._names, self._uncentring = likeness, data, names, uncentring
        blocks = [ridge.design for ridge in data.ridges] if isinstance(data, RidgeSum) else [data]
        self.triangle = triangular_factor(blocks, len(names) + (not isinstance(data, RidgeSum)))
        # The variance of least squares residuals, or 0 if there is none to estimate.
        self.dispersion = 0.0
        if not isinstance(data, RidgeSum) and len(data) > len(names):
            self.dispersion = float(self.triangle[-1, -1]) ** 2 / (len(data) - len(names))
        findings, self.estimates = self._examine(list(range(len(names)))) if names else ([], None)
        if findings and flat and (fatal := self._examine([names.index(name) for name in flat])[0]):
            raise InputError(f"{fatal[0]}, so under a flat prior the posterior is improper. Use a normal prior.")
        self.notes = [f"{finding}, so the prior decides those coefficients." for finding in findings if likeness.whole]

    def _involved(self, directions: Floats, used: list[int], lengths: Floats) -> str:
        """The coefficients that move along some direction, each of which is a column."""
        moves = lengths[:, None] * (self._uncentring[np.ix_(used, used)] @ directions)
        shares = np.linalg.norm(np.linalg.qr(moves)[0], axis=1)
        chosen = [repr(self._names[at]) for at, share in zip(used, shares, strict=True) if share > 1e-3]
        return ", ".join(chosen[:8]) + (f" and {len(chosen) - 8} more" if len(chosen) > 8 else "")

    def _examine(self, used: list[int]) -> tuple[list[str], Estimates | None]:
        lengths = np.linalg.norm(self.triangle[:, used], axis=0)
        lengths[lengths == 0] = 1.0
        left, values, right = np.linalg.svd(self.triangle[:, used] / lengths, full_matrices=False)
        kept, directions = values > 1e-9, right.T / lengths[:, None]
        whitening, findings, estimates = directions[:, kept] / values[kept], [], None
        if not kept.all():
            findings.append(
                f"The columns for {self._involved(directions[:, ~kept], used, lengths)} are collinear or constant"
            )
        if not isinstance(self._data, RidgeSum):
            if len(self._data) > len(used):
                noise = np.sqrt(self.dispersion / self._likeness.mean_weight)
                estimates = Estimates(
                    whitening @ (self.triangle[:, -1] @ left[:, kept]), noise * np.linalg.norm(whitening, axis=1)
                )
        elif kept.any():
            size = len(self._names)
            likelihood = self._data.along(np.zeros(size), np.eye(size)[:, used] @ whitening)
            point, hessian, converged = _climb(likelihood)
            curvatures, axes = np.linalg.eigh(hessian)
            if converged and curvatures[0] > 0:
                variances = (likelihood.dispersion(point) if self._likeness.dispersed else 1.0) / curvatures
                variances /= self._likeness.mean_weight
                estimates = Estimates(whitening @ point, np.linalg.norm(whitening @ axes * np.sqrt(variances), axis=1))
            elif curvatures[0] < 1e-7 and self._likeness.separable:
                culprits = self._involved(whitening @ axes[:, curvatures < 1e-7], used, lengths)
                findings.append(f"The outcome is separated (predicted perfectly) by {culprits}")
        return findings, None if findings else estimates
