"""Decide, for each draw, whether an event holds."""

import ast
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from montecert.arithmetic import FUNCTIONS, compute
from montecert.errors import InputError
from montecert.results._draws import Draws
from montecert.rounding import Mask

Event = str | Callable[[Draws], ArrayLike]


def from_text(text: str, draws: Draws, unreadable: str) -> ArrayLike | None:
    """The text's value in each draw, or None if it names a scalar that has NaN draws."""
    # Parameters' names hold brackets and bars, so they are hidden from Python's grammar, the longest first.
    names = sorted((name for name in draws.positions if name in text), key=len, reverse=True)
    known = "|".join(map(re.escape, names)) or "(?!)"
    unknown = r"(?:1\||[^\W\d])[\w.|:]*+(?:\[[^]]*\])?+"
    pattern = rf"`([^`]+)`|(?<![\w.])({known})(?![\w.\[(])|(?<![\w.])({unknown})(?!\s*\()|[&|^]"
    hidden: list[str] = []

    def hide(match: re.Match[str]) -> str:
        if match[0] in ("&", "|", "^") or match[3] in ("and", "or", "not"):
            return {"&": " and ", "|": " or ", "^": "**"}.get(match[0], match[0])
        hidden.append(match[1] or match[0])
        return f"parameter{len(hidden) - 1}"

    try:
        tree = ast.parse(re.sub(pattern, hide, text).strip(), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise InputError(unreadable) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and re.fullmatch(r"parameter\d+", node.id):
            node.id = hidden[int(node.id.removeprefix("parameter"))]
    if any(np.isnan(draws.scalar(name)).any() for name in hidden):
        return None
    return np.asarray(compute(tree, draws.scalar, FUNCTIONS))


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
