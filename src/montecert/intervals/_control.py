"""Branches and loops over intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from montecert.intervals._interval import Array, Faults, Interval, either
from montecert.intervals._logic import select
from montecert.intervals._program import Block, Step

Run = Callable[[Block, Sequence[Interval]], list[Interval]]

MOST_ITERATIONS = 1_000_000


def cond(step: Step, run: Run, which: Interval) -> list[Interval]:
    """The hull of the branches that may be taken."""
    return [select(which, *cases) for cases in zip(*(run(block, []) for block in step.blocks), strict=True)]


def _conformed(value: Interval, *patterns: Interval) -> Interval:
    """The value with a full array for each part that it, or any pattern, has."""
    exact = all(one.exact for one in (value, *patterns))
    kinds = zip(value.faults, *(pattern.faults for pattern in patterns), strict=True)
    faults = (
        None
        if all(mask is None for mask in kind)
        else jnp.broadcast_to(False if kind[0] is None else kind[0], value.shape)
        for kind in kinds
    )
    lower = jnp.asarray(value.lower)
    return Interval(lower, lower if exact else jnp.copy(value.upper), Faults(*faults))


def _like(values: Sequence[Interval], patterns: Sequence[Interval]) -> list[Interval]:
    return [_conformed(*pair) for pair in zip(values, patterns, strict=True)]


def _settled(advance: Callable[[list[Interval]], list[Interval]], start: Sequence[Interval]) -> list[Interval]:
    """The start of a loop, with every part that a later turn will have. A counter so stays exact."""
    state = _like(start, start)
    while jax.tree.structure(grown := _like(state, jax.eval_shape(advance, state))) != jax.tree.structure(state):
        state = grown
    return state


def scan(step: Step, run: Run, *operands: Interval) -> list[Interval]:
    """A loop of fixed length that carries intervals."""
    (body,), carried = step.blocks, step.parameters["carried"]
    rows = [replace(one, faults=_conformed(one).faults) for one in operands[carried:]]
    some_row = jax.tree.map(lambda array: jnp.zeros_like(array, shape=array.shape[1:]), rows)
    start = _settled(lambda state: run(body, [*state, *some_row])[:carried], operands[:carried])

    def turn(state: list[Interval], row: list[Interval]) -> tuple[list[Interval], list[Interval]]:
        results = run(body, [*state, *row])
        return _like(results[:carried], state), list(map(_conformed, results[carried:]))

    last, stacked = lax.scan(turn, start, rows, step.parameters["length"], step.parameters["reverse"])
    return [*last, *stacked]


def while_loop(step: Step, run: Run, *operands: Interval) -> list[Interval]:
    """A loop that runs while its test is surely true, and is unfinished unless the test is then surely false."""
    test, body = step.blocks

    def advance(state: list[Interval]) -> list[Interval]:
        values = run(body, state[1:])
        return [run(test, values)[0].marked(state[0].faults), *values]

    def going(counted: tuple[Array, list[Interval]]) -> Array:
        return counted[1][0].lower & (counted[0] < MOST_ITERATIONS)

    start = _settled(advance, [*run(test, operands), *operands])
    _, (more, *values) = lax.while_loop(going, lambda one: (one[0] + 1, _like(advance(one[1]), start)), (0, start))
    faults = more.faults._replace(unfinished=either(more.upper, more.faults.unfinished))
    return [value.unbounded(None if more.exact else more.upper).marked(faults) for value in values]
