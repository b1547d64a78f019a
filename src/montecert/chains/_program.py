"""The one compiled program: a block of Metropolis-adjusted HMC iterations, for a group of chains.

It holds a single copy of the gradient. Counts, step sizes, the metric, the noise and the data are all arguments, so
adapting or changing the data compiles nothing. Its first iteration stands still, which makes it a gradient oracle too.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from montecert.chains._metric import Metric
from montecert.densities import Graph, batch

# Each group of chains has a thread, so XLA's own threads would only get in the way.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_KEPT_PROGRAMS = 32
_programs: OrderedDict[bytes, Any] = OrderedDict()
_lock = threading.Lock()


class Plan(NamedTuple):
    """The randomness of a block, with a row for each iteration."""

    momenta: Any
    # Each chain's step size, and the energy error that it accepts.
    sizes: Any
    allowances: Any
    steps: Any


class Block(NamedTuple):
    """The state after each iteration, in whitened coordinates, and the energy error of the move proposed."""

    points: Any
    gradients: Any
    log_density: Any
    errors: Any


def advance(
    evaluate: Callable[[Any], tuple[Any, Any]], state: tuple[Any, ...], turn: tuple[Any, Any, Any], rotation: Any
) -> tuple[Any, ...]:
    """One step, in NumPy or JAX. A `rotation` of 1 solves the standard normal part exactly, and 0 gives leapfrog."""
    (point, momentum, gradient, _), (half, cosine, sine) = state, turn
    momentum = momentum + half * (gradient + rotation * point)
    point, momentum = cosine * point + sine * momentum, cosine * momentum - rotation * sine * point
    value, gradient = evaluate(point)
    return point, momentum + half * (gradient + rotation * point), gradient, value


def turning(sizes: Any, rotation: Any) -> tuple[Any, Any, Any]:
    """The constants of `advance`, for these step sizes."""
    library = sizes.__array_namespace__()
    return sizes / 2, library.cos(rotation * sizes), rotation * library.sin(sizes) + (1 - rotation) * sizes


def transitions(graph: Graph) -> Callable[..., Block]:
    """The program for a log density."""

    def run(
        start: Array, plan: Plan, count: Array, rotation: Array, metric: Metric, factors: Array, data: Any
    ) -> Block:
        density = batch(graph, [factors], data)

        def evaluate(point: Array) -> tuple[Array, Array]:
            value, back = jax.vjp(lambda whitened: density(metric.position(whitened))[0], point)
            return value, back(lax.full_like(value, 1))[0]

        def iterate(at: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            point, gradient, value, block = carry
            momentum, size, allowance, steps = (
                lax.dynamic_index_in_dim(part, at, keepdims=False, allow_negative_indices=False) for part in plan
            )
            turn = turning(size, rotation)
            moved = lax.fori_loop(
                0, steps, lambda _, state: advance(evaluate, state, turn, rotation), (point, momentum, gradient, value)
            )
            error = value - moved[3] + ((moved[1] - momentum) * (moved[1] + momentum)).sum(axis=0) / 2
            # A NaN is refused, and so is an infinite density.
            accepted = (at == 0) | ((error < allowance) & lax.is_finite(error))
            state = [
                jnp.where(accepted, new, old)
                for new, old in ((moved[0], point), (moved[2], gradient), (moved[3], value))
            ]
            rows = (
                lax.dynamic_update_index_in_dim(whole, row, at, 0, allow_negative_indices=False)
                for whole, row in zip(block, [*state, error], strict=True)
            )
            return (*state, Block(*rows))

        wide, narrow = lax.full_like(plan.momenta, 0), lax.full_like(plan.sizes, 0)
        carry = start, lax.full_like(start, 0), lax.full_like(start[0], 0), Block(wide, wide, narrow, narrow)
        block: Block = lax.fori_loop(0, count, iterate, carry)[3]
        return block

    return run


def compiled(lowered: jax.stages.Lowered) -> Any:
    """The executable, which is built only if this process has not just built the same one."""
    text = lowered.as_text()
    key = hashlib.sha256(text.encode()).digest()
    with _lock:
        if key in _programs:
            _programs.move_to_end(key)
            return _programs[key]
    try:
        program = lowered.compile(_CPU_OPTIONS if jax.default_backend() == "cpu" else None)
    except jax.errors.JaxRuntimeError as error:
        # These options are about speed alone, and another XLA may lack one.
        if "option" not in str(error):
            raise
        program = lowered.compile()
    # The text does not say which Python function a callback runs.
    if "callback" not in text:
        with _lock:
            _programs[key] = program
            if len(_programs) > _KEPT_PROGRAMS:
                _programs.popitem(last=False)
    return program
