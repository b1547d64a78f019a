"""The part of a graph that one position of a node depends on, when its ancestors are convolutions or act entrywise."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._interval import Array
from montecert.intervals.linear._convolution import Convolution
from montecert.intervals.linear._graph import Graph
from montecert.intervals.linear._nodes import Identity, Link, Map, Matrix, Node, Shape, Slopes, ancestry

# A window's convolution is written out as a matrix if that has no more entries than this.
_MOST_ENTRIES = 2**17


class Span(NamedTuple):
    """Along one axis, position p sees `size` entries from `p * stride - before`."""

    size: int
    stride: int = 0
    before: int = 0


Window = tuple[Span, ...]


class Windows:
    """A window on each ancestor of a node, latest first. A pass stops at those in `leaves`."""

    def __init__(self, graph: Graph, windows: Mapping[Node, Window], leaves: set[Node]) -> None:
        self._windows, self.node = windows, next(iter(windows))
        self.counts = tuple(size // span.size for size, span in zip(self.node.shape, windows[self.node], strict=True))
        self.widest = max(math.prod(_shape(window)) for window in windows.values())
        self._offsets = {
            node: graph.cut(node, node.error) if node in leaves and node.links else node.offsets for node in windows
        }
        self._links = {
            node: () if node in leaves else tuple(self._narrowed(node, link, graph) for link in node.links)
            for node in windows
        }

    def crop(self, array: Array, node: Node, position: Array) -> Array:
        """What the position sees of an array shaped like the node. Outside the array that is zero."""
        window = self._windows[node]
        margins = [
            (span.before, max(0, (count - 1) * span.stride + span.size - span.before - size), 0)
            for span, count, size in zip(window, self.counts, node.shape, strict=True)
        ]
        padded = lax.pad(jnp.broadcast_to(array, node.shape), np.zeros((), array.dtype), margins)
        starts = [position[axis] * span.stride for axis, span in enumerate(window)]
        return lax.dynamic_slice(padded, starts, _shape(window), allow_negative_indices=False)

    def at(self, position: Array) -> Node:
        """The node at one position, in a graph of windows."""
        made: dict[Node, Node] = {}
        for node, window in reversed(list(self._windows.items())):
            links = []
            for operand, how in self._links[node]:
                if isinstance(how, Slopes):
                    how = Slopes(*(self.crop(slope, node, position) for slope in how))
                links.append(Link(made[operand], how))
            offsets = self._offsets[node]
            if offsets is not None:
                offsets = self.crop(offsets[0], node, position), self.crop(offsets[1], node, position)
            made[node] = Node(2 * node.order, _shape(window), tuple(links), offsets, sums=node.sums)
            if any(isinstance(how, Matrix | Convolution) for _, how in links) and not self._is_last(node):
                # Padding is not part of the convolution's output, so coefficients on it end here.
                inside = self.crop(jnp.ones((), node.centre.dtype), node, position)
                made[node] = Node(2 * node.order + 1, _shape(window), (Link(made[node], Slopes(inside, inside)),))
        return made[self.node]

    def joined(self, parts: Array) -> Array:
        """An array shaped like the node, from one row for each position."""
        rank = len(self.counts)
        parts = parts.reshape(*self.counts, *_shape(self._windows[self.node]))
        return parts.transpose(np.arange(2 * rank).reshape(2, rank).T.ravel()).reshape(self.node.shape)

    def _is_last(self, node: Node) -> bool:
        """Whether the node is seen at the position alone."""
        return (node.shape, self._windows[node]) == (self.node.shape, self._windows[self.node])

    def _narrowed(self, node: Node, link: Link, graph: Graph) -> Link:
        if not isinstance(link.map, Convolution):
            return link
        how: Map = link.map._replace(before=(0,) * len(link.map.strides))
        outer, inner = _shape(self._windows[node]), _shape(self._windows[link.operand])
        if self._is_last(node) or math.prod(outer) * math.prod(inner) <= _MOST_ENTRIES:
            rows = jnp.eye(math.prod(outer), dtype=graph.dtype).reshape(-1, *outer)
            how = Matrix(how.transposed(rows, inner).reshape(len(rows), -1))
        return Link(link.operand, how)


def find_windows(graph: Graph, node: Node) -> Windows | None:
    """The node's windows, unless some ancestor is not local or they would save little."""
    ancestors = ancestry([node])
    features = {how.axes[1] for one in ancestors for _, how in one.links if isinstance(how, Convolution)}
    windows = {node: tuple(Span(size) if axis in features else Span(1, 1) for axis, size in enumerate(node.shape))}
    leaves = set()
    for one in ancestors:
        if one not in windows:
            continue
        seen = [_seen(one, windows[one], link) for link in one.links]
        if not seen or None in seen:
            leaves.add(one)
            continue
        for link, window in zip(one.links, seen, strict=True):
            if window is None or windows.setdefault(link.operand, window) != window:
                return None
    # Stopping short of the sources loses nothing only at a single node with independent entries.
    if any(leaf.links and not (leaf.independent and len(leaves) == 1) for leaf in leaves):
        return None
    if 2 * sum(math.prod(_shape(window)) for window in windows.values()) > sum(one.size for one in windows):
        return None
    return Windows(graph, {one: windows[one] for one in ancestors if one in windows}, leaves)


def _seen(node: Node, window: Window, link: Link) -> Window | None:
    """The window on an operand, or None if the link is not local."""
    how, shape = link.map, link.operand.shape
    if isinstance(how, Identity | Slopes) and shape == node.shape:
        return window
    if not isinstance(how, Convolution) or window[how.axes[1]] != Span(node.shape[how.axes[1]]):
        return None
    spans = list(window)
    spans[how.axes[1]] = Span(shape[how.axes[1]])
    for axis, taps, stride, before in zip(how.axes[2:], how.kernel.shape[2:], how.strides, how.before, strict=True):
        span = window[axis]
        spans[axis] = Span((span.size - 1) * stride + taps, span.stride * stride, span.before * stride + before)
    return tuple(spans)


def _shape(window: Window) -> Shape:
    return tuple(span.size for span in window)
