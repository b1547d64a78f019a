"""Tell copies of a row from rows that are equal by chance, and keep one row for each case."""

import math
from typing import NamedTuple

import numpy as np

from montecert.errors import InputError
from montecert.options import chosen
from montecert.risk._giveaways import codes_of
from montecert.rounding import Floats, Integers

FEWEST_ROWS = 20
_IF_SEPARATE = "If they are separate cases, say --repeats chance (repeats='chance')."
# Columns that allow no more combinations than this are few and discrete.
_FEW_CELLS = 200
# Chance explains this many times the repeats that were predicted, since the prediction takes columns as independent.
_LEEWAY = 4


class Cases(NamedTuple):
    """The rows to use, and those that repeat them. `guessed` says that the user did not call those copies."""

    kept: Integers
    surplus: Integers
    notes: tuple[str, ...] = ()
    guessed: bool = False

    def thinned(self, codes: Integers, quotas: Integers | int, reason: str, seed: int) -> Cases:
        """A random few of the kept rows with each code, in the order of the codes. `reason` follows "N rows"."""
        order = np.lexsort((np.random.default_rng([seed, *b"cases"]).random(len(codes)), codes))
        ranks = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
        stays = ranks < np.broadcast_to(quotas, int(codes.max()) + 1)[codes[order]]
        if stays.all():
            return self
        kept, surplus = self.kept[order[stays]], self.kept[order[~stays]]
        note = f"Left out {len(surplus):,} of {len(codes):,} rows, which {reason}."
        if len(kept) < FEWEST_ROWS:
            raise InputError(f"{note} That leaves too few rows to certify. {_IF_SEPARATE}")
        note = f"{note} {_IF_SEPARATE}" if self.guessed else note
        return Cases(kept, np.r_[self.surplus, surplus], (*self.notes, note), self.guessed)


def _agreeing_pairs(rows: Floats) -> Floats:
    """How many pairs of rows agree in their first column, in their first two, and so on up to all but one."""
    pairs, codes = np.zeros(rows.shape[1] - 1), np.zeros(len(rows), np.intp)
    for at, column in enumerate(rows.T[:-1]):
        _, codes, counts = np.unique(codes + 1j * column, return_inverse=True, return_counts=True)
        if len(counts) == len(rows):
            break
        pairs[at] = counts @ (counts - 1) / 2
    return pairs


def _is_chance(distinct: Floats, repeated: int) -> bool:
    """Rows that coincide by chance also miss narrowly. Copies are exact, and have no such neighbours."""
    rows, cells = distinct[:, np.ptp(distinct, axis=0) > 0], 1.0
    for column in rows.T:
        if (cells := cells * (1 + float(np.ptp(column)) / float(np.diff(np.unique(column)).min()))) == math.inf:
            break
    if cells <= max(_FEW_CELLS, _LEEWAY * len(rows)):
        return True
    if rows.shape[1] == 1:
        # Neighbouring values on a grid are twice as common as equal ones. Some gap is always the least.
        gaps = np.diff(np.sort(rows[:, 0]))
        return bool(repeated <= _LEEWAY * (np.count_nonzero(gaps < 1.5 * gaps.min()) - 1) / 2)
    # Cut the columns in two. If the parts are independent, the pairs that agree in one predict those that do in both.
    left, right = _agreeing_pairs(rows), _agreeing_pairs(rows[:, ::-1])[::-1]
    predicted = left * right / np.maximum(math.comb(len(rows), 2) - left - right, 1)
    return bool(repeated <= _LEEWAY * np.minimum(predicted, 2 * np.minimum(left, right)).max(initial=0))


def separate_cases(inputs: Floats, labels: Integers, repeats: str, seed: int) -> Cases:
    """The rows that are no copies. `inputs` is a matrix without row numbers, and `labels` are codes."""
    guessed = chosen(repeats, "kind of repeats", ("auto", "copies", "chance")) == "auto"
    every = Cases(np.arange(len(inputs)), np.arange(0), (), guessed)
    if repeats == "chance" or not inputs.size:
        return every
    _, firsts, codes, counts = np.unique_all(codes_of(inputs))
    if len(counts) == len(inputs):
        return every
    pairs = codes_of(codes * len(labels) + labels)
    sizes = np.bincount(pairs)
    few_and_noisy = len(counts) < min(FEWEST_ROWS, len(sizes))
    if not (guessed and (few_and_noisy or _is_chance(inputs[firsts], int((counts > 1).sum())))):
        return every.thinned(codes, 1, "duplicate another in every input", seed)
    if (
        (times := int(np.gcd.reduce(sizes))) > 1
        and len(sizes) * math.log10(times) > 5
        and len(inputs) >= FEWEST_ROWS * times
    ):
        return every.thinned(pairs, sizes // times, f"duplicate the others {times - 1} time(s) over", seed)
    note = f"Counted {len(inputs) - len(sizes):,} row(s) that duplicate another, as so few values will by chance."
    return every._replace(notes=(note,) if len(sizes) < len(inputs) else ())
