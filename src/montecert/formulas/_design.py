"""The design matrix and the group indices of a formula, with Bambi's names."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from formulae.contrasts import pick_contrasts

from montecert.errors import InputError
from montecert.formulas._leaves import Columns, Reading, check_magnitude
from montecert.formulas._syntax import Formula, Leaf, Term, term_name
from montecert.formulas._terms import MOST_COEFFICIENTS
from montecert.rounding import Floats
from montecert.tables import Factor, Table

MOST_CELLS = 500_000_000
_MOST_CORRELATED = 30


@dataclass(frozen=True)
class Coefficient:
    """One column's name: its term, and its label if the term can have several columns."""

    term: str
    label: str | None = None

    def __str__(self) -> str:
        return self.term if self.label is None else f"{self.term}[{self.label}]"


@dataclass(frozen=True)
class Grouping:
    """One column whose coefficient varies between the levels of a factor."""

    slope: str
    group: str
    factor: Factor
    values: Floats

    @property
    def name(self) -> str:
        """The name of its effects."""
        return f"{self.slope}|{self.group}"


@dataclass(frozen=True)
class Block:
    """The positions of groupings whose effects are correlated, or of one that stands alone."""

    members: tuple[int, ...]
    # The name of their correlations.
    correlation: str


def with_intercept(formula: Formula) -> Formula:
    """An ordinal model's thresholds are intercepts, whatever its formula says, so a factor loses its first level."""
    return formula if () in formula.terms else replace(formula, terms=((), *formula.terms))


