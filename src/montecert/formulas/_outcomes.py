"""Read a formula's outcome as its family needs it, and refuse values outside the family's support."""

import ast
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from montecert.errors import InputError, suggestion
from montecert.formulas._leaves import evaluate, labels, numbers
from montecert.formulas._modifiers import COUNTS, INTERVAL, read_statuses, read_upper_ends, read_weights, unwrapped
from montecert.formulas._syntax import CODERS, Leaf
from montecert.rounding import Floats, Integers
from montecert.tables import Factor, Table, label_of, to_factor

_MOST_LEVELS = 100
_TRIALS = ("p", "prop", "proportion", "cbind")
# Calls that can only be an outcome, and the family of each.
_WRAPPERS = dict.fromkeys(_TRIALS, "binomial") | {"se": "gaussian", "ordered": "ordinal"}
# Pairs of words whose meaning, not their spelling, says which is 1.
_AFFIRMATIVE = {"yes": "no", "y": "n", "true": "false", "t": "f", "1": "0"}


@dataclass(frozen=True)
class Outcome:
    """The observed values, with binomial trials or known standard errors where they apply."""

    values: Floats
    trials: Floats | None = None
    errors: Floats | None = None
    note: str | None = None
    # If there are levels, the values count them from 0.
    levels: tuple[str, ...] = ()
    ordered: bool = False
    name: str = ""
    # The positive power to which each row's likelihood is raised.
    weights: Floats | None = None
    # -1 where the true value lies below the recorded one, 1 where it lies above, 2 in an interval, and otherwise 0.
    censoring: Floats | None = None
    # If there are intervals: where each ends, and for other rows the value.
    upper: Floats | None = None

    def __getitem__(self, rows: Integers) -> Outcome:
        arrays: dict[str, Any] = {name: one[rows] for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        return replace(self, **arrays)

    @property
    def copies(self) -> Floats:
        """Each row's weight, or else 1."""
        return np.ones_like(self.values) if self.weights is None else self.weights

    @property
    def noise(self) -> Floats:
        """Each row's known standard error, or else 1."""
        return np.ones_like(self.values) if self.errors is None else self.errors

    @property
    def categories(self) -> tuple[str, ...]:
        """The levels that have a linear predictor each."""
        return () if self.ordered else self.levels[1:]

    @property
    def thresholds(self) -> int:
        """The number of thresholds between ordered levels."""
        return len(self.levels) - 1 if self.ordered else 0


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
        words = [level.lower() for level in column.levels]
        if len(words) != 2 or words[0] == words[1]:
            # Yes and no mean the same in any letter case, and even where only one of them occurs.
            for yes, no in _AFFIRMATIVE.items():
                if set(words) <= {yes, no}:
                    values = (np.array(words) == yes)[column.codes].astype(np.float64)
                    note = f"In the outcome {leaf.name!r}, {yes!r} is 1 and {no!r} is 0, in any letter case."
                    return Outcome(values, np.ones_like(values), note=note)
        common = np.argsort(-np.bincount(column.codes), kind="stable")[:2]
        reason = (
            f"a bernoulli outcome has two levels, and the commonest are {[column.levels[at] for at in common]}. "
            f"To set one level against the rest, write {leaf.name}['level'] ~ ..."
        )
        table.require(np.isin(column.codes, common), subject, column.words, reason)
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


def _stated_order(leaf: Leaf, table: Table) -> tuple[Factor, list[str]]:
    """The levels of ordered(y, [...]) that occur, and all that it lists."""
    assert isinstance(leaf.tree, ast.Call)
    arguments = [*leaf.tree.args, *(one.value for one in leaf.tree.keywords if one.arg == "levels")]
    try:
        if len(leaf.tree.args) + len(leaf.tree.keywords) != 2 or not isinstance(arguments[1], ast.List | ast.Tuple):
            raise ValueError
        order = [label_of(level) for level in ast.literal_eval(arguments[1])]
    except ValueError, TypeError, IndexError:
        raise InputError(f"Write {leaf.name[:80]!r} like ordered(y, ['low', 'middle', 'high']).") from None
    if len(set(order)) < len(order):
        raise InputError(f"The outcome {leaf.name!r} lists {max(order, key=order.count)!r} more than once.")
    factor = labels(arguments[0], table)
    words, listed = factor.words, np.isin(factor.levels, order)[factor.codes]
    table.require(listed, f"Column {ast.unparse(arguments[0])!r}", words, "ordered() does not list it.")
    return to_factor(pd.Series(pd.Categorical(words, order))), order


def _levels(leaf: Leaf, table: Table, *, ordered: bool) -> tuple[Factor, list[str]]:
    """The levels that occur, and all that were declared."""
    if leaf.calls("ordered"):
        return _stated_order(leaf, table)
    column = evaluate(leaf, table)
    if not isinstance(column, Factor):
        return to_factor(pd.Series(numbers(leaf.tree, table))), []
    kind = table.frame[leaf.tree.id].dtype if isinstance(leaf.tree, ast.Name) else None
    declared = list(map(label_of, kind.categories)) if isinstance(kind, pd.CategoricalDtype) else []
    # pandas sorts the categories that nobody has put in order.
    stated = isinstance(kind, pd.CategoricalDtype) and (kind.ordered or declared != sorted(declared))
    if ordered and not stated and not (np.diff(pd.to_numeric(list(column.levels), errors="coerce")) > 0).all():
        raise InputError(
            f"The outcome {leaf.name!r} holds labels, whose order cannot be guessed. List them from lowest to "
            f"highest, as in ordered({leaf.name}, {list(column.levels[:8])}) ~ ..., or use an ordered categorical."
        )
    return column, declared


def _several(leaf: Leaf, table: Table, family: str) -> Outcome:
    ordered = family == "ordinal"
    factor, declared = _levels(leaf, table, ordered=ordered)
    levels, subject = factor.levels, f"The outcome {leaf.name!r}"
    if len(levels) == 1:
        raise InputError(f"{subject} has only the level {levels[0]!r}, and the {family} family needs at least two.")
    if len(levels) > _MOST_LEVELS:
        raise InputError(f"{subject} has {len(levels):,} levels, and the {family} family takes {_MOST_LEVELS} at most.")
    if ordered:
        note = f"The outcome's order is {' < '.join(map(repr, levels))}; threshold[0] parts the first two."
    else:
        note = f"In the outcome {leaf.name!r}, {levels[0]!r} is the reference level."
    if unused := [level for level in declared if level not in levels]:
        note += f" The model leaves out {', '.join(map(repr, unused[:8]))}, which no row has."
    if pair := factor.lookalikes():
        note += f" {pair[0]!r} and {pair[1]!r} are fitted as different levels."
    return Outcome(factor.codes.astype(np.float64), note=note, levels=levels, ordered=ordered)


def _measurements(leaf: Leaf, table: Table, family: str) -> Floats:
    subject = f"Column {leaf.name!r}"
    if isinstance(leaf.tree, ast.Name) and isinstance(column := table.column(leaf.tree.id), Factor):
        reason = f"the {family} family needs numbers. For labels, use the bernoulli, categorical or ordinal family."
        table.require(np.zeros(len(table), bool), subject, column.words, reason)
    values = numbers(leaf.tree, table)
    if family == "gamma":
        table.require(values > 0, subject, values, "a gamma outcome must be positive.")
    if family == "beta":
        table.require((values > 0) & (values < 1), subject, values, "a beta outcome lies strictly between 0 and 1.")
    return values


def row_constants(outcome: Leaf) -> dict[str, list[ast.expr]]:
    """What a new outcome's law needs from its row, as expressions to add up."""
    outcome = unwrapped(outcome)[0]
    arguments = outcome.tree.args if isinstance(outcome.tree, ast.Call) else []
    if outcome.calls(*_TRIALS):
        return {"trials": arguments if outcome.calls("cbind") else arguments[1:]}
    return {"errors": arguments[1:]} if outcome.calls("se") else {}


def read_outcome(leaf: Leaf, table: Table, family: str) -> Outcome:
    """The outcome of each row."""
    leaf, modifiers = unwrapped(leaf)
    weights = read_weights(modifiers["weighted"][0], table) if "weighted" in modifiers else None
    statuses = read_statuses(modifiers["censored"], table, family) if "censored" in modifiers else None
    outcome, upper = _read(leaf, table, family), None
    if statuses is not None and INTERVAL in statuses:
        upper = read_upper_ends(leaf, modifiers["censored"][0], table, family, outcome.values, statuses)
    wrapped = leaf.calls(*_WRAPPERS, *CODERS) and isinstance(leaf.tree, ast.Call) and leaf.tree.args
    name = ast.unparse(wrapped[0]) if wrapped else leaf.name
    return replace(outcome, name=name, weights=weights, censoring=statuses, upper=upper)


def _read(leaf: Leaf, table: Table, family: str) -> Outcome:
    needed = next((needs for call, needs in _WRAPPERS.items() if leaf.calls(call)), family)
    if needed != family:
        raise InputError(f"The outcome {leaf.name!r} needs the {needed} family, not {family}.")
    if family == "binomial" and leaf.calls(*_WRAPPERS):
        return _binomial(leaf, table)
    if family in ("bernoulli", "binomial"):
        try:
            return _binary(leaf, table)
        except InputError as error:
            hint = " For counts, write p(successes, trials) ~ ..." if family == "binomial" else ""
            raise InputError(f"{error}{hint}") from None
    if family in ("categorical", "ordinal"):
        return _several(leaf, table, family)
    if family in COUNTS:
        return Outcome(_counts(leaf.tree, table))
    if leaf.calls("se"):
        values, errors = (numbers(tree, table) for tree in _pair(leaf))
        subject = f"Column {ast.unparse(_pair(leaf)[1])!r}"
        table.require(errors > 1e-50, subject, errors, "a standard error must be positive, and above 1e-50.")
        return Outcome(values, errors=errors)
    return Outcome(_measurements(leaf, table, family))
