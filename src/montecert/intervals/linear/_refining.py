"""Tighter bounds on every entry of a node, from backward passes over a few rows at a time.

Row i bounds entry i from below, and row `size + i` bounds its negative from below.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._interval import Array
from montecert.intervals.linear._backward import backward, row_sums
from montecert.intervals.linear._graph import Graph
from montecert.intervals.linear._nodes import Identity, Matrix, Node, ancestry
from montecert.intervals.linear._rounding import below
from montecert.intervals.linear._windows import find_windows

# The most coefficients on one node in one pass, unless a single row has more.
_MOST_COEFFICIENTS = 2**18
# A smaller node is not worth cutting into windows.
_FEW = 32
# A matrix product with fewer rows runs on one core.
_THREADED = 256

# A batch of boxes has rows enough already, and more would fall out of the cache.
_is_one_box = jax.custom_batching.custom_vmap(lambda _: jnp.array(True))
_is_one_box.def_vmap(lambda *_: (jnp.array(False), False))


def refined(graph: Graph, node: Node, signs_only: bool) -> tuple[Array, Array]:
    """Bounds no wider than the node's own. With `signs_only`, work on an entry stops once its sign is known."""
    arrays = node.lower, node.upper, *graph.ends(node, 1)
    windows = find_windows(graph, node) if node.size > _FEW else None
    if windows is None:
        chunks = _chunks(node.size, max(one.size for one in ancestry([node])), signs_only)
        lower, upper = _search(node, arrays, graph.underflow, chunks, signs_only)
        return lower.reshape(node.shape), upper.reshape(node.shape)

    count = math.prod(windows.counts)
    chunks = _chunks(node.size // count, windows.widest, signs_only)

    def at(position: Array) -> tuple[Array, Array]:
        cropped = tuple(windows.crop(array, node, position) for array in arrays)
        return _search(windows.at(position), cropped, graph.underflow, chunks, signs_only)

    most = max(1, min(count, _MOST_COEFFICIENTS // (chunks[0] * windows.widest)))
    together = next(size for size in range(most, 0, -1) if count % size == 0)
    positions = jnp.stack(jnp.unravel_index(jnp.arange(count), windows.counts), -1)
    lower, upper = lax.map(jax.vmap(at), positions.reshape(-1, together, len(node.shape)))
    return windows.joined(lower), windows.joined(upper)


def _chunks(size: int, widest: int, signs_only: bool) -> list[int]:
    """The rows in a pass: enough for a fast matrix product, then few, so that little is spent on decided entries."""

    def fitted(wanted: int) -> int:
        return math.ceil(wanted / math.ceil(wanted / max(1, _MOST_COEFFICIENTS // widest)))

    if not signs_only:
        return [fitted(2 * size)]
    few, many = fitted(min(2 * size, max(8, math.ceil(size / 4)))), fitted(_THREADED)
    return [many, few] if size >= _THREADED and many >= 2 * few else [few]


def _search(
    node: Node, arrays: tuple[Array, ...], underflow: float, chunks: list[int], signs_only: bool
) -> tuple[Array, Array]:
    lower, upper, least, most = (array.ravel() for array in arrays)
    best, starts, size = jnp.concatenate([lower, -upper]), jnp.concatenate([least, -most]), node.size

    def bounds(chosen: Array) -> Array:
        first, rows = _first_step(node, chosen, best.dtype)
        return below(starts[chosen], -underflow, *row_sums(backward({first: [rows]}).products.values()))

    # The end on the far side of the centre from zero cannot decide a sign, so it waits for the other.
    urgency = jnp.where(starts > 0, 2, 1).astype(np.float32)

    def pending(best: Array, urgency: Array) -> Array:
        return jnp.where(jnp.tile((best[:size] < 0) & (best[size:] < 0), 2), urgency, 0) if signs_only else urgency

    def advance(chunk: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        best, urgency = state
        chosen = lax.top_k(pending(best, urgency), chunk)[1]
        return best.at[chosen].max(bounds(chosen), unique_indices=True), urgency.at[chosen].set(0, unique_indices=True)

    def is_worthwhile(chunk: int, state: tuple[Array, Array]) -> Array:
        count = jnp.count_nonzero(pending(*state))
        return count > 0 if chunk == chunks[-1] else (count > chunk // 2) & _is_one_box(state[0])

    if chunks == [2 * size]:
        best = jnp.maximum(best, bounds(np.arange(2 * size)))
    else:
        for chunk in chunks:
            best, urgency = lax.while_loop(partial(is_worthwhile, chunk), partial(advance, chunk), (best, urgency))
    return best[:size], -best[size:]


def _first_step(node: Node, chosen: Array, dtype: np.dtype[np.floating]) -> tuple[Node, Array]:
    """Where the chosen rows start, and their coefficients there. Rows of a matrix are read, not multiplied out."""
    entries, signs = chosen % node.size, jnp.where(chosen < node.size, 1, -1).astype(dtype)[:, None]
    while len(node.links) == 1 and isinstance(node.links[0].map, Identity):
        node = node.links[0].operand
    if len(node.links) == 1 and isinstance(how := node.links[0].map, Matrix):
        node, rows = node.links[0].operand, how.entries[entries]
    else:
        rows = jax.nn.one_hot(entries, node.size, dtype=dtype)
    return node, (signs * rows).reshape(len(chosen), *node.shape)
