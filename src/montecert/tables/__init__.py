"""A file or a data frame as a `Table`, or as a graph's edges. Importing this loads pandas."""

from montecert.tables._edges import edge_columns, read_edges
from montecert.tables._factor import Factor, label_of, look_of, to_factor
from montecert.tables._json import recorded_table, table_record
from montecert.tables._loading import Data, FileFormat, load_table
from montecert.tables._names import AbsentColumnError, tidy
from montecert.tables._source import Source, read_source
from montecert.tables._table import Table

__all__ = [
    "AbsentColumnError",
    "Data",
    "Factor",
    "FileFormat",
    "Source",
    "Table",
    "edge_columns",
    "label_of",
    "load_table",
    "look_of",
    "read_edges",
    "read_source",
    "recorded_table",
    "table_record",
    "tidy",
    "to_factor",
]
