"""The one table reader: delimited text, xlsx, Parquet and data frames, each as a `Table`."""

import io
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from montecert.errors import InputError
from montecert.tables._limits import check_limits
from montecert.tables._names import respelled
from montecert.tables._numbers import decimal_mark
from montecert.tables._records import Records, find_records
from montecert.tables._source import Source, read_source
from montecert.tables._summary_row import refuse_summary_row
from montecert.tables._table import MISSING, Table


@runtime_checkable
class PolarsFrame(Protocol):
    """A Polars DataFrame or LazyFrame, told without importing Polars."""

    def collect_schema(self) -> Any: ...


Data = pd.DataFrame | PolarsFrame | Mapping[str, object] | str | os.PathLike[str]

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class FileFormat:
    """What the user said about a file. The rest is read from the file itself."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


def _parse(
    records: Records, names: Mapping[int, str], text: Collection[str], rows: int | None = None, decimal: str = "."
) -> pd.DataFrame:
    """The named columns. Those in `text` stay as they are written."""
    frame = pd.read_csv(
        io.BytesIO(records.separator.join(map(str, range(records.widest))).encode() + b"\n" + records.content),
        sep=records.separator,
        skiprows=[1],
        nrows=rows,
        usecols=list(names),
        dtype={str(at): str for at, name in names.items() if name in text},
        index_col=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values={str(at): [""] if name in text else list(MISSING) for at, name in names.items()},
        decimal=decimal,
        low_memory=False,
    )
    frame.columns, frame.index = pd.Index(list(names.values())), pd.Index(records.lines[:rows])
    return frame


def _marks(records: Records, names: Mapping[int, str], frame: pd.DataFrame) -> dict[str, str]:
    """How each column spells its first missing value."""
    gaps = {name: int(gap.argmax()) for name, column in frame.items() if (gap := column.isna().to_numpy()).any()}
    if not gaps:
        return {}
    gapped = {at: name for at, name in names.items() if name in gaps}
    texts = _parse(records, gapped, set(gapped.values()), rows=max(gaps.values()) + 1)
    cells = ((name, column.iloc[gaps[name]]) for name, column in texts.items())
    return {str(name): cell for name, cell in cells if isinstance(cell, str)}


def _check_points(records: Records, names: Mapping[int, str], labels: Collection[str]) -> None:
    """Where commas may be decimal marks, 1.200 could be twelve hundred."""
    commas = records.separator != "," and re.search(rb"\d,\d", records.content[:100_000])
    if records.separator != ";" and not commas:
        return
    texts = _parse(records, names, list(names.values()), rows=1000)
    if decimal_mark(texts, labels) is None:
        for name, column in texts.items():
            if name not in labels:
                grouped = column.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3} *").to_numpy(bool)
                reason = "the point could mark decimals or thousands. Say which with --decimal (decimal=)."
                Table(texts, from_file=True).require(~grouped, f"Column {name!r}", column, reason)


def _records(source: Source, wanted: Collection[str], form: FileFormat) -> Records:
    separator = "\t" if form.separator in ("tab", "\\t") else form.separator
    if separator is not None and not re.fullmatch(r'(?![0-9"\r\n\0])[\0-\x7f]', separator):
        raise InputError(f"The separator must be one character such as ',' or ';', or 'tab', not {separator!r}.")
    if not source.is_workbook:
        return find_records(source.utf8(form.encoding), wanted, separator or _SEPARATORS)
    from montecert.tables._workbook import sheet_text

    return find_records(sheet_text(source, wanted, form.decimal or "."), wanted, "\t")


def _read_cells(
    source: Source, wanted: Collection[str], labels: Collection[str], form: FileFormat, *, everything: bool
) -> Table:
    records = _records(source, wanted, form)
    if not len(records.lines):
        raise InputError(f"{source.name} has no rows of data.")
    header = respelled(records.header, wanted)
    names = {at: name for at, name in enumerate(header) if name and (everything or name in wanted)}
    check_limits(source.name, cells=len(records.lines) * records.widest)
    frame, decimal = _parse(records, names, labels), form.decimal
    # A workbook's own numbers say nothing about those that it holds as text.
    if decimal is None and not source.is_workbook and (decimal := decimal_mark(frame, labels)) is None:
        _check_points(records, names, labels)
    if decimal == ",":
        frame = _parse(records, names, labels, decimal=decimal)
    table = Table(frame, from_file=True, decimal=decimal)
    table.marks = _marks(records, names, frame)
    refuse_summary_row(table, records)
    return table


def _frame(data: object, wanted: Collection[str], *, everything: bool) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame | Mapping | PolarsFrame | Source):
        raise InputError(
            f"data must be a pandas or Polars DataFrame, a dict of columns or a path, not {type(data).__name__}."
        )
    if not isinstance(data, pd.DataFrame | Mapping):
        from montecert.tables._polars import from_polars

        return from_polars(data, wanted, everything=everything)
    try:
        return pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The columns do not make a table: {error}.") from None


def load_table(
    data: Data | Table, wanted: Collection[str], labels: Collection[str], form: FileFormat, *, everything: bool
) -> Table:
    """Read the `wanted` columns, or `everything`. In a file, `labels` stay text, so that 1.1 is not 1.10."""
    if isinstance(data, Table):
        return data
    if form.decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {form.decimal!r}.")
    source = read_source(Path(data)) if isinstance(data, str | os.PathLike) else None
    if source is None and form != FileFormat():
        raise InputError("separator, decimal and encoding apply only when data is the path of a file.")
    if source and (source.is_parquet or source.is_workbook) and (form.separator or form.encoding):
        raise InputError(f"separator and encoding apply only to text, which {source.name} is not.")
    if source and not source.is_parquet:
        return _read_cells(source, wanted, labels, form, everything=everything)
    frame = _frame(source or data, wanted, everything=everything)
    check_limits("The table", rows=len(frame), columns=frame.shape[1] if everything else 0)
    if not len(frame):
        raise InputError("The table has no rows.")
    frame = frame.set_axis(respelled(list(map(str, frame.columns)), wanted), axis=1)
    return Table(frame if everything else frame.loc[:, frame.columns.isin(wanted)], decimal=form.decimal)
