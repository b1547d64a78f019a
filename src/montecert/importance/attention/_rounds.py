"""The two ways to choose keys and bound what is left out. Each round reads all that the last one did, and more.

docs/attention.md proves the bounds.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from montecert.importance.attention._cache import Cache
from montecert.importance.attention._plan import Plan
from montecert.importance.attention._reading import MARGIN, Reading, norms, read
from montecert.importance.attention._scan import Singles
from montecert.rounding import Floats, Integers

__all__ = ["GROWTH", "ROUNDS", "Round", "draw_tickets", "first_rates", "penalties", "sample", "truncate"]

ROUNDS = 8
# Each round raises its rates, or cuts its budget, by this factor.
GROWTH = 1.5
# Round k spends this share of what earlier rounds left of the failure probability.
_SPENT = 0.7
# A key is read if its ticket is below its level, so every chance is exactly a positive multiple of 1 / _TICKETS.
_TICKETS = 2**16
# The tilt may be this share of the rate. What it leaves covers the float32 rounding of the chances.
_MOST_TILT = 0.95
# A row that would read this share of its keys reads them all, which is quicker and cannot fail.
_NEARLY_ALL = 0.9


class Round(NamedTuple):
    """The keys that some position read, each position's chance of them (0 if unread), and the outcome."""

    columns: Integers
    chances: Floats
    reading: Reading
    errors: Floats  # at least the output's distance from the truth, in exact arithmetic; or NaN


def draw_tickets(generator: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """Independent uniform whole numbers, one for each position and key."""
    count = math.prod(shape)
    return generator.bit_generator.random_raw(-(-count // 4)).view(np.uint16)[:count].reshape(shape)


def _log_level(miss: float, number: int) -> float:
    return math.log(2 / (miss * _SPENT * (1 - _SPENT) ** number))


def _levels(ceilings: Singles, rates: Floats) -> Singles:
    """_TICKETS times the chance that the neediest head of each position asks for, before rounding up."""
    heads = (ceilings * (_TICKETS * rates).astype(np.float32)).swapaxes(0, 1)
    return np.asarray(functools.reduce(np.maximum, heads))


def _forecast(plan: Plan, rates: Floats, log_level: float) -> tuple[Floats, Floats]:
    """The best tilts at these rates, and the bounds that they are likely to give."""
    levels = _levels(plan.ceilings[..., :: plan.stride], rates)
    odds = np.maximum(_TICKETS / (levels + 1) - 1, 0)
    variances = plan.stride * np.vecdot(plan.likely_terms**2, odds[:, None])[..., None].astype(np.float64)
    tilts = np.minimum(_MOST_TILT * rates, np.sqrt(2 * log_level / variances))
    return tilts, log_level / tilts + tilts * variances / 2


def first_rates(plan: Plan, budgets: Floats, miss: float) -> Floats:
    """Rates at which the first round's bound on the sum of terms is likely to meet `budgets`."""
    log_level = _log_level(miss, 0)
    rates = least = log_level / (_MOST_TILT * budgets)
    # The bound falls steeply as the last keys become certain, so steps that did not shrink would swing for ever.
    for most in (30, 5, 2, 1.4, 1.2):
        steps = (_forecast(plan, rates, log_level)[1] / budgets) ** 1.4
        rates = np.maximum(least, rates * steps.clip(1 / most, most))
    return rates


def penalties(tilted: Floats, odds: Floats) -> Floats:
    """The least g with E exp(t (I / p - 1) - g I) <= 1 for |t| <= `tilted`, where I is 1 with odds 1 to `odds`."""
    return np.asarray(-np.log1p(-odds * np.expm1(tilted)) - odds * tilted)


def sample(cache: Cache, plan: Plan, rates: Floats, tickets: NDArray[np.uint16], miss: float, number: int) -> Round:
    """Read each key with a chance of at least rate * ceiling, and bound the error from the terms that were read."""
    levels = _levels(plan.ceilings, rates)
    levels[levels[:, :: plan.stride].clip(max=_TICKETS).mean(axis=1) > _NEARLY_ALL * _TICKETS] = _TICKETS
    # A level that is not a number reads its key.
    chosen = ~(tickets > levels) & plan.visible | plan.pilot
    columns = np.flatnonzero(chosen.any(axis=0))
    chances = np.fmin((np.floor(levels[:, columns], dtype=np.float64) + 1) / _TICKETS, 1)
    chances = np.maximum(chances, plan.pilot[:, columns]) * chosen[:, columns]
    reading = read(cache, plan.queries, columns, chances, plan.anchors)

    log_level = _log_level(miss, number)
    # In units of the estimated sum of the weights.
    tilts = _forecast(plan, rates, log_level)[0] * np.exp(reading.log_total - plan.log_unit)
    scales = norms(plan.anchors)
    position, key = np.nonzero((chances > 0) & (chances < 1))
    sampled = chances[position, key, None]
    sizes = np.sqrt(reading.squared_distances[position, :, key] + scales[position, :, 0] ** 2)
    costs = penalties(
        MARGIN * tilts[position, :, 0] * reading.shares[position, :, key] * sampled * sizes, 1 / sampled - 1
    )
    sums = np.stack([np.bincount(position, head, len(tilts)) for head in costs.T], axis=1)[..., None]
    # error <= ratio * hypot(scale, gap + error), solved for the error.
    ratios = MARGIN * (log_level + sums) / (tilts * scales)
    gaps = norms(reading.outputs - plan.anchors) + reading.rounding
    room = np.where(ratios < 1, 1 - ratios**2, np.nan)
    return Round(columns, chances, reading, ratios * (ratios * gaps + np.sqrt(gaps**2 + room * scales**2)) / room)


def truncate(cache: Cache, plan: Plan, budgets: Floats, spreads: Singles) -> Round:
    """Drop the lightest keys, as far as `budgets` allow, and bound all that they could add."""
    needs = (plan.ceilings / budgets.astype(np.float32)).max(axis=1)
    ranked = np.sort(needs, axis=-1)
    affordable = np.cumsum(ranked, axis=-1) <= 1
    cut = ranked.min(axis=-1, keepdims=True, where=~affordable, initial=np.inf)
    chosen = ~(needs < cut) & plan.visible | plan.pilot
    columns = np.flatnonzero(chosen.any(axis=0))
    chances = chosen[:, columns].astype(np.float64)
    reading = read(cache, plan.queries, columns, chances)
    dropped = (plan.envelopes * ~chosen[:, None]).astype(np.float64)
    offsets = norms(reading.outputs - cache.centre) + reading.rounding
    moved = (dropped @ spreads)[..., None] + dropped.sum(axis=-1, keepdims=True) * offsets
    return Round(columns, chances, reading, MARGIN * moved / np.exp(reading.log_total - plan.log_unit))
