"""Choose the weights and tilts of the transport envelope. The choice affects speed, never validity."""

import math
from dataclasses import replace

import numpy as np

from montecert.exact._row_maps import TiltedRows
from montecert.models import SOFTNESS, Ridge, RidgeSum
from montecert.rounding import Floats, Mask

_ROUNDS = 30
_PIECE = 1024


def resolvable(rows: TiltedRows) -> Mask:
    """The rows whose law stands clear of rounding noise. The others are bounded by a tangent."""
    value_size, slope_size = rows.ridge.magnitudes(rows.anchor)
    clear = rows.leverage > 1e-10 * (value_size + slope_size * np.abs(rows.anchor)) + 1e-100
    return np.asarray(clear[:, 0])


def _stretched(ridge: Ridge, argument: Floats, move: Floats, rate: Floats) -> Ridge:
    """Rows that at `move` have the slope of `ridge` at `argument`, and whose argument moves at `rate`."""
    faster = ridge.with_entries(lambda entries: entries * rate)
    return replace(faster, offset=argument - rate * move, weight=ridge.weight / rate, tilt=ridge.tilt / rate)


def _balance(target: RidgeSum, stand_ins: list[Ridge], centre: Floats) -> tuple[Floats, list[Floats]]:
    """The stand-ins' mode, where their slopes balance as tilts must, and each row's argument there."""
    centre = replace(target, ridges=tuple(stand_ins)).mode(centre, tolerance=1e-9)
    return centre, [ridge.offset + ridge.moves(centre[:, None]) for ridge in stand_ins]


def _start(target: RidgeSum) -> tuple[Floats, list[Floats], list[Floats]]:
    """A centre, arguments and weights from blurring each row by its spread, so that far rows count too."""
    centre, rates = np.zeros(target.dimension), [np.ones_like(ridge.offset) for ridge in target.ridges]
    for _ in range(_ROUNDS):
        blurred = [
            _stretched(ridge, rate * ridge.offset, 0 * rate, rate)
            for ridge, rate in zip(target.ridges, rates, strict=True)
        ]
        centre, arguments = _balance(target, blurred, centre)
        weights = [
            rate * ridge.stand_in(argument - ridge.offset)[2] + 1e-300
            for ridge, argument, rate in zip(target.ridges, arguments, rates, strict=True)
        ]
        previous, rates = (
            rates,
            [
                1 / np.sqrt(1 + variance / 8) if ridge.shape.smooth else SOFTNESS / np.sqrt(SOFTNESS**2 + variance / 4)
                for ridge, variance in zip(target.ridges, target.variances(weights), strict=True)
            ],
        )
        if max(np.abs(np.log(old / new)).max() for old, new in zip(previous, rates, strict=True)) < 0.3:
            break
    return centre, arguments, weights


def _respond(rows: TiltedRows, curvature: Floats) -> tuple[Floats, Floats, Floats, Floats, float]:
    """Each row's new weight, its mean, the drag on that, the rate of its argument, and how far all are from rest."""
    weight, mean = rows.weight.copy(), np.zeros_like(rows.weight)
    drag, rate, unrest = np.zeros_like(mean), np.ones_like(mean), 0.0
    active = np.flatnonzero(resolvable(rows))
    for start in range(0, len(active), _PIECE):
        chosen = active[start : start + _PIECE]
        piece = rows[chosen]
        law = piece.law()
        excess = law.entropy - np.log(math.sqrt(2 * math.pi * math.e) * piece.spread)
        # What would be left of the excess once the tilt has brought the mean to the centre.
        excess = np.clip(excess - np.clip(law.drag * law.mean / law.variance, -1, 1), -1, 1)
        unrest += float((piece.leverage * (np.minimum(law.mean**2 / piece.spread**2, 100) + excess**2)).sum())
        weight[chosen] *= np.exp(-1.2 * excess)
        mean[chosen], drag[chosen] = law.mean, law.drag
        rate[chosen] = np.clip(piece.leverage / (law.variance * curvature[chosen]), 1e-9, 1e9)
    return weight, mean, drag, rate, unrest


def tune(target: RidgeSum) -> tuple[Floats, list[TiltedRows]]:
    """A centre, and each ridge's constants around it. The target should be roughly whitened.

    At the best choice each row's law has its mean at the centre and the entropy of its Gaussian.
    """
    centre, arguments, weights = _start(target)
    variances, best, least = target.variances(weights), None, math.inf
    for _ in range(_ROUNDS):
        tuned, responses = [], []
        for ridge, argument, weight, variance in zip(target.ridges, arguments, weights, variances, strict=True):
            ridge = replace(ridge, offset=ridge.offset + ridge.moves(centre[:, None]))
            _, slope, curvature = ridge.stand_in(argument - ridge.offset)
            anchor = argument - ridge.offset if ridge.shape.smooth else -ridge.offset
            tuned.append(TiltedRows(ridge, anchor, slope, weight, weight * variance))
            responses.append(_respond(tuned[-1], curvature))
        unrest = sum(response[-1] for response in responses)
        if best is None or unrest < least:
            best, least = (centre, tuned), unrest
        if not 0.01 < unrest < math.inf:
            break
        weights = [response[0] for response in responses]
        variances, stand_ins = target.variances(weights), []
        for rows, argument, variance, (weight, mean, drag, rate, _) in zip(
            tuned, arguments, variances, responses, strict=True
        ):
            growth = np.clip(np.log((weight * variance + 1e-300) / (rows.leverage + 1e-300)), -2, 2)
            move = rows.ridge.moves(centre[:, None]) + mean + drag * growth
            stand_ins.append(_stretched(rows.ridge, argument, move, rate))
        centre, arguments = _balance(target, stand_ins, centre)
    assert best is not None
    return best
