"""Normal scores of ranks, with ties sharing their average rank."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from montecert.rounding import Floats

# Past the outermost entries of a table, one in each stride is exact and a Taylor series fills in the rest.
_OUTERMOST = 4096
_STRIDE = 16


def _exact(chances: Floats) -> Floats:
    return np.fromiter(map(NormalDist().inv_cdf, chances.tolist()), np.float64, len(chances))


@lru_cache(maxsize=2)
def _table(count: int) -> Floats:
    """Blom's score for each rank 1, 1.5, 2, ... `count`."""
    chances = (np.arange(count - 1) / 2 + 5 / 8) / (count + 1 / 4)
    nodes = _exact(chances[_OUTERMOST::_STRIDE])[:, None]
    step = np.arange(_STRIDE) / (2 * count + 1 / 2) * (math.sqrt(2 * math.pi) * np.exp(nodes**2 / 2))
    fourth = nodes * (7 + 6 * nodes**2) / 24
    inner = nodes + step * (1 + step * (nodes / 2 + step * ((1 + 2 * nodes**2) / 6 + step * fourth)))
    lower = np.concatenate([_exact(chances[:_OUTERMOST]), inner.ravel()])[: count - 1]
    return np.concatenate([lower, [0.0], -lower[::-1]])


def normal_scores(ordered: Floats) -> Floats:
    """The score of each entry of rows that are already sorted."""
    count = ordered.shape[1]
    table, scores = _table(count), np.empty(ordered.shape)
    scores[:] = table[::2]
    # Padded so that no tie runs from one row into the next.
    repeats = np.zeros(ordered.size + 1, np.bool_)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:-1].reshape(ordered.shape)[:, 1:])
    edges = np.flatnonzero(repeats[1:] != repeats[:-1])
    first, last = edges[::2], edges[1::2]
    shared = table[first + last - 2 * count * (first // count)]
    scores.ravel()[np.flatnonzero(repeats[1:] | repeats[:-1])] = np.repeat(shared, last - first + 1)
    return scores
