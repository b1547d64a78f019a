"""A term's graph as compiled code: its derivatives at points, and bounds on it and on them over cells."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from montecert.intervals import enclosure, rewritten
from montecert.models._arrays import Values
from montecert.models.batches import compiled
from montecert.models.terms._rules import Facts, deduce
from montecert.models.terms._values import Formula
from montecert.rounding import Floats

_POINTS, _CELLS = 2048, 512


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

    def __init__(self, formula: Formula) -> None:
        self.formula, self._row = formula, formula.parameters.shape[1:]
        self._like = _state(np.zeros(()), np.zeros(self._row))

    def _nodes(self, state: Values, *, guarded: bool = False) -> list[Values]:
        return self.formula.run(jnp, list(state.values()), guarded=guarded)

    def _term(self, *, guarded: bool = False) -> Callable[[Values], Values]:
        return rewritten(lambda state: self._nodes(state, guarded=guarded)[-1], self._like)

    def _enclosed(self, function: Callable[[Values], Values]) -> Callable[..., list[Floats]]:
        bound = enclosure(function, self._like, where_defined=True)

        def ends(parameters: Values, low: Values, high: Values) -> list[Values]:
            found = bound(_state(low, parameters), _state(high, parameters))
            return list(jax.tree.leaves([found.lower, found.upper]))

        return compiled(ends, _CELLS, self._row, (), ())

    @cached_property
    def _first_order(self) -> Callable[..., list[Floats]]:
        term = self._term()
        return self._enclosed(lambda state: (jnp.stack(self._nodes(state)), _with_slope(term, state)[1]))

    @cached_property
    def curvature_bounds(self) -> Callable[..., list[Floats]]:
        """From parameters and cells' ends, the least and the most second derivative, wherever there is one."""
        term = self._term()
        return self._enclosed(lambda state: _derivatives(term, state)[2])

    @cached_property
    def derivatives(self) -> Callable[..., list[Floats]]:
        """From parameters and points, the term, its slope and its curvature."""
        term = self._term(guarded=True)
        return compiled(jax.vmap(lambda row, point: _derivatives(term, _state(point, row))), _POINTS, self._row, ())

    def facts(self, parameters: Floats, low: Floats, high: Floats) -> Facts:
        """What the rules of composition prove on each cell."""
        lows, _, highs, _ = self._first_order(parameters, low, high)
        return deduce(self.formula.nodes, self.formula.argument, lows, highs)

    def bounds(self, parameters: Floats, low: Floats, high: Floats) -> Bounds:
        """The term and its slope on each cell, wherever they are defined."""
        lows, least, highs, most = self._first_order(parameters, low, high)
        return Bounds(lows[:, -1], highs[:, -1], least, most)


@lru_cache(maxsize=8)
def compiled_term(formula: Formula) -> CompiledTerm:
    """The formula's programs, which a refit on new data reuses."""
    return CompiledTerm(formula)
