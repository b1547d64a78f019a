"""A term's graph as compiled code: its values and derivatives at points, and bounds on them over cells."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr

from montecert.intervals import enclosure, rewritten
from montecert.models._arrays import Values
from montecert.models.batches import in_batches
from montecert.models.terms._expressions import Node, ordered
from montecert.models.terms._rules import Facts, deduce
from montecert.rounding import Floats

_VALUES, _DERIVATIVES, _CELLS = 8192, 2048, 512

_KERNELS: dict[str, Callable[..., Values]] = {
    "logistic": lax.logistic,
    "softplus": jax.nn.softplus,
    "logaddexp": jnp.logaddexp,
    "log_ndtr": log_ndtr,
    "log_gumbel": lambda value: jnp.log(-jnp.expm1(-jnp.exp(value))),
    "log_softplus": lambda value: jnp.log(jax.nn.softplus(value)),
    "select": lambda which, otherwise, then: jnp.where(which > 0.5, then, otherwise),
    "less": lambda first, second: jnp.where(first < second, 1.0, 0.0),
    "is_nan": lambda value: jnp.where(jnp.isnan(value), 1.0, 0.0),
    "power": lax.pow,
    **{name: getattr(lax, name) for name in ("add", "mul", "neg", "max", "abs", "exp", "expm1", "log", "log1p")},
    **{name: getattr(lax, name) for name in ("sin", "cos", "sinh", "cosh", "tanh", "asinh", "atan", "erf", "erfc")},
}
# Below -40 these two equal their argument, and above its limit the first is 0, to far better than float64 can tell.
_UNDERFLOWING = {"log_gumbel": 6.0, "log_softplus": np.inf}


def _operation(node: Node, inputs: list[Values], *, guarded: bool) -> Values:
    """With `guarded`, the forms that would overflow or underflow far out are kept from it."""
    kernel = _KERNELS[node.name]
    if node.name == "power" and not (order := node.inputs[1].numbers).ndim:
        if order % 1 == 0 and abs(order) < 100:
            return inputs[0] ** int(order)
        if order == 0.5:
            return jnp.sqrt(inputs[0])
    if node.name == "mul" and (node.inputs[0].numbers == 0).any():
        return jnp.where(inputs[0] == 0, 0.0, kernel(*inputs))
    if guarded and node.name in _UNDERFLOWING:
        return jnp.where(inputs[0] < -40, inputs[0], kernel(jnp.clip(inputs[0], -41.0, _UNDERFLOWING[node.name])))
    return kernel(*inputs)


def _state(argument: Values, parameters: Values) -> dict[int, Values]:
    """The argument and then the parameters, kept apart so that only the first is differentiated."""
    return dict(enumerate([argument, *parameters.T]))


def _with_slope(function: Callable[[Values], Values], state: Values) -> tuple[Values, Values]:
    """A function of a state, and its derivative in the argument."""
    value, slope = jax.jvp(lambda moved: function({**state, 0: moved}), (state[0],), (jnp.ones_like(state[0]),))
    return value, slope


def _derivatives(function: Callable[[Values], Values], state: Values) -> list[Values]:
    (value, slope), (_, curvature) = _with_slope(lambda inner: _with_slope(function, inner), state)
    return [value, slope, curvature]


class Bounds(NamedTuple):
    """The ranges of a term and of its slope."""

    low: Floats
    high: Floats
    least_slope: Floats
    most_slope: Floats


class CompiledTerm:
    """Every method takes a row of parameters for each point or cell. Each program is compiled when first used."""

    def __init__(self, output: Node, argument: Node, rows: int) -> None:
        self.argument, self.nodes = argument, ordered(output, [argument])
        self.columns = [node for node in self.nodes if node.numbers.ndim]
        self.parameters = np.reshape([node.numbers for node in self.columns], (len(self.columns), rows)).T
        self.like = _state(np.zeros(()), np.zeros(len(self.columns)))
        plain = rewritten(lambda state: self._run(state, guarded=True)[-1], self.like)
        self._values = jax.jit(jax.vmap(lambda *state: [plain(_state(*state))]))
        self._derivatives = jax.jit(jax.vmap(lambda *state: _derivatives(plain, _state(*state))))
        self.exact = rewritten(lambda state: self._run(state, guarded=False)[-1], self.like)

    def _run(self, state: Values, *, guarded: bool) -> list[Values]:
        known = {node: state[at] for at, node in enumerate([self.argument, *self.columns])}
        for node in (node for node in self.nodes if node not in known):
            inputs = [known[one] for one in node.inputs]
            known[node] = jnp.float64(node.numbers) if node.fixed else _operation(node, inputs, guarded=guarded)
        return [known[node] for node in self.nodes]

    @cached_property
    def _first_order(self) -> Any:
        def function(state: Values) -> Values:
            return jnp.stack(self._run(state, guarded=False)), _with_slope(self.exact, state)[1]

        return enclosure(function, self.like, where_defined=True)

    @cached_property
    def _second_order(self) -> Any:
        return enclosure(lambda state: _derivatives(self.exact, state)[2], self.like, where_defined=True)

    @staticmethod
    def _enclosed(program: Any, parameters: Floats, low: Floats, high: Floats) -> list[Floats]:
        def call(parameters: Floats, low: Floats, high: Floats) -> Any:
            found = program(_state(low, parameters), _state(high, parameters))
            return jax.tree.leaves([found.lower, found.upper])

        return in_batches(call, _CELLS, parameters, low, high)

    def facts(self, parameters: Floats, low: Floats, high: Floats) -> Facts:
        """What the rules of composition prove on each cell."""
        lows, _, highs, _ = self._enclosed(self._first_order, parameters, low, high)
        return deduce(self.nodes, self.argument, lows, highs)

    def bounds(self, parameters: Floats, low: Floats, high: Floats) -> Bounds:
        """The term and its slope on each cell, wherever they are defined."""
        lows, least, highs, most = self._enclosed(self._first_order, parameters, low, high)
        return Bounds(lows[:, -1], highs[:, -1], least, most)

    def curvature_bounds(self, parameters: Floats, low: Floats, high: Floats) -> list[Floats]:
        """The least and the most second derivative on each cell, wherever it has one."""
        return self._enclosed(self._second_order, parameters, low, high)

    def values(self, parameters: Floats, points: Floats) -> list[Floats]:
        """The term at each point, alone in a list."""
        with jax.enable_x64(True):
            return in_batches(self._values, _VALUES, points, parameters)

    def derivatives(self, parameters: Floats, points: Floats) -> list[Floats]:
        """The term, its slope and its curvature at each point."""
        with jax.enable_x64(True):
            return in_batches(self._derivatives, _DERIVATIVES, points, parameters)
