"""Let each branch of `where(x > c, ...)` see only the values of x that choose it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from montecert.intervals._program import FLOAT, Step, Value, needed
from montecert.intervals._rules import ELEMENTWISE, ELEMENTWISE_FORMS

# A longer branch is left alone, since nested choices would otherwise be copied ever more often.
_LONGEST_BRANCH = 24


def _chain(makers: dict[Value, Step], order: dict[Step, int], start: Value, end: Value) -> list[Step]:
    """The elementwise steps on the way from one value to another, in order."""
    steps, waiting, earliest = set[Step](), [end], order[makers[start]] if start in makers else -1
    while waiting and len(steps) <= 4 * _LONGEST_BRANCH:
        step = makers.get(value := waiting.pop())
        if not step or step in steps or order[step] <= earliest or not value.varying or value.shape != start.shape:
            continue
        if step.name in ELEMENTWISE or step.name in ELEMENTWISE_FORMS:
            steps.add(step)
            waiting += step.inputs
    reached, chain = {start}, []
    for step in sorted(steps, key=order.__getitem__):
        if reached.intersection(step.inputs):
            reached.update(step.outputs)
            chain.append(step)
    return chain if len(chain) <= _LONGEST_BRANCH else []


def _narrowed(step: Step, makers: dict[Value, Step], order: dict[Step, int]) -> Iterator[Step]:
    """The step, after copies of its branches if it is such a choice."""
    test = makers.get(step.inputs[0]) if step.name == "select_n" else None
    if test and test.name in ("lt", "le", "gt", "ge"):
        side = int(test.inputs[1].varying)
        value, limit, cases = test.inputs[side], test.inputs[1 - side], list(step.inputs[1:])
        if value.varying and not limit.varying and value.dtype == FLOAT and value.shape == step.outputs[0].shape:
            for taken, case in enumerate(cases):
                copies = {value: replace(value)}
                above = (test.name.startswith("g") != bool(side)) == bool(taken)
                yield Step("given", (value, limit), (copies[value],), {"above": above}, origin=step.origin)
                for link in _chain(makers, order, value, case):
                    copies[link.outputs[0]] = result = replace(link.outputs[0])
                    yield replace(link, inputs=tuple(copies.get(one, one) for one in link.inputs), outputs=(result,))
                cases[taken] = copies.get(case, case)
            step = replace(step, inputs=(step.inputs[0], *cases))
    yield step


def narrow_branches(steps: Sequence[Step], outputs: Sequence[Value]) -> tuple[Step, ...]:
    """Steps with the same outputs, and tighter bounds on them."""
    makers, order = dict[Value, Step](), dict[Step, int]()
    for step in steps:
        blocks = tuple(replace(block, steps=narrow_branches(block.steps, block.outputs)) for block in step.blocks)
        for one in list(_narrowed(replace(step, blocks=blocks) if blocks else step, makers, order)):
            makers.update(dict.fromkeys(one.outputs, one))
            order[one] = len(order)
    return needed(list(order), outputs)
