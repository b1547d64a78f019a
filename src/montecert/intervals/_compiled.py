"""One compiled function for each structure of program, and a primitive that carries it through jit and vmap.

An outer transform may run without float64. So it sees only the primitive, whose inside is always traced with it.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from montecert.errors import InputError
from montecert.intervals._boxes import is_sound
from montecert.intervals._casts import between, read, to_float
from montecert.intervals._interpreter import Scope, propagate
from montecert.intervals._interval import Array, Faults, Interval, either, is_float, outward, paired, signed
from montecert.intervals._program import FLOAT, Program, every_step

# The worst that may happen on a box. It follows the lower ends, and the upper ones, in a packed result.
NONSMOOTH, DISCONTINUOUS, INFINITE, UNDEFINED, REFUSED = range(1, 6)
# Arrays of this many entries stay in the cache. Far larger ones are fresh memory on every call.
_GROUP_ENTRIES = 2**16


@dataclass(frozen=True)
class Plan:
    """All that decides what is compiled, apart from the shapes and dtypes of the operands.

    The operands are the constants that are missing from `constants`, the lower ends and the upper ends.
    `batches` says, for each leading axis from the outermost, which operands have it. With a `carrier` of float32, the
    box has been through JAX's rounding, and the result must go through it.
    """

    program: Program
    constants: Any
    method: Callable[[Program, Sequence[Interval], Sequence[Interval]], Scope] = propagate
    dtype: Any = FLOAT
    derivative: bool = False
    where_defined: bool = False
    carrier: Any = FLOAT
    batches: tuple[tuple[bool, ...], ...] = ()

    @property
    def size(self) -> int:
        """The number of entries in the program's outputs."""
        return sum(math.prod(value.shape) for value in self.program.outputs)


def _side(plan: Plan, lower: Array, upper: Array) -> Interval:
    if plan.carrier == np.float32:
        given = between(lower, upper, np.float32)
        wider = signed(outward(given.lower, given.upper), given.lower >= 0, given.upper <= 0)
        lower, upper = wider.lower, wider.upper
    return between(lower, upper, plan.dtype)


def _level(faults: Faults) -> Array:
    """The worst of some faults, as one number, so that one pass over the masks finds it."""
    masks = (faults.nonsmooth, faults.discontinuous, faults.infinite, faults.undefined, faults.unfinished)
    level = np.int32(0)
    for worse, mask in enumerate(masks, NONSMOOTH):
        level = level if mask is None else jnp.where(mask, np.int32(worse), level)
    return jnp.max(level) if level.ndim else level


def _worst(levels: Iterable[Array]) -> Array:
    return functools.reduce(jnp.maximum, levels, np.int32(0))


def _bound(plan: Plan, fixed: Sequence[Array], *operands: Array) -> Array:
    """The packed result for one box."""
    program, rest = plan.program, iter(operands)
    constants = [read(next(rest), plan.dtype) if one is None else one for one in plan.constants.unflatten(fixed)]
    lowers = [next(rest) for _ in program.inputs]
    sides = list(zip(lowers, rest, strict=True))
    scope = plan.method(program, constants, [_side(plan, *side) for side in sides])
    unsound = (_level(Faults(unfinished=~is_sound(*side))) for side in sides if side[0].size)
    hidden = _worst([*(_level(scope[one].faults) for one in program.witnesses if math.prod(one.shape)), *unsound])
    levels, parts = [hidden], []
    # A derivative exists only where the function does.
    void = hidden >= (UNDEFINED if plan.derivative and not plan.where_defined else REFUSED)
    for value in program.outputs:
        result = scope[value] if is_float(value.dtype) else to_float(scope[value], plan.dtype)
        # No rule should give NaN, or cross its ends. If one does, nothing is claimed.
        failed = ~(result.lower <= result.upper)
        lost = either(failed, void, result.faults.unfinished, None if plan.where_defined else result.faults.undefined)
        if failed.size:
            levels.append(_level(result.faults.join(Faults(undefined=failed))))
        result = result.unbounded(lost)
        if plan.carrier.itemsize < plan.dtype.itemsize:
            result = between(result.lower, result.upper, plan.carrier)
        parts.append(paired(result.lower, result.upper).reshape(2, result.lower.size).astype(plan.carrier))
    return jnp.concatenate([*parts, jnp.full((2, 1), _worst(levels), plan.carrier)], axis=1)


