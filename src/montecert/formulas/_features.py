"""A formula's variables and calls as features, with what they learn from some rows kept for all others."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from montecert.errors import InputError
from montecert.formulas._design import MOST_CELLS
from montecert.formulas._leaves import Reading
from montecert.formulas._syntax import CODERS, Leaf
from montecert.rounding import Floats, Integers
from montecert.tables import Factor, Table

_MOST_LEVELS = 500
_MOST_FEATURES = 4000


class Features(Reading):
    """Reads a table as a classifier does, which tolerates a level that it has not learned."""

    def __init__(self, table: Table, memory: dict[str, Any], shown: Integers | None) -> None:
        super().__init__(table, memory, shown)
        self._values: dict[Leaf, Floats] = {}
        self.notes: list[str] = []

    def _indicators(self, name: str, factor: Factor) -> Floats:
        def commonest(codes: Integers) -> list[str]:
            # Ties go by name, since the order of the levels depends on every row.
            counted = sorted(zip(-np.bincount(codes, minlength=len(factor.levels)), factor.levels, strict=True))
            return [level for count, level in counted[:_MOST_LEVELS] if count <= -2]

        known = self.recall(f"levels of {name}", commonest, factor.codes)
        check_size(name, len(known), len(factor.codes))
        places = pd.Index(known, dtype=str).get_indexer(pd.Index(factor.levels))[factor.codes]
        if (unknown := places < 0).any() and (known or self.learning):
            self.notes.append(
                f"In {name!r}, the level of {unknown.sum():,} row(s) is too rare in training or new, such as "
                f"{factor.levels[factor.codes[unknown.argmax()]][:80]!r}. Such levels add nothing to the scores."
            )
        if self.learning and (pair := factor.lookalikes()):
            self.notes.append(f"In {name!r}, {pair[0]!r} and {pair[1]!r} are different levels.")
        return np.asarray(places[:, None] == np.arange(len(known)), np.float64)

    def _evaluate(self, leaf: Leaf) -> Floats:
        tree = leaf.tree
        if isinstance(tree, ast.Name) and isinstance(column := self.column(tree.id), Factor):
            return self._indicators(leaf.name, column)
        if isinstance(tree, ast.Call) and tree.args:
            if leaf.calls(*CODERS):
                return self._indicators(leaf.name, self.labels(tree.args[0]))
            if leaf.calls("bs", "poly"):
                return self.basis(leaf, level_ends=True)
        return self.numbers(tree)[:, None]

    def columns(self, leaf: Leaf) -> Floats:
        """The leaf's features. A factor has one for each level that was seen twice, and none for any other."""
        if leaf not in self._values:
            self._values[leaf] = self._evaluate(leaf)
        return self._values[leaf]


def check_size(name: str, width: int, rows: int) -> None:
    """Refuse too many features, before they are made."""
    if width > min(_MOST_FEATURES, MOST_CELLS / rows):
        raise InputError(
            f"With {name!r}, the formula gives {width:,} features. The limit is {_MOST_FEATURES:,}, or "
            f"{MOST_CELLS:,} cells in all."
        )
