"""Turn one variable or call of a formula into numeric columns or a factor."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from montecert.arithmetic import FUNCTIONS, compute
from montecert.errors import InputError, suggestion
from montecert.formulas._syntax import CODERS, Leaf
from montecert.formulas._transforms import polynomials, relevel, spline_knots, with_options
from montecert.rounding import Floats, Integers
from montecert.tables import Factor, Table, to_factor

# The key under which a memory lists the columns that held dates.
DATES = "columns of dates"
_BASES = ("bs", "poly")
STANDARDISERS = ("center", "scale", "standardize")
_EVERY_ROW = slice(None)
# A whole number or a truth value, alone or as one part of a crossed level.
_RESPELLED = re.compile(r"(?<![^:])(?:0*(\d+)(?:\.0*)?|(true|false))(?![^:])", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    """Columns of a design. A plain variable has one column and no labels."""

    values: Floats
    labels: tuple[str, ...] | None = None


def check_magnitude(name: str, values: Floats, least: float = 1e-100) -> None:
    """Refuse a column whose squares float64 could not hold."""
    if not (size := np.abs(values).max()) < 1e100 or 0 < size <= least:
        raise InputError(f"{name!r} reaches {size:g}. Rescale it to between 1e-100 and 1e100.")


class Reading:
    """Evaluates leaves on a table.

    It learns levels, knots and scales from the `shown` rows into `memory`, which is plain JSON. If `shown` is None,
    the rows are new, and it recalls them.
    """

    def __init__(
        self, table: Table, memory: dict[str, Any] | None = None, shown: Integers | slice | None = _EVERY_ROW
    ) -> None:
        self.table, self.memory, self._shown = table, {} if memory is None else memory, shown
        self.learning = shown is not None
        # The columns that were read, in each of the two ways.
        self.numeric: dict[str, Floats] = {}
        self.labelled: dict[str, Factor] = {}

    def recall(self, key: str, learn: Callable[[Any], Any], values: NDArray[Any]) -> Any:
        """What `learn` makes of the shown values, now or earlier."""
        if self._shown is not None:
            self.memory[key] = learn(values[self._shown])
        return self.memory[key]

    def column(self, name: str) -> Floats | Factor:
        """One of the table's columns."""
        if isinstance(column := self.table.column(name), Factor):
            self.labelled[name] = column
        else:
            self.numeric[name] = column
            if self.learning and name in self.table.dated and name not in self.memory.setdefault(DATES, []):
                self.memory[DATES].append(name)
        return column

    def numbers(self, tree: ast.expr, *, standardise: bool = True) -> Floats:
        """One finite number for each row. Without `standardise`, none can depend on the other rows."""
        table, text = self.table, ast.unparse(tree)
        keys = (f"{text} {place}" for place, _ in enumerate(ast.walk(tree)))

        def moments(shown: Floats) -> list[float]:
            return [float(shown.mean()), float(shown.std()) or 1.0]

        def standard(name: str, values: Floats) -> Floats:
            values = np.broadcast_to(values, len(table))
            mean, deviation = self.recall(next(keys), moments, values)
            return np.asarray((values - mean) / (1 if name == "center" else deviation))

        def lookup(name: str) -> Any:
            column = self.column(name)
            return np.array(column.levels)[column.codes] if isinstance(column, Factor) else column

        functions = FUNCTIONS | {name: partial(standard, name) for name in STANDARDISERS if standardise}
        values = np.broadcast_to(compute(tree, lookup, functions, new_rows=not self.learning), len(table))
        if values.dtype.kind == "U":
            words = pd.to_numeric(pd.Series(values), errors="coerce").isna().to_numpy()
            reason = "labels cannot be used where numbers are needed."
            table.require(~words & words.any(), repr(text), pd.Series(values), reason)
        values = values.astype(np.float64)
        table.require(np.abs(values) < 1e100, repr(text), values, "only finite numbers below 1e100 can be fitted.")
        if self.learning:
            check_magnitude(text, values)
        return values

    def labels(self, tree: ast.expr) -> Factor:
        """The values as labels, whatever they are."""
        if not isinstance(tree, ast.Name):
            return to_factor(pd.Series(self.numbers(tree)))
        self.labelled[tree.id] = self.table.labels(tree.id)
        return self.labelled[tree.id]

    def basis(self, leaf: Leaf, *, level_ends: bool = False) -> Floats:
        """The columns of bs() or poly(). A spline's end pieces go on beyond its outer knots, or else it is level."""
        tree = leaf.tree
        assert isinstance(tree, ast.Call)
        values = self.numbers(tree.args[0])
        if leaf.calls("poly"):
            mean, deviation, weights = self.recall(
                leaf.name, lambda shown: with_options(polynomials, shown, tree), values
            )
            with np.errstate(all="ignore"):
                return np.asarray(np.vander((values - mean) / deviation, len(weights)) @ weights)
        knots, degree, intercept = self.recall(leaf.name, lambda shown: with_options(spline_knots, shown, tree), values)
        values = np.clip(values, knots[0], knots[-1]) if level_ends else values
        splines = BSpline.design_matrix(values, knots, degree, extrapolate=True)
        return np.asarray(splines.toarray()[:, 0 if intercept else 1 :])

    def _coded(self, leaf: Leaf, factor: Factor, *, grouping: bool) -> Factor:
        """The factor with its levels in the order that was learned. Only a grouping may have new ones."""
        if self.learning and isinstance(leaf.tree, ast.Call):
            factor = with_options(relevel, factor, leaf.tree)
        if grouping:
            return factor
        levels = self.recall(f"levels of {leaf.name}", lambda _: list(factor.levels), factor.codes)
        return factor if self.learning else Factor(places(factor, levels, leaf.name, self.table), tuple(levels))

    def evaluate(self, leaf: Leaf, *, grouping: bool = False) -> Columns | Factor:
        """The leaf's value in each row. A `grouping` is always a factor."""
        tree = leaf.tree
        if isinstance(tree, ast.Call):
            name = ast.unparse(tree.func)
            if name in CODERS and tree.args:
                return self._coded(leaf, self.labels(tree.args[0]), grouping=grouping)
            if name in _BASES and tree.args and not grouping:
                values = self.basis(leaf)
                return Columns(values, tuple(map(str, range(values.shape[1]))))
            if name.removeprefix("np.") not in (*FUNCTIONS, *STANDARDISERS):
                known = [*CODERS, *_BASES, "offset", *STANDARDISERS, *reversed(FUNCTIONS)]
                raise InputError(f"A formula cannot call {name!r} like this. {suggestion(name, known)}")
        if grouping:
            return self.labels(tree)
        if not isinstance(tree, ast.Name):
            return Columns(self.numbers(tree)[:, None])
        column = self.column(tree.id)
        return self._coded(leaf, column, grouping=False) if isinstance(column, Factor) else Columns(column[:, None])


