"""A user's table: its columns as numbers or factors, and errors that name the column, row and value."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from montecert.errors import InputError
from montecert.rounding import Floats, Integers, Mask
from montecert.tables._dates import look_like_dates, read_dates, to_days
from montecert.tables._factor import Factor, label_of, to_factor
from montecert.tables._limits import MOST, check_limits
from montecert.tables._names import check_names, tidy
from montecert.tables._numbers import to_numbers

# A spreadsheet writes these where a formula failed.
FAILED = frozenset({"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})
MISSING = FAILED | {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "<NA>"}
_DROP = "Fill it in, or drop such rows with --drop-missing (drop_missing=True)."
_DATE_ADVICE = "Write dates like 2024-01-31 or 2024-01-31 17:30, or write C({}) if the column holds labels."
# Among words these can be real labels.
_MISSING_NUMBER = frozenset({".", "-", "?", "na", "n.a.", "none", "null", "missing"})
# Amounts such as $5, 12% or 3.5- are neither numbers nor, most likely, labels.
_AMOUNT = r"[-(]?[$€£¥]? ?-?[0-9][0-9.,]* ?[%$€£¥]?[-)]?"
# Nor are <5 or 12 kg, if there are more than a few.
_MEASURE = r"[<>≤≥~]?=? ?-?[0-9][0-9.,]* ?[^0-9]{0,8}"
# Nor are many texts with a year, a month and year, or a time of day.
_TIME = r"(?i)(?<![0-9a-z])(?:(?:19|20)\d\d(?!\d)|\d\d?:\d\d|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)-\d\d$)"
_FEW = 20


def _shown(value: object) -> str:
    if isinstance(value, str):
        return repr(value[:80])
    if value is None:
        return "nothing"
    return f"{value:g}" if isinstance(value, float) and abs(value) > 1e16 else label_of(value)[:80]


class Table:
    """The columns of a data frame. From a file, the frame's index holds line numbers."""

    def __init__(self, frame: pd.DataFrame, *, from_file: bool = False, decimal: str | None = None) -> None:
        self.frame = frame.rename(columns=lambda name: tidy(str(name)))
        self.from_file, self.decimal = from_file, decimal
        # Where the rows that are still kept stood at first.
        self.positions = np.arange(len(frame))
        # The columns that `column` has read as dates.
        self.dated: set[str] = set()
        # The columns that must be numbers, even if they are stored as text.
        self.quantities: Collection[str] = ()
        # How a column spells its first missing value, if that is known and is more than an empty cell.
        self.marks: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return list(self.frame.columns)

    def where(self, row: int) -> str:
        """The row, as its user would look it up."""
        position, label = self.positions[row] + 1, self.frame.index[row]
        return f"row {position} ({'line' if self.from_file else 'index'} {label})"

    def require(self, good: Mask, subject: str, values: ArrayLike, reason: str) -> None:
        """Refuse the first row that is not `good`."""
        if not good.all():
            row, others = int(np.argmin(good)), int((~good).sum()) - 1
            value = np.asarray(values)[row]
            more = f" and in {others:,} more" if others else ""
            raise InputError(f"{subject} has {_shown(value)} in {self.where(row)}{more}: {reason}")

    def _texts(self, name: str) -> tuple[Integers, pd.Series[str]]:
        """The column as an index into its distinct texts, the last of which is the empty text."""
        try:
            codes, values = pd.factorize(self.frame[name])
        except TypeError:
            raise InputError(f"Column {name!r} holds lists or other objects, not numbers or labels.") from None
        return codes, pd.Series([*map(label_of, values.tolist()), ""], dtype=str)

    def _missing(self, name: str) -> Mask:
        column = self.frame[name]
        if column.dtype.kind in "biufcmM" or isinstance(column.dtype, pd.CategoricalDtype):
            return column.isna().to_numpy()
        codes, texts = self._texts(name)
        missing = texts.isin(MISSING).to_numpy()
        doubtful = texts.str.lower().isin(_MISSING_NUMBER).to_numpy()
        if doubtful.any():
            rest = texts[~missing & ~doubtful]
            if len(rest) and not np.isnan(to_numbers(rest, self.decimal or ".")).any():
                missing = missing | doubtful
        if missing.any() and (found := missing[codes]).any() and (mark := texts.iloc[codes[found.argmax()]]):
            self.marks.setdefault(name, mark)
        return missing[codes]

    def settle_missing(self, names: Collection[str], *, drop: bool, advice: str = _DROP) -> int:
        """Refuse rows with a missing value in these columns, or drop them and give their number."""
        check_names(self.names, names)
        kept = np.ones(len(self), dtype=bool)
        for name in names:
            present = ~self._missing(name)
            if not (drop or present.all()):
                shown = np.full(len(self), self.marks.get(name))
                self.require(present, f"Column {name!r}", shown, f"a missing value. {advice}")
            kept &= present
        if not kept.any():
            raise InputError("No row has a value in every column that the formula uses.")
        return self.keep(kept)

    def keep(self, kept: Mask) -> int:
        """Drop the other rows, and give their number."""
        if not kept.all():
            self.frame, self.positions = self.frame[kept], self.positions[kept]
        return int((~kept).sum())

    def labels(self, name: str) -> Factor:
        """The column as a factor, whatever it holds."""
        if len(self) > MOST["levels"]:
            check_limits(f"Column {name!r}", levels=self.frame[name].nunique())
        return to_factor(self.frame[name])

    def column(self, name: str) -> Floats | Factor:
        """The column as numbers if it holds numbers or dates, and as a factor if it holds words."""
        column, subject = self.frame[name], f"Column {name!r}"
        if column.dtype.kind in "cm":
            raise InputError(f"{subject} holds {column.dtype}. Turn it into numbers, or write C({name}) for labels.")
        if column.dtype.kind == "M":
            self.dated.add(name)
            return to_days(column)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return self.labels(name)
        values = column.to_numpy(np.float64) if pd.api.types.is_numeric_dtype(column) else self._read_text(name)
        if values is None:
            return self.labels(name)
        self.require(np.isfinite(values), subject, column, "only finite numbers can be fitted.")
        return values

    def _read_text(self, name: str) -> Floats | None:
        codes, texts = self._texts(name)
        # Rows from all over the column tell its kind, so that a long one is not matched twice.
        if look_like_dates(texts.iloc[codes[:: 1 + len(codes) // 1000]]).mean() > 0.5:
            return self._read_dates(name, codes, texts)
        return self._read_numbers(name, codes, texts)

    def _read_dates(self, name: str, codes: Integers, texts: pd.Series[str]) -> Floats:
        column, subject = self.frame[name], f"Column {name!r}"
        days, other = (reading[codes] for reading in read_dates(texts))
        advice = _DATE_ADVICE.format(name)
        self.require(~np.isnan(days), subject, column, f"that is not a date with a four-digit year. {advice}")
        if not np.isnan(other).any():
            self.require(days == other, subject, column, f"either the day or the month could come first. {advice}")
        self.dated.add(name)
        return days

    def _holds_codes(self, name: str, texts: pd.Series[str]) -> bool:
        """Whether the user stored whole numbers as text, to make them labels.

        They may be text by accident if a word marks their missing values, or if they are many and all else is text.
        """
        meant = len(texts) <= _FEW + 1 or any(map(pd.api.types.is_numeric_dtype, self.frame.dtypes))
        if self.from_file or name in self.marks or name in self.quantities or not meant:
            return False
        return pd.api.types.infer_dtype(self.frame[name]) == "string" and bool(texts.str.fullmatch("[0-9]*").all())

    def _read_numbers(self, name: str, codes: Integers, texts: pd.Series[str]) -> Floats | None:
        column, subject = self.frame[name], f"Column {name!r}"
        numbers = to_numbers(texts, self.decimal or ".")
        if not np.isnan(numbers)[codes].any() and (self.decimal or "," not in "".join(texts.tolist())):
            return None if self._holds_codes(name, texts) else numbers[codes]
        other = to_numbers(texts, "." if self.decimal == "," else ",")
        numeric = ~np.isnan(numbers) | ~np.isnan(other) | texts.str.fullmatch(_AMOUNT).to_numpy()
        if numeric[codes].mean() <= 0.5 and texts.str.fullmatch(_MEASURE).sum() <= max(_FEW, len(texts) / 2):
            if (timed := texts.str.contains(_TIME).to_numpy(bool)).sum() > max(_FEW, len(texts) / 2):
                reason = f"that looks like a date or a time. {_DATE_ADVICE.format(name)}"
                self.require(~timed[codes], subject, column, reason)
            return None
        reason = f"that is not a number. Correct it, or write C({name}) if the column holds labels."
        if self.from_file and self.decimal is None and not np.isnan(other)[codes].any():
            reason = "that is not a number. If the comma marks decimals, say --decimal , (decimal=',')."
        self.require(~np.isnan(numbers)[codes], subject, column, reason)
        if self.decimal is None and (np.isnan(other) <= np.isnan(numbers)).all():
            reason = "the comma could mark decimals or thousands. Say which with --decimal (decimal=)."
            self.require(~texts.str.contains(",").to_numpy()[codes], subject, column, reason)
        return numbers[codes]
