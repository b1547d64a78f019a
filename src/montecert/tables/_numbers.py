"""Numbers written as text, with either decimal mark."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from montecert.rounding import Floats

# The grouping marks that go with each decimal mark.
_GROUPING = {".": ",' \u00a0\u202f", ",": ".' \u00a0\u202f"}


def to_numbers(texts: pd.Series[str], decimal: str) -> Floats:
    """Each text as a number, or NaN. Digits may be grouped in threes, and true and false count as 1 and 0."""
    texts = texts.str.lower().replace({"true": "1", "false": "0"}).str.replace("\u2212", "-")
    grouping = f"[{_GROUPING[decimal]}]"
    whole = f"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
    valid = texts.str.fullmatch(f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?(?:e[-+]?[0-9]+)?|inf|infinity)")
    plain = texts.where(valid, "").str.replace(grouping, "", regex=True).str.replace(",", ".")
    return np.asarray(pd.to_numeric(plain, errors="coerce"), dtype=np.float64)


def decimal_mark(frame: pd.DataFrame, labels: Collection[str]) -> str | None:
    """The decimal mark that some number in the table proves, or None if all read both ways."""
    point = False
    for name, column in frame.items():
        if name in labels:
            continue
        if pd.api.types.is_numeric_dtype(column):
            # Grouped digits would have made a whole number of thousandths, of size 1 or more.
            values = column.dropna().to_numpy(np.float64)[:1000]
            point |= bool(((np.round(values, 3) != values) | ((np.abs(values) < 1) & (values != 0))).any())
            continue
        texts = pd.Series(column.dropna().unique()[:1000]).astype(str).str.strip()
        by_point, by_comma = ~np.isnan(to_numbers(texts, ".")), ~np.isnan(to_numbers(texts, ","))
        if (by_comma & ~by_point).any() and 2 * by_comma.sum() > len(texts):
            return ","
        point |= bool((by_point & ~by_comma).any())
    return "." if point else None