class Design:
    """The fixed columns, the offset and the groupings of a formula. New rows come with an earlier design's memory."""

    def __init__(self, formula: Formula, table: Table, memory: dict[str, Any] | None = None) -> None:
        self._rows, self.reading = len(table), Reading(table) if memory is None else Reading(table, memory, None)
        self._values: dict[tuple[Leaf, bool], Columns | Factor] = {}
        self.notes: list[str] = []
        self.coefficients, self.matrix, _ = self._expand(formula.terms)
        self.has_intercept = () in formula.terms
        self.offset = sum((_offset(leaf, self.reading) for leaf in formula.offsets), np.zeros(len(table)))
        self.groupings: list[Grouping] = []
        self.blocks: list[Block] = []
        for grouping in dict.fromkeys(grouping for _, grouping in formula.groups):
            self._add_grouping(formula, grouping)
        self._values.clear()

    def _add_grouping(self, formula: Formula, grouping: Term) -> None:
        factor, group, first = self._cross(grouping), term_name(grouping), len(self.groupings)
        slopes, matrix, sources = self._expand([slope for slope, other in formula.groups if other == grouping])
        for slope, values in zip(slopes, matrix.T, strict=True):
            self.groupings.append(
                Grouping("1" if slope == Coefficient("Intercept") else str(slope), group, factor, values)
            )
        bars = (terms for terms, other in formula.correlated if other == grouping)
        shared = (tuple(at for at, source in enumerate(sources, first) if source in terms) for terms in bars)
        blocks = list(dict.fromkeys(members for members in shared if len(members) > 1))
        for at in range(first, len(self.groupings)):
            homes = sum(at in members for members in blocks)
            if homes > 1:
                raise InputError(
                    f"The effects {self.groupings[at].name} are in two correlated group terms. "
                    f"Join those, as in (a + b|{group}), or leave the effects out of one, as in (0 + b|{group})."
                )
            if not homes:
                blocks.append((at,))
        if max(map(len, blocks)) > _MOST_CORRELATED:
            raise InputError(
                f"{max(map(len, blocks))} effects of {group!r} would be correlated, and the limit is "
                f"{_MOST_CORRELATED}. Write || in place of | for independent ones."
            )
        self.blocks += [Block(members, f"{group}_correlation") for members in sorted(blocks)]

    def _evaluate(self, leaf: Leaf, *, grouping: bool = False) -> Columns | Factor:
        if (leaf, grouping) not in self._values:
            self._values[leaf, grouping] = value = self.reading.evaluate(leaf, grouping=grouping)
            if self.reading.learning and isinstance(value, Factor) and (pair := value.lookalikes()):
                self.notes.append(f"In {leaf.name!r}, {pair[0]!r} and {pair[1]!r} are fitted as different levels.")
        return self._values[leaf, grouping]

    def _cross(self, grouping: Term) -> Factor:
        """The combinations of levels that occur."""
        crossed = Factor(np.zeros(self._rows, np.intp), ("",))
        for at, leaf in enumerate(grouping):
            factor = self._evaluate(leaf, grouping=True)
            assert isinstance(factor, Factor)
            pairs, codes = np.unique(crossed.codes * len(factor.levels) + factor.codes, return_inverse=True)
            parts = (divmod(pair, len(factor.levels)) for pair in pairs.tolist())
            names = (f"{crossed.levels[old]}{':' if at else ''}{factor.levels[new]}" for old, new in parts)
            crossed = Factor(codes, tuple(names))
        return crossed

    def _codings(self, terms: Sequence[Term]) -> list[tuple[Term, Term, dict[str, bool]]]:
        """Each run of columns: the term that gives it, its own term, and which factors keep their first level."""
        families: dict[frozenset[Leaf], dict[Term, list[str]]] = {}
        for term in sorted(terms, key=len):
            factors = [leaf for leaf in term if isinstance(self._evaluate(leaf), Factor)]
            if len(factors) > 9:
                raise InputError(f"The term {term_name(term)!r} crosses more than 9 factors.")
            families.setdefault(frozenset(term) - set(factors), {})[term] = [leaf.name for leaf in factors]
        chosen = {term: codings for family in families.values() for term, codings in pick_contrasts(family).items()}
        return [
            (
                term,
                tuple(leaf for leaf in term if leaf.name in coding or isinstance(self._evaluate(leaf), Columns)),
                coding,
            )
            for term in terms
            for coding in chosen[term]
        ]

    def _labels(self, leaf: Leaf, coding: dict[str, bool]) -> Sequence[str | None]:
        value = self._evaluate(leaf)
        if isinstance(value, Columns):
            return value.labels or [None]
        if len(value.levels) == 1 and not coding[leaf.name]:
            raise InputError(
                f"{leaf.name!r} has the one level {value.levels[0][:80]!r}, so it has no effect to estimate."
            )
        return value.levels if coding[leaf.name] else value.levels[1:]

    def _expand(self, terms: Sequence[Term]) -> tuple[list[Coefficient], Floats, list[Term]]:
        """The columns' names and values, and which of `terms` gave each."""
        codings = self._codings(terms)
        blocks = [(term, [self._labels(leaf, coding) for leaf in term]) for _, term, coding in codings]
        widths = [math.prod(map(len, labels)) for _, labels in blocks]
        if sum(widths) > min(MOST_COEFFICIENTS, MOST_CELLS / self._rows):
            widest = term_name(blocks[int(np.argmax(widths))][0])
            raise InputError(
                f"The formula gives {sum(widths):,} coefficients, {max(widths):,} of them from {widest!r}. The limit "
                f"is {MOST_COEFFICIENTS:,}, or {MOST_CELLS:,} cells in all. For many levels, write (1|group)."
            )
        names: list[Coefficient] = []
        matrix = np.ones((sum(widths), self._rows))
        for term, labels in blocks:
            values = [self._evaluate(leaf) for leaf in term]
            for choice in product(*map(enumerate, labels)):
                for value, kept, (at, _) in zip(values, labels, choice, strict=True):
                    if isinstance(value, Factor):
                        matrix[len(names)] *= value.codes == at + len(value.levels) - len(kept)
                    else:
                        with np.errstate(over="ignore", invalid="ignore"):
                            matrix[len(names)] *= value.values[:, at]
                parts = [label for _, label in choice if label is not None]
                names.append(Coefficient(term_name(term) or "Intercept", ", ".join(parts) if parts else None))
                check_magnitude(str(names[-1]), matrix[len(names) - 1], 1e-100 if self.reading.learning else 0)
        return names, matrix.T, [one[0] for one, width in zip(codings, widths, strict=True) for _ in range(width)]


def _offset(leaf: Leaf, reading: Reading) -> Floats:
    assert isinstance(leaf.tree, ast.Call)
    if len(leaf.tree.args) != 1 or leaf.tree.keywords:
        raise InputError("offset() takes exactly one argument, as in offset(log(exposure)).")
    return reading.numbers(leaf.tree.args[0])
