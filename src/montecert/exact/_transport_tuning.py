"""Choose the weights and tilts of the transport envelope. The choice affects speed, never validity."""

import math
from dataclasses import replace

import numpy as np

from montecert.exact._row_maps import TiltedRows
from montecert.models import RidgeSum, gram
from montecert.rounding import Floats, Mask

_ROUNDS = 25
_PIECE = 1024


def _leverages(target: RidgeSum, weights: list[Floats]) -> list[Floats]:
    """The squared spread of each row under the weights."""
    total = sum(gram(ridge.design, weight) for ridge, weight in zip(target.ridges, weights, strict=True))
    inverse = np.linalg.inv(total + 1e-14 * np.trace(total) * np.eye(target.dimension))
    return [((ridge.design @ inverse) * ridge.design).sum(axis=1, keepdims=True) for ridge in target.ridges]


def resolvable(rows: TiltedRows) -> Mask:
    """The rows whose law stands clear of rounding noise. The others are bounded by a tangent."""
    value_size, slope_size = rows.ridge.magnitudes(rows.anchor)
    clear = rows.leverage > 1e-10 * (value_size + slope_size * np.abs(rows.anchor)) + 1e-100
    return clear[:, 0] | (not rows.ridge.shape.smooth)


def tune(target: RidgeSum) -> tuple[Floats, list[TiltedRows]]:
    """A centre, and each ridge's constants around it. The target should be roughly whitened.

    At the best choice each row's law has its mean at the centre and the entropy of its Gaussian.
    """
    centre = np.zeros(target.dimension)
    shifts = [np.zeros_like(ridge.offset) for ridge in target.ridges]
    factors = [np.ones_like(ridge.offset) for ridge in target.ridges]
    softness: list[Floats | float] = [0.3] * len(target.ridges)
    for _ in range(_ROUNDS):
        shifted = [
            replace(ridge, offset=ridge.offset + shift)
            for ridge, shift in zip(target.ridges, shifts, strict=True)
        ]
        # At this minimum the slopes balance, which is what tilts must do.
        centre = replace(target, ridges=tuple(shifted)).mode(centre, softness)
        middles = [ridge.design @ centre[:, None] for ridge in target.ridges]
        local = [ridge.stand_in(*at) for ridge, *at in zip(shifted, middles, softness, strict=True)]
        weights = [
            curvature * factor + 1e-300 for (_, _, curvature), factor in zip(local, factors, strict=True)
        ]
        tuned, unrest = [], 0.0
        for block, variance in enumerate(_leverages(target, weights)):
            ridge = replace(target.ridges[block], offset=target.ridges[block].offset + middles[block])
            rows = TiltedRows(
                ridge, shifts[block].copy(), local[block][1], weights[block], weights[block] * variance
            )
            tuned.append(rows)
            softness[block] = np.maximum(rows.leverage, 1e-4)
            active = np.flatnonzero(resolvable(rows))
            for start in range(0, len(active), _PIECE):
                chosen = active[start : start + _PIECE]
                piece = rows[chosen]
                mean, entropy = piece.moments()
                miss = np.clip(mean / piece.spread, -2, 2)
                excess = np.clip(entropy - np.log(math.sqrt(2 * math.pi * math.e) * piece.spread), -1, 1)
                unrest += float((piece.leverage * (miss**2 + excess**2)).sum())
                factors[block][chosen] *= np.exp(-excess)
                if ridge.shape.smooth:
                    shifts[block][chosen] -= miss * piece.spread / 2
        if unrest < 0.01:
            break
    return centre, tuned
