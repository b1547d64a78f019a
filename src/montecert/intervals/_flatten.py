"""Read a jaxpr into a builder, with calls inlined and every real array widened to float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import primitives

from montecert.intervals._builder import Builder
from montecert.intervals._evaluation import OWN_PRIMITIVES
from montecert.intervals._expansions import EXPANSIONS, placement, real_iota, sorted_broadcast
from montecert.intervals._interval import is_float
from montecert.intervals._normalisers import is_leftover
from montecert.intervals._patterns import build
from montecert.intervals._program import BOOLEAN, FLOAT, Block, Step, Value, full_precision, stored_dtype, unsupported
from montecert.intervals._references import opened, recognised
from montecert.intervals._rules import ELEMENTWISE, FORMS
from montecert.jaxprs import scan_counts

_CALLS = {"jit", "closed_call", "core_call", "remat2", "custom_jvp_call", "custom_vjp_call", "composite"}
_COPIES = {
    "stop_gradient",
    "copy",
    "copy_p",
    "device_put",
    "optimization_barrier",
    "name",
    "real",
    "sharding_constraint",
}


@dataclass
class _Slot:
    """One of a jaxpr's variables. Rewrites can give several the same value, so use is recorded here."""

    value: Value
    used: bool = False


class Flattener:
    """`datum` turns one of a jaxpr's constants into a value."""

    def __init__(self, builder: Builder, datum: Callable[[Any, Any], Value]) -> None:
        self._builder, self._datum = builder, datum
        self._slots = list[_Slot]()

    def whole(self, closed: Any, inputs: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The jaxpr's results, and the values that depend on the box but that nothing uses."""
        outer, self._slots = self._slots, []
        results = self._inline(closed, list(map(_Slot, inputs)))
        for slot in results:
            slot.used = True
        unused = [slot.value for slot in self._slots if not slot.used and slot.value.varying]
        self._slots = outer
        return [slot.value for slot in results], [one for one in unused if not is_leftover(self._builder, one)]

    def _results(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        return self.whole(closed, inputs)[0]

    def _inline(self, closed: Any, inputs: Sequence[_Slot]) -> list[_Slot]:
        jaxpr, constants = opened(closed)
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        known.update(
            (one, _Slot(self._datum(data, one.aval))) for one, data in zip(jaxpr.constvars, constants, strict=True)
        )

        def read(atom: Any) -> _Slot:
            return _Slot(self._datum(atom.val, atom.aval)) if hasattr(atom, "val") else known[atom]

        origin = self._builder.origin
        for equation in jaxpr.eqns:
            # JAX reuses the traces of its own functions, so only the outermost call's line is sure to be this use's.
            self._builder.origin = origin if origin and _is_library(jaxpr) else equation.source_info
            known.update(zip(equation.outvars, self._slots_of(equation, list(map(read, equation.invars))), strict=True))
        self._builder.origin = origin
        return list(map(read, jaxpr.outvars))

    def _slots_of(self, equation: Any, operands: list[_Slot]) -> list[_Slot]:
        name, values = equation.primitive.name, [slot.value for slot in operands]
        if not equation.outvars:
            return []
        body = (equation.params.get("jaxpr") or equation.params["call_jaxpr"]) if name in _CALLS else None
        if not (special := body and recognised(body)) and body:
            return self._inline(body, operands)
        for slot in operands:
            slot.used = True
        if special:
            results = [build(self._builder, one, dict(zip("xyz", values, strict=False))) for one in special]
            results = [
                self._builder.broadcast(one, out.aval.shape) for one, out in zip(results, equation.outvars, strict=True)
            ]
        else:
            results = list(self._values(equation, values))
        slots = list(map(_Slot, results))
        # The other results of an operation are often left unused, but those of a loop are the function's own.
        self._slots += slots if name in ("scan", "while", "cond") or len(slots) == 1 else slots[:1]
        return slots

    def _values(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        builder, name, parameters = self._builder, equation.primitive.name, dict(equation.params)
        varying = any(value.varying for value in inputs)
        outputs = tuple(Value(one.aval.shape, stored_dtype(one.aval.dtype), varying) for one in equation.outvars)
        step = Step(name, tuple(inputs), outputs, parameters, equation.primitive, origin=builder.origin)
        _check(step, equation)
        if name in _COPIES:
            return inputs
        if name in ("cond", "scan", "while"):
            return {"cond": self._cond, "scan": self._scan, "while": self._while}[name](equation, inputs, outputs)
        if name in ("empty", "empty2"):
            return [builder.literal(0, outputs[0].shape, outputs[0].dtype)]
        if name == "platform_index":
            places = [
                at for at, names in enumerate(parameters["platforms"]) if not names or jax.default_backend() in names
            ]
            return [builder.literal(places[0], (), outputs[0].dtype)]
        if name == "convert_element_type":
            return [self._converted(inputs[0], equation.invars[0].aval.dtype, parameters["new_dtype"])]
        if name == "reduce_precision":
            return [builder.make("narrow", *inputs, **parameters)]
        if name == "broadcast_in_dim" and list(axes := parameters["broadcast_dimensions"]) != sorted(axes):
            return self._expanded(step, equation, sorted_broadcast)
        if name == "iota" and outputs[0].dtype == FLOAT:
            return self._expanded(step, equation, real_iota)
        if name in EXPANSIONS or name == "call_hi_primitive":
            return self._expanded(step, equation, EXPANSIONS.get(name) or equation.primitive.to_lojax)
        if name in ("pow", "dot_general", "conv_general_dilated"):
            inputs = [self._converted(value, value.dtype, outputs[0].dtype) for value in inputs]
        if name in ("dot_general", "conv_general_dilated"):
            parameters.update(precision=full_precision(), preferred_element_type=None)
        if name.startswith("scatter"):
            parameters = placement(**parameters)
        if name in ELEMENTWISE or name == "add_any":
            kept = {key: parameters[key] for key in ("y", "rounding_method") if key in parameters}
            return builder.emit(Step(name.removesuffix("_any"), tuple(inputs), outputs, kept))
        return builder.emit(Step(name, tuple(inputs), outputs, parameters, equation.primitive))

    def _expanded(self, step: Step, equation: Any, expansion: Callable[..., Any]) -> list[Value]:
        shapes = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
        try:
            return self._results(jax.make_jaxpr(partial(expansion, **equation.params))(*shapes), step.inputs)
        except NotImplementedError as error:
            raise unsupported(step, str(error)) from None

    def _converted(self, value: Value, source: Any, target: Any) -> Value:
        builder = self._builder
        if target == BOOLEAN and value.dtype != BOOLEAN:
            return builder.make("ne", value, builder.literal(0, (), value.dtype))
        if value.dtype != stored_dtype(target):
            value = builder.make("convert_element_type", value, new_dtype=stored_dtype(target))
        if not is_float(target) or source == BOOLEAN or target == FLOAT:
            return value
        after = jnp.finfo(target)
        if is_float(source) and jnp.finfo(source).nexp <= after.nexp and jnp.finfo(source).nmant <= after.nmant:
            return value
        return builder.make("narrow", value, exponent_bits=after.nexp, mantissa_bits=after.nmant)

    def _block(self, closed: Any, fixed: Sequence[Value], slots: Sequence[Value]) -> Block:
        return self._builder.block(slots, lambda: self._results(closed, [*fixed, *slots]))

    def _body(self, closed: Any, fixed: Sequence[Value], start: Sequence[Value], rows: Sequence[Value]) -> Block:
        """A loop's body, in which a carried value varies if it ever will."""
        varying = [value.varying for value in start]
        while True:
            slots = [Value(one.shape, one.dtype, varies) for one, varies in zip(start, varying, strict=True)]
            body = self._block(closed, fixed, [*slots, *(Value(one.shape[1:], one.dtype, one.varying) for one in rows)])
            if (grown := [old or new.varying for old, new in zip(varying, body.outputs, strict=False)]) == varying:
                return body
            varying = grown

    def _cond(self, equation: Any, inputs: list[Value], outputs: tuple[Value, ...]) -> Sequence[Value]:
        (which, *operands), branches = inputs, equation.params["branches"]
        if which.literal is not None:
            return self._results(branches[min(max(which.literal, 0), len(branches) - 1)], operands)
        blocks = tuple(self._block(branch, operands, []) for branch in branches)
        for at, output in enumerate(outputs):
            output.varying = which.varying or any(block.outputs[at].varying for block in blocks)
        return self._builder.emit(Step("cond", (which,), outputs, blocks=blocks))

    def _scan(self, equation: Any, inputs: list[Value], outputs: tuple[Value, ...]) -> Sequence[Value]:
        constant, carried = scan_counts(equation)
        fixed, inputs = inputs[:constant], inputs[constant:]
        body = self._body(equation.params["jaxpr"], fixed, inputs[:carried], inputs[carried:])
        for output, inside in zip(outputs, [*body.inputs[:carried], *body.outputs[carried:]], strict=True):
            output.varying = inside.varying
        parameters = {"carried": carried, "length": equation.params["length"], "reverse": equation.params["reverse"]}
        return self._builder.emit(Step("scan", tuple(inputs), outputs, parameters, blocks=(body,)))

    def _while(self, equation: Any, inputs: list[Value], outputs: tuple[Value, ...]) -> Sequence[Value]:
        first = equation.params["cond_nconsts"]
        second = first + equation.params["body_nconsts"]
        body = self._body(equation.params["body_jaxpr"], inputs[first:second], inputs[second:], [])
        slots = [Value(one.shape, one.dtype, one.varying) for one in body.inputs]
        test = self._block(equation.params["cond_jaxpr"], inputs[:first], slots)
        if test.outputs[0].shape:
            raise unsupported(Step("while", (), (), origin=self._builder.origin), "with a test that vmap has batched")
        for output, inside in zip(outputs, body.inputs, strict=True):
            output.varying = inside.varying or test.outputs[0].varying
        return self._builder.emit(Step("while", tuple(inputs[second:]), outputs, blocks=(test, body)))


def _is_library(jaxpr: Any) -> bool:
    return str(jaxpr.debug_info.func_filename).startswith(jax.__path__[0])


def _check(step: Step, equation: Any) -> None:
    """Refuse what would otherwise be mistaken for an operation that has a rule."""
    expected = (
        OWN_PRIMITIVES.get(step.name) if step.name in FORMS else getattr(primitives, f"{step.name}_p", step.primitive)
    )
    if step.primitive is not expected and getattr(expected, "name", step.name) == step.name:
        raise unsupported(step, "that is not JAX's own")
    if any(jnp.issubdtype(atom.aval.dtype, jnp.complexfloating) for atom in (*equation.invars, *equation.outvars)):
        raise unsupported(step, "on complex numbers")
    if step.parameters.get("out_dtype") is not None:
        raise unsupported(step, "with a set out_dtype")
    if str(step.parameters.get("accuracy")).rpartition(".")[2] not in ("None", "HIGHEST"):
        raise unsupported(step, "with a set accuracy")
    if (
        step.name == "scatter"
        and (update := step.parameters["update_jaxpr"])
        and update.outvars[0] is not update.invars[1]
    ):
        raise unsupported(step, "that applies a function")
    if (
        step.name == "sort"
        and step.parameters["num_keys"] > 1
        and any(is_float(one.dtype) or one.varying for one in step.inputs)
    ):
        raise unsupported(step, "by several keys")
