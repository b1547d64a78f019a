"""Polars frames, and Parquet files through Polars, as pandas frames. Only the used columns are read."""

import io
from collections.abc import Collection
from typing import Any

import pandas as pd
import polars as pl

from montecert.errors import InputError
from montecert.tables._factor import to_factor
from montecert.tables._limits import check_limits
from montecert.tables._names import respelled
from montecert.tables._source import Source


def _values(column: pl.Series) -> Any:
    """Polars' own conversion would need pyarrow."""
    kind = column.dtype
    if isinstance(kind, pl.Enum):
        return pd.Categorical(column.to_numpy(), kind.categories.to_list(), ordered=True)
    if isinstance(kind, pl.Categorical):
        values = pd.Categorical(column.to_numpy())
        return values.reorder_categories(values.categories[to_factor(pd.Series(values.categories)).codes.argsort()])
    if isinstance(kind, pl.Decimal):
        # Through text, each is rounded as it would be in a CSV file.
        return column.cast(pl.String).cast(pl.Float64).to_numpy()
    if kind.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    if column.has_nulls() and (kind.is_integer() or kind == pl.Boolean):
        # As floats, long ids would merge.
        return pd.array(column.to_list())
    return column.to_numpy()


def from_polars(data: Any, wanted: Collection[str] = (), *, everything: bool = True) -> pd.DataFrame:
    """The `wanted` columns, or `everything`, of a Polars frame or of a `Source` that holds Parquet."""
    subject = data.name if isinstance(data, Source) else "The table"
    try:
        frame = pl.scan_parquet(io.BytesIO(data.content)) if isinstance(data, Source) else data.lazy()
        stored = frame.collect_schema().names()
        check_limits(subject, columns=len(stored))
        names = respelled(stored, wanted)
        # pandas saves its row labels as a column.
        others = {name for name in names if everything and not name.startswith("__index_level_")}
        used = [at for at, name in enumerate(names) if name in others or name in wanted]
        rows = frame.select(pl.len()).collect().item()
        check_limits(subject, rows=rows, cells=rows * len(used))
        found = frame.select(pl.nth(used)).collect()
        # Polars holds a repeated text once, and pandas would copy it for each row.
        texts = (column.cast(pl.String) for column in found if column.dtype in (pl.String, pl.Categorical, pl.Enum))
        size = sum(column.str.len_bytes().cast(pl.Int64).sum() for column in texts)
        check_limits(f"{subject}, unpacked,", bytes=int(size))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"Cannot read {subject}: {error}") from None
    return pd.DataFrame({column.name: _values(column) for column in found})
