"""The graph that a backward pass walks, and the maps that carry coefficients from a node to its operands.

Coefficients are shaped (rows, *shape), and multiply a node's deviation from its centre.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from montecert.intervals._interval import Array
from montecert.intervals._program import full_precision

Shape = tuple[int, ...]


class Map(Protocol):
    """One operand's part in a node."""

    def transposed(self, rows: Array, shape: Shape) -> Array:
        """Coefficients on the operand, which has the given shape, from those on the node."""


class Link(NamedTuple):
    """An operand that depends on the box, and its map."""

    operand: Node
    map: Map


@dataclass(eq=False)
class Node:
    """An array that lies between linear functions of its operands.

    Its deviation from `centre` is the sum of its links plus something within `offsets`, or nothing if that is None.
    `error` is the rounding that a coefficient on it must pay for. A node is `tight` if no backward pass would improve
    `lower` and `upper`, and `independent` if its entries can also reach them in any combination.
    It `sums` if its maps may add coefficients together.
    """

    order: int
    shape: Shape
    links: tuple[Link, ...] = ()
    offsets: tuple[Array, Array] | None = None
    lower: Array = None
    upper: Array = None
    centre: Array = None
    error: Array = None
    tight: bool = False
    independent: bool = False
    sums: bool = False

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def varying(self) -> bool:
        """Whether it takes coefficients."""
        return bool(self.links) or self.offsets is not None


def ancestry(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they depend on, latest first."""
    found, waiting = set(), list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting.extend(link.operand for link in node.links)
    return sorted(found, key=lambda node: -node.order)


class Identity:
    """The operand as it is."""

    def transposed(self, rows: Array, shape: Shape) -> Array:
        """The same coefficients."""
        return rows


class Slopes(NamedTuple):
    """Entry by entry, the slopes of a lower and an upper line. In a pool they have one more axis than the node."""

    lower: Array
    upper: Array

    def transposed(self, rows: Array, shape: Shape) -> Array:
        """A positive coefficient takes the lower line."""
        if rows.ndim == len(shape):
            rows = jnp.broadcast_to(rows[..., None], (len(rows), *shape))
        return rows * self.lower if self.lower is self.upper else by_sign(rows, *self).reshape(rows.shape)


class Matrix(NamedTuple):
    """A matrix with a row for each entry of the node and a column for each entry of the operand."""

    entries: Array

    def transposed(self, rows: Array, shape: Shape) -> Array:
        """One matrix product for all the rows."""
        flat = jnp.matmul(rows.reshape(len(rows), -1), self.entries, precision=full_precision())
        return flat.reshape(len(rows), *shape)


class Affine(NamedTuple):
    """Any affine function of the operand, and of others with the shapes `before` and `after` it."""

    function: Callable[..., Array]
    before: Sequence[Shape] = ()
    after: Sequence[Shape] = ()

    def transposed(self, rows: Array, shape: Shape) -> Array:
        """JAX's own transposition."""
        # JAX cannot transpose a pad in its filler alone, so all operands take part.
        zeros = (jnp.zeros(one, rows.dtype) for one in (*self.before, shape, *self.after))
        return jax.vmap(jax.vjp(self.function, *zeros)[1])(rows)[len(self.before)]


def by_sign(rows: Array, positive: Array, negative: Array) -> Array:
    """Each coefficient times the factor for its sign. The rows are made flat, since XLA is slow on short last axes."""
    flat, positive, negative = (array.reshape(-1, rows.size // len(rows)) for array in (rows, positive, negative))
    return flat * jnp.where(flat >= 0, positive, negative)


def added(parts: Iterable[Array]) -> Array:
    """The sum of one or more arrays."""
    return functools.reduce(jnp.add, parts)
