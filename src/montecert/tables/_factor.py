"""A column of labels."""

from dataclasses import dataclass
from datetime import datetime, time

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from montecert.rounding import Integers
from montecert.tables._dates import look_like_dates, read_dates
from montecert.tables._names import tidy
from montecert.tables._numbers import to_numbers


@dataclass(frozen=True)
class Factor:
    """A column of labels, as an index into its levels."""

    codes: Integers
    levels: tuple[str, ...]

    @property
    def words(self) -> NDArray[np.object_]:
        """Each row's label."""
        return np.array(self.levels, object)[self.codes]

    def lookalikes(self) -> tuple[str, str] | None:
        """Two levels that differ only in case, spacing or a final full stop."""
        seen: dict[str, str] = {}
        for level in self.levels:
            if (first := seen.setdefault(look_of(level), level)) != level:
                return first, level
        return None


def look_of(label: str) -> str:
    """What a label shares with its lookalikes."""
    return "".join(label.casefold().split()).rstrip(".")


def label_of(value: object) -> str:
    """A value as the name of a level. Whole numbers lose their point, so that 2.0 and 2 agree."""
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(int(value)) if isinstance(value, float) and value.is_integer() else tidy(str(value))


def to_factor(column: pd.Series) -> Factor:
    """Levels in a categorical's own order, or else sorted: by value if all are numbers or dates."""
    codes, values = pd.factorize(column)
    names = [label_of(value) for value in values.tolist()]
    levels = sorted(set(names))
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = set(levels)
        levels = [name for name in dict.fromkeys(map(label_of, column.cat.categories)) if name in present]
    elif not np.isnan(numbers := to_numbers(pd.Series(levels, dtype=str), ".")).any():
        levels = [levels[at] for at in np.argsort(numbers, kind="stable")]
    elif look_like_dates(pd.Series(levels[:1], dtype=str)).all():
        days, _ = read_dates(pd.Series(levels, dtype=str))
        levels = [levels[at] for at in np.argsort(days, kind="stable")]
    position = {name: at for at, name in enumerate(levels)}
    return Factor(np.array([position[name] for name in names], dtype=np.intp)[codes], tuple(levels))
