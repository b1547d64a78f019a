"""A Gaussian model with all its effects integrated out, as a function of its variances.

-log p(outcome | variances) = volume + misfit + constant, where volume is half the log determinant of the
outcome's covariance and misfit is half its quadratic form.

The terms of the largest grouping factor are "local": they leave one small block for each level. All other
effects are "dense". Every array has one entry for each of a batch of variance vectors, whose axes are the
noise (if unknown), each group term, and each coefficient whose prior is a mixture of normals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.errors import NoExactRouteError
from montecert.exact._reduction import Reduction
from montecert.models import GaussianModel
from montecert.rounding import Floats, sum_error

# Real or complex: derivatives come from running the same formulas with a tiny imaginary step.
Numbers = NDArray[Any]
_STEP = 1e-30


@dataclass(frozen=True)
class Evaluation:
    """Volume and misfit, their slopes in the log variances, and an allowance for their rounding."""

    volume: Floats
    misfit: Floats
    volume_slopes: Floats
    misfit_slopes: Floats
    error: Floats


def _cholesky(matrices: Floats) -> Floats:
    """The factor of each matrix, or NaN where float64 finds none."""
    if matrices.shape[1] <= 8:
        # LAPACK's cost for each call outweighs the work in a small matrix.
        lower = np.tril(matrices).transpose(1, 2, 0).copy()
        for at in range(len(lower)):
            lower[at:, at] -= np.einsum("ijb,jb->ib", lower[at:, :at], lower[at, :at])
            lower[at:, at] /= np.sqrt(np.where(lower[at, at] > 0, lower[at, at], np.nan))
        return lower.transpose(2, 0, 1)
    try:
        return np.asarray(np.linalg.cholesky(matrices), dtype=np.float64)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])


def _substitute(factors: Floats, right: Floats) -> Floats:
    """Solve factor' x = right for each lower-triangular factor; `right` is (batch, size, columns)."""
    solution = right.copy()
    for row in reversed(range(factors.shape[1])):
        solution[:, row] -= (factors[:, None, row + 1 :, row] @ solution[:, row + 1 :])[:, 0]
        solution[:, row] /= factors[:, row, row, None]
    return solution


class _Blocks:
    """The covariance of each level's data summary, as unit-triangular multipliers and pivots."""

    def __init__(self, loadings: Floats, noise: Numbers, variances: Numbers) -> None:
        count = len(loadings)
        self.pivots: list[Numbers] = []
        self.multipliers: dict[tuple[int, int], Numbers] = {}
        for row in range(count):
            for column in range(row + 1):
                entry = variances @ (loadings[row] * loadings[column])
                for inner in range(column):
                    entry -= self.multipliers[row, inner] * self.multipliers[column, inner] * self.pivots[inner]
                if row == column:
                    self.pivots.append(entry + noise[:, None])
                else:
                    self.multipliers[row, column] = entry / self.pivots[column]

    def cancellation(self) -> Numbers:
        """How much larger than the pivots their cancelled parts were, summed over the levels."""
        parts = (
            one**2 * self.pivots[column] / np.abs(self.pivots[row]) for (row, column), one in self.multipliers.items()
        )
        return np.asarray(sum(part.sum(axis=1) for part in parts))

    def forward(self, rows: list[Numbers]) -> list[Numbers]:
        """Remove from each row, shaped (batch, anything, level), what the rows before it explain."""
        for (row, column), multiplier in self.multipliers.items():
            rows[row] = rows[row] - multiplier[:, None] * rows[column]
        return rows

    def solve(self, rows: list[Numbers]) -> list[Numbers]:
        """Multiply by the inverse covariance."""
        rows = [row / pivot[:, None] for row, pivot in zip(self.forward(rows), self.pivots, strict=True)]
        for (row, column), multiplier in reversed(self.multipliers.items()):
            rows[column] = rows[column] - multiplier[:, None] * rows[row]
        return rows


