"""The ways in: tighter enclosures, and linear bounds for branch and bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from montecert.intervals._arithmetic import both, intersect
from montecert.intervals._interpreter import Scope, propagate
from montecert.intervals._interval import Array, Faults, Interval, either
from montecert.intervals._program import Program
from montecert.intervals.linear._backward import backward, row_sums
from montecert.intervals.linear._nodes import Node, by_sign
from montecert.intervals.linear._rounding import below, pinned
from montecert.intervals.linear._walk import Ends, Walk


def _broadcasting[Function: Callable[..., Any]](function: Function) -> Function:
    """The function, whatever the caller's setting for operands of different ranks."""
    return cast(Function, jax.numpy_rank_promotion("allow")(function))


class Linear(NamedTuple):
    """For each row, `coefficients . x + offset` is a lower bound on the box, and `bound` is its least value there.

    A row that overflowed has zero coefficients and -inf for both. `weights` holds, for each relaxed operation, the
    coefficients that reached its result.
    """

    coefficients: Array
    offset: Array
    bound: Array
    weights: list[Array]


class Relaxation:
    """A program from one array to one array, relaxed over a box.

    `kinds` names its relaxed operations in order, and `inner` holds the bounds on their operands. If those cross
    anywhere, no point of the box meets the known bounds. `output` bounds the result by intervals from `inner`.
    """

    def __init__(self, program: Program, walk: Walk) -> None:
        (argument,), (result,) = program.inputs, program.outputs
        self._walk, self._argument, self._result = walk, walk.node(argument), walk.node(result)
        bounds = walk.scope[result]
        self.kinds = tuple(unit.kind for unit in walk.units)
        self.inner = [unit.ends for unit in walk.units]
        self.output = bounds.lower, bounds.upper
        self.undefined = jnp.any(either(jnp.array(False), bounds.faults.undefined, bounds.faults.infinite))

    @_broadcasting
    def below(
        self, rows: Array, *, slopes: Sequence[Array | None] | None = None, extra: Sequence[Array | None] | None = None
    ) -> Linear:
        """Lower bounds on `rows . result + sum(extra[k] . operand k)`, by one backward pass.

        `rows` is shaped (rows, *result), and has no subnormal entry. `slopes` and `extra` are lists like `inner`, whose
        entries are None or shaped (rows, *operand). `slopes` replace the lower slopes of undecided ReLUs, and are
        clipped to [0, 1]. The bound can be differentiated in all three.
        """
        graph, units = self._walk.graph, self._walk.units
        flat, unravel = ravel_pytree((rows, slopes or [], extra or []))
        rows, slopes, extra = unravel(pinned(flat))
        given = [(self._result, rows)]
        given += [(unit.operand, one) for unit, one in zip(units, extra, strict=bool(extra)) if one is not None]
        starts: dict[Node, list[Array]] = {}
        for node, part in given:
            starts.setdefault(node, []).append(part)
        lines = {
            unit.result.node: unit.result.retilted(slope)
            for unit, slope in zip(units, slopes, strict=bool(slopes))
            if slope is not None and unit.kind == "relu"
        }
        done = backward(starts, lines)

        def reached(node: Node) -> Array:
            return done.coefficients.get(node, jnp.zeros((len(rows), *node.shape), graph.dtype))

        on_box = row_sums([done.products.pop(self._argument)] if self._argument in done.products else [])
        terms = [self._at_centres(given), *row_sums(done.products.values())]
        coefficients = reached(self._argument)
        bound = below(*terms, *on_box, -graph.underflow)
        offset = below(*terms, self._at_centres([(self._argument, -coefficients)]), -graph.underflow)
        finite = (bound > -jnp.inf) & (offset > -jnp.inf)
        return Linear(
            jnp.where(finite.reshape(-1, *(1,) * len(self._argument.shape)), coefficients, 0),
            jnp.where(finite, offset, -jnp.inf),
            jnp.where(finite, bound, -jnp.inf),
            [reached(unit.result.node) for unit in units],
        )

    def _at_centres(self, parts: Sequence[tuple[Node, Array]]) -> Array:
        """The sum of the coefficients times their nodes' centres, less their charge."""
        rows = jnp.concatenate([part.reshape(len(part), node.size) for node, part in parts], 1)
        ends = [self._walk.graph.ends(node, rows.shape[1]) for node, _ in parts]
        lower, upper = (jnp.concatenate([pair[side].ravel() for pair in ends]) for side in (0, 1))
        lost = ~jnp.isfinite(upper - lower)
        products = by_sign(rows, jnp.where(lost, 0, lower), jnp.where(lost, 0, upper))
        return jnp.where(lost & (rows != 0), -jnp.inf, products).sum(1)


@_broadcasting
def relax(
    program: Program,
    constants: Sequence[Interval],
    lower: Array,
    upper: Array,
    *,
    known: Sequence[Ends | None] | None = None,
    refine: bool = True,
) -> Relaxation:
    """Relax a program over a box, inside any `jit` or `vmap`.

    `known` is a list like `Relaxation.inner`, whose entries may be None. Every result then holds for the points of the
    box that meet it. With `refine=False`, inner bounds come from it and from intervals alone.
    """
    return Relaxation(program, Walk(program, constants, [Interval(lower, upper)], known or (), refine))


@_broadcasting
def tighten(program: Program, constants: Sequence[Interval], box: Sequence[Interval]) -> Scope:
    """An interval for every value, as from `propagate`, with those of the outputs narrowed by backward passes."""
    walk, plain = Walk(program, constants, box), propagate(program, constants, box)
    for value in program.outputs:
        walk.tighten(value)
    for value in dict.fromkeys(program.outputs + program.witnesses):
        if value.varying:
            plain[value] = _improved(plain[value], walk.scope[value])
    return plain


def _improved(plain: Interval, found: Interval) -> Interval:
    """The better of each end and fault. A walk's can be the worse: in the last digit, or on an unbounded operand."""
    doubt = either(found.faults.undefined, found.faults.infinite, found.faults.unfinished)
    faults = (both(one, either(other, doubt)) for one, other in zip(plain.faults, found.faults, strict=True))
    return replace(intersect(plain, found), faults=Faults(*faults))
