"""`Minibatch`: a score that is estimated from a few rows of data at a time."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from montecert.certificate import Hypothesis, Status
from montecert.chains.engine import Batched
from montecert.chains.scores.engine import Score
from montecert.densities import Density, trace
from montecert.errors import InputError
from montecert.options import whole
from montecert.rounding import Floats, Integers
from montecert.runs._score_target import flattened

__all__ = ["Minibatch"]

NOISY = Hypothesis(
    "the noise of the minibatch gradients is too small to add to clipping, as a pilot run suggests", Status.APPROXIMATE
)
# The proposal's variance times the estimate's is held to this, so that the noise gives W a deviation under 0.3.
_NOISE_ALLOWED = 0.016
# The points at which the noise is measured, and those of them at which every row's size is.
_PILOT, _SIZING = 128, 16
_NOT_FINITE = "The minibatch score is NaN or infinite near the mode."


@dataclass(frozen=True, eq=False)
class Minibatch:
    """A score that is a sum over rows, for `sample_score`. Each gradient reads only `batch_size` random rows.

    The estimate is unbiased, and has a control variate at the mode. The run's grade is estimated.

    Attributes:
        row_score: `row_score(x, row)` is the gradient in x of one row's log likelihood.
        data: An array, or a tuple or dict of arrays, with a row for each observation.
        batch_size: How many rows to draw, with replacement, for each gradient of each chain.
        prior_score: The gradient of the log prior. The default is a flat prior.
    """

    row_score: Callable[[Any, Any], Any]
    data: Any
    _: KW_ONLY
    batch_size: int
    prior_score: Callable[[Any], Any] | None = None


def _column(given: Any) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf" or not array.ndim or not np.isfinite(array).all():
        raise InputError("The data of a Minibatch must be finite numbers: an array, or a tuple or dict of arrays.")
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _slots(sizes: Floats) -> tuple[Integers, Floats]:
    """Rows to pick from evenly, the large ones listed more often, and one over each row's chance.

    A rare large row would give rare large estimates, which a pilot misses and clipping removes.
    """
    if not np.isfinite(sizes).all():
        raise InputError(_NOT_FINITE)
    counts = 1 + (4 * sizes / (sizes.mean() or 1)).astype(np.intp)
    return np.repeat(np.arange(len(sizes)), counts), counts.sum() / counts


class Rows:
    """A `Minibatch` as functions of a flat position."""

    def __init__(self, minibatch: Minibatch, layout: Density, init: Any) -> None:
        self._size = whole(minibatch.batch_size, "batch_size", 1)
        self._data = jax.tree.map(_column, minibatch.data, is_leaf=lambda part: isinstance(part, list))
        counts = sorted({len(column) for column in jax.tree.leaves(self._data)})
        if len(counts) != 1:
            raise InputError(f"The arrays of a Minibatch must have one number of rows, not {counts}.")
        if self._size > counts[0]:
            raise InputError(f"batch_size={self._size:,} is more than the {counts[0]:,} rows of data.")
        prior = minibatch.prior_score
        self._each = jax.vmap(flattened(minibatch.row_score, layout, init), (None, 0))
        self._prior = jnp.zeros_like if prior is None else flattened(prior, layout, init)

    def whole(self, position: Array) -> Array:
        """The score from all the rows."""
        return self._prior(position) + self._each(position, self._data).sum(axis=0)

    def estimated(self, score: Score, generator: np.random.Generator) -> tuple[Score, float]:
        """The estimate with its control variate at `score.start`, and the longest step that its noise allows."""
        dimension, mode = score.dimension, score.start
        each = jax.jit(self._each)
        control = np.asarray(each(mode, self._data))
        # These points are spread at least as widely as the target.
        points = mode[:, None] + generator.standard_normal((dimension, _PILOT)) / math.sqrt(score.strong_convexity)
        squares = sum(np.square(np.asarray(each(one, self._data)) - control).sum(axis=1) for one in points.T[:_SIZING])
        slots, factors = _slots(np.sqrt(squares))

        def estimate(inputs: Array) -> Array:
            position, picks = (
                inputs[:dimension],
                jnp.take(slots, (len(slots) * inputs[dimension:]).astype(int), mode="clip"),
            )
            rows, known, factor = jax.tree.map(
                lambda column: jnp.take(column, picks, axis=0, mode="clip"), (self._data, control, factors)
            )
            change = (factor[:, None] * (self._each(position, rows) - known)).mean(axis=0)
            return self._prior(position) + control.sum(axis=0) + change

        graph = trace(estimate, (dimension + self._size,))
        inputs = np.vstack([np.repeat(points, 2, axis=1), generator.random((self._size, 2 * _PILOT))])
        with ThreadPoolExecutor(1) as pool:
            (pairs,) = Batched(graph, pool, 2 * _PILOT)(inputs, [], 1)
        variance = float(np.square(pairs[:, ::2] - pairs[:, 1::2]).sum()) / (2 * _PILOT)
        if not math.isfinite(variance):
            raise InputError(_NOT_FINITE)
        # The fold already adds this much to the proposal's precision.
        precision = variance / _NOISE_ALLOWED - (score.strong_convexity + score.smoothness) / 2
        return replace(score, graph=graph, batch_size=self._size), 1 / precision if precision > 0 else math.inf
