"""Users' tables, as people and spreadsheets save them.

`read_table` gives text cells (or Parquet's own types), indexed by line. `find_column` finds a
loosely spelt name, and `numbers`, `durations` and `times` turn a column into SI values. Missing
cells become NaN or NaT. Anything unreadable or ambiguous is an `InputError` that names its line.
"""

from perwatt.tables.arrow import (
    AmbiguousError,
    Origin,
    as_floats,
    blanked,
    cast,
    cells,
    is_text,
    matches,
    origin,
    refusal,
    without,
)
from perwatt.tables.dates import (
    Kind,
    both_instants,
    localized,
    moments,
    second_lap,
    times,
    unix_seconds,
)
from perwatt.tables.files import FilePath, Source, open_source
from perwatt.tables.layout import Layout
from perwatt.tables.names import column_scale, find_column, name_key, split_unit, unit_size
from perwatt.tables.table import Mender, Row, Table, parse_block, read_table
from perwatt.tables.values import durations, numbers

__all__ = [
    "AmbiguousError",
    "FilePath",
    "Kind",
    "Layout",
    "Mender",
    "Origin",
    "Row",
    "Source",
    "Table",
    "as_floats",
    "blanked",
    "both_instants",
    "cast",
    "cells",
    "column_scale",
    "durations",
    "find_column",
    "is_text",
    "localized",
    "matches",
    "moments",
    "name_key",
    "numbers",
    "open_source",
    "origin",
    "parse_block",
    "read_table",
    "refusal",
    "second_lap",
    "split_unit",
    "times",
    "unit_size",
    "unix_seconds",
    "without",
]
