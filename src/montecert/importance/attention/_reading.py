"""Attention over chosen keys, in float64, with a bound on its rounding error."""

import math
from typing import NamedTuple

import numpy as np

from montecert.errors import InputError
from montecert.importance.attention._cache import Cache
from montecert.importance.attention._input import Stored
from montecert.rounding import FUNCTION_ERROR, MOST_ROUNDING, Floats, Integers, sum_error

__all__ = ["MARGIN", "Reading", "norms", "read", "relative_error", "score_error"]

# Covers the rounding of a bound's own terms: a few float32 operations, and MOST_ROUNDING in the scores.
MARGIN = 1.001
# Norms of smaller vectors underflow.
_UNDERFLOW = 1e-150
_PIECE = 512


class Reading(NamedTuple):
    """Each field is shaped (position, head, ...), and lists only the keys that some position read."""

    scores: Floats  # -inf where this position did not read the key
    shares: Floats  # weights over their chances, scaled to sum to 1
    log_total: Floats  # the logarithm of their sum before that
    outputs: Floats
    rounding: Floats  # at least the output's distance from that of exact arithmetic
    squared_distances: Floats  # at least those of the values from the anchors, if there are any


def norms(vectors: Floats) -> Floats:
    """Euclidean norms along the last axis, which is kept."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors))[..., None])


def score_error(cache: Cache, queries: Floats) -> Floats:
    """A bound on the rounding error of a score less the largest one. Queries for which it is large are refused."""
    sizes = np.abs(queries) @ cache.reach
    errors = sum_error(len(cache.reach) + 2) * sizes
    if errors.max() > MOST_ROUNDING:
        raise InputError(
            f"A score sums terms as large as {sizes.max():.3g}, so float64 rounding could move it by more than "
            f"{MOST_ROUNDING:g}. Check the scale of the query and the keys."
        )
    return np.asarray(errors[..., None])


def _taken(rows: Stored, columns: Integers) -> Floats:
    """The rows at increasing `columns`. A stretch with no gap is not copied twice."""
    first, last = columns[0], columns[-1]
    return (rows[first : last + 1] if last - first < len(columns) else rows.take(columns, axis=0)).astype(np.float64)


def read(cache: Cache, queries: Floats, columns: Integers, chances: Floats, anchors: Floats | None = None) -> Reading:
    """Weigh the keys at `columns` by exp(score) / chance. `chances` is (position, key), and 0 means not read."""
    rows = queries.reshape(-1, queries.shape[-1])
    pieces = [slice(start, start + _PIECE) for start in range(0, len(columns), _PIECE)]
    scores = np.empty((len(rows), len(columns)))
    for piece in pieces:
        scores[:, piece] = rows @ _taken(cache.keys, columns[piece]).T
    shape = (*queries.shape[:2], -1)
    scores = scores.reshape(shape) + np.where(chances > 0, 0, -np.inf)[:, None]
    peaks = scores.max(axis=-1, keepdims=True)
    shares = np.exp(scores - peaks) / np.where(chances > 0, chances, 1)[:, None]
    totals = shares.sum(axis=-1, keepdims=True)
    shares /= totals

    flat_shares = shares.reshape(len(rows), -1)
    outputs, sizes = np.zeros((len(rows), len(cache.centre))), np.empty(len(columns))
    products = np.empty((len(rows), 0 if anchors is None else len(columns)))
    for piece in pieces:
        values = _taken(cache.values, columns[piece])
        outputs += flat_shares[:, piece] @ values
        sizes[piece] = norms(values)[:, 0]
        if anchors is not None:
            products[:, piece] = anchors.reshape(len(rows), -1) @ values.T
    distances = products.reshape(*queries.shape[:2], products.shape[1])
    if anchors is not None:
        distances = (sizes**2 + norms(anchors) ** 2) * (1 + 4 * sum_error(len(cache.centre))) - 2 * distances
    share_error = np.expm1(2 * score_error(cache, queries)) + 2 * sum_error(len(columns)) + 2 * FUNCTION_ERROR
    underflow = min(_UNDERFLOW, 4 * cache.value_reach) * math.sqrt(len(cache.centre))
    rounding = MARGIN * share_error * (shares @ sizes)[..., None] + underflow
    return Reading(scores, shares, peaks + np.log(totals), outputs.reshape(shape), rounding, distances)


def relative_error(reading: Reading, errors: Floats | float) -> Floats:
    """A bound on |output - truth| / |truth|, given one on the distance in exact arithmetic. NaN gives infinity."""
    distance = MARGIN * (errors + reading.rounding)
    least = norms(reading.outputs) / MARGIN - distance
    return np.divide(distance, least, out=np.where(distance == 0, 0, np.inf), where=least > 0)