def _over_boxes(
    function: Callable[..., Array], batch: Sequence[bool], size: int, fixed: Any, *operands: Array
) -> Array:
    """`vmap`, in groups if the boxes together are large. Each has `size` entries in its largest array."""
    mapped = jax.vmap(function, (None, *(0 if varies else None for varies in batch)))
    count = len(operands[batch.index(True)])
    if count * size <= 4 * _GROUP_ENTRIES or count == 1:
        return mapped(fixed, *operands)
    groups = math.ceil(count / max(_GROUP_ENTRIES // size, 1))

    def group(places: Array) -> Array:
        pairs = zip(operands, batch, strict=True)
        return mapped(fixed, *(jnp.take(one, places, 0, mode="clip") if varies else one for one, varies in pairs))

    # The last box fills the last group, since a shorter one would be compiled apart.
    places = jnp.arange(groups * math.ceil(count / groups)).reshape(groups, -1)
    return lax.collapse(lax.map(group, places), 0, 2)[:count]


def _batched(plan: Plan) -> Callable[..., Array]:
    function: Callable[..., Array] = functools.partial(_bound, plan)
    made = (value for step in every_step(plan.program.steps) for value in step.outputs if value.varying)
    size = max(math.prod(value.shape) for value in (*plan.program.inputs, *made))
    for batch in reversed(plan.batches):
        function = functools.partial(_over_boxes, function, batch, size)
    return function


@functools.lru_cache(maxsize=128)
def _executable(plan: Plan, fixed: tuple[Any, ...], operands: tuple[Any, ...]) -> Callable[..., Array]:
    shapes = [[jax.ShapeDtypeStruct(*one) for one in group] for group in (fixed, operands)]
    # Compiled ahead of time, it runs at once even inside an outer trace, and outlives JAX's own caches.
    compiled: Callable[..., Array] = jax.jit(_batched(plan)).lower(shapes[0], *shapes[1]).compile()
    return compiled


def signature(arrays: Sequence[Array]) -> tuple[Any, ...]:
    """The shapes and dtypes."""
    return tuple((array.shape, array.dtype) for array in arrays)


@dataclass(frozen=True, eq=False)
class Query:
    """A plan with the data that is fixed."""

    plan: Plan
    fixed: list[Array]

    def changed(self, **changes: Any) -> Query:
        """The same data under another plan."""
        return Query(replace(self.plan, **changes), self.fixed)

    def compiled(self, operands: Sequence[Array]) -> Callable[..., Array]:
        """A function of operands like these, to be called with float64 enabled."""
        with jax.enable_x64(True):
            return functools.partial(_executable(self.plan, signature(self.fixed), signature(operands)), self.fixed)


def _run(*operands: Array, query: Query) -> Array:
    with jax.enable_x64(True):
        return query.compiled(operands)(*operands)


def _shape(*operands: Any, query: Query) -> Any:
    lengths, used = [], [0] * len(operands)
    for batch in query.plan.batches:
        lengths.append(operands[at := batch.index(True)].shape[used[at]])
        used = [count + mapped for count, mapped in zip(used, batch, strict=True)]
    return jax.core.ShapedArray((*lengths, 2, query.plan.size + 1), query.plan.carrier)


def _map(operands: Sequence[Array], places: Sequence[int | None], query: Query) -> tuple[Array, int]:
    moved = [one if at is None else jnp.moveaxis(one, at, 0) for one, at in zip(operands, places, strict=True)]
    batches = (tuple(at is not None for at in places), *query.plan.batches)
    return enclose_primitive.bind(*moved, query=query.changed(batches=batches)), 0


def _lower(context: Any, *operands: Any, query: Query) -> Any:
    with jax.enable_x64(True):
        function = functools.partial(_batched(query.plan), query.fixed)
        return mlir.lower_fun(function, multiple_results=False)(context, *operands)


def _differentiate(*_: Any, query: Query) -> Any:
    raise InputError("Bounds have no derivative. To bound a function's derivative, pass derivative=1 or 2.")


enclose_primitive = Primitive("enclose")
enclose_primitive.def_impl(_run)
enclose_primitive.def_abstract_eval(_shape)
batching.primitive_batchers[enclose_primitive] = _map
ad.primitive_jvps[enclose_primitive] = _differentiate
mlir.register_lowering(enclose_primitive, _lower)
