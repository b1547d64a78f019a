"""Run a graph on many positions at once, with the chains along the last axis of every array.

`jax.vmap` moves that axis to the front at most steps. Kept last, it fills the vector units whatever the
model's own shapes are, and it turns indexing by group into copying whole rows.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from montecert.densities import _small_matrices
from montecert.densities._graph import Graph, Step, Value

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy cos cosh
    digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt
    max min mul ne neg not or pow rem round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh
    xor""".split()  # noqa: SIM905
)
# These name the axes that they act on, and leave the others in order.
_AXIS_KEEPING = frozenset(
    """cumlogsumexp cummax cummin cumprod cumsum reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    rev split squeeze unstack""".split()  # noqa: SIM905
)

Known = dict[Value, Any]


@jax.custom_jvp
def _log_add_exp(first: Array, second: Array) -> Array:
    return _log_add_exp_and_share(first, second)[0]


def _log_add_exp_and_share(first: Array, second: Array) -> tuple[Array, Array]:
    """log(e^a + e^b) and its slope in a, from one exponential where JAX takes three."""
    gap = lax.select(lax.eq(first, second), lax.full_like(first, 0), lax.sub(first, second))
    odds = lax.exp(lax.neg(lax.abs(gap)))
    share = lax.div(lax.select(lax.ge(gap, 0.0), lax.full_like(odds, 1), odds), lax.add(odds, 1.0))
    return lax.add(lax.max(first, second), lax.log1p(odds)), share


@_log_add_exp.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, share = _log_add_exp_and_share(*primals)
    return value, lax.add(lax.mul(share, tangents[0]), lax.mul(lax.sub(1.0, share), tangents[1]))


def _is_log_add_exp(origin: Any) -> bool:
    """A user's function of the same name may do anything."""
    return origin.func_name == "logaddexp" and Path(origin.func_filename or "").is_relative_to(jax.__path__[0])


def bind(step: Step, arguments: Sequence[Any], **changes: Any) -> list[Any]:
    """The step's results, with some of its parameters changed."""
    primitive = step.equation.primitive
    result = primitive.bind(*arguments, **primitive.get_bind_params(step.equation.params | changes))
    return list(result) if primitive.multiple_results else [result]


def _spread(value: Value, array: Any, shape: tuple[int, ...], chains: int) -> Any:
    """The array, broadcast to `shape` with chains last."""
    if value.varying and value.shape == shape:
        return array
    axes = (*range(len(value.shape)), *([len(shape)] if value.varying else []))
    return lax.broadcast_in_dim(array, (*shape, chains), axes)


