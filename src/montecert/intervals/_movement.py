"""Operations that only move entries, and so apply to each end and each mask alike."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._arithmetic import choose
from montecert.intervals._constants import interval_of
from montecert.intervals._interval import Array, Faults, Interval, is_float
from montecert.intervals._program import Step, listed

MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "pad", "concatenate", "split"}
MOVES |= {"stack", "unstack", "tile"}


def moved(function: Callable[..., Array], operands: Sequence[Interval]) -> list[Interval]:
    """The results of a function that copies entries from its operands."""

    def masks(kind: Sequence[Array]) -> list[Array]:
        if all(mask is None for mask in kind) or (len(kind) == 1 and jnp.ndim(kind[0]) == 0):
            return [kind[0]] * len(lowers)
        pairs = zip(kind, operands, strict=True)
        return listed(function(*[jnp.broadcast_to(False if mask is None else mask, one.shape) for mask, one in pairs]))

    lowers = listed(function(*[operand.lower for operand in operands]))
    uppers = (
        lowers if all(operand.exact for operand in operands) else listed(function(*[one.upper for one in operands]))
    )
    kinds = [masks(kind) for kind in zip(*(operand.faults for operand in operands), strict=True)]
    return [Interval(lower, upper, Faults(*rest)) for lower, upper, *rest in zip(lowers, uppers, *kinds, strict=True)]


def gather(step: Step, value: Interval, indices: Array) -> Interval:
    """Entries at fixed places. A place outside the array may give a filler, which is NaN unless one is named."""

    def taken(array: Array, fill: object = 0) -> Array:
        return step.bind(array, indices, fill_value=array.dtype.type(fill).item())

    (result,) = moved(taken, [value])
    if step.parameters["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return result
    outside, fill = taken(jnp.zeros(value.shape, bool), True), step.parameters["fill_value"]
    filler = interval_of(np.asarray(fill, np.float64 if is_float(value.dtype) else value.dtype), value.dtype)
    return choose(outside, filler, result).marked(result.faults, filler.faults.map(lambda mask: mask & outside))


def indexed(step: Step, *operands: Interval | Array) -> list[Interval]:
    """A slice or an update whose indices are given as plain arrays."""

    def bound(*arrays: Array) -> Array:
        ends = iter(arrays)
        return step.bind(*(next(ends) if isinstance(one, Interval) else one for one in operands))

    return moved(bound, [one for one in operands if isinstance(one, Interval)])
