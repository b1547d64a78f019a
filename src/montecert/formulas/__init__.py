"""A formula and a `Table` as an outcome and a `Design`, or as a classifier's features."""

from montecert.formulas._design import MOST_CELLS, Block, Coefficient, Design, with_intercept
from montecert.formulas._encoder import Encoder, LabelledTable
from montecert.formulas._leaves import DATES, find_levels, numbers, places
from montecert.formulas._modifiers import (
    COUNTS,
    INTERVAL,
    LEFT,
    NONE,
    RIGHT,
    drop_weightless,
    needed_columns,
    quantities,
)
from montecert.formulas._outcomes import Outcome, read_outcome, row_constants
from montecert.formulas._syntax import CODERS, Formula, FormulaText, Leaf
from montecert.formulas._terms import MOST_COEFFICIENTS
from montecert.formulas._typed import TypedTable

__all__ = [
    "CODERS",
    "COUNTS",
    "DATES",
    "INTERVAL",
    "LEFT",
    "MOST_CELLS",
    "MOST_COEFFICIENTS",
    "NONE",
    "RIGHT",
    "Block",
    "Coefficient",
    "Design",
    "Encoder",
    "Formula",
    "FormulaText",
    "LabelledTable",
    "Leaf",
    "Outcome",
    "TypedTable",
    "drop_weightless",
    "find_levels",
    "needed_columns",
    "numbers",
    "places",
    "quantities",
    "read_outcome",
    "row_constants",
    "with_intercept",
]