class Marginal:
    """The marginal likelihood of the variances, and the law of the effects given them."""

    def __init__(self, model: GaussianModel) -> None:
        self.model, self.data = model, Reduction(model)
        self.size = self.data.size
        self.batch = int(np.clip(2**19 // ((self.size + 1) * (self.size + 1 + self.data.local_effects)), 4, 8192))

    def _noise(self, variances: Numbers) -> Numbers:
        return variances[:, 0] if self.model.noise else np.ones(len(variances), variances.dtype)

    def _assemble(self, variances: Floats, bump: Numbers) -> tuple[Numbers, Numbers, _Blocks]:
        """Explicit log determinants, and the dense effects' precision bordered by the outcome.

        A variance of 0 removes its effects, and an infinite one makes their prior flat.
        """
        data = self.data
        ordinary = (variances > 0) & (variances < np.inf)
        safe = np.where(ordinary, variances, 1.0) * bump
        noise = self._noise(safe)
        logarithms = (self.model.observations - data.local_effects) * np.log(noise)
        matrices = data.within / noise[:, None, None] + data.prior

        blocks = _Blocks(data.loadings, noise, (safe * ordinary)[:, data.local_axes])
        # Flattening every local prior where one is flat only lowers the misfit.
        informative = (variances[:, data.local_axes] < np.inf).all(axis=1, keepdims=True)
        for rows, pivot in zip(blocks.forward([rows[None] for rows in data.between]), blocks.pivots, strict=True):
            matrices += (rows * (informative / pivot)[:, None]) @ rows.transpose(0, 2, 1)
            logarithms = logarithms + np.log(pivot).sum(axis=1)

        keep = np.ones((len(variances), self.size + 1), dtype=bool)
        for axis, columns, penalty in data.dense_axes:
            matrices += (ordinary[:, axis] / safe[:, axis])[:, None, None] * penalty
            logarithms = logarithms + ordinary[:, axis] * len(columns) * np.log(safe[:, axis])
            keep[:, columns] = variances[:, axis, None] > 0
        if not keep.all():
            matrices = matrices * keep[:, :, None] * keep[:, None, :] + ~keep[:, :, None] * np.eye(self.size + 1)
        # The 1 keeps the factor alive when the misfit is 0, and is taken off again.
        matrices[:, -1, -1] += 1
        return logarithms, matrices, blocks

    def _factor(self, variances: Floats) -> tuple[Floats, Floats, Floats, Floats, _Blocks]:
        logarithms, matrices, blocks = self._assemble(variances, np.ones(variances.shape[1]))
        factors = _cholesky(matrices)
        pivots = np.diagonal(factors, axis1=1, axis2=2)
        volume = logarithms / 2 + np.log(pivots[:, :-1]).sum(axis=1)
        return volume, (pivots[:, -1] ** 2 - 1) / 2, np.diagonal(matrices, axis1=1, axis2=2), factors, blocks

    def evaluate(self, variances: Floats) -> Evaluation:
        """Everything that a tangent bound needs. A failed factorisation gives NaN."""
        if len(variances) > self.batch:
            parts = [
                vars(self.evaluate(variances[at : at + self.batch])) for at in range(0, len(variances), self.batch)
            ]
            return Evaluation(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        volume, misfit, diagonal, factors, blocks = self._factor(variances)
        size, axes = self.size, variances.shape[1]
        root = _substitute(factors, np.broadcast_to(np.eye(size + 1), factors.shape))
        covariance = root[:, :, :-1] @ root[:, :, :-1].transpose(0, 2, 1)
        best = root[:, :, -1] * factors[:, -1, -1, None]
        volume_slopes, misfit_slopes = np.empty_like(variances), np.empty_like(variances)
        for axis in range(axes):
            logarithms, matrices, _ = self._assemble(variances, 1 + 1j * _STEP * np.eye(axes)[axis])
            change = matrices.imag / _STEP
            volume_slopes[:, axis] = (logarithms.imag / _STEP + np.einsum("bij,bij->b", covariance, change)) / 2
            misfit_slopes[:, axis] = np.einsum("bi,bij,bj->b", best, change, best) / 2
        # A factor is exact for a matrix whose (i, j) entry is off by a few units of sqrt(H_ii H_jj).
        scale = np.sqrt(diagonal)
        sensitivity = (scale * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))).sum(axis=1) ** 2
        sensitivity += (scale * np.abs(best)).sum(axis=1) ** 2 + np.abs(volume)
        sensitivity += blocks.cancellation() * (1 + np.abs(misfit))
        error = sum_error(3 * size + self.data.local_effects) * sensitivity
        return Evaluation(volume, misfit, volume_slopes, misfit_slopes, error)

    def sample(self, generator: np.random.Generator, variances: Floats) -> tuple[Floats, Floats]:
        """Volume plus misfit, and one draw of all effects, for each vector of variances."""
        data, count = self.data, len(variances)
        volume, misfit, diagonal, factors, blocks = self._factor(variances)
        sound = diagonal[:, :-1] < 1e12 * np.diagonal(factors, axis1=1, axis2=2)[:, :-1] ** 2
        if not (sound.all() and np.all(blocks.cancellation() < 1e12) and np.isfinite(variances).all()):
            raise NoExactRouteError("the posterior reaches scales too far apart for float64; narrow their priors")
        shocks = factors[:, -1, :-1] + generator.standard_normal((count, self.size))
        dense = _substitute(factors[:, :-1, :-1], shocks[:, :, None])[:, :, 0]
        effects = np.empty((count, self.model.effects))
        effects[:, data.dense_positions] = dense @ data.basis.T + data.centre
        if data.local_axes:
            # Draw from the prior, then correct by the gap between real and simulated data (Matheron's rule).
            shape = (len(data.local_axes), count, data.loadings.shape[2])
            local = variances[:, data.local_axes].T[:, :, None]
            prior = np.sqrt(local) * generator.standard_normal(shape)
            gaps = data.between[:, None, -1] - dense @ data.between[:, :-1]
            gaps -= np.einsum("rtl,tbl->rbl", data.loadings, prior)
            gaps -= np.sqrt(self._noise(variances))[:, None] * generator.standard_normal(shape)
            pulls = np.stack(blocks.solve(list(gaps[:, :, None])))[:, :, 0]
            drawn = prior + local * np.einsum("rtl,rbl->tbl", data.loadings, pulls)
            for positions, values in zip(data.local_positions, drawn, strict=True):
                effects[:, positions] = values
        return volume + misfit, effects
