"""Decide, for each draw, whether an event holds."""

import ast
import re
from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from montecert.arithmetic import FUNCTIONS, compute
from montecert.errors import InputError
from montecert.results._draws import Draws
from montecert.rounding import Mask

Event = str | Callable[[Draws], ArrayLike]
# A call to I can only be meant as a parameter's name.
_FUNCTIONS = {name: function for name, function in FUNCTIONS.items() if name != "I"}


def _spelling(call: str) -> str:
    return re.sub(r"\bnp\.", "", call)


class _Calls(ast.NodeTransformer):
    """Takes a call that names a parameter for that parameter, so that I(x^2) is not the square of x's slope."""

    def __init__(self, draws: Draws) -> None:
        self._names = {_spelling(name): name for name in draws.positions if name.endswith(")")}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = self._names.get(_spelling(ast.unparse(node)))
        return ast.Name(name) if name else self.generic_visit(node)


def _tree(text: str, draws: Draws) -> ast.expr:
    """The text's syntax, in which each name outside a call's own is a parameter."""
    # Parameters' names hold brackets and bars, so they are hidden from Python's grammar, the longest first.
    names = sorted((name for name in draws.positions if name in text), key=len, reverse=True)
    known = "|".join(map(re.escape, names)) or "(?!)"
    unknown = r"(?:1\||[^\W\d])[\w.|:]*+(?:\[[^]]*\])?+"
    pattern = rf"`([^`]+)`|(?<![\w.])({known})(?![\w.\[(])|(?<![\w.])({unknown})(?!\s*\()|[&|^]"
    hidden: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        if match[0] in ("&", "|", "^") or match[3] in ("and", "or", "not"):
            return {"&": " and ", "|": " or ", "^": "**"}.get(match[0], match[0])
        hidden[placeholder := f"parameter{len(hidden)}"] = match[1] or match[0]
        return f" {placeholder} "

    source = re.sub(pattern, hide, text).strip()
    # Python would warn of an odd escape, or of a word that touches a number.
    if re.search(r"""[\\'"]|(?<!\w)\d[\w.]*(?:and|or|not|if|in|is|else|for)""", source):
        raise SyntaxError
    tree = ast.parse(source, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = hidden.get(node.id, node.id)
    return cast(ast.expr, _Calls(draws).visit(tree))


def from_text(text: str, draws: Draws, unreadable: str) -> ArrayLike | None:
    """The text's value in each draw, or None if it names a scalar that has NaN draws."""
    try:
        tree = _tree(text, draws)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise InputError(unreadable) from None
    called = {id(part) for node in ast.walk(tree) if isinstance(node, ast.Call) for part in ast.walk(node.func)}
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called]
    if any(np.isnan(draws.scalar(name)).any() for name in names):
        return None
    return np.asarray(compute(tree, draws.scalar, _FUNCTIONS))


def _truths(result: ArrayLike, count: int) -> Mask:
    truths = np.asarray(result)
    if truths.dtype != np.bool_ or truths.size != count:
        raise InputError(
            "An event must be true or false for each draw, like 'age < 0', "
            f"but this one gives {truths.dtype} values shaped {truths.shape}."
        )
    return truths.reshape(count)


def occurrences(event: Event, draws: Draws) -> Mask | None:
    """Whether the event holds in each draw, or None if its text names a scalar that has NaN draws."""
    if isinstance(event, str):
        result = from_text(event, draws, f"Cannot read the event {event[:80]!r}. Write a comparison, like 'age < 0'.")
        return None if result is None else _truths(result, draws.count)
    if not callable(event):
        raise InputError(f"An event is text like 'age < 0', or a function of the draws, not {type(event).__name__}.")
    truths = _truths(event(draws), draws.count)
    # The intervals allow for no dependence that a function adds by pooling the draws.
    for truth, single in zip(truths, draws.one_by_one(), strict=True):
        if _truths(event(single), 1)[0] != truth:
            raise InputError("The event must depend on each draw alone, but its value changes with the other draws.")
    return truths