def _scan(step: Step, arguments: list[Any], known: Known, chains: int) -> list[Any]:
    loop, parameters = step.loop, step.equation.params
    assert loop is not None

    def body(carry: list[Array], scanned: list[Array]) -> tuple[list[Array], list[Array]]:
        inside = known | dict(zip(loop.inputs, [*carry, *scanned], strict=True))
        results = _results(loop.outputs, _run(loop.steps, inside, chains), chains)
        return results[: loop.carried], results[loop.carried :]

    start = _results(step.inputs[: loop.carried], known, chains)
    options = {name: parameters[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(body, start, arguments[loop.carried :], **options)
    return [*last, *stacked]


def _batched(step: Step, arguments: list[Any], chains: int) -> list[Any]:
    name, parameters, shape = step.name, step.equation.params, step.outputs[0].shape
    pairs, rank = list(zip(step.inputs, arguments, strict=True)), len(step.inputs[0].shape)
    if name == "custom_jvp_call" and _is_log_add_exp(parameters["call_jaxpr"].jaxpr.debug_info):
        return [_log_add_exp(*(_spread(*pair, shape, chains) for pair in pairs))]
    if name in ELEMENTWISE:
        # A scalar that all chains share needs no broadcast.
        plain = [name not in ("select_n", "add_any") and not value.shape and not value.varying for value in step.inputs]
        return bind(
            step, [one[1] if keep else _spread(*one, shape, chains) for one, keep in zip(pairs, plain, strict=True)]
        )
    if name in _AXIS_KEEPING:
        return bind(step, arguments)
    if name in ("concatenate", "stack"):
        return bind(step, [_spread(*pair, pair[0].shape, chains) for pair in pairs])
    if name == "broadcast_in_dim":
        return [lax.broadcast_in_dim(arguments[0], (*shape, chains), (*parameters["broadcast_dimensions"], len(shape)))]
    if name == "reshape" and parameters["dimensions"] is None:
        return [lax.reshape(arguments[0], (*shape, chains))]
    if name == "transpose":
        return [lax.transpose(arguments[0], (*parameters["permutation"], rank))]
    if name == "slice":
        ends = (*parameters["start_indices"], 0), (*parameters["limit_indices"], chains)
        return [lax.slice(arguments[0], *ends, parameters["strides"] and (*parameters["strides"], 1))]
    if name == "gather" and not step.inputs[1].varying:
        numbers = parameters["dimension_numbers"]
        numbers = numbers._replace(offset_dims=(*numbers.offset_dims, len(shape)))
        return bind(step, arguments, dimension_numbers=numbers, slice_sizes=(*parameters["slice_sizes"], chains))
    if all(value.varying and max(value.shape, default=0) <= _small_matrices.LARGEST for value in step.inputs):
        if name == "cholesky" and rank == 2:
            return [_small_matrices.cholesky(arguments[0])]
        if name == "dot_general" and list(map(len, sum(parameters["dimension_numbers"], ()))) == [1, 1, 0, 0]:
            (left,), (right,) = parameters["dimension_numbers"][0]
            return [_small_matrices.product(arguments[0], arguments[1], left, right)]
    axes = [-1 if value.varying else None for value in step.inputs]
    return list(jax.vmap(lambda *single: bind(step, single), axes, -1)(*arguments))


def _read(value: Value, known: Known) -> Any:
    array = known[value] if value.literal is None else value.literal
    if value.varying or array.shape == value.shape:
        return array
    return lax.broadcast_in_dim(array, value.shape, range(array.ndim))


def _results(values: Iterable[Value], known: Known, chains: int) -> list[Array]:
    return [_spread(value, _read(value, known), value.shape, chains) for value in values]


def _uniform(value: Value, makers: Mapping[Value, Step]) -> Value | None:
    """The scalar that fills the array, if there is one."""
    if math.prod(value.shape) == 1:
        return value
    step = makers.get(value)
    return _uniform(step.inputs[0], makers) if step and step.name == "broadcast_in_dim" else None


def _total(value: Value, makers: Mapping[Value, Step], known: Known, chains: int) -> Any:
    """The sum of all entries. Shifts and factors that they share, such as a log scale, are applied to it once."""
    step, count = makers.get(value), math.prod(value.shape)
    if count and step and step.name in ("add", "sub", "mul", "div"):
        shared = [_uniform(one, makers) for one in step.inputs]
        if shared[1] or (shared[0] and step.name != "div"):
            at = 1 if shared[1] else 0
            if (other := step.inputs[1 - at]).varying and other.shape == value.shape and (scalar := shared[at]):
                common = _read(scalar, known).reshape(-1 if scalar.varying else ())
                parts = [
                    _total(other, makers, known, chains),
                    common * count if step.name in ("add", "sub") else common,
                ]
                return bind(step, parts if at else parts[::-1])[0]
    return known[value].sum(axis=tuple(range(len(value.shape))))


def _run(steps: Iterable[Step], known: Known, chains: int) -> Known:
    makers: dict[Value, Step] = {}
    for step in steps:
        arguments, result = [_read(value, known) for value in step.inputs], step.outputs[0]
        if step.loop:
            results = _scan(step, arguments, known, chains)
        elif not result.varying:
            results = bind(step, arguments)
        elif step.name == "reduce_sum" and not result.shape and result.dtype == np.float64:
            results = [_total(step.inputs[0], makers, known, chains)]
        else:
            results = _batched(step, arguments, chains)
        known.update(zip(step.outputs, results, strict=True))
        makers[result] = step
    return known


def batch(graph: Graph, settings: Sequence[Array], data: Sequence[Array]) -> Callable[[Array], list[Array]]:
    """The graph as a function of positions shaped (coordinates, chains). What they do not affect is computed now."""
    known: Known = dict(zip([*graph.inputs[1:], *graph.data], [*settings, *data], strict=True))
    _run((step for step in graph.steps if not step.outputs[0].varying), known, 0)
    # A broadcast costs nothing where it is used, but would fill memory if it were kept.
    later = [step for step in graph.steps if step.outputs[0].varying or step.name == "broadcast_in_dim"]

    def function(positions: Array) -> list[Array]:
        chains = jnp.shape(positions)[-1]
        return _results(graph.outputs, _run(later, known | {graph.inputs[0]: positions}, chains), chains)

    return function
