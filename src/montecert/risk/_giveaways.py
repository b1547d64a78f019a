"""Columns that give the label away in a table, but will not on new rows. Values come in the table's own order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from montecert.errors import InputError
from montecert.rounding import Floats, Integers

# Whole numbers that are i.i.d. fall this often on neighbouring values, and never on the same, once in 100,000 tables.
_NEIGHBOURS = 28
_FEWEST_CASES = 20
_BY_CHANCE = 1e-6


def codes_of(values: NDArray[Any]) -> Integers:
    """A number for each row, counted from 0 as they appear. Equal rows share it."""
    if values.ndim > 1:
        # Adding 0 makes the bytes of -0 those of 0.
        values = np.fromiter((hash((row + 0).tobytes()) for row in values), np.int64, len(values))
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]


def _agreement(labels: Integers) -> float:
    """The chance that two rows share a label."""
    return float(((np.bincount(labels) / len(labels)) ** 2).sum())


def _is_counter(values: Floats) -> bool:
    gaps = np.diff(np.sort(values))
    return bool(gaps.min() > 0 and np.count_nonzero(gaps == gaps.min()) >= min(_NEIGHBOURS, len(gaps)))


def numbers_rows(values: Floats) -> bool:
    """Whether they are different whole numbers that run in order, or that lie too evenly to be draws."""
    if np.ptp(values) < len(values) - 1 or (values % 1).any():
        return False
    return abs(np.sign(np.diff(values)).sum()) == len(values) - 1 or _is_counter(values)


def refuse_telling_counter(name: str, values: Floats, labels: Integers) -> None:
    """Refuse a row number along which the labels come in runs."""
    ordered, agreement = labels[np.argsort(values)], _agreement(labels)
    changes = np.count_nonzero(np.diff(ordered))
    # A row of a rare class makes two changes, so they count in pairs.
    if _is_counter(values) and 1 - bdtrc(changes // 2, len(labels) // 2, 1 - agreement) < 1e-4:
        raise InputError(
            f"{name} numbers the rows, and the labels come in runs along it, as in a sorted table. "
            "It will not tell the label of a new row, so leave it out."
        )


def restates(values: Floats, labels: Integers) -> bool:
    """Whether the column is the label under other names."""
    classes = int(labels.max()) + 1
    examples = np.empty(classes)
    examples[labels] = values
    return 1 < classes == len(np.unique(examples)) and bool((examples[labels] == values).all())


def names_cases(values: Floats, labels: Integers, *, ordered: bool) -> bool:
    """Whether the column looks like a person's id: many values recur, and each with one label of its own."""
    _, firsts, codes, counts = np.unique_all(values)
    recurring = counts > 1
    if (count := int(recurring.sum())) < max(_FEWEST_CASES, 2 * (int(labels.max()) + 1)):
        return False
    unmixed = np.bincount(codes, labels != labels[firsts][codes])[recurring] == 0
    # A measurement that is mostly 0, say, names nobody.
    if 2 * counts[recurring][unmixed].sum() < counts[recurring].sum():
        return False
    pure = int(unmixed.sum())
    own = labels[firsts[recurring]]
    # A measurement may well decide the label, but then its neighbouring values agree too.
    scattered = np.count_nonzero(np.diff(values)) >= len(counts)
    agreement = float(np.mean(np.diff(own) == 0)) if ordered and scattered else _agreement(own)
    return bool(pure >= 0.8 * count and bdtrc(pure - 1, count, agreement) < _BY_CHANCE)
