"""A spreadsheet's last row of totals or means, which must not be fitted as data."""

import re

import numpy as np

from montecert.errors import InputError
from montecert.tables._numbers import to_numbers
from montecert.tables._records import Records
from montecert.tables._table import Table

_CAPTION = re.compile(rb"\W*(grand )?(totals?|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)


def _has_caption(records: Records) -> bool:
    """Whether the last row has a word such as Total, which no other row has."""
    content = records.content
    cells = content[-100_000:].splitlines()[-1].split(records.separator.encode())
    return any(
        content.count(cell) == 1 + "".join(records.header).count(cell.decode(errors="replace"))
        for cell in filter(_CAPTION.fullmatch, cells)
    )


def refuse_summary_row(table: Table, records: Records) -> None:
    """With a caption, one rounded sum or all the means give the row away. Without one, it takes two exact sums."""
    captioned, sums, means = _has_caption(records), 0, []
    for _, column in table.frame.items():
        if column.dtype.kind in "iufb":
            values = column.to_numpy(np.float64)
        elif captioned:
            values = to_numbers(column.astype(str).fillna("").str.strip(), table.decimal or ".")
        else:
            continue
        last, rest = values[-1], values[:-1][np.abs(values[:-1]) < 1e100]
        if captioned and len(rest) > 1 and np.isfinite(last):
            sums += 2 * np.isclose(rest.sum(), last, rtol=0.01)
            means.append(np.isclose(rest.mean(), last, rtol=0.01, atol=0.05 * rest.std()))
        elif np.count_nonzero(rest) >= 10 and last > rest.max() and rest.min() >= 0:
            sums += np.isclose(rest.sum(), last, rtol=1e-9, atol=0)
    if sums >= 2 or (means and all(means)):
        raise InputError(f"Line {table.frame.index[-1]} is a row of totals or means of the rows above it. Delete it.")
