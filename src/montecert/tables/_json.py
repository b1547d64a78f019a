"""A table as JSON data, for a run whose table has no file to be read again."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from montecert.tables._table import Table


def _cells(values: pd.Series | pd.Index) -> list[Any]:
    plain = (cell.item() if isinstance(cell, np.number | np.bool) else cell for cell in values.tolist())
    cells = zip(plain, values.isna().tolist(), strict=True)
    return [None if absent else cell if isinstance(cell, str | int | float) else str(cell) for cell, absent in cells]


def _column_record(column: pd.Series) -> dict[str, Any]:
    if isinstance(kind := column.dtype, pd.CategoricalDtype):
        return {"codes": column.cat.codes.tolist(), "categories": _cells(kind.categories), "ordered": kind.ordered}
    return {"dtype": str(kind), "data": _cells(column)}


def _empty_record(column: pd.Series) -> dict[str, Any]:
    return {"dtype": "float64" if pd.api.types.is_numeric_dtype(column) else "str"}


def _column(record: dict[str, Any]) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(**record)) if "codes" in record else pd.Series(**record)


def table_record(table: Table, used: Collection[str], mentioned: Collection[str]) -> dict[str, Any]:
    """The used columns, in the table's order. One that is only mentioned, as in `. - name`, loses its values."""
    columns = {
        name: _column_record(table.frame[name]) if name in used else _empty_record(table.frame[name])
        for name in table.names
        if name in used or name in mentioned
    }
    return {"from_file": table.from_file, "decimal": table.decimal, "columns": columns}


def recorded_table(record: dict[str, Any]) -> Table:
    """The inverse of `table_record`."""
    frame = pd.DataFrame({name: _column(column) for name, column in record["columns"].items()})
    return Table(frame, from_file=record["from_file"], decimal=record["decimal"])
