"""Arrays of intervals, and outward rounding that survives XLA.

XLA flushes subnormal numbers to zero, fuses products into sums and regroups constants. So neither `nextafter` nor an
error-free transformation is safe in compiled code, and every inexact result is moved outward by a pad instead.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from montecert.errors import InputError

Array = Any


class Faults(NamedTuple):
    """Where a value may misbehave on the box: booleans that broadcast to its shape, or None for nowhere."""

    undefined: Array = None  # NaN, or outside a function's domain
    infinite: Array = None  # infinity itself, as in log(0), which an unbounded real number never is
    nonsmooth: Array = None
    discontinuous: Array = None  # always set together with nonsmooth
    unfinished: Array = None  # the result of a loop whose test was undecided

    def join(self, *others: Faults) -> Faults:
        """The faults of any of them."""
        return Faults(*(either(*masks) for masks in zip(self, *others, strict=True)))

    def map(self, function: Callable[[Array], Array]) -> Faults:
        """The function applied to each mask that is not None."""
        return Faults(*(None if mask is None else function(mask) for mask in self))

    def spread(self, shape: tuple[int, ...], function: Callable[[Array], Array]) -> Faults:
        """The masks, broadcast to `shape` and sent through the function. A scalar mask already covers any result."""
        return self.map(lambda mask: function(jnp.broadcast_to(mask, shape)) if jnp.ndim(mask) else mask)


def either(*masks: Array) -> Array:
    """The union of masks, any of which may be None."""
    present = list({id(mask): mask for mask in masks if mask is not None}.values())
    return functools.reduce(jnp.logical_or, present) if present else None


def jump(mask: Array) -> Faults:
    """The faults of a value that may jump where the mask is set."""
    return Faults(nonsmooth=mask, discontinuous=mask)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Interval:
    """`lower <= value <= upper`, entry by entry, wherever the value is defined.

    No end is NaN or subnormal, `lower` is never +inf and `upper` never -inf, so that ends can always be added.
    Booleans and integers keep their own dtype. For a value known exactly, `lower is upper`.
    `magnitude` is `abs(lower)`, made ahead of time for exact weights of moderate size, and is `lower` itself if none
    is negative.
    """

    lower: Array
    upper: Array
    faults: Faults = field(default_factory=Faults)
    magnitude: Array = None

    @property
    def exact(self) -> bool:
        """Whether both ends are known, before anything runs, to be equal."""
        return self.lower is self.upper

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the ends."""
        return tuple(self.lower.shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the ends."""
        return self.lower.dtype

    @property
    def farthest(self) -> Array:
        """The largest absolute value."""
        return jnp.abs(self.lower) if self.exact else jnp.maximum(-self.lower, self.upper)

    @property
    def nearest(self) -> Array:
        """The least absolute value."""
        return jnp.abs(self.lower) if self.exact else jnp.maximum(jnp.maximum(self.lower, -self.upper), 0)

    def holds(self, number: Array) -> Array:
        """Where the number lies between the ends."""
        return (self.lower <= number) & (number <= self.upper)

    def map(self, function: Callable[[Array], Array]) -> Interval:
        """An exact, increasing function applied to both ends. The faults are left out."""
        lower = function(self.lower)
        return Interval(lower, lower if self.exact else function(self.upper))

    def marked(self, *faults: Faults) -> Interval:
        """The same bounds with more faults."""
        return replace(self, faults=self.faults.join(*faults))

    def clipped(self, least: Array, most: Array) -> Interval:
        """Both ends moved into [least, most]."""
        return Interval(jnp.clip(self.lower, least, most), jnp.clip(self.upper, least, most), self.faults)

    def unbounded(self, mask: Array) -> Interval:
        """The whole range of the dtype where the mask, which may be None, is set."""
        if mask is None:
            return self
        least, most = extremes(self.dtype)
        return Interval(jnp.where(mask, least, self.lower), jnp.where(mask, most, self.upper), self.faults)

    def tree_flatten(self) -> tuple[tuple[Any, ...], bool]:
        """Each array once, since the identity of two leaves would not survive a transform."""
        positive = self.magnitude is self.lower
        leaves = self.lower, None if self.exact else self.upper, self.faults, None if positive else self.magnitude
        return leaves, positive

    @classmethod
    def tree_unflatten(cls, positive: bool, leaves: tuple[Any, ...]) -> Interval:
        """The inverse of `tree_flatten`."""
        lower, upper, faults, magnitude = leaves
        return cls(lower, lower if upper is None else upper, faults, lower if positive else magnitude)


def paired(first: Array, second: Array) -> Array:
    """Two arrays along a new first axis.

    XLA copies the cheap formula behind an array into each kernel that reads it, and into each part of a stack. Both
    ends share most of their formula, and a selection has it compiled once.
    """
    places = lax.broadcasted_iota(np.int32, (2, *jnp.shape(first)), 0)
    return lax.select(places > 0, lax.broadcast(second, (2,)), lax.broadcast(first, (2,)))


def at_both(kernel: Callable[[Array], Array], first: Array, second: Array) -> tuple[Array, Array]:
    """A costly function, which must allow a leading axis, of two arrays of one shape. It is compiled once."""
    if first is second:
        return (value := kernel(first)), value
    values = kernel(paired(first, second))
    return lax.index_in_dim(values, 0, keepdims=False), lax.index_in_dim(values, 1, keepdims=False)


def is_float(dtype: Any) -> bool:
    """Whether the dtype is a real floating-point one, of any width."""
    return bool(jax.dtypes.issubdtype(dtype, np.floating))


def extremes(dtype: Any) -> NDArray[Any]:
    """The least and the greatest value of a dtype."""
    if is_float(dtype):
        return np.array([-np.inf, np.inf], dtype)
    return np.array([False, True] if dtype == np.bool_ else [np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def _margin(size: Array, budget: float, floor: float) -> Array:
    limits = jnp.finfo(size.dtype)
    # With the constant outermost, XLA could merge it into a later constant and lose it.
    return (jnp.maximum(size, floor) if floor else size) * float(budget * limits.eps) + float(4 * limits.tiny)


def pad(value: Array, budget: float = 2, floor: float = 0) -> Array:
    """More than the error of a result that is within `budget / 2` eps of the truth, relative to max(|value|, floor)."""
    return _margin(jnp.minimum(jnp.abs(value), jnp.finfo(value.dtype).max), budget, floor)


def down(value: Array, budget: float = 2, floor: float = 0) -> Array:
    """A number below the exact result of the one operation that gave `value`."""
    capped = jnp.minimum(value, jnp.finfo(value.dtype).max)
    return capped - _margin(jnp.abs(capped), budget, floor)


def up(value: Array, budget: float = 2, floor: float = 0) -> Array:
    """A number above the exact result of the one operation that gave `value`."""
    capped = jnp.maximum(value, jnp.finfo(value.dtype).min)
    return capped + _margin(jnp.abs(capped), budget, floor)


def outward(lower: Array, upper: Array, budget: float = 2, floor: float = 0) -> Interval:
    """The interval between two rounded results."""
    return Interval(down(lower, budget, floor), up(upper, budget, floor))


def signed(bounds: Interval, nonnegative: Array, nonpositive: Array) -> Interval:
    """The bounds with known signs restored, since a pad spoils an exact zero."""
    lower = jnp.where(nonnegative, jnp.maximum(bounds.lower, 0), bounds.lower)
    return Interval(lower, jnp.where(nonpositive, jnp.minimum(bounds.upper, 0), bounds.upper), bounds.faults)


def summing_error(terms: int, dtype: Any) -> float:
    """Twice the relative error of a sum of products in any order: once for the bound, once for the function itself.

    The spare terms cover the rounding of the few operations that apply it.
    """
    unit = float(jnp.finfo(dtype).eps) / 2
    if terms * unit > 0.01:
        raise InputError(f"A sum of {terms} terms is too long to bound in {np.dtype(dtype)}. Use float64.")
    return 2.04 * (terms + 8) * unit


def round_down(numbers: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """On the host: the greatest numbers of the dtype that are no larger, and neither subnormal nor +inf."""
    limits = np.finfo(dtype)
    with np.errstate(all="ignore"):
        rounded = numbers.astype(dtype)
        rounded = np.where(rounded > numbers, np.nextafter(rounded, limits.dtype.type(-np.inf)), rounded)
    flushed = np.where(rounded < 0, -limits.tiny, 0)
    return np.asarray(np.where(np.abs(rounded) < limits.tiny, flushed, np.minimum(rounded, limits.max)), dtype)


def round_up(numbers: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """On the host: the least numbers of the dtype that are no smaller, and neither subnormal nor -inf."""
    return np.asarray(0 - round_down(np.asarray(-numbers), dtype), dtype)
