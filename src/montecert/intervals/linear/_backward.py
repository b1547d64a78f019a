"""One backward pass: from coefficients on some nodes to a sum of offsets."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import jax.numpy as jnp

from montecert.intervals._interval import Array
from montecert.intervals.linear._nodes import Link, Node, Slopes, added, ancestry
from montecert.intervals.linear._rounding import pinned

Lines = tuple[Slopes, tuple[Array, Array]]


class Pass(NamedTuple):
    """The coefficients that reached each node, and what each node with offsets added to every row."""

    coefficients: dict[Node, Array]
    terms: dict[Node, Array]


def least(rows: Array, lower: Array, upper: Array) -> Array:
    """For each row, the least sum of its coefficients times numbers between finite ends."""
    return jnp.sum(rows * jnp.where(rows >= 0, lower, upper), tuple(range(1, rows.ndim)))


def backward(starts: Mapping[Node, list[Array]], lines: Mapping[Node, Lines] = MappingProxyType({})) -> Pass:
    """Carry coefficients from the starting nodes to the sources. `lines` replace those of some relaxed nodes."""
    waiting = {node: list(parts) for node, parts in starts.items()}
    done = Pass({}, {})
    for node in ancestry(starts):
        parts = waiting.pop(node)
        rows = done.coefficients[node] = pinned(added(parts)) if len(parts) > 1 else parts[0]
        links, offsets = node.links, node.offsets
        if node in lines:
            links, offsets = (Link(links[0].operand, lines[node][0]),), lines[node][1]
        if offsets is not None:
            done.terms[node] = least(rows, *offsets)
        for operand, how in links:
            waiting.setdefault(operand, []).append(how.transposed(rows, operand.shape))
    return done
