"""Where to look for other modes."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from montecert.chains._climb import true_heights
from montecert.chains._faults import probed
from montecert.chains._warm_up import WarmUp
from montecert.rounding import Floats, Mask

_BLENDS = 192
# Along a line, in standard deviations.
_DISTANCES = np.geomspace(1, 300, 32)


def far_starts(first: WarmUp, count: int, generator: np.random.Generator) -> Floats:
    """Positions from 2 to 1,000 units away from the first mode, and its mirror images."""
    metric, size = first.metric, first.kernel.dimension
    noise = generator.standard_normal((size, count // 2))
    # Units are the model's own for one half of the starts, and the mode's widths for the other.
    far = np.where(np.arange(count // 2) % 2, metric.position(noise) - metric.centre, noise)
    far *= np.geomspace(3, 1000, count // 2)
    # Random directions seldom move all coordinates one way, as a shift of the whole model does.
    far = np.c_[far, np.outer(np.ones(size), np.geomspace(2, 100, 8))]
    # A model that is even in some parameters has those images for modes, however far off they are.
    signs = np.c_[-np.ones(size), generator.choice([-1, 1], (size, 7))]
    return np.asarray(np.c_[metric.centre + np.c_[far, -far], signs * metric.centre])


def blended_starts(modes: Sequence[WarmUp], generator: np.random.Generator) -> Floats:
    """Positions that take each coordinate from one mode or another, as the other labellings of a mixture do."""
    centres = np.hstack([mode.metric.centre for mode in modes])
    shape = len(centres), _BLENDS
    blends = np.take_along_axis(centres, generator.integers(len(modes), size=shape), axis=1)
    spreads = centres.std(axis=1, keepdims=True) * generator.choice([0.1, 1, 2], _BLENDS)
    return np.asarray(blends + spreads * generator.standard_normal(shape))


def ledges(mode: WarmUp, peak: Floats, depth: float) -> Iterator[tuple[Floats, float]]:
    """Where the log density rises again to over `depth` from the peak's, on lines out of it; and a scale to start with.

    Each line moves one coordinate, and the others as their correlations with it say. The highest come first.
    """
    metric, size = mode.metric, mode.kernel.dimension
    axes = metric.pull((np.arange(size)[:, None] == probed(size)) / metric.widths)
    start, lines = metric.whiten(peak)[..., None], np.c_[axes, -axes][..., None]
    points = start + lines * np.r_[0, _DISTANCES]

    def rises(values: Floats) -> Mask:
        rows = np.nan_to_num(values, nan=-1e300).reshape(points.shape[1:])
        return np.ravel((rows > np.minimum.accumulate(rows, axis=1) + 2) & (rows > rows[:, :1] + depth))

    heights = true_heights(partial(mode.kernel.evaluate, metric), points.reshape(size, -1), rises)
    heights = np.where(rises(heights), heights, -np.inf).reshape(points.shape[1:])
    for line in np.argsort(-heights.max(axis=1), kind="stable")[: np.isfinite(heights).any(axis=1).sum()]:
        yield metric.position(points[:, line, [heights[line].argmax()]]), float(metric.widths.min())
