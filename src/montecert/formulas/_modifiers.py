"""Read weighted() and censored(), the calls around an outcome that change how its rows count."""

import ast
from copy import copy
from dataclasses import replace

import numpy as np

from montecert.errors import InputError
from montecert.formulas._leaves import STANDARDISERS, labels, numbers
from montecert.formulas._syntax import Formula, Leaf
from montecert.rounding import Floats
from montecert.tables import Table

LEFT, NONE, RIGHT, INTERVAL = -1.0, 0.0, 1.0, 2.0
COUNTS = ("poisson", "negative-binomial")
_STATUSES = {"left": LEFT, "none": NONE, "right": RIGHT, "interval": INTERVAL}
_CENSORABLE = ("gaussian", "student-t", "gamma", "beta", *COUNTS)
_LABELLED = ("bernoulli", "categorical", "ordinal")
_FORMS = {"weighted": {2: "weighted(y, w)"}, "censored": {2: "censored(y, status)", 3: "censored(y, upper, status)"}}


def _subject(tree: ast.expr) -> str:
    return f"Column {ast.unparse(tree)!r}"


def _columns(leaf: Leaf, *trees: ast.expr) -> tuple[str, ...]:
    """The leaf's columns that these parts of it use."""
    names = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return tuple(name for name in leaf.columns if name in names)


def unwrapped(leaf: Leaf) -> tuple[Leaf, dict[str, list[ast.expr]]]:
    """The outcome inside the calls, and the other arguments of each."""
    modifiers: dict[str, list[ast.expr]] = {}
    while call := next((name for name in _FORMS if leaf.calls(name)), None):
        assert isinstance(leaf.tree, ast.Call)
        if len(leaf.tree.args) not in _FORMS[call] or leaf.tree.keywords or call in modifiers:
            raise InputError(f"Write {call}() once, like {' or '.join(_FORMS[call].values())}.")
        inner, *modifiers[call] = leaf.tree.args
        leaf = Leaf(ast.unparse(inner), inner, leaf.columns)
    return leaf, modifiers


def needed_columns(formula: Formula) -> list[str]:
    """The columns that every row must fill. Only an interval needs its upper end."""
    inner, modifiers = unwrapped(formula.outcome)
    columns = _columns(inner, inner.tree, *(arguments[-1] for arguments in modifiers.values()))
    return replace(formula, outcome=replace(inner, columns=columns)).columns


def _operands(tree: ast.AST) -> set[str]:
    """The columns in an expression, except where they are compared with a label."""
    match tree:
        case ast.Name():
            return {tree.id}
        case ast.Compare() if any(isinstance(getattr(node, "value", None), str) for node in ast.walk(tree)):
            return set()
    return set().union(*map(_operands, tree.args if isinstance(tree, ast.Call) else ast.iter_child_nodes(tree)))


def quantities(formula: Formula, family: str) -> set[str]:
    """The columns that the formula can use only as numbers."""
    inner, modifiers = unwrapped(formula.outcome)
    terms = [*formula.terms, *(term for group in formula.groups for term in group)]
    leaves = [*formula.offsets, *(leaf for term in terms for leaf in term if not leaf.is_bare)]
    trees = [leaf.tree for leaf in leaves] + [tree for arguments in modifiers.values() for tree in arguments]
    trees += [] if inner.is_bare and family in _LABELLED else [inner.tree]
    return set().union(*map(_operands, trees))


def drop_weightless(leaf: Leaf, table: Table) -> int:
    """Drop the rows of weight 0, which could hide that the others leave a coefficient open. Give their number."""
    if not (arguments := unwrapped(leaf)[1].get("weighted")):
        return 0
    weights, subject = numbers(arguments[0], table), _subject(arguments[0])
    table.require(weights >= 0, subject, weights, "a weight cannot be negative.")
    table.require((weights == 0) | (weights > 1e-100), subject, weights, "a weight must be 0, or above 1e-100.")
    # Past this, float64 cannot tell one log likelihood from the next.
    small = np.cumsum(weights.clip(max=2e12)) <= 1e12
    table.require(small, subject, weights, "the weights must add up to 1e12 at most.")
    if not weights.any():
        raise InputError(f"{subject} gives every row the weight 0.")
    return table.keep(weights > 0)


def read_weights(tree: ast.expr, table: Table) -> Floats | None:
    """The weights, unless all are 1."""
    weights = numbers(tree, table)
    return None if (weights == 1).all() else weights


def read_statuses(arguments: list[ast.expr], table: Table, family: str) -> Floats | None:
    """The code of each row's status, unless no row is censored."""
    if family not in _CENSORABLE:
        raise InputError(f"censored() needs one of the families {', '.join(_CENSORABLE)}, not {family}.")
    factor, subject = labels(arguments[-1], table), _subject(arguments[-1])
    words = factor.words
    statuses: Floats = np.array([_STATUSES.get(level.lower(), np.nan) for level in factor.levels])[factor.codes]
    reason = (
        "a status is 'none' for an observed value, 'right' if the true one is higher, 'left' if it is lower, "
        "or 'interval'."
    )
    table.require(~np.isnan(statuses), subject, words, reason)
    if len(arguments) == 1:
        reason = "an interval needs its upper end, as in censored(y, upper, status)."
        table.require(statuses != INTERVAL, subject, words, reason)
    if (statuses == LEFT).all() or (statuses == RIGHT).all():
        raise InputError(f"{subject} marks every row as censored on the same side, so nothing bounds the other.")
    return statuses if statuses.any() else None


def _functions(tree: ast.expr) -> set[str]:
    """Those that change a scale."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return {ast.unparse(node.func).removeprefix("np.") for node in calls} - {"I", "abs"}


def read_upper_ends(leaf: Leaf, tree: ast.expr, table: Table, family: str, values: Floats, statuses: Floats) -> Floats:
    """Each interval's upper end, and for any other row its value."""
    if (functions := _functions(leaf.tree)) != _functions(tree) or functions.intersection(STANDARDISERS):
        raise InputError(
            f"An interval's ends {leaf.name!r} and {ast.unparse(tree)!r} would be on different scales. Give both the "
            "same transform, as in censored(log(y), log(upper), status), and do not centre or scale them."
        )
    chosen, rows = statuses == INTERVAL, copy(table)
    rows.keep(chosen)
    rows.settle_missing(_columns(leaf, tree), drop=False, advice="An interval needs its upper end.")
    ends, starts, subject = numbers(tree, rows), values[chosen], _subject(tree)
    # The chance of a narrower one would be lost in the rounding of the two tails that it is the difference of.
    wide = ends - starts > (0 if family in COUNTS else 1e-9 * np.abs(starts))
    rows.require(wide, subject, ends, "an interval must end above its start, by more than one part in 1e9.")
    if family in COUNTS:
        rows.require((ends % 1 == 0) & (ends < 1e15), subject, ends, "a count must be a whole number below 1e15.")
    if family == "beta":
        rows.require(ends < 1, subject, ends, "an interval must end below 1. If it has no end, its status is 'right'.")
    upper = values.copy()
    upper[chosen] = ends
    return upper
