"""Lower bounds on volume + misfit over boxes of log variances, whose ends may be infinite."""

import numpy as np

from montecert.exact._marginal import Evaluation, Marginal
from montecert.rounding import Floats, Mask


def _evaluate_where(marginal: Marginal, logs: Floats, rows: Mask, otherwise: Evaluation) -> Evaluation:
    if not rows.any():
        return otherwise
    fields = {name: array.copy() for name, array in vars(otherwise).items()}
    for name, array in vars(marginal.evaluate(np.exp(logs[rows]))).items():
        fields[name][rows] = array
    return Evaluation(**fields)


def _vanishing_noise(marginal: Marginal, lower: Floats, upper: Floats) -> Floats:
    """How far volume + misfit can fall as the log noise variance goes from `upper` down to minus infinity."""
    rows, squares, top = marginal.model.observations, marginal.data.residual_squares, upper[:, 0]
    if squares > 0:
        # The volume's slope is at most rows/2, and the misfit less squares/(2 variance) still only grows.
        best = np.minimum(top, np.log(squares / rows))
        return np.asarray((rows * (top - best) - squares * (np.exp(-best) - np.exp(-top))) / 2)
    # With no residual, det(I - M) >= 1 - trace(M) bounds the volume, and that trace is twice its slope.
    corner = marginal.evaluate(np.exp(np.hstack([upper[:, :1], lower[:, 1:]])))
    trace = 2 * (corner.volume_slopes[:, 0] + corner.error)
    return np.where((trace < 1) & (rows == len(marginal.model.outcome)), -np.log1p(-trace) / 2, np.inf)


def bound_boxes(marginal: Marginal, lower: Floats, upper: Floats, inside: Floats) -> tuple[Floats, Floats, Floats]:
    """For each box: a lower bound, the value at its point `inside`, and a score for splitting each axis.

    The volume rises and is convex in the log variances. The misfit falls and is convex in the variances.
    So finite axes take tangents, and unbounded ones take the volume at the lower end and the misfit at
    the upper end, as true limits.
    """
    finite = np.isfinite(lower) & np.isfinite(upper)
    unbounded = ~np.asarray(finite.all(axis=1))
    low, high = np.where(finite, inside, lower), np.where(finite, inside, upper)
    fall, endless_noise = np.zeros(len(lower)), np.zeros(len(lower), dtype=bool)
    if marginal.model.noise:
        vanishing, endless_noise = np.isinf(lower[:, 0]), np.isinf(upper[:, 0])
        if vanishing.any():
            fall[vanishing] = _vanishing_noise(marginal, lower[vanishing], upper[vanishing])
        low[vanishing, 0], high[endless_noise, 0] = upper[vanishing, 0], lower[endless_noise, 0]
    centre = marginal.evaluate(np.exp(inside))
    first = _evaluate_where(marginal, low, unbounded, centre)
    second = _evaluate_where(marginal, high, unbounded, centre)

    # The misfit is at least the residual's share. That serves where flat priors leave no factorisation.
    share = np.full(len(lower), marginal.data.residual_squares / 2)
    share_slopes, least = np.zeros_like(lower), share
    if marginal.model.noise:
        share, least = share * np.exp(-high[:, 0]), share * np.exp(-upper[:, 0])
        share_slopes[:, 0] = -share
    usable = second.error < 0.01 * (1 + second.misfit)
    misfit, error = np.where(usable, second.misfit, share), np.where(usable, second.error, 1e-12 * share)

    moves = np.where(finite, np.stack([lower, upper]) - inside, 0.0)
    stretch = 1 + np.exp(np.abs(moves).max(axis=0)).sum(axis=1)
    rising = first.volume_slopes * moves
    falling = np.where(usable[:, None], second.misfit_slopes, share_slopes) * np.expm1(moves)
    base = np.where(first.error < 0.01, first.volume - first.error * stretch, -np.inf) - fall
    # Each axis's term is concave, so it is least at an end.
    brackets = (rising + falling).min(axis=0)
    joint = np.where(endless_noise, -np.inf, misfit - error * stretch + brackets.sum(axis=1))
    bound = base + np.fmax(joint, least + rising.min(axis=0).sum(axis=1))

    value = centre.volume + centre.misfit
    # On a finite axis the loss is the tangent's drop, plus the bend that it does not see.
    reach = np.abs(moves).max(axis=0)
    scores = np.abs(brackets) + np.minimum(centre.volume_slopes, 1 + np.abs(centre.misfit_slopes)) * reach**2 / 8
    # Unbounded axes share the loss that the finite ones leave unexplained, by how much each still matters.
    rest = np.minimum(value - bound, 1e6) - np.abs(brackets).sum(axis=1)
    matter = np.where(finite, 0.0, centre.volume_slopes - centre.misfit_slopes + 1e-12)
    scores = np.where(finite, scores, rest[:, None] * matter / matter.sum(axis=1, keepdims=True))
    # Where a score fails, the widest axis goes first.
    scores = np.where(np.isnan(scores), 1e6 * np.minimum(upper - lower, 3.0), scores)
    return np.where(np.isfinite(bound), bound, -np.inf), value, scores
