"""The one compiled program: a block of Metropolis-adjusted HMC iterations, for a group of chains.

It holds a single copy of the gradient. Counts, step sizes, the metric, the noise and the data are all arguments, so
adapting or changing the data compiles nothing. A step that turns momentum into position makes it a gradient oracle
too. XLA spends about as long on each fused operation, however small, so whatever NumPy can prepare is left to NumPy.
"""

import hashlib
import operator
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from montecert.chains._lazy_value import value_if
from montecert.chains._metric import Dense, Metric
from montecert.densities import Graph, batch
from montecert.rounding import Floats

# Each group of chains has a thread, so XLA's own threads would only get in the way.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 2,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_WORTH_A_BRANCH = 5000
# Unrolling takes longer to compile, which only a long run repays. Those are the runs with many chains.
_MOST_UNROLLED, _LEAST_UNROLLED_CHAINS = 16, 64
_KEPT_PROGRAMS = 32
_programs: OrderedDict[bytes, Any] = OrderedDict()
_lock = threading.Lock()


class Plan(NamedTuple):
    """A row for each iteration. `settings` has the rows of `turning`, then the energy error allowed, then the steps."""

    momenta: Any
    settings: Any


class Block(NamedTuple):
    """The state after each iteration, in whitened coordinates, and the energy error of the move proposed."""

    points: Any
    gradients: Any
    log_density: Any
    errors: Any


# The settings of an iteration that moves to the point given as its momentum, whatever the density there.
PLACING = np.array([0, 0, 1, 0, 0, np.inf, 1])[:, None]


def turning(sizes: Floats, rotation: float) -> list[Floats]:
    """The constants of `advance`. A `rotation` of 1 solves the standard normal part exactly, and 0 gives leapfrog."""
    sine = np.sin(sizes) if rotation else sizes
    return [sizes / 2, np.cos(rotation * sizes), sine, rotation * sine, rotation * sizes / 2]


def advance(evaluate: Callable[[Any], tuple[Any, Any]], state: tuple[Any, ...], turn: Sequence[Any]) -> tuple[Any, ...]:
    """One step, in NumPy or JAX: half a kick, a rotation or a drift, and half a kick."""
    (point, momentum, gradient, _), (half, cosine, sine, back, spring) = state, turn
    momentum = momentum + half * gradient + spring * point
    point, momentum = cosine * point + sine * momentum, cosine * momentum - back * point
    value, gradient = evaluate(point)
    return point, momentum + half * gradient + spring * point, gradient, value


def _row(rows: Array, at: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, at, keepdims=False, allow_negative_indices=False)


def _choose(which: Array, chosen: Array, other: Array) -> Array:
    return lax.select(lax.broadcast(which, chosen.shape[:-1]), chosen, other)


def _unrolled(matrix: Any, columns: Array) -> Array:
    """A small matrix product, term by term. A library call for it can cost as much as a cheap model's gradient."""
    terms = (matrix[:, at : at + 1] * columns[at : at + 1] for at in range(len(columns)))
    # Without the barrier, XLA would compute it again wherever it is read.
    product: Array = lax.optimization_barrier(reduce(operator.add, terms))
    return product


def transitions(graph: Graph) -> Callable[..., Block]:
    """The program for a log density. It fills the first `count` rows of a copy of `blank`."""

    def run(plan: Plan, count: Array, blank: tuple[Any, Block], metric: Metric, factors: Array, data: Any) -> Block:
        density, costly = batch(graph, [factors], data), graph.operations > _WORTH_A_BRANCH

        def evaluate(point: Array) -> tuple[Array, Array]:
            if isinstance(metric, Dense) and len(point) <= _MOST_UNROLLED and point.shape[1] >= _LEAST_UNROLLED_CHAINS:
                value, back = jax.vjp(lambda at: density(at)[0], metric.centre + _unrolled(metric.matrix, point))
                return value, _unrolled(metric.matrix.T, back(lax.full_like(value, 1))[0])
            value, back = jax.vjp(lambda whitened: density(metric.position(whitened))[0], point)
            return value, back(lax.full_like(value, 1))[0]

        def iterate(at: Array, carry: tuple[Any, Block]) -> tuple[Any, Block]:
            (point, gradient, value), block = carry
            momentum, settings = lax.optimization_barrier((_row(plan.momenta, at), _row(plan.settings, at)))

            steps = lax.slice(settings, (6, 0), (7, 1)).reshape(()).astype(int)

            def step(done: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
                oracle = partial(value_if, done + 1 == steps, evaluate) if costly else evaluate
                return advance(oracle, state, [lax.index_in_dim(settings, row) for row in range(5)])

            # A NaN left by one placing must not reach the next.
            placing = lax.eq(allowance := lax.index_in_dim(settings, 5, keepdims=False), np.inf)
            start = point, momentum, _choose(placing, momentum, gradient), value
            moved = lax.fori_loop(0, steps, step, start)
            error = value - moved[3] + ((moved[1] - momentum) * (moved[1] + momentum)).sum(axis=0) / 2
            # A NaN is refused, and so is an infinite density.
            accepted = placing | ((error < allowance) & lax.is_finite(error))
            state = [_choose(accepted, *pair) for pair in ((moved[0], point), (moved[2], gradient), (moved[3], value))]
            rows = zip(block, [*state, error], strict=True)
            return state, Block(
                *(lax.dynamic_update_index_in_dim(*row, at, 0, allow_negative_indices=False) for row in rows)
            )

        block: Block = lax.fori_loop(0, count, iterate, blank)[1]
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
