"""New rows, whose columns must be of the kinds that were fitted."""

from typing import Any

import numpy as np
import pandas as pd

from montecert.formulas._leaves import DATES
from montecert.rounding import Floats
from montecert.tables import Factor, Table


class TypedTable(Table):
    """A table whose columns must be labels, numbers or dates as they were in another."""

    def __init__(self, table: Table, label_columns: list[str], memory: dict[str, Any]) -> None:
        super().__init__(table.frame, from_file=table.from_file, decimal=table.decimal)
        self.positions, self._label_columns = table.positions, label_columns
        self._dates = memory.get(DATES, [])

    def _holds_codes(self, name: str, texts: pd.Series[str]) -> bool:
        return False

    def column(self, name: str) -> Floats | Factor:
        if name in self._label_columns:
            return self.labels(name)
        if isinstance(column := super().column(name), Factor):
            self.require(np.zeros(len(self), bool), f"Column {name!r}", self.frame[name], "the model needs numbers.")
        # A spreadsheet may save dates as numbers from its own origin. Numbers from Python count days as the fit did.
        if (dated := name in self.dated) != (name in self._dates) and (dated or self.from_file):
            reason = f"the model was fitted to {'numbers' if dated else 'dates, so write them like 2024-01-31'}."
            self.require(np.zeros(len(self), bool), f"Column {name!r}", self.frame[name], reason)
        return column
