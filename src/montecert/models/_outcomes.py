"""Read a formula's outcome as its family needs it, and refuse values outside the family's support."""

import ast
from dataclasses import dataclass

import numpy as np

from montecert.errors import InputError, suggestion
from montecert.models._formula import Leaf
from montecert.models._leaves import evaluate, labels, numbers
from montecert.models._table import Factor, Table, label_of
from montecert.rounding import Floats

# Each family's links; the first is its default.
_LINKS = {
    "gaussian": ("identity",),
    "bernoulli": ("logit", "probit"),
    "binomial": ("logit", "probit"),
    "poisson": ("log",),
}
# Pairs of words whose meaning, not their spelling, says which is 1.
_AFFIRMATIVE = {"yes": "no", "y": "n", "true": "false", "t": "f"}


@dataclass(frozen=True)
class Outcome:
    """The observed values, with binomial trials or known standard errors where they apply."""

    values: Floats
    trials: Floats | None = None
    errors: Floats | None = None
    note: str | None = None


def choose_link(family: str, link: str | None) -> str:
    """The link to use, once both names are known to be valid."""
    if not isinstance(family, str) or family not in _LINKS:
        raise InputError(f"There is no family {family!r}. Choose from {', '.join(map(repr, _LINKS))}.")
    if link is not None and link not in _LINKS[family]:
        raise InputError(f"The {family} family has no link {link!r}. {suggestion(str(link), _LINKS[family])}")
    return link or _LINKS[family][0]


def _pair(leaf: Leaf) -> list[ast.expr]:
    assert isinstance(leaf.tree, ast.Call)
    if len(leaf.tree.args) != 2 or leaf.tree.keywords:
        raise InputError(f"The outcome {leaf.name!r} takes exactly two arguments.")
    return leaf.tree.args


def _counts(tree: ast.expr, table: Table) -> Floats:
    values, subject = numbers(tree, table), f"Column {ast.unparse(tree)!r}"
    table.require(values >= 0, subject, values, "a count cannot be negative.")
    table.require(values == np.round(values), subject, values, "a count must be a whole number.")
    table.require(values < 1e15, subject, values, "a count must be below 1e15.")
    return values


def _indicator(name: str, factor: Factor, level: str) -> Outcome:
    if level not in factor.levels:
        raise InputError(f"The outcome {name!r} has no level {level!r}. {suggestion(level, factor.levels)}")
    values = (factor.codes == factor.levels.index(level)).astype(np.float64)
    others = [other for other in factor.levels if other != level]
    zero = repr(others[0]) if len(others) == 1 else "every other level"
    return Outcome(values, np.ones_like(values), note=f"In the outcome {name!r}, {level!r} is 1 and {zero} is 0.")


def _binary(leaf: Leaf, table: Table) -> Outcome:
    if isinstance(leaf.tree, ast.Subscript) and isinstance(leaf.tree.slice, ast.Constant):
        return _indicator(ast.unparse(leaf.tree.value), labels(leaf.tree.value, table), label_of(leaf.tree.slice.value))
    column, subject = evaluate(leaf, table), f"Column {leaf.name!r}"
    if isinstance(column, Factor):
        common = np.argsort(-np.bincount(column.codes), kind="stable")[:2]
        reason = (
            f"a bernoulli outcome has two levels, and the commonest are {[column.levels[at] for at in common]}. "
            f"To set one level against the rest, write {leaf.name}['level'] ~ ..."
        )
        table.require(np.isin(column.codes, common), subject, np.array(column.levels)[column.codes], reason)
        if len(column.levels) == 1:
            raise InputError(
                f"{subject} has only the level {column.levels[0]!r}. Code it as 0 or 1, to say which it means."
            )
        first, second = column.levels
        return _indicator(leaf.name, column, first if _AFFIRMATIVE.get(first.lower()) == second.lower() else second)
    values = column.values[:, 0]
    reason = "a bernoulli outcome is 0 or 1."
    if len(distinct := np.unique(values)) == 2:
        low, high = map(label_of, distinct.tolist())
        reason += f" It is coded {low}/{high}: recode it, or write {leaf.name}[{high}] ~ ... to count {high} as 1."
    table.require((values == 0) | (values == 1), subject, values, reason)
    return Outcome(values, np.ones_like(values))


def _binomial(leaf: Leaf, table: Table) -> Outcome:
    successes, second = (_counts(tree, table) for tree in _pair(leaf))
    trials = successes + second if leaf.calls("cbind") else second
    subject = f"Column {ast.unparse(_pair(leaf)[0])!r}"
    table.require(successes <= trials, subject, successes, "there cannot be more successes than trials.")
    return Outcome(successes, trials)


def read_outcome(leaf: Leaf, table: Table, family: str) -> Outcome:
    """The outcome of each row."""
    paired = leaf.calls("p", "prop", "proportion", "cbind")
    needed = "binomial" if paired else "gaussian" if leaf.calls("se") else family
    if needed != family:
        raise InputError(f"The outcome {leaf.name!r} needs the {needed} family, not {family}.")
    if paired:
        return _binomial(leaf, table)
    if family in ("bernoulli", "binomial"):
        try:
            return _binary(leaf, table)
        except InputError as error:
            hint = " For counts, write p(successes, trials) ~ ..." if family == "binomial" else ""
            raise InputError(f"{error}{hint}") from None
    if family == "poisson":
        return Outcome(_counts(leaf.tree, table))
    if leaf.calls("se"):
        values, errors = (numbers(tree, table) for tree in _pair(leaf))
        subject = f"Column {ast.unparse(_pair(leaf)[1])!r}"
        table.require(errors > 1e-100, subject, errors, "a standard error must be positive.")
        return Outcome(values, errors=errors)
    if isinstance(leaf.tree, ast.Name) and isinstance(column := table.column(leaf.tree.id), Factor):
        reason = "the gaussian family needs numbers. For two labels, use the bernoulli family."
        table.require(
            np.zeros(len(table), bool), f"Column {leaf.name!r}", np.array(column.levels)[column.codes], reason
        )
    return Outcome(numbers(leaf.tree, table))
