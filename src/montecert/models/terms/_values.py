"""Run a term's graph on NumPy or JAX arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.scipy.special
import numpy as np
import scipy.special

from montecert.models._arrays import Values
from montecert.models.terms._expressions import Node, ordered

# Each takes `numpy` or `jax.numpy`, and then the operands. Any other operation has one name in both libraries.
_FORMULAS: dict[str, Callable[..., Values]] = {
    "softplus": lambda arrays, value: arrays.logaddexp(value, 0.0),
    "log_gumbel": lambda arrays, value: arrays.log(-arrays.expm1(-arrays.exp(value))),
    "log_softplus": lambda arrays, value: arrays.log(arrays.logaddexp(value, 0.0)),
    "select": lambda arrays, which, otherwise, then: arrays.where(which > 0.5, then, otherwise),
    "less": lambda arrays, first, second: arrays.where(first < second, 1.0, 0.0),
    "is_nan": lambda arrays, value: arrays.where(arrays.isnan(value), 1.0, 0.0),
}
_RENAMED = {"mul": "multiply", "neg": "negative", "max": "maximum"}
_SPECIAL = {"logistic": "expit", "log_ndtr": "log_ndtr", "erf": "erf", "erfc": "erfc"}
# Below -40 these two equal their argument, and above its limit the first is 0, to far better than float64 can tell.
_UNDERFLOWING = {"log_gumbel": 6.0, "log_softplus": np.inf}


def _operation(arrays: Any, node: Node, inputs: list[Values], *, guarded: bool) -> Values:
    name, first = node.name, inputs[0]
    if name == "power" and not (order := node.inputs[1].numbers).ndim:
        if order % 1 == 0 and abs(order) < 100:
            return first ** int(order)
        if order == 0.5:
            return arrays.sqrt(first)
    if name == "mul" and (node.inputs[0].numbers == 0).any():
        return arrays.where(first == 0, 0.0, first * inputs[1])
    if guarded and name in _UNDERFLOWING:
        return arrays.where(first < -40, first, _FORMULAS[name](arrays, arrays.clip(first, -41.0, _UNDERFLOWING[name])))
    if name in _FORMULAS:
        return _FORMULAS[name](arrays, *inputs)
    if name in _SPECIAL:
        return getattr(scipy.special if arrays is np else jax.scipy.special, _SPECIAL[name])(first)
    return getattr(arrays, _RENAMED.get(name, name))(*inputs)


class Formula:
    """A term as a function of its `argument` and of `parameters`, which have a row for each of its rows.

    Two are equal if they differ only in their parameters.
    """

    def __init__(self, output: Node, argument: Node, rows: int) -> None:
        self.argument, self.nodes = argument, ordered(output, [argument])
        self._columns = [node for node in self.nodes if node.numbers.ndim]
        self.parameters = np.reshape([node.numbers for node in self._columns], (len(self._columns), rows)).T

    @property
    def form(self) -> tuple[Any, ...]:
        """All that its code depends on. Of a parameter, that is only whether some row has 0."""
        places = {node: place for place, node in enumerate(self.nodes)}
        return tuple(
            None
            if node is self.argument
            else (
                node.name,
                tuple(places[one] for one in node.inputs),
                bool((node.numbers == 0).any()) if node.numbers.ndim else node.numbers.tobytes(),
            )
            for node in self.nodes
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.form == other.form

    def __hash__(self) -> int:
        return hash(self.form)

    def run(self, arrays: Any, inputs: Sequence[Values], *, guarded: bool) -> list[Values]:
        """Every node's value, from the argument and the parameters. `guarded` keeps far ones from underflowing."""
        known = dict(zip([self.argument, *self._columns], inputs, strict=True))
        for node in (node for node in self.nodes if node not in known):
            if node.fixed:
                known[node] = arrays.float64(node.numbers)
            else:
                known[node] = _operation(arrays, node, [known[one] for one in node.inputs], guarded=guarded)
        return [known[node] for node in self.nodes]

    def on_rows(self, parameters: Values, points: Values) -> list[Values]:
        """Every node's value in NumPy, for a row of points beside each row of parameters."""
        with np.errstate(all="ignore"):
            return self.run(np, [points, *parameters.T[:, :, None]], guarded=True)
