"""A formula as a map from one row to features, which learns only from the rows that it is shown."""

import ast
import math
from collections.abc import Container
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montecert.errors import InputError
from montecert.formulas._features import Features, check_size
from montecert.formulas._leaves import Reading, numbers
from montecert.formulas._modifiers import quantities
from montecert.formulas._outcomes import read_outcome
from montecert.formulas._syntax import CODERS, FormulaText, Leaf, term_name
from montecert.formulas._typed import TypedTable
from montecert.rounding import Floats, Integers
from montecert.tables import Data, Factor, FileFormat, load_table


@dataclass(frozen=True)
class Encoder:
    """A formula's right side, with the levels, knots and scales that it learned. Every field is plain JSON."""

    formula: str
    # The columns that a dot ranges over, and those of them that hold labels.
    names: list[str]
    label_columns: list[str]
    memory: dict[str, Any]

    @property
    def terms(self) -> list[tuple[Leaf, ...]]:
        """The terms, without the intercept."""
        return [term for term in FormulaText(self.formula).expand(self.names).terms if term]

    @property
    def columns(self) -> list[str]:
        """The columns that the terms use."""
        return list(dict.fromkeys(name for term in self.terms for leaf in term for name in leaf.columns))

    @property
    def outcome(self) -> str:
        """The left side."""
        return FormulaText(self.formula).outcome.name

    def blocks(self, reading: Features) -> list[Floats]:
        """Each term's features."""
        blocks, width = [], 0
        for term in self.terms:
            parts = [reading.columns(leaf) for leaf in term]
            width += math.prod(part.shape[1] for part in parts)
            check_size(term_name(term), width, len(parts[0]))
            with np.errstate(all="ignore"):
                blocks.append(
                    reduce(lambda one, other: (one[:, :, None] * other[:, None]).reshape(len(one), -1), parts)
                )
        return blocks

    def read(
        self, data: Data, *, separator: str | None, decimal: str | None, encoding: str | None
    ) -> tuple[Floats, list[str]]:
        """The features of new rows, which need no outcome, and notes on them."""
        used = self.columns
        labels = {*self.label_columns, *FormulaText(self.formula).label_columns}
        table = load_table(data, used, labels, FileFormat(separator, decimal, encoding), everything=False)
        table.settle_missing(used, drop=False, advice="Fill it in, or leave the row out.")
        reading = Features(TypedTable(table, self.label_columns, self.memory), self.memory, None)
        return np.hstack(self.blocks(reading)), reading.notes


class LabelledTable:
    """A table with a formula for a classifier. Reading it learns nothing but which columns hold numbers."""

    def __init__(
        self,
        formula: str,
        data: Data,
        *,
        drop_missing: bool,
        separator: str | None,
        decimal: str | None,
        encoding: str | None,
    ) -> None:
        text, form = FormulaText(formula), FileFormat(separator, decimal, encoding)
        self._table = table = load_table(data, text.columns, text.label_columns, form, everything=text.has_dot)
        expanded = text.expand(table.names)
        table.quantities = quantities(expanded, "categorical")
        if expanded.groups or expanded.offsets or not any(expanded.terms):
            raise InputError("A classifier's formula needs predictors, and takes no group term or offset.")
        dropped = table.settle_missing(expanded.columns, drop=drop_missing)
        self.notes = [f"Dropped {dropped:,} of {dropped + len(table):,} rows for missing values."] if dropped else []
        bare = (leaf for term in expanded.terms for leaf in term if not _codes_a_column(leaf))
        self._bare = names = dict.fromkeys(name for leaf in bare for name in leaf.columns)
        self._formula, self._labels = formula, [name for name in names if isinstance(table.column(name), Factor)]
        self.labels = self._outcome(expanded.outcome)

    def _outcome(self, leaf: Leaf) -> NDArray[Any]:
        tree = leaf.tree.args[0] if isinstance(leaf.tree, ast.Call) and _codes_a_column(leaf) else leaf.tree
        if isinstance(tree, ast.Subscript):
            values = read_outcome(leaf, self._table, "bernoulli").values
        elif not isinstance(tree, ast.Name):
            # Centring would make each label depend on the other rows.
            values = Reading(self._table).numbers(tree, standardise=False)
        elif (column := self._table.frame[tree.id]).dtype.kind == "b":
            return column.to_numpy(bool)
        elif column.dtype.kind in "iu":
            return column.to_numpy(np.int64)
        elif column.dtype.kind == "f":
            values = numbers(tree, self._table)
        else:
            factor = self._table.labels(tree.id)
            if pair := factor.lookalikes():
                self.notes.append(f"In the outcome, {pair[0]!r} and {pair[1]!r} are different classes.")
            return np.array(factor.levels)[factor.codes]
        return values.astype(np.int64) if ((values % 1 == 0) & (np.abs(values) < 2**53)).all() else values

    def predictors(self) -> dict[str, tuple[Floats, bool]]:
        """Each column in use, as numbers or as codes of levels, and whether it is numbers. Dates count seconds."""
        table, found = self._table, {}
        for name in Encoder(self._formula, table.names, self._labels, {}).columns:
            column = table.column(name) if name in self._bare else table.labels(name)
            if isinstance(column, Factor):
                found[name] = column.codes.astype(np.float64), False
            else:
                found[name] = np.rint(86400 * column) if name in table.dated else column, True
        return found

    def encode(self, shown: Integers, without: Container[str] = ()) -> tuple[Encoder, Floats, list[int]]:
        """The encoder that the `shown` rows give, every row's features, and how many of them each term has.

        A dot does not range over the columns `without`.
        """
        encoder = Encoder(self._formula, [name for name in self._table.names if name not in without], self._labels, {})
        reading = Features(self._table, encoder.memory, shown)
        blocks = encoder.blocks(reading)
        self.notes += reading.notes
        if not any(block.size for block in blocks):
            raise InputError("No predictor is left: no level of any factor occurs twice in the open rows.")
        return encoder, np.hstack(blocks), [block.shape[1] for block in blocks]

    def movable(self, encoder: Encoder) -> list[bool]:
        """For each term, whether it is a numeric column as it stands. Any other must be made of labels alone."""
        terms = encoder.terms
        plain = [
            len(term) == 1 and isinstance(term[0].tree, ast.Name) and term[0].name not in self._labels for term in terms
        ]
        moved = {term[0].name for term, alone in zip(terms, plain, strict=True) if alone}
        for term, alone in zip(terms, plain, strict=True):
            fixed = (
                set(leaf.columns) <= set(self._labels) or (_codes_a_column(leaf) and not moved & set(leaf.columns))
                for leaf in term
            )
            if not (alone or all(fixed)):
                raise InputError(
                    f"epsilon needs numeric columns as they stand, and {term_name(term)!r} transforms one."
                )
        if not moved:
            raise InputError("epsilon needs a numeric column to move.")
        return plain


def _codes_a_column(leaf: Leaf) -> bool:
    """Whether the leaf is like C(x)."""
    tree = leaf.tree
    return leaf.calls(*CODERS) and isinstance(tree, ast.Call) and bool(tree.args) and isinstance(tree.args[0], ast.Name)
