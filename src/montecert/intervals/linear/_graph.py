"""Making nodes, each with the rounding error that docs/relaxation.md derives."""

import itertools
import math
from collections.abc import Callable, Sequence
from operator import neg
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from montecert.intervals._interval import Array, Interval, either, pad
from montecert.intervals.linear._backward import MOST_SUMMED_TOGETHER
from montecert.intervals.linear._lines import Rule
from montecert.intervals.linear._nodes import Link, Map, Node, Slopes
from montecert.intervals.linear._rounding import (
    above,
    below,
    largest,
    middle,
    pinned,
    pinned_together,
    radius,
    relative_error,
)


class Form(NamedTuple):
    """An affine function of some nodes."""

    apply: Callable[..., Array]
    absolute: Callable[..., Array]  # the same with every weight made positive
    maps: Sequence[Map]
    terms: int = 0  # the longest sum in the function or its transpose
    slack: Array = 0.0  # how far the true function may lie from this one
    mixes: bool = False  # an entry reads several entries of one operand
    copies: bool = False  # several entries read one entry


class Relaxed(NamedTuple):
    """A node between two lines. `retilted` gives a ReLU's slopes and offsets for other, pinned, lower slopes."""

    node: Node
    retilted: Callable[[Array], tuple[Slopes, tuple[Array, Array]]]


