"""A proved upper bound on a JAX log likelihood over a prior's support, by branch and bound."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from montecert.certificate import Hypothesis, Status
from montecert.errors import InputError
from montecert.importance._laws import Law
from montecert.importance._sources import LogFunction, Pointwise, called, unbatched
from montecert.intervals import Enclosure, enclosure, engine_hypothesis, rewritten
from montecert.rounding import Floats

# Every call has this many points or boxes, so that each program is compiled once.
_WIDTH = 512
_ROUNDS, _CLOSE_ENOUGH = 100, 0.05
_ROLE = "The log likelihood"

type Bounder = Callable[[Floats, Floats], Enclosure]


def _in_blocks(function: Callable[..., Any], *arrays: Floats) -> Floats:
    count = len(arrays[0])
    blocks = (np.minimum(start + np.arange(_WIDTH), count - 1) for start in range(0, count, _WIDTH))
    return np.concatenate([function(*(np.float64(one[block]) for one in arrays)) for block in blocks])[:count]


def _upper_bounds(boxes: Bounder, slopes: Bounder | None, lows: Floats, highs: Floats) -> Floats:
    """Where a smooth function only falls or only rises along an axis, it is greatest on one face of the box."""
    if slopes:
        found = slopes(lows, highs)
        smooth = ~found.maybe_nonsmooth[:, None]
        highs = np.where(smooth & (found.upper <= 0) & np.isfinite(lows), lows, highs)
        lows = np.where(smooth & (found.lower >= 0) & np.isfinite(highs), highs, lows)
    return np.asarray(boxes(lows, highs).upper)


def _search(bound: Callable[[Floats, Floats], Floats], values: Callable[[Floats], Floats], prior: Law) -> float:
    """Split the highest boxes until they are nearly as low as a value seen, or the rounds run out."""
    probe, upper_bounds = prior.probe.reshape(len(prior.probe), -1), partial(_in_blocks, bound)
    centre, scale = np.median(probe, axis=0), np.subtract(*np.quantile(probe, [0.8, 0.2], axis=0))
    scale[scale == 0] = 1
    lows, highs = prior.lower.reshape(1, -1).copy(), prior.upper.reshape(1, -1).copy()
    uppers, best = upper_bounds(lows, highs), -math.inf
    for _ in range(_ROUNDS):
        chosen = np.argsort(-uppers)[: _WIDTH // 2]
        # In angles, an infinite edge has a length and a middle.
        starts, ends = (np.arctan((edge[chosen] - centre) / scale) for edge in (lows, highs))
        middles = (centre + scale * np.tan((starts + ends) / 2)).clip(lows[chosen], highs[chosen])
        best = np.fmax.reduce(values(middles), initial=best)
        if uppers.max() <= best + _CLOSE_ENOUGH:
            break
        cut = np.arange(len(centre)) == np.argmax(ends - starts, axis=1)[:, None]
        new_lows = np.vstack([lows[chosen], np.where(cut, middles, lows[chosen])])
        new_highs = np.vstack([np.where(cut, middles, highs[chosen]), highs[chosen]])
        new_uppers = np.fmin(upper_bounds(new_lows, new_highs), np.tile(uppers[chosen], 2))
        lows, highs, uppers = (
            np.concatenate([np.delete(old, chosen, axis=0), new])
            for old, new in ((lows, new_lows), (highs, new_highs), (uppers, new_uppers))
        )
    return float(uppers.max())


def proved_ceiling(log_likelihood: LogFunction, prior: Law) -> tuple[LogFunction, float, list[Hypothesis]]:
    """The function as the proof reads it, its bound, and what the bound rests on."""

    def at_one(point: Any) -> Any:
        if (found := jnp.asarray(log_likelihood(point.reshape(1, *prior.shape)))).shape != (1,):
            raise unbatched(_ROLE, 1, found.shape)
        return found[0]

    def values(points: Floats) -> Floats:
        with jax.enable_x64(True):
            return _in_blocks(program, points.reshape(len(points), -1))

    like, remedy = np.zeros(prior.lower.size), "Give log_likelihood_bound, if you know one."
    try:
        boxes, program = enclosure(at_one, like, where_defined=True), jax.jit(jax.vmap(rewritten(at_one, like)))
        if (ceiling := _search(partial(_upper_bounds, boxes, None), values, prior)) == math.inf:
            # Terms that grow against each other, as in log(x) - x, need the gradient's sign.
            ceiling = _search(partial(_upper_bounds, boxes, enclosure(at_one, like, derivative=1)), values, prior)
    except InputError as error:
        raise InputError(f"No bound on the log likelihood is proved. {remedy} {error}") from error
    if not math.isfinite(ceiling):
        raise InputError(f"Intervals give the log likelihood the bound {ceiling} on the prior's support. {remedy}")
    # The proof and the draws give the function one point at a time, which would hide a use of the whole batch.
    with jax.enable_x64(True):
        called(Pointwise(jax.jit(log_likelihood), _ROLE), prior.probe.astype(np.float64), _ROLE)
    statement = f"by intervals, the log likelihood is at most {ceiling:.15g} wherever it and the prior are defined"
    return values, ceiling, [engine_hypothesis(), Hypothesis(statement, Status.CHECKED)]
