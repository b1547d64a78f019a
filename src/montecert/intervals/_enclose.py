"""The public ways to bound a function."""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Literal

import jax
import numpy as np

from montecert.errors import InputError, suggestion
from montecert.intervals._boxes import check_box, corner, corners, is_traced
from montecert.intervals._compiled import (
    DISCONTINUOUS,
    INFINITE,
    NONSMOOTH,
    REFUSED,
    Plan,
    Query,
    enclose_primitive,
    signature,
)
from montecert.intervals._constants import load_on_host
from montecert.intervals._control import MOST_ITERATIONS
from montecert.intervals._evaluation import evaluate
from montecert.intervals._interpreter import propagate
from montecert.intervals._interval import Array, Interval, round_down, round_up
from montecert.intervals._normalising_constants import with_known_constants
from montecert.intervals._program import every_step
from montecert.intervals._result import Enclosure
from montecert.intervals._self_test import checked_dtype
from montecert.intervals._tracing import Traced, trace

Method = Literal["interval", "crown"]


class _Bounder:
    """A traced function with its data, ready for boxes."""

    def __init__(self, traced: Traced, **options: Any) -> None:
        self._traced = traced
        constants = load_on_host(traced.program, traced.data, options["dtype"])
        self._open = [one for one in constants if not isinstance(one, Interval)]
        fixed, tree = jax.tree.flatten([one if isinstance(one, Interval) else None for one in constants])
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            self._query = Query(Plan(traced.program, tree, **options), jax.device_put(fixed))
        self._compiled: dict[Any, Callable[..., Array]] = {}

    def _batched(self, lowers: Sequence[Array]) -> Query:
        """The query for boxes with any leading axes."""
        shapes = [value.shape for value in self._traced.program.inputs]
        batch = lowers[0].shape[: max(lowers[0].ndim - len(shapes[0]), 0)]
        for lower, shape in zip(lowers, shapes, strict=True):
            if lower.shape != batch + shape:
                raise InputError(f"The box has shape {lower.shape} where the function was traced for {shape}.")
        mapped = (False,) * len(self._open) + (True,) * (2 * len(lowers))
        return self._query.changed(batches=(mapped,) * len(batch))

    def _in_trace(self, lowers: list[Array], uppers: list[Array]) -> Array:
        carrier = jax.dtypes.canonicalize_dtype(np.float64)
        check_box(lowers, uppers, self._traced.input_tree)
        lowers = [one if is_traced(one) else round_down(one, carrier) for one in lowers]
        uppers = [one if is_traced(one) else round_up(one, carrier) for one in uppers]
        return enclose_primitive.bind(
            *self._open, *lowers, *uppers, query=self._batched(lowers).changed(carrier=carrier)
        )

    def _at_once(self, lowers: list[Array], uppers: list[Array]) -> Array:
        operands = [*self._open, *lowers, *uppers]
        if (key := signature(operands)) not in self._compiled:
            self._compiled[key] = self._batched(lowers).compiled(operands)
        with jax.enable_x64(True):
            packed = np.array(self._compiled[key](*operands))
        if (packed[..., -1] == REFUSED).any():
            check_box(lowers, uppers, self._traced.input_tree)
            loops = sorted({step.source for step in every_step(self._traced.program.steps) if step.name == "while"})
            raise InputError(
                f"The while loop at {' or '.join(loops)} does not stop at the same turn everywhere on the box, "
                f"or not within {MOST_ITERATIONS} turns. Split the box, or give the loop a fixed length."
            )
        return packed

    def _unpacked(self, packed: Array) -> Enclosure:
        start, lowers, uppers = 0, list[Array](), list[Array]()
        for value in self._traced.program.outputs:
            # Cut as it was joined, so that XLA can drop the flags if nothing reads them.
            pair = packed[..., start : (start := start + math.prod(value.shape))]
            for side, ends in enumerate((lowers, uppers)):
                ends.append(pair[..., side, :].reshape(packed.shape[:-2] + value.shape)[()])
        level, nest = packed[..., 0, -1], self._traced.output_tree.unflatten
        return Enclosure(nest(lowers), nest(uppers), level >= INFINITE, level >= NONSMOOTH, level >= DISCONTINUOUS)

    def __call__(self, lower: Any, upper: Any) -> Enclosure:
        lowers, uppers, tree = corners(lower, upper)
        if tree != self._traced.input_tree:
            raise InputError(f"The box is nested as {tree}, but the function was traced for {self._traced.input_tree}.")
        traced = any(map(is_traced, (*self._open, *lowers, *uppers)))
        return self._unpacked(self._in_trace(lowers, uppers) if traced else self._at_once(lowers, uppers))


