"""Run a graph on symbolic scalars."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import jax
import numpy as np
from jax.scipy.special import log_ndtr, ndtr

from montecert.densities import ELEMENTWISE, Graph, Step, Value, bind, inside, negative_binomial
from montecert.errors import NoExactRouteError
from montecert.structure._algebra import Rule, cases
from montecert.structure._line import Line
from montecert.structure._logic import Logic, negation
from montecert.structure._steps import evaluate, is_call_of

# The most terms that one step may make, and the most entries of its Jacobian.
_MOST_TERMS, _MOST_JACOBIAN = 20_000_000, 4_000_000
_MOST_PRODUCTS = 100_000
# For each step that only moves entries, its operands that are moved. The others are indices.
_MOVES = {
    **dict.fromkeys(("broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice", "split"), slice(None)),
    **dict.fromkeys(("squeeze", "stack", "tile", "transpose", "unstack"), slice(None)),
    **{"gather": slice(1), "dynamic_slice": slice(1), "dynamic_update_slice": slice(2), "scatter": slice(0, 3, 2)},
}
# For other linear steps, the operand in which they are linear.
_LINEAR = {"cumsum": 0, "reduce_window_sum": 0, "triangular_solve": 1}


class Interpreter(Logic):
    """Reads graphs. A step that it does not know gives an opaque atom, so only sheer size stops it."""

    def __init__(self, dimension: int) -> None:
        super().__init__(dimension)
        # For each index of the first truth in a list, as `jnp.select` makes, that list.
        self._firsts: dict[Value, list[Line]] = {}

    def read(self, graph: Graph, *inputs: Any) -> list[Line]:
        """The outputs, for inputs that are symbolic or plain arrays."""
        known: dict[Value, Any] = dict(zip(graph.inputs, inputs, strict=True)) | graph.data

        def look_up(value: Value) -> Any:
            found = known.get(value, value.literal)
            return found if isinstance(found, Line) else np.broadcast_to(found, value.shape)

        for step in graph.steps:
            self.step = step
            results: list[Any] | None = None
            if not step.loop and all(isinstance(value.dtype, np.dtype) for value in (*step.inputs, *step.outputs)):
                arguments = list(map(look_up, step.inputs))
                if not any(math.prod(value.shape) for value in step.outputs):
                    results = [np.zeros(value.shape, value.dtype) for value in step.outputs]
                elif any(isinstance(one, Line) for one in arguments):
                    # A coefficient that underflowed would drop its term, however fast that grows.
                    with suppress(FloatingPointError), np.errstate(under="raise"):
                        results = self._apply(step, arguments)
                else:
                    with np.errstate(under="ignore"):
                        results = evaluate(step, arguments)
            for at, value in enumerate(step.outputs):
                result = results[at] if results else self.opaque(math.prod(value.shape), map(known.get, step.reads))
                if isinstance(result, Line):
                    result = result.moved(methodcaller("reshape", value.shape))
                    result = result.offset.astype(value.dtype) if result.fixed.all() and results else result
                known[value] = result
        return [_line(look_up(value)) for value in graph.outputs]

    def _apply(self, step: Step, arguments: list[Any]) -> list[Line] | None:
        name, parameters = step.name, step.equation.params
        if name == "argmax" and step.inputs[0].dtype == bool and parameters["axes"] == (0,):
            self._firsts[step.outputs[0]] = [arguments[0][at] for at in range(len(arguments[0]))]
        if name == "broadcast_in_dim" and (truths := self._firsts.get(step.inputs[0], [])):
            places = np.arange(truths[0].atom.size).reshape(step.inputs[0].shape)
            (places,) = evaluate(step, [places], np.dtype(np.intp))
            self._firsts[step.outputs[0]] = [one.moved(np.ravel)[places] for one in truths]
        if name == "select_n" and len(truths := self._firsts.get(step.inputs[0], [])) == len(arguments) - 1:
            return self._entrywise(step, self.first_of, [*truths, *arguments[1:]])
        if any(value.dtype not in (np.float64, bool) for value in step.outputs):
            return None
        if name in ("custom_jvp_call", "custom_vjp_call"):
            return self._call(step, arguments)
        if name == "custom_linear_solve":
            return self._solve(step, arguments)
        if name in ELEMENTWISE:
            return self._entrywise(step, self._rule(step, arguments), arguments)
        # A scatter may carry a function to apply.
        if name in _MOVES and parameters.get("update_jaxpr") is None:
            return self._move(step, arguments)
        if name in ("reduce_sum", "reduce_and", "reduce_or", "reduce_max"):
            axes, size = parameters["axes"], math.prod(step.outputs[0].shape)
            rows = arguments[0].moved(lambda part: np.moveaxis(part, axes, range(-len(axes), 0)).reshape(size, -1))
            if name == "reduce_max":
                # A symmetric law that is folded at 0 takes the larger of two equal numbers.
                return [rows[:, 0]] if (rows.equals(rows[:, :1]) & self.real(rows)).all() else None
            if name == "reduce_or":
                return [negation(self.every(negation(rows)))]
            return [self.sums(rows) if name == "reduce_sum" else self.every(rows)]
        if step.outputs[0].dtype == bool:
            return None
        if name == "scatter-add":
            return self._scatter(step, *arguments)
        if name == "dot_general":
            return self._dot(step, *map(_line, arguments))
        return self._linear(step, arguments) if name in _LINEAR else None

    def _call(self, step: Step, arguments: list[Any]) -> list[Line] | None:
        forms: list[tuple[Callable[..., Any], int, Rule]] = [
            (log_ndtr, 1, lambda line: -self.probit(line)),
            (ndtr, 1, self.normal_cdf),
            (negative_binomial, 3, self.negative_binomial),
        ]
        for function, arity, rule in forms:
            if step.name == "custom_jvp_call" and len(arguments) == arity and is_call_of(step, function):
                return self._entrywise(step, rule, arguments)
        return self.read(inside(step), *arguments)

    def _solve(self, step: Step, arguments: list[Any]) -> list[Line]:
        """The step's value is that of its solver, whose constants come after those of two other functions."""
        lengths, solver = step.equation.params["const_lengths"], step.equation.params["jaxprs"].solve
        start = lengths.matvec + lengths.vecmat
        used = [*range(start, start + lengths.solve), *range(sum(lengths), len(arguments))]
        call = replace(
            step, equation=step.equation.replace(params={"call_jaxpr": solver}), inputs=[step.inputs[at] for at in used]
        )
        return self.read(inside(call), *(arguments[at] for at in used))

    def _entrywise(self, step: Step, rule: Rule | None, arguments: list[Any]) -> list[Line] | None:
        shape = step.outputs[0].shape
        flat = (_line(one).moved(lambda part: np.broadcast_to(part, shape).ravel()) for one in arguments)
        return [rule(*flat)] if rule else None

    def _rule(self, step: Step, arguments: list[Any]) -> Rule | None:
        name, logical = step.name, step.outputs[0].dtype == bool
        if name == "convert_element_type" and logical:
            return lambda line: negation(self.equal(line, Line.constant(np.zeros(len(line)))))
        if name == "select_n":
            return self.select if step.inputs[0].dtype == bool and len(arguments) == 3 else None
        if name == "integer_pow":
            return partial(self.power, exponent=step.equation.params["y"])
        if name == "pow" and not isinstance(arguments[1], Line) and len(powers := np.unique(arguments[1])) == 1:
            return lambda line, _: self.power(line, float(powers[0]))
        if name == "pow" and not isinstance(arguments[0], Line) and (arguments[0] > 0).all():
            return lambda base, line: self.exp(line.times(np.log(base.offset)))
        rules: dict[str, Rule] = {
            **dict.fromkeys(("convert_element_type", "copy", "stop_gradient"), lambda line: line),
            **{"add": self.add, "add_any": self.add, "mul": self.product, "div": self.divide, "max": self.maximum},
            **{"exp": self.exp, "log": self.log, "logistic": self.logistic, "erfc": self.erfc, "sign": self.sign},
            **{"square": self.square, "abs": self.absolute, "eq": self.equal, "is_finite": self.finite},
            **{"and": self.both, "or": self.either, "not": negation, "neg": Line.__neg__},
            "sub": lambda left, right: self.add(left, -right),
            "min": lambda left, right: -self.maximum(-left, -right),
            "clamp": lambda low, line, high: -self.maximum(-self.maximum(line, low), -high),
            "sqrt": partial(self.power, exponent=0.5),
            "rsqrt": partial(self.power, exponent=-0.5),
            "log1p": lambda line: self.log(self.shifted(line, 1.0)),
            "expm1": lambda line: self.exp(line).plus(-1.0),
            "erf": lambda line: self.erfc(-line).plus(-1.0),
            "gt": partial(self.greater, strictly=True),
            "ge": partial(self.greater, strictly=False),
            "lt": lambda left, right: self.greater(right, left, strictly=True),
            "le": lambda left, right: self.greater(right, left, strictly=False),
            "ne": lambda left, right: negation(self.equal(left, right)),
            "xor": lambda left, right: negation(self.equal(left, right)),
        }
        if name in rules or logical:
            return rules.get(name)
        other = self.other(lambda *arrays: bind(step, arrays)[0])

        def plain(*lines: Line) -> Line:
            return Line.constant(bind(step, [line.offset for line in lines])[0])

        if any(value.dtype != np.float64 for value in step.inputs):
            return None
        return lambda *lines: cases(lines, (np.all([line.fixed for line in lines], axis=0), plain), (True, other))

    def _move(self, step: Step, arguments: list[Any]) -> list[Line] | None:
        """The step itself, run on the entries' numbers, says where each one goes."""
        moved = range(len(arguments))[_MOVES[step.name]]
        if any(isinstance(one, Line) and at not in moved for at, one in enumerate(arguments)):
            return None
        entries, arrays, start = Line.joined(_line(arguments[at]).moved(np.ravel) for at in moved), list(arguments), 0
        for at in moved:
            size = math.prod(shape := step.inputs[at].shape)
            arrays[at], start = np.arange(start, start + size, dtype=np.float64).reshape(shape), start + size
        changes = {"fill_value": np.nan} if step.name == "gather" else {}
        places = evaluate(step, arrays, np.dtype(np.float64), **changes)
        return None if np.isnan(places[0]).any() else [entries[one.astype(np.intp)] for one in places]

    def _dot(self, step: Step, left: Line, right: Line) -> list[Line] | None:
        summed, batched = step.equation.params["dimension_numbers"]
        depth = math.prod(left.atom.shape[axis] for axis in summed[0])
        batch, size = math.prod(left.atom.shape[axis] for axis in batched[0]), math.prod(step.outputs[0].shape)
        # Many sums of products of parameters, as in a neural network, would take long to read and prove nothing.
        if size > 1 and size * depth > _MOST_PRODUCTS and not (left.fixed.all() or right.fixed.all()):
            return None
        _check_size(step, size * depth)
        sides = []
        for line, last, first in zip((left, right), summed, batched, strict=True):
            order = [*first, *(axis for axis in range(line.atom.ndim) if axis not in (*first, *last)), *last]
            sides.append(line.moved(methodcaller("transpose", order)).moved(methodcaller("reshape", batch, -1, depth)))
        shape = batch, sides[0].atom.shape[1], sides[1].atom.shape[1], depth
        pair = (
            one.moved(lambda part: np.broadcast_to(part, shape).ravel())
            for one in (sides[0][:, :, None], sides[1][:, None])
        )
        return [self.sums(self.multiply(*pair).moved(lambda part: part.reshape(size, depth)))]

    def _scatter(self, step: Step, start: Any, indices: Any, updates: Any) -> list[Line] | None:
        """Its transpose, run on the places' numbers, says where each entry is added. One that is dropped gets 0."""
        if isinstance(indices, Line):
            return None
        zeros, size = [np.zeros(value.shape) for value in step.inputs], math.prod(shape := step.outputs[0].shape)
        back = jax.linear_transpose(lambda added: bind(step, [zeros[0], indices, added])[0], zeros[2])
        (numbers,) = jax.jit(back)(np.arange(1.0, size + 1).reshape(shape))
        places = np.r_[np.arange(size), np.asarray(numbers, np.intp).ravel() - 1]
        order = np.argsort(places, kind="stable")[np.sum(places < 0) :]
        entries = Line.joined(_line(one).moved(np.ravel) for one in (start, updates))
        return [self.totals(entries[order], places[order], size)]

    def _linear(self, step: Step, arguments: list[Any]) -> list[Line] | None:
        """A step that is known to be linear is given by its Jacobian."""
        at, size = _LINEAR[step.name], math.prod(step.outputs[0].shape)
        before, entries, after = arguments[:at], _line(arguments[at]).moved(np.ravel), arguments[at + 1 :]
        if any(isinstance(one, Line) for one in (*before, *after)):
            return None
        _check_size(step, len(entries) * max(size, len(entries)), _MOST_JACOBIAN)

        def applied(flat: Any) -> Any:
            return bind(step, [*before, flat.reshape(step.inputs[at].shape), *after])[0].ravel()

        matrix = np.asarray(jax.jit(jax.vmap(applied, out_axes=1))(np.eye(len(entries))))
        rows, columns = np.nonzero(matrix if self.real(entries).all() else np.ones_like(matrix))
        return [self.totals(entries[columns].times(matrix[rows, columns]), rows, size)]


def _check_size(step: Step, terms: int, most: int = _MOST_TERMS) -> None:
    if terms > most:
        raise NoExactRouteError(f"the model is too large to read, with {terms:,} terms in one {step.name!r}")


def _line(array: Any) -> Line:
    return array if isinstance(array, Line) else Line.constant(array)
