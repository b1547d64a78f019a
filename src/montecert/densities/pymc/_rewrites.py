"""Prepare PyTensor graphs for evaluation: freeze their data, stabilise them and drop needless work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.mode import JAX, Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, FunctionGraph, graph_inputs, node_rewriter
from pytensor.graph.rewriting.basic import out2in
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType

# PyMC's own route to JAX drops the checks on parameters. This rewrite turns them into -inf.
_CHECKS = "local_check_parameter_to_ninf_switch"
FOR_JAX = JAX.including(_CHECKS).excluding("fusion")
FOR_NUMPY = Mode(
    "py", RewriteDatabaseQuery(["fast_run", _CHECKS], exclude=["fusion", "inplace", "BlasOpt", "cxx_only"])
)


@contextmanager
def interpreting() -> Iterator[None]:
    """Keep PyTensor in float64 and away from its compilers, inside the block only."""
    # A rewrite that fails leaves its node as it was, and evaluating that node then reports the fault by name.
    flags = {"cxx": "", "floatX": "float64", "mode": FOR_NUMPY, "on_opt_error": "ignore"}
    with pytensor.config.change_flags(**flags), np.errstate(all="ignore"):
        yield


def rewritten(outputs: Sequence[Any], replacements: Mapping[Any, Any], mode: Any) -> list[Any]:
    """A stabilised copy of the graph, in which `pymc.Data` is constant and random numbers have fixed seeds."""
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    for seed, variable in enumerate(list(graph_inputs(graph.outputs))):
        if variable in replacements:
            new = replacements[variable]
        elif not isinstance(variable, SharedVariable):
            continue
        elif isinstance(variable.type, RandomType):
            new = pytensor.shared(np.random.default_rng(seed))
        else:
            new = variable.type.make_constant(variable.get_value())
        graph.replace(variable, new, import_missing=True)
    mode.optimizer.rewrite(graph)
    _SHORTCUTS.rewrite(graph)
    return list(graph.outputs)


def scalar_operation(variable: Any) -> Any:
    """What an elementwise variable applies to each element, and None for any other."""
    node = variable.owner
    return node.op.scalar_op if node and isinstance(node.op, Elemwise) else None


@node_rewriter([pt.switch])
def _switch_first(_: Any, node: Any) -> list[Any] | None:
    """switch(c, f(a), f(b)) is f(switch(c, a, b)), which halves the work of a Bernoulli likelihood."""
    condition, *branches = node.inputs
    applied = []
    while isinstance(scalar_operation(branches[0]), scalar.Neg | scalar.Softplus | scalar.Log):
        if scalar_operation(branches[0]) != scalar_operation(branches[1]):
            break
        applied.append(branches[0].owner.op)
        branches = [branch.owner.inputs[0] for branch in branches]
    if not applied:
        return None
    result = pt.switch(condition, *branches)
    for operation in reversed(applied):
        result = operation(result)
    return [result]


@node_rewriter([pt.ge, pt.le])
def _always_in_range(_: Any, node: Any) -> list[Any] | None:
    """The output of a link function needs no check at every row."""
    value, bound = node.inputs
    if not isinstance(bound, Constant) or bound.data.size != 1:
        return None
    link = scalar_operation(value)
    if isinstance(node.op.scalar_op, scalar.GE):
        holds = isinstance(link, scalar.Exp | scalar.Sigmoid) and bound.data.item() <= 0
    else:
        holds = isinstance(link, scalar.Sigmoid) and bound.data.item() >= 1
    return [pt.ones(value.shape, "bool")] if holds else None


_SHORTCUTS = out2in(_switch_first, _always_in_range)
