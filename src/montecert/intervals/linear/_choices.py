"""Choices between arrays, of which a kink written as `where(x > c, f(x), g(x))` gets lines too.

Its branches read x through steps named "given", which a walk takes as max(x, c) and min(x, c). The result is the sum
of both branches less the one not taken, and that one reads c.
"""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
from jax import lax

from montecert.intervals._arithmetic import choose, hull, negate
from montecert.intervals._interpreter import Scope, apply
from montecert.intervals._interval import Array, Interval
from montecert.intervals._program import Step, Value
from montecert.intervals._rules import ELEMENTWISE, ELEMENTWISE_FORMS
from montecert.intervals.linear._graph import defined
from montecert.intervals.linear._nodes import added
from montecert.intervals.linear._rounding import pinned

_TESTS = {"lt": False, "le": False, "gt": True, "ge": True}


def is_clamp(step: Step, scope: Scope) -> bool:
    """Whether the step is taken as a maximum or a minimum."""
    return step.name == "given" and not step.inputs[1].varying and scope[step.inputs[1]].exact


def selection(choice: Step, makers: Mapping[Value, Step], scope: Scope) -> tuple[Callable[..., Array], Interval]:
    """A choice as a linear function of its cases and of one more array, and the bounds on that array.

    Where the test is open, it is the sum if that is the tighter, and else the last array alone.
    `makers` holds the earlier steps in order.
    """
    test, rest, summed = scope[choice.inputs[0]], scope[choice.outputs[0]], np.False_
    if (idle := _untaken(choice, makers, scope)) is not None:
        summed = pinned(2 * (idle.upper - idle.lower) < rest.upper - rest.lower)
        rest = choose(summed, negate(idle), rest).marked(rest.faults)
    first, last = pinned((test.lower, test.upper))

    def chosen(*arrays: Array) -> Array:
        otherwise = jnp.where(summed, added(arrays), arrays[-1])
        return jnp.where(first == last, lax.select_n(first, *arrays[:-1]), otherwise)

    return chosen, rest


def _untaken(choice: Step, makers: Mapping[Value, Step], scope: Scope) -> Interval | None:
    """Bounds on whichever branch is not taken, if the test compares with a constant."""
    test, shape = makers.get(choice.inputs[0]), choice.outputs[0].shape
    if not test or test.name not in _TESTS or test.inputs[0].varying == test.inputs[1].varying:
        return None
    side = int(test.inputs[1].varying)
    compared, cases = (test.inputs[side], test.inputs[1 - side]), []
    for taken, case in enumerate(choice.inputs[1:]):
        above, idle = (_TESTS[test.name] != bool(side)) == bool(taken), Scope(scope.dtype)
        for step in makers.values():
            if step.outputs[0].shape != shape:
                continue
            if step.inputs == compared and is_clamp(step, scope) and step.parameters["above"] == above:
                idle[step.outputs[0]] = scope[compared[1]].map(lambda end: jnp.broadcast_to(end, shape))
            elif (step.name in ELEMENTWISE or step.name in ELEMENTWISE_FORMS) and idle.keys() & step.inputs:
                operands = Scope(scope.dtype, {one: (idle if one in idle else scope)[one] for one in step.inputs})
                (idle[step.outputs[0]],) = apply(step, operands)
        cases.append((idle if case in idle else scope)[case])
    return defined(hull(*cases))
