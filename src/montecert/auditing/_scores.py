"""From draws to the model's unconstrained coordinates, and their kernel Stein discrepancy there."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from jax import Array

from montecert.auditing._subject import Subject
from montecert.chains.engine import Batched, oracle_of
from montecert.densities import trace
from montecert.rounding import Floats, Mask
from montecert.stein import KernelDiscrepancy, kernel_discrepancy

# Files keep six digits, so the entries of a simplex miss their sum by about this much.
_DIGITS = 1e-4
_MOST_DENSE = 200
# The usual width of a group of chains, so that one compiled program serves both.
_WIDTH = 16
# Pairs of draws times the cost of each: about a second. Longer runs are thinned.
_MOST_WORK = 4e9


@dataclass(frozen=True)
class Scored:
    """Draws as columns: their positions, and the log density and its gradient at each."""

    positions: Floats
    heights: Floats
    gradients: Floats
    # For each number, whether the model cannot give it. For each draw, whether the density is 0 or undefined there.
    unreachable: Mask
    impossible: Mask

    @property
    def on_edge(self) -> Mask:
        """The draws that lie on the edge of a constraint, where rounding can put them."""
        return np.asarray(np.isinf(self.positions).any(axis=0) & ~self.unreachable.any(axis=0))


class Scorer:
    """The compiled map from a model's values to its positions and gradients."""

    def __init__(self, subject: Subject, pool: Executor) -> None:
        density, size = subject.density, len(subject.names)

        def outputs(values: Array) -> list[Array]:
            position = density.position(values)
            return [position, density.values(position)[:size]]

        self._variables, self._program = subject.variables, Batched(trace(outputs, (size,)), pool)
        self._oracle = oracle_of(density.log_density, len(density.start), _WIDTH)[0]

    def __call__(self, values: Floats) -> Scored:
        """`values` has a column for each draw."""
        positions, restored = self._program(values, [], 2)
        heights, gradients = self._oracle(positions)
        unreachable = np.zeros(values.shape, bool)
        for span in (one.span for one in self._variables):
            allowed = _DIGITS * np.abs(values[span]).max(initial=0)
            unreachable[span] = ~(np.abs(restored[span] - values[span]) <= allowed)
        usable = np.isfinite(heights) & (np.abs(gradients).max(axis=0) < 1e50) & (np.abs(positions).max(axis=0) < 1e50)
        return Scored(positions, heights, gradients, unreachable, ~usable)


def _whitening(positions: Floats) -> tuple[Floats, Floats | None]:
    """Each coordinate's spread, and in few dimensions a Cholesky factor of what is left."""
    low, middle, high = np.quantile(positions, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    spreads = np.where(high > low, (high - low) / 2, 1.0)
    if len(positions) > _MOST_DENSE:
        return spreads, None
    scaled = (positions - middle) / spreads
    # Whole draws are drawn in, so that heavy tails do not count and near collinearity does.
    scaled /= np.maximum(1, np.abs(scaled).max(axis=0) / 5)
    return spreads, np.linalg.cholesky(np.cov(scaled) + 1e-11 * np.eye(len(scaled)))


def discrepancy(scored: Scored, reference: Scored) -> KernelDiscrepancy:
    """The discrepancy in coordinates that whiten the reference, so that the draws do not choose their own test."""
    spreads, factor = _whitening(reference.positions[:, ~reference.impossible])
    kept = np.flatnonzero(~scored.impossible)
    kept = kept[:: math.ceil(len(kept) / max(1000, math.sqrt(_MOST_WORK / (15 + len(spreads)))))]
    points, scores = scored.positions[:, kept], scored.gradients[:, kept] * spreads
    points = (points - np.median(points, axis=1, keepdims=True)) / spreads
    if factor is not None:
        points, scores = np.linalg.solve(factor, points), factor.T @ scores
    return kernel_discrepancy(points.T, scores.T)
