"""One walk through a program, which gives each value an interval and each varying real value a node."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from montecert.intervals._arithmetic import negate, point, reciprocal, subtract
from montecert.intervals._elementary import finite_only
from montecert.intervals._interpreter import Scope, apply
from montecert.intervals._interval import Array, Interval, is_float
from montecert.intervals._program import Program, Step, Value
from montecert.intervals.linear import _forms
from montecert.intervals.linear._choices import is_clamp, selection
from montecert.intervals.linear._graph import Graph, Relaxed
from montecert.intervals.linear._lines import IDENTITY, RULES
from montecert.intervals.linear._nodes import Node, Shape, ancestry
from montecert.intervals.linear._refining import refined

Ends = tuple[Array, Array]
_CURVES = {"logistic": "sigmoid", "tanh": "tanh", "sin": "sin", "cos": "cos", "square": "square"}
_POOLS = {"reduce_max": 1, "reduce_window_max": 1, "reduce_min": -1, "reduce_window_min": -1}
# Each backward pass is compiled in full. Once they have visited this many nodes, inner values keep their intervals.
_MOST_VISITS = 2000


class Unit(NamedTuple):
    """A relaxed operation: its kind, its operand and the bounds found for that, and its result."""

    kind: str
    operand: Node
    ends: Ends
    result: Relaxed


class Walk:
    """`known` bounds the operands of the units, in order. Without `refine`, no backward pass tightens them."""

    def __init__(
        self,
        program: Program,
        constants: Sequence[Interval],
        box: Sequence[Interval],
        known: Sequence[Ends | None] = (),
        refine: bool = True,
    ) -> None:
        self.scope = Scope(box[0].dtype, zip((*program.constants, *program.inputs), (*constants, *box), strict=True))
        reads = Counter(value for step in program.steps for value in step.inputs if value.varying)
        # A step may read its operand twice, and a pass may start on it.
        self.graph = Graph(self.scope.dtype, 2 * max(reads.values(), default=0) + 2)
        self.units: list[Unit] = []
        self._nodes: dict[Value, Node] = {}
        self._makers: dict[Value, Step] = {}
        self._known, self._visits_left = known, _MOST_VISITS if refine else 0
        for step in program.steps:
            self._take(step)
            self._makers[step.outputs[0]] = step

    def node(self, value: Value) -> Node:
        """The value's node. One that no rule made is known only by its interval."""
        if value not in self._nodes:
            self._nodes[value] = (self.graph.source if value.varying else self.graph.constant)(self.scope[value])
        return self._nodes[value]

    def tighten(self, value: Value) -> None:
        """Narrow the value's interval by a backward pass, if that could help."""
        if value in self._nodes and not (node := self._nodes[value]).tight and node.links:
            _narrow(node, *refined(self.graph, node, signs_only=False))
            node.tight = True
            self._share(value)

    def _take(self, step: Step) -> None:
        reals = [value for value in step.inputs if is_float(value.dtype)]
        usable = any(value.varying for value in reals) and all(is_float(value.dtype) for value in step.outputs)
        usable &= all(math.prod(value.shape) for value in (*step.inputs, *step.outputs))
        nodes = (self._affine(step, reals) or self._curved(step)) if usable else None
        if nodes:
            self._nodes.update(zip(step.outputs, nodes, strict=True))
        else:
            for value in step.reads:
                self._refine(value)
            self._enclose(step)

    def _affine(self, step: Step, reals: list[Value]) -> list[Node] | None:
        graph, shape = self.graph, step.outputs[0].shape
        if step.name in _forms.WEIGHTS:
            operands = [self._spread(value, shape) for value in reals]
            return [self._sum(self._enclose(step)[0], operands, _forms.WEIGHTS[step.name])]
        if step.name == "narrow":
            operand = self.node(reals[0])
            return [graph.affine(self._enclose(step)[0], [operand], _forms.narrowed(operand, **step.parameters))]
        if step.name == "select_n":
            return [self._select(step, [self.node(value) for value in reals])]
        if step.name in _forms.PRODUCTS and not all(value.varying for value in reals):
            return None if step.name == "div" and reals[1].varying else [self._scaled(step, int(reals[1].varying))]
        indices = {place: self.scope[value] for place, value in enumerate(step.inputs) if value not in reals}
        if not _forms.moves_or_sums(step) or not all(index.exact for index in indices.values()):
            return None
        operands, fixed = [self.node(value) for value in reals], {place: one.lower for place, one in indices.items()}
        return [
            graph.affine(bounds, operands, _forms.moved(step, output, operands, fixed))
            for output, bounds in enumerate(self._enclose(step))
        ]

    def _scaled(self, step: Step, side: int) -> Node:
        operand, weights = self._factor(step, side), self.scope[step.inputs[1 - side]]
        form = _forms.scaled(step, side, operand, reciprocal(weights) if step.name == "div" else weights)
        if not form.mixes or weights.magnitude is None or weights.magnitude is weights.lower:
            return self.graph.affine(self._enclose(step)[0], [operand], form)
        node = self.graph.layer(operand, form)
        faults = finite_only(self.scope[step.inputs[side]]).map(jnp.any)
        self.scope[step.outputs[0]] = _bounds(node).marked(faults)
        return node

    def _curved(self, step: Step) -> list[Node] | None:
        varying = next(value for value in step.inputs if value.varying)
        against_zero = any(value.literal == 0 for value in step.inputs) and varying.shape == step.outputs[0].shape
        if step.name in _CURVES:
            return [self._curve(step, varying, _CURVES[step.name])]
        if step.name == "max" and against_zero:
            return [self._curve(step, varying, "relu")]
        if step.name == "abs":
            operand = self.node(varying)
            return [self._sum(self._enclose(step)[0], [self._relu(operand), operand], (2, -1))]
        if step.name in ("max", "min"):
            return [self._extreme(step, step.name == "max")]
        if is_clamp(step, self.scope):
            return [self._extreme(step, step.parameters["above"])]
        if step.name in _POOLS and (entries := _forms.pooled_entries(step)) is not None:
            return [self._pool(step, entries)]
        if step.name in _forms.PRODUCTS - {"div"}:
            return [self._product(step)]
        return None

    def _curve(self, step: Step, value: Value, kind: str) -> Node:
        operand = self.node(value)
        ends = self._inner(operand, signs_only=kind == "relu")
        self._share(value)
        return self._unit(kind, operand, ends, self.graph.relaxed(self._enclose(step)[0], operand, RULES[kind]))

    def _relu(self, operand: Node) -> Node:
        ends = self._inner(operand, signs_only=True)
        relaxed = self.graph.relaxed(_bounds(operand).clipped(0, jnp.inf), operand, RULES["relu"])
        return self._unit("relu", operand, ends, relaxed)

    def _extreme(self, step: Step, greatest: bool) -> Node:
        """max(a, b) = b + relu(a - b), and min(a, b) = b - relu(b - a)."""
        ordered = sorted(step.inputs, key=lambda value: not value.varying)
        a, b = (self._spread(value, step.outputs[0].shape) for value in ordered)
        sign, pair = (1, [a, b]) if greatest else (-1, [b, a])
        excess = self._relu(self._sum(subtract(*map(_bounds, pair)), pair, (1, -1)))
        node = self._sum(self._enclose(step)[0], [b, excess], (1, sign))
        node.tight = a.tight and not b.varying
        return node

    def _pool(self, step: Step, entries: Array) -> Node:
        operand, sign = self.node(step.inputs[0]), _POOLS[step.name]
        ends = self._inner(operand, signs_only=False)
        self._share(step.inputs[0])
        bounds, sign_of = self._enclose(step)[0], (lambda bounds: bounds) if sign == 1 else negate
        form = _forms.unweighted(
            lambda array: array.ravel()[entries], [operand], int(np.bincount(entries.ravel()).max())
        )
        windows = self.graph.affine(_bounds(operand).map(form.apply), [operand], form)
        windows = self._sum(sign_of(_bounds(windows)), [windows], (sign,))
        relaxed = self.graph.relaxed(sign_of(bounds), windows, RULES["pool"])
        return self._sum(bounds, [self._unit("pool", operand, ends, relaxed)], (sign,))

    def _product(self, step: Step) -> Node:
        for value in step.inputs:
            self._refine(value)
        left, right, bounds = self._factor(step, 0), self._factor(step, 1), self._enclose(step)[0]
        points = _forms.midpoints(left, right)
        operands = [left, right, self.graph.constant(point(points[1]))]
        node = self.graph.affine(bounds, operands, _forms.multiplied(step, left, right, points))
        # As an error, the remainder would grow by the absolute values of later weights. As an offset it does not.
        return self.graph.relaxed(bounds, node, IDENTITY).node

    def _select(self, step: Step, cases: list[Node]) -> Node:
        bounds, exact = self._enclose(step)[0], self.scope[step.inputs[0]].exact
        chosen, rest = selection(step, self._makers, self.scope)
        operands = [*cases, self.graph.constant(rest) if exact else self.graph.source(rest)]
        return self.graph.affine(bounds, operands, _forms.unweighted(chosen, operands, len(operands)))

    def _factor(self, step: Step, side: int) -> Node:
        entrywise = step.name in ("mul", "div")
        return self._spread(step.inputs[side], (step.outputs[0] if entrywise else step.inputs[side]).shape)

    def _spread(self, value: Value, shape: Shape) -> Node:
        node = self.node(value)
        if node.shape == shape:
            return node
        form = _forms.broadcast(node, shape)
        return self.graph.affine(
            _bounds(node).map(form.apply), [node], form if node.varying else form._replace(terms=0)
        )

    def _sum(self, bounds: Interval, operands: Sequence[Node], weights: Sequence[int]) -> Node:
        return self.graph.affine(bounds, operands, _forms.weighted(weights, self.graph.dtype))

    def _unit(self, kind: str, operand: Node, ends: Ends, result: Relaxed) -> Node:
        self.units.append(Unit(kind, operand, ends, result))
        return result.node

    def _inner(self, node: Node, signs_only: bool) -> Ends:
        """Narrow the next unit's operand. The ends returned cross if no point of the box meets the known bounds."""
        known = self._known[len(self.units)] if len(self.units) < len(self._known) else None
        lower, upper = _narrow(node, *known) if known else (node.lower, node.upper)
        if not node.tight and self._affords(node):
            found = _narrow(node, *refined(self.graph, node, signs_only))
            lower, upper, node.tight = found[0], jnp.minimum(upper, found[1]), not signs_only
        return lower, upper

    def _refine(self, value: Value) -> None:
        if value in self._nodes and not self._nodes[value].tight and self._affords(self._nodes[value]):
            self.tighten(value)

    def _affords(self, node: Node) -> bool:
        if self._visits_left > 0:
            self._visits_left -= len(ancestry([node]))
        return self._visits_left > 0

    def _enclose(self, step: Step) -> list[Interval]:
        results = apply(step, self.scope)
        self.scope.update(zip(step.outputs, results, strict=True))
        return results

    def _share(self, value: Value) -> None:
        """Give the value's interval what its node has learnt."""
        node, old = self._nodes[value], self.scope[value]
        if node.lower is old.lower:
            return
        lower = jnp.maximum(node.lower, old.lower)
        self.scope[value] = Interval(lower, jnp.maximum(jnp.minimum(node.upper, old.upper), lower), old.faults)


def _bounds(node: Node) -> Interval:
    return Interval(node.lower, node.upper)


def _narrow(node: Node, lower: Array, upper: Array) -> Ends:
    """Intersect the node's bounds with others. An empty result is returned as it is, and kept as a point."""
    lower, upper = jnp.fmax(node.lower, lower), jnp.fmin(node.upper, upper)
    node.lower, node.upper = lower, jnp.maximum(lower, upper)
    return lower, upper