class Graph:
    """Makes the nodes of one program, in which no node has more than `readers` readers."""

    def __init__(self, dtype: Any, readers: int) -> None:
        self.dtype, self.readers = dtype, readers
        self._orders, self._operations = itertools.count(), 0

    @property
    def underflow(self) -> float:
        """The most that flushing to zero can cost a pass through all the nodes so far."""
        return 8 * self._operations * float(jnp.finfo(self.dtype).tiny) * largest(self.dtype)

    def rounding(self, terms: int) -> float:
        """The relative error of a coefficient that is a sum of so many terms, and is then added to other readers'."""
        return relative_error(terms + self.readers, self.dtype)

    def charge(self, node: Node, terms: int) -> Array:
        """What a unit coefficient pays for being put on the node. It is infinite on entries too large to relax.

        Half of the rounding is the pass's own, and half is that of evaluating the function in floating point.
        """
        reach = jnp.abs(node.centre) + 2 * node.error
        if node.varying:
            reach += jnp.maximum(node.upper - node.centre, node.centre - node.lower)
        return jnp.where(reach <= largest(self.dtype), node.error + 2 * self.rounding(terms) * reach, jnp.inf)

    def ends(self, node: Node, terms: int) -> tuple[Array, Array]:
        """The offsets from which a pass starts, for rows with so many nonzero coefficients."""
        charge = self.charge(node, terms) * (1 + 2 * self.rounding(terms))
        centre = jnp.where(charge < jnp.inf, node.centre, 0)
        return centre - charge, centre + charge

    def constant(self, bounds: Interval) -> Node:
        """A node that takes no coefficients."""
        node = self._node(defined(bounds), 1)
        node.centre, node.error = node.lower, self.underflow
        if node.lower is not node.upper:
            node.centre = pinned(middle(node.lower, node.upper))
            node.error += radius(node.lower, node.upper, node.centre)
        return node

    def source(self, bounds: Interval) -> Node:
        """A node of which only the bounds are known."""
        node = self._node(defined(bounds), 1)
        node.centre = pinned(middle(node.lower, node.upper))
        node.tight = node.independent = True
        node.error, node.offsets = self.underflow, self.cut(node, 0.0)
        return node

    def cut(self, node: Node, error: Array) -> tuple[Array, Array]:
        """Offsets that let a pass stop at a node whose centre has this error."""
        return self._offset(node, node.lower, -node.centre, -error), -self._offset(
            node, -node.upper, node.centre, -error
        )

    def affine(self, bounds: Interval, operands: Sequence[Node], form: Form) -> Node:
        """The form applied to the operands."""
        centre = form.apply(*(operand.centre for operand in operands))
        carried = form.absolute(*(self.charge(operand, form.terms) for operand in operands)) + form.slack
        return self._linked(bounds, operands, form, centre, carried)

    def layer(self, operand: Node, form: Form) -> Node:
        """A form with exact weights, whose two products also give its interval from a midpoint and a radius."""
        # The two products must agree on the midpoint.
        lower, upper = pinned_together(operand.lower, operand.upper)
        point, error = middle(lower, upper), 2 * self.rounding(form.terms)
        spread = radius(lower, upper, point)
        spread += error * (jnp.abs(point) + spread)
        centre, point = jax.vmap(form.apply)(jnp.stack([operand.centre, point]))
        carried, spread = jax.vmap(form.absolute)(jnp.stack([self.charge(operand, form.terms), spread]))
        spread = spread * (1 + error) + 8 * form.terms * float(jnp.finfo(self.dtype).tiny)
        return self._linked(Interval(below(point, -spread), above(point, spread)), [operand], form, centre, carried)

    def _linked(self, bounds: Interval, operands: Sequence[Node], form: Form, centre: Array, carried: Array) -> Node:
        node = self._node(bounds, form.terms + len(operands))
        node.links = tuple(Link(one, how) for one, how in zip(operands, form.maps, strict=True) if one.varying)
        node.centre, node.sums = centre, form.terms > 1
        node.error = carried * (1 + 2 * self.rounding(form.terms)) + self.underflow
        if len(node.links) == 1:
            operand = node.links[0].operand
            node.tight = operand.independent if form.mixes else operand.tight
            node.independent = operand.independent and not (form.mixes or form.copies)
        return node

    def relaxed(self, bounds: Interval, operand: Node, rule: Rule) -> Relaxed:
        """The rule's function of the operand. Where that is too large, the lines are the constant `bounds`."""
        node = self._node(bounds, 1 + operand.size // max(1, math.prod(bounds.shape)))
        node.tight, node.independent = operand.tight, operand.independent
        node.error, window = self.underflow, tuple(range(len(node.shape), len(operand.shape)))
        stored = pinned_together(operand.lower, operand.upper, operand.centre, self.charge(operand, 1))
        usable = jnp.all(stored[3] < jnp.inf, window, keepdims=True)
        lower, upper, centre, charge = (jnp.where(usable, array, 0) for array in stored)
        slopes, points = rule.choose(lower, upper)
        chosen = Slopes(*(jnp.where(usable, slope, 0) for slope in slopes)), points, rule.function(centre)
        slopes, points, node.centre = chosen if rule.repeatable else pinned(chosen)
        least, most = rule.intercepts(lower, upper, slopes, points)
        own_error = pad(bounds.farthest, rule.budget(self.dtype)) if rule.budget else 0.0

        def offset(sign: int, slope: Array, intercept: Array, constant: Array) -> Array:
            # In a pool at most one slope is not zero, so these sums are exact.
            shift, paid = jnp.sum(slope * centre, window), jnp.sum(jnp.abs(slope) * charge, window) + own_error
            terms = jnp.where(jnp.all(slope == 0, window), constant, intercept), shift, -node.centre
            return self._offset(node, *terms, -paid) if sign > 0 else -self._offset(node, *map(neg, terms), -paid)

        def retilted(wanted: Array) -> tuple[Slopes, tuple[Array, Array]]:
            slope = jnp.where((lower < 0) & (upper > 0), jnp.clip(wanted, 0, 1), slopes.lower)
            return Slopes(slope, lines.upper), (offset(1, slope, least, bounds.lower), offsets[1])

        ceiling = offset(-1, slopes.upper, most, bounds.upper)
        # Without the barrier, a pass would work the lines out again for each row.
        lines, offsets = lax.optimization_barrier((slopes, (offset(1, slopes.lower, least, bounds.lower), ceiling)))
        node.links, node.offsets = (Link(operand, lines),), offsets
        return Relaxed(node, retilted)

    def _node(self, bounds: Interval, terms: int) -> Node:
        node = Node(next(self._orders), bounds.shape, lower=bounds.lower, upper=bounds.upper)
        self._operations += (node.size + 1) * (terms + self.readers + 8)
        return node

    def _offset(self, node: Node, *terms: Array) -> Array:
        """A lower offset, with room for the rounding of its products' sum. It is finite, so zero times it is zero."""
        offset, floor = below(*terms), jnp.finfo(self.dtype).min
        offset -= self.rounding(node.size + MOST_SUMMED_TOGETHER) * jnp.abs(offset)
        return jnp.where(offset > floor, offset, floor)


def defined(bounds: Interval) -> Interval:
    """The bounds, given up wherever the value may not be a real number."""
    return bounds.unbounded(either(bounds.faults.undefined, bounds.faults.infinite, bounds.faults.unfinished))
