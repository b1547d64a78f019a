"""One backward pass: from coefficients on some nodes to a sum of offsets."""

import itertools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from montecert.intervals._interval import Array
from montecert.intervals.linear._nodes import Link, Matrix, Node, Slopes, added, ancestry, by_sign
from montecert.intervals.linear._rounding import pinned

Lines = tuple[Slopes, tuple[Array, Array]]
# So many nodes of one size share one sum along their rows, which saves a kernel for each.
MOST_SUMMED_TOGETHER = 8


class Pass(NamedTuple):
    """The coefficients that reached each node, and their products with its offsets, if it has any."""

    coefficients: dict[Node, Array]
    products: dict[Node, Array]


def backward(starts: Mapping[Node, list[Array]], lines: Mapping[Node, Lines] = MappingProxyType({})) -> Pass:
    """Carry coefficients from the starting nodes to the sources. `lines` replace those of some relaxed nodes."""
    waiting = {node: list(parts) for node, parts in starts.items()}
    # XLA may round two copies of a sum differently, so one is stored before it is read twice. A dot always is.
    done, unsettled = Pass({}, {}), set()
    for node in ancestry(starts):
        parts = waiting.pop(node)
        rows, loose = added(parts), len(parts) > 1 or node in unsettled
        links, offsets = node.links, node.offsets
        if node in lines:
            links, offsets = (Link(links[0].operand, lines[node][0]),), lines[node][1]
        if loose and (offsets is not None or len(links) > 1):
            rows, loose = pinned(rows), False
        if offsets is not None:
            done.products[node] = by_sign(rows, *offsets)
        done.coefficients[node] = rows
        for operand, how in links:
            if (loose or node.sums) and not (isinstance(how, Matrix) and node.size > 1):
                unsettled.add(operand)
            waiting.setdefault(operand, []).append(how.transposed(rows, operand.shape))
    return done


def row_sums(products: Iterable[Array]) -> list[Array]:
    """Terms that add up to each row's sum of all the products."""
    alike = itertools.groupby(sorted(products, key=lambda one: one.shape), lambda one: one.shape)
    return [
        added(some).sum(1)
        for _, group in alike
        for some in itertools.batched(group, MOST_SUMMED_TOGETHER, strict=False)
    ]
