"""A file or a data frame as a `Table`, or as a graph's edges. Importing this loads pandas."""

from montecert.tables._edges import edge_columns, read_edges
from montecert.tables._json import recorded_table, table_record
from montecert.tables._loading import Data, FileFormat, load_table
from montecert.tables._source import Source, read_source
from montecert.tables._table import Factor, Table, label_of, tidy, to_factor

__all__ = [
    "Data",
    "Factor",
    "FileFormat",
    "Source",
    "Table",
    "edge_columns",
    "label_of",
    "load_table",
    "read_edges",
    "read_source",
    "recorded_table",
    "table_record",
    "tidy",
    "to_factor",
]
