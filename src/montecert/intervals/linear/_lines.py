"""Lines below and above each nonlinear function on an interval.

Choosing slopes is a heuristic in plain arithmetic. The intercepts are rigorous for whatever slopes were chosen.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from montecert.intervals import _elementary
from montecert.intervals._arithmetic import point
from montecert.intervals._budgets import budget
from montecert.intervals._interval import Array, down, pad
from montecert.intervals.linear._nodes import Slopes
from montecert.intervals.linear._rounding import above, below

# A sine is bounded on this many pieces of an interval, which adds 1/256 to the gap between its lines.
_PIECES = 16


class Rule(NamedTuple):
    """`choose(lower, upper)` gives slopes, and any points that `intercepts(lower, upper, slopes, points)` needs.

    It is `repeatable` if `function` and `choose` never add to a product, so that XLA can round them in one way only.
    `budget` gives, for a dtype, the pad that covers the error of `function`, unless that is exact.
    """

    function: Callable[[Array], Array]
    choose: Callable[[Array, Array], tuple[Slopes, Any]]
    intercepts: Callable[[Array, Array, Slopes, Any], tuple[Array, Array]]
    repeatable: bool = False
    budget: Callable[[Any], int] | None = None


def _ratio(rise: Array, run: Array, otherwise: Array) -> Array:
    return jnp.where(run > 0, rise / run, otherwise)


def _relu_slopes(lower: Array, upper: Array) -> tuple[Slopes, None]:
    chord = jnp.where(lower >= 0, 1, jnp.clip(_ratio(upper, upper - lower, 0), 0, 1))
    return Slopes(((upper > -lower) | (lower >= 0)).astype(lower.dtype), chord), None


def _relu_intercepts(lower: Array, upper: Array, slopes: Slopes, _: None) -> tuple[Array, Array]:
    """Any slope in [0, 1] through the origin is below. A convex function less a line is greatest at an end."""
    left, right = (jnp.maximum(end, 0) - slopes.upper * end for end in (lower, upper))
    return jnp.zeros_like(lower), jnp.maximum(left, right) + pad(jnp.maximum(-lower, upper), 4)


def _square_slopes(lower: Array, upper: Array) -> tuple[Slopes, None]:
    return Slopes(lower + upper, lower + upper), None


def _square_intercepts(lower: Array, upper: Array, slopes: Slopes, _: None) -> tuple[Array, Array]:
    left, right = (above(end * end, -slopes.upper * end) for end in (lower, upper))
    return below(-slopes.lower * slopes.lower / 4), jnp.maximum(left, right)


def _mirrored(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The interval stacked on its reflection. An odd function's upper line is its lower line on the reflection."""
    return jnp.stack([lower, -upper]), jnp.stack([upper, -lower])


def _tanh_slopes(lower: Array, upper: Array) -> tuple[Slopes, Array]:
    """The tangent to the convex envelope at the midpoint, which encloses the least area, and where it touches."""
    lower, upper = _mirrored(lower, upper)
    top = jnp.maximum(upper, 0)
    # The point whose tangent passes through the upper end. The first guess is right for small and for large ends.
    touch = -jnp.log1p(top * (1 + top / (1 + top))) / 2
    for _ in range(2):
        slope = jnp.minimum(_ratio(jnp.tanh(top) - jnp.tanh(touch), top - touch, 1), 1)
        touch = jnp.log(slope) / 2 - jnp.log1p(jnp.sqrt(1 - slope))
    point = jnp.minimum(lower / 2 + upper / 2, touch)
    tangent = 1 - jnp.tanh(point) ** 2
    chord = _ratio(jnp.tanh(upper) - jnp.tanh(lower), upper - lower, tangent)
    return Slopes(*jnp.clip(jnp.where(touch < lower, chord, tangent), 0, 1)), point


def _tanh_intercepts(lower: Array, upper: Array, slopes: Slopes, touch: Array) -> tuple[Array, Array]:
    """Left of zero, tanh less a line lies above its tangent at any point. Right of zero it is least at an end."""
    (lower, upper), slope = _mirrored(lower, upper), jnp.stack(slopes)
    bend = jnp.clip(0, lower, upper)
    touch = jnp.clip(touch, lower, bend)
    value = _elementary.tanh(point(touch))
    steepest, flattest = above(1.0, -(value.nearest**2)), below(1.0, -(value.farthest**2))
    drop = jnp.minimum((steepest - slope) * (lower - touch), (flattest - slope) * (bend - touch))
    left = below(value.lower, -slope * touch, jnp.minimum(drop, 0))
    right = below(_elementary.tanh(point(upper)).lower, -slope * upper)
    least = lax.optimization_barrier(jnp.minimum(left, right))
    return least[0], -least[1]


def _sigmoid_slopes(lower: Array, upper: Array) -> tuple[Slopes, Array]:
    """The sigmoid is (1 + tanh(x/2))/2."""
    slopes, touch = _tanh_slopes(lower / 2, upper / 2)
    return Slopes(slopes.lower / 4, slopes.upper / 4), touch


