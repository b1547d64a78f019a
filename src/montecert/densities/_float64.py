"""Trace in float64 without disturbing the user's float32 code, or being disturbed by it."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from montecert.jaxprs import forget_copies, is_copy

# JAX's own copies of the NumPy arrays that traced functions have captured.
_conversions: ContextVar[list[weakref.ref[Any]]] = ContextVar("conversions")


def note_conversion(array: Any) -> None:
    """Remember a captured array, if it is JAX's copy of a NumPy one."""
    if is_copy(array):
        _conversions.get([]).append(weakref.ref(array))


@contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 in this thread, and leave the user's float32 code working afterwards."""
    if _conversions.get(None) is not None:
        yield
        return
    conversions: list[weakref.ref[Any]] = []
    token = _conversions.set(conversions)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _conversions.reset(token)
        if not jax.config.jax_enable_x64:
            forget_copies(lambda: any(one() is not None for one in conversions))


def retrying[Result](build: Callable[[], Result], stale: Callable[[Result], bool] = lambda result: False) -> Result:
    """Trace something, and once more if JAX may have used 32-bit copies of the data from the user's own calls."""
    try:
        if not stale(result := build()):
            return result
        del result
    except Exception as error:
        if not isinstance(error.__cause__ or error, TypeError):
            raise
    forget_copies()
    return build()


def nested(closed: Any) -> Iterator[Any]:
    """A program, and all those inside it."""
    yield closed
    for equation in getattr(closed, "jaxpr", closed).eqns:
        for part in jax.tree.leaves(equation.params):
            if hasattr(getattr(part, "jaxpr", part), "eqns"):
                yield from nested(part)


def _has_narrow_data(closed: Any) -> bool:
    arrays = (array for program in nested(closed) for array in getattr(program, "consts", []))
    return any(array.dtype == np.float32 and not isinstance(array, jax.Array) for array in arrays)


def jaxpr_of(function: Callable[..., Any], shapes: Sequence[tuple[int, ...]]) -> Any:
    """The closed jaxpr of a function of float64 arrays."""
    arguments = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    # A fresh function each time, since JAX would reuse a trace whose data has since changed.
    return retrying(lambda: jax.make_jaxpr(lambda *arrays: function(*arrays))(*arguments), _has_narrow_data)
