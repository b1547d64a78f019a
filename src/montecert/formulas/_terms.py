"""The terms that a formula's operators give, by R's rules. Variables are the placeholders v0, v1 and so on.

`formulae` parses the text. Its own expansion is not used, because it gets a/(b:c) and some differences wrong.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from formulae.expr import Binary, Grouping, Literal, Unary, Variable
from formulae.parser import Parser
from formulae.scanner import Scanner

from montecert.errors import InputError

MOST_COEFFICIENTS = 1000
_MOST_PAIRS = 50_000

# Each product of variables, keyed so that a:b and b:a are one term. The empty product is the intercept.
Terms = dict[frozenset[str], tuple[str, ...]]


def _collect(products: Iterable[tuple[str, ...]]) -> Terms:
    terms: Terms = {}
    for product in products:
        terms.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
        # There is room for terms that are taken away again.
        if len(terms) > 2 * MOST_COEFFICIENTS:
            raise InputError(f"The formula expands to over {MOST_COEFFICIENTS:,} terms, which is the limit.")
    return terms


def _combine(left: Terms, operator: str, right: Terms) -> Terms:
    if len(left) * len(right) > _MOST_PAIRS:
        raise InputError(f"The formula crosses {len(left):,} terms with {len(right):,}, which are too many.")
    crossed = (first + second for first in left.values() for second in right.values())
    if operator == "/":
        outer = tuple(dict.fromkeys(chain(*left.values())))
        return _collect(chain(left.values(), (outer + inner for inner in right.values())))
    return _collect(crossed if operator == ":" else chain(left.values(), right.values(), crossed))


def _sum(node: Any, *, outermost: bool) -> Terms:
    # A sum leans to the left, and can be far longer than Python's stack is deep.
    signed = []
    while isinstance(node, Binary) and node.operator.lexeme in ("+", "-"):
        signed.append((node.operator.lexeme == "+", node.right))
        node = node.left
    terms: Terms = {}
    for added, part in [(True, node), *reversed(signed)]:
        if isinstance(part, Unary):
            added, part = added != (part.operator.lexeme == "-"), part.right
        if outermost and isinstance(part, Literal):
            added, changed = added == bool(part.value), _collect([()])
        else:
            changed = _product(part)
        if added:
            terms |= {key: product for key, product in changed.items() if key not in terms}
        else:
            terms = {key: product for key, product in terms.items() if key not in changed}
    return _collect(terms.values())


def _product(node: Any) -> Terms:
    if isinstance(node, Variable):
        return _collect([(node.name.lexeme,)])
    if isinstance(node, Grouping):
        return _sum(node.expression, outermost=False)
    if not isinstance(node, Binary):
        raise InputError("In a formula, 0, 1 and a leading minus can only stand alone in the outermost sum.")
    terms = base = _product(node.left)
    if node.operator.lexeme != "**":
        return _combine(base, node.operator.lexeme, _product(node.right))
    for _ in range(node.right.value - 1):
        terms = _combine(terms, "*", base)
    return terms


def expand_terms(text: str) -> list[tuple[str, ...]]:
    """The terms of a right-hand side, with the intercept first if it has one."""
    try:
        tree = Parser(Scanner(text).scan(add_intercept=False)).parse()
    except Exception as error:  # formulae's errors share no base class
        raise InputError("The formula's brackets do not match, or it nests too deeply.") from error
    try:
        return sorted(_sum(tree, outermost=True).values(), key=bool)
    except RecursionError:
        raise InputError("The formula crosses too many terms in a row.") from None
