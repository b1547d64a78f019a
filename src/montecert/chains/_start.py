"""Scatter the chains around the start, and bring them near one mode."""

from functools import partial

import numpy as np

from montecert.chains._climb import Climb, Oracle, usable
from montecert.chains._faults import invalid_start
from montecert.chains._kernel import Kernel
from montecert.chains._metric import Metric, refit
from montecert.densities import Density
from montecert.rounding import Floats

_ROUNDS, _PATIENCE = (25, 15, 20, 40, 200), 6


def drawn_in(oracle: Oracle, centre: Floats, offsets: Floats, depth: float = np.inf) -> tuple[Floats, Floats, Floats]:
    """centre + offsets, each drawn in until its log density is finite and above -`depth`; with values and gradients."""
    points = centre + offsets
    values, gradients = oracle(points)
    for attempt in range(1, 24):
        if not (bad := ~(usable(values, gradients) & (values > -depth))).any():
            break
        # Turning some coordinates round lets a start on an edge of the support find the inside.
        turned = np.where(np.arange(len(offsets))[:, None] % (attempt + 1) == 0, -1, 1) if attempt % 2 else 1
        offsets = offsets * turned / 2
        points[:, bad] = (centre + offsets)[:, bad]
        values[bad], gradients[:, bad] = oracle(points[:, bad])
    return points, values, gradients


def scatter(density: Density, kernel: Kernel, start: Floats, generator: np.random.Generator, *, given: bool) -> Floats:
    """A valid position for each chain, within 2 of the start. A start that was `given` must be valid itself."""
    oracle, count = partial(kernel.evaluate, kernel.identity), kernel.workers.chains
    offsets = generator.uniform(-2, 2, (len(start), count))
    value, gradient = oracle(start)
    if not np.isfinite(value[0]) and given:
        raise invalid_start(density, kernel, start)
    if np.isfinite(value[0]) and not np.isfinite(gradient).all():
        # A kink at the start alone, such as that of a norm at 0, does no harm.
        near = start + 1e-3 * offsets
        values, gradients = oracle(near)
        if (broken := np.isfinite(values) & np.isnan(gradients).any(axis=0)).any():
            raise invalid_start(density, kernel, near[:, broken][:, :1])
    points, values, gradients = drawn_in(oracle, start, offsets)
    if not (valid := np.flatnonzero(usable(values, gradients))).size:
        raise invalid_start(density, kernel, start)
    return points[:, np.resize(valid, count)]


def _climb(kernel: Kernel, metric: Metric, points: Floats, calls: int) -> tuple[Floats, Floats, float, bool]:
    """Climb until height no longer pays for the volume lost, which keeps the chains out of a funnel's neck.

    Gives the whitened points, their log densities, a rough standard deviation there, and whether the climb has ended.
    """
    oracle = partial(kernel.evaluate, metric)
    climb = Climb(oracle, points, *oracle(points), np.ones(points.shape[1]))
    best, best_score, idle = (climb.points, climb.values, 1.0), -np.inf, 0
    for call in range(calls):
        climb.step()
        # Pressed against an edge of the support, a chain could hardly move.
        climb.converged |= (climb.collisions >= 3) & (climb.collisions > call / 4)
        if call < 2:
            continue
        variances = np.where(climb.curved, climb.variances, 1)
        score = np.median(climb.values + len(points) / 2 * np.log(variances))
        idle = 0 if score >= best_score + 1 + len(points) / 20 else idle + 1
        if score > best_score:
            best, best_score = (climb.points, climb.values, float(np.sqrt(np.median(variances)))), score
        if idle >= _PATIENCE + call // 8 or climb.converged.mean() > 0.7:
            return (*best, True)
    return (*best, False)


def ascend(kernel: Kernel, positions: Floats, generator: np.random.Generator) -> tuple[Floats, Floats, Metric]:
    """Positions near a mode, their log densities, and a rough metric there."""
    metric, size = kernel.identity, kernel.dimension
    # A slow climb is an ill-conditioned one, so in few dimensions it goes on under the curvature at its best point.
    for calls in _ROUNDS if kernel.dense else [sum(_ROUNDS)]:
        points, values, scale, ended = _climb(kernel, metric, metric.whiten(positions), calls)
        positions = metric.position(points)
        metric = metric.stretched(np.full((size, 1), scale))._replace(centre=positions[:, [np.argmax(values)]])
        if ended or calls == _ROUNDS[-1] or not kernel.dense:
            break
        nudges = 0.1 * generator.standard_normal((size, 4 * size))
        if usable(*(found := kernel.evaluate(metric, nudges))).all():
            metric = refit(metric, nudges, found[1] - found[1].mean(axis=1, keepdims=True))
    return positions, values, metric


def gather(kernel: Kernel, points: Floats, values: Floats) -> Floats:
    """Replace the chains that lie far below the highest, or across a valley from it. One metric can serve the rest."""
    top = int(np.argmax(values))
    between = kernel.evaluate(kernel.identity, (points + points[:, [top]]) / 2)[0]
    kept = (between > values - 1) & (values >= min(np.median(values), values[top] - 10 - len(points)))
    kept[top] = True
    return points[:, np.resize(np.flatnonzero(kept), len(values))]
