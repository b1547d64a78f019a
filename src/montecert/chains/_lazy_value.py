"""A trajectory needs the log density at its end alone. Its logarithms can be two fifths of the cost of a step."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax import Array, lax

from montecert.densities import Step, bind


def _run(equations: Iterable[Any], known: dict[Any, Any]) -> dict[Any, Any]:
    for equation in equations:
        arguments = [atom.val if hasattr(atom, "val") else known[atom] for atom in equation.invars]
        known.update(zip(equation.outvars, bind(Step(equation, [], []), arguments), strict=True))
    return known


def value_if(wanted: Array, evaluate: Callable[[Array], tuple[Array, Array]], point: Array) -> tuple[Array, Array]:
    """`evaluate(point)`, a value and a gradient. Unless `wanted`, the value is 0, and what only it needs is skipped."""
    closed = jax.make_jaxpr(evaluate)(point)
    program, (value, gradient) = closed.jaxpr, closed.jaxpr.outvars
    needed, early, late = {gradient}, list[Any](), list[Any]()
    for equation in reversed(program.eqns):
        if is_early := not needed.isdisjoint(equation.outvars):
            needed.update(atom for atom in equation.invars if not hasattr(atom, "val"))
        # A broadcast is free where it is used, but would fill memory on its way into the branch.
        if not is_early or equation.primitive.name == "broadcast_in_dim":
            late.append(equation)
        if is_early:
            early.append(equation)
    known = _run(early[::-1], dict(zip([*program.constvars, *program.invars], [*closed.consts, point], strict=True)))
    zero = lax.full(value.aval.shape, 0, value.aval.dtype)
    return lax.cond(wanted, lambda: _run(late[::-1], dict(known))[value], lambda: zero), known[gradient]