def _shapes(like: Any) -> Any:
    leaves, tree = corner(like, "example")
    return tree.unflatten([jax.ShapeDtypeStruct(leaf.shape, np.float64) for leaf in leaves])


def enclosure(
    function: Callable[[Any], Any],
    like: Any,
    *,
    derivative: int = 0,
    method: Method = "interval",
    dtype: Any = np.float64,
    where_defined: bool = False,
) -> Callable[[Any, Any], Enclosure]:
    """`enclose` for many boxes: a function of `lower` and `upper` that traces nothing.

    `like` is any point shaped as one box is. The boxes may have further leading axes, which the results then have too.
    The data that `function` closes over is copied now, so later changes to it have no effect.
    """
    if not isinstance(derivative, int | np.integer) or derivative not in (0, 1, 2):
        raise InputError(f"derivative is 0, 1 or 2, not {derivative!r}.")
    if method not in ("interval", "crown"):
        raise InputError(f"There is no method {method!r}. {suggestion(str(method), ['interval', 'crown'])}")
    dtype, traced = checked_dtype(dtype), with_known_constants(trace(function, _shapes(like), derivative))
    # The linear relaxations are built on this package, so they are loaded after it.
    bound = propagate if method == "interval" else import_module("montecert.intervals.linear").tighten
    return _Bounder(traced, method=bound, dtype=dtype, derivative=derivative > 0, where_defined=bool(where_defined))


def enclose(
    function: Callable[[Any], Any],
    lower: Any,
    upper: Any,
    *,
    derivative: int = 0,
    method: Method = "interval",
    dtype: Any = np.float64,
    where_defined: bool = False,
) -> Enclosure:
    """Bounds that hold for a JAX function at every real point of a box, rounding included.

    It works under `jax.jit` and `jax.vmap`. Each call traces the function again, and compiles it only if its structure
    is new. For many boxes, `enclosure` is faster.

    Args:
        function: A function of one array, or of one pytree of arrays. It may return a pytree.
        lower: The box's lower ends, nested and shaped as the function's argument. They may be infinite.
        upper: Its upper ends.
        derivative: 1 bounds the gradient or Jacobian, and 2 the Hessian, shaped as by `jax.jacobian` and `jax.hessian`.
            These are the true derivatives, whatever `stop_gradient` and custom rules say.
        method: "interval" bounds one operation at a time. "crown" is slower, and tighter for neural networks.
        dtype: The precision of the arithmetic: float64, or float32, which is faster, wider and as sound.
        where_defined: If true, an entry that may be undefined keeps bounds that hold wherever it is defined.
            Otherwise its bounds are infinite.

    Returns:
        The bounds and flags. Outside any transform they are NumPy float64, whatever JAX's global setting.

    Raises:
        InputError: The box is empty, mismatched or holds NaN, or the function uses an operation that has no rule.
    """
    lowers, uppers, tree = corners(lower, upper)
    check_box(lowers, uppers, tree)
    return enclosure(function, lower, derivative=derivative, method=method, dtype=dtype, where_defined=where_defined)(
        lower, upper
    )


def rewritten(function: Callable[[Any], Any], like: Any) -> Callable[[Any], Any]:
    """The function as `enclose` reads it, for points shaped `like` this one. Call it with float64 enabled.

    JAX's derivatives of it are the true ones, and have the tight bounds that `derivative=` gives.
    """
    traced = trace(function, _shapes(like))
    data = [(one.lower + one.upper) / 2 if isinstance(one, Interval) else one for one in traced.data]

    def plain(point: Any) -> Any:
        if not jax.config.jax_enable_x64:
            raise InputError("A rewritten function computes in float64. Call it inside `with jax.enable_x64(True)`.")
        return traced.output_tree.unflatten(evaluate(traced.program, data, traced.input_tree.flatten_up_to(point)))

    return plain