def find_levels(factor: Factor, levels: Sequence[str]) -> Integers:
    """Each row's place among the levels that were fitted, or -1.

    Files and data frames spell 2 as 2.0 and True as TRUE, so those match, where only one level can be meant.
    """

    def plain(label: str) -> str:
        return _RESPELLED.sub(lambda match: match[1] or match[2].lower(), label)

    found = pd.Index(levels, dtype=str).get_indexer(pd.Index(factor.levels))
    if len(unseen := np.unique(factor.codes[found[factor.codes] < 0])):
        spellings: dict[str, int] = {}
        for at, key in enumerate(map(plain, levels)):
            spellings[key] = -1 if key in spellings else at
        found[unseen] = [spellings.get(plain(factor.levels[at]), -1) for at in unseen.tolist()]
    return found[factor.codes]


def places(factor: Factor, levels: Sequence[str], name: str, table: Table, advice: str = "") -> Integers:
    """The same, but a level that was not fitted is refused."""
    found = find_levels(factor, levels)
    if (unseen := found < 0).any():
        hint = suggestion(factor.words[unseen.argmax()][:200], levels)
        table.require(~unseen, repr(name), factor.words, f"the model was fitted without that level. {hint}{advice}")
    return found


def numbers(tree: ast.expr, table: Table) -> Floats:
    """One finite number for each row of a table that is read only once."""
    return Reading(table).numbers(tree)


def labels(tree: ast.expr, table: Table) -> Factor:
    """The same for labels."""
    return Reading(table).labels(tree)


def evaluate(leaf: Leaf, table: Table) -> Columns | Factor:
    """The same for a leaf."""
    return Reading(table).evaluate(leaf)