def _sigmoid_intercepts(lower: Array, upper: Array, slopes: Slopes, touch: Array) -> tuple[Array, Array]:
    least, most = _tanh_intercepts(lower / 2, upper / 2, Slopes(4 * slopes.lower, 4 * slopes.upper), touch)
    return below(least / 2, 0.5), above(most / 2, 0.5)


def _wave_slopes(function: Callable[[Array], Array], lower: Array, upper: Array) -> tuple[Slopes, Array]:
    """Of the chord and the chords of the pieces, the slope whose line lies nearest at the midpoint."""
    width = upper - lower
    steps = jnp.linspace(0, 1, _PIECES + 1, dtype=lower.dtype).reshape(-1, *(1,) * lower.ndim) * width[None]
    values = function(lower[None] + steps)
    rises = jnp.concatenate([values[-1:] - values[:1], _PIECES * jnp.diff(values, axis=0), 0 * values[:1]])
    slopes = jnp.clip(_ratio(rises, width[None], 0), -1, 1)
    gaps = values[None] - slopes[:, None] * (steps - width[None] / 2)[None]
    best = jnp.stack([jnp.argmax(gaps.min(1), 0), jnp.argmin(gaps.max(1), 0)])
    chosen = jnp.where(width[None] < 2 * math.pi, jnp.take_along_axis(slopes, best, 0), 0)
    return Slopes(*chosen), lower[None] + steps[1:-1]


def _wave_intercepts(name: str, lower: Array, upper: Array, slopes: Slopes, inside: Array) -> tuple[Array, Array]:
    """On a piece of length h, a function sags below its chord by at most h^2/8 times its greatest second derivative."""
    knots = jnp.concatenate([lower[None], inside, upper[None]])
    values, sag = getattr(jnp, name)(knots), above(jnp.diff(knots, axis=0) ** 2 / 8)
    # The upper line is the lower line of the function's negative.
    heights = lax.optimization_barrier(down(jnp.stack([values, -values]), budget(name, knots.dtype)))
    gaps = lax.optimization_barrier(below(heights, jnp.stack([-slopes.lower, slopes.upper])[:, None] * knots[None]))
    # The second derivative is minus the function itself, which sags by at most h^2/8.
    curvature = jnp.clip(above(sag[None], -jnp.minimum(heights[:, :-1], heights[:, 1:])), 0, 1)
    least = below(jnp.minimum(gaps[:, :-1], gaps[:, 1:]), -curvature * sag[None]).min(1)
    return least[0], -least[1]


def _wave(name: str) -> Rule:
    function = getattr(jnp, name)
    return Rule(
        function, partial(_wave_slopes, function), partial(_wave_intercepts, name), budget=partial(budget, name)
    )


def _pool_slopes(lower: Array, upper: Array) -> tuple[Slopes, None]:
    """Below, the entry with the highest midpoint. Above, a chord in the entry that reaches highest."""
    places = lax.broadcasted_iota(jnp.int32, lower.shape, lower.ndim - 1)
    likeliest, highest = (places == jnp.argmax(key, -1, keepdims=True) for key in (lower + upper, upper))
    rival = jnp.where(highest, -jnp.inf, upper).max(-1, keepdims=True)
    chord = jnp.where(lower >= rival, 1, jnp.clip(_ratio(upper - rival, upper - lower, 0), 0, 1))
    return Slopes(likeliest.astype(lower.dtype), jnp.where(highest, chord, 0)), None


def _pool_intercepts(lower: Array, upper: Array, slopes: Slopes, _: None) -> tuple[Array, Array]:
    """Whichever entry is the greatest, it may be at its upper end while the others are at their lower ends."""
    others = jnp.where(slopes.upper > 0, 0, jnp.sum(slopes.upper * lower, -1, keepdims=True))
    most = above(upper, -slopes.upper * upper, -others).max(-1)
    return jnp.zeros_like(most), most


def _ones(lower: Array, upper: Array) -> tuple[Slopes, None]:
    return Slopes(jnp.ones_like(lower), jnp.ones_like(upper)), None


IDENTITY = Rule(lambda x: x, _ones, lambda lower, *_: (jnp.zeros_like(lower),) * 2, repeatable=True)
RULES = {
    "relu": Rule(lambda x: jnp.maximum(x, 0), _relu_slopes, _relu_intercepts, repeatable=True),
    "sigmoid": Rule(lax.logistic, _sigmoid_slopes, _sigmoid_intercepts, budget=partial(budget, "logistic")),
    "tanh": Rule(jnp.tanh, _tanh_slopes, _tanh_intercepts, budget=partial(budget, "tanh")),
    "sin": _wave("sin"),
    "cos": _wave("cos"),
    "square": Rule(jnp.square, _square_slopes, _square_intercepts, budget=lambda _: 2),
    "pool": Rule(lambda x: x.max(-1), _pool_slopes, _pool_intercepts),
}
