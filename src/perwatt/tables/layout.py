"""Finding a text table's separator and header, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from perwatt.errors import InputError
from perwatt.tables.arrow import MISSING, Origin, matches
from perwatt.tables.names import split_unit
from perwatt.tables.values import proves_decimal

_SAMPLE_LINES = 200
_SEPARATORS = "\t|;,"  # the less likely inside a cell, the earlier
VALUE = re.compile(r"[+-]?[.,]?\d")
_SPOILT_VALUE = re.compile(r"\s\d[\d.,]*$|^#[A-Z]{3}|^-?(?i:inf|infinity)$")
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d")
_UNIT = re.compile(r"[\[(].*[\])]|%|°.|(?i:unit|units|count|text|date)|")


@dataclass(frozen=True)
class Layout:
    """Where a text table's header is, and how its cells are separated."""

    columns: list[str]
    header: list[str]  # as written
    lines_above: int  # the first row of data
    quoted: bool
    origin: Origin


def first_lines(text: str) -> list[str]:
    return [found[0] for found in islice(re.finditer(r".*\n|.+", text), _SAMPLE_LINES)]


def find_layout(name: str, head: str) -> Layout:
    lines = [line[:100_000].rstrip("\n") for line in first_lines(head)]
    # sacct's rows may be too ragged to show their separator, but its header is not.
    declared = re.match(r'"?sep=(.)', lines[0]) or re.match(r"(?:\w+(\|)){3}", lines[0])
    lines = ["" if line.startswith(("sep=", "```")) else line for line in lines]
    splits = {
        separator: [split_line(line, separator) for line in lines]
        for separator in (declared[1] if declared else _SEPARATORS)
    }
    separator = max(splits, key=lambda separator: _regularity(splits[separator]))
    rows = splits[separator]
    if (at := _header_row(rows)) is None:
        raise InputError(f"{name} has no header. Add a first line that names the columns.")
    names, below = rows[at], at + 1
    if below < len(rows) and _holds_units(rows[below]):
        marks = [cell.strip("[]()") for cell in rows[below]] + [""] * len(names)
        names = [f"{n} [{mark}]" if mark else n for n, mark in zip(names, marks, strict=False)]
        below += 1
    seen: Counter[str] = Counter()
    columns = []
    for place, column in enumerate(names, 1):
        seen[column] += 1
        columns.append(column if column and seen[column] == 1 else f"{column}#{place}")
    # sacct quotes nothing, so a quote in a job's name must not swallow the rows after it.
    quoted = separator != "|" or '"' in lines[at]
    return Layout(columns, rows[at], below, quoted, _habits(name, separator, rows[below:]))


def split_line(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "), [])
    return [cell.strip() for cell in row]


def _regularity(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return 2 * max(widths.values(), default=0) + widths.total()


def _holds_units(row: list[str]) -> bool:
    return any(row) and all(
        _UNIT.fullmatch(cell)
        or cell in MISSING
        or (split_unit(f"x {cell}")[1] and not any(map(str.isdigit, cell)))
        for cell in row
    )


def _header_row(rows: list[list[str]]) -> int | None:
    """The row with the most names. Titles have fewer, and so has data, which holds numbers."""
    names = [
        {cell for cell in row if not VALUE.match(cell) and cell.lower() not in MISSING}
        for row in rows
    ]
    best = [at for at, found in enumerate(names) if len(found) == max(map(len, names))]
    if not names[best[0]]:
        return None
    # In a narrow table a title may have as many. It is further from the first row of values.
    valued = [at for at, row in enumerate(rows) if any(map(VALUE.match, row))]
    shapes = [tuple(VALUE.match(c) and bool(_DATE.match(c)) for c in rows[at]) for at in valued]
    data = valued[shapes.index(Counter(shapes).most_common(1)[0][0])] if valued else 0
    above = [at for at in best if at < data and not _holds_units(rows[at])] or best[:1]
    return max(above, key=lambda at: (not any(map(_SPOILT_VALUE.search, rows[at])), at))


def _habits(name: str, separator: str, rows: list[list[str]]) -> Origin:
    sample = pa.array([cell for row in rows for cell in row], pa.string())
    marks = [mark for mark in ".," if matches(sample, proves_decimal(mark)).any()]
    orders = {
        True: r"^(1[3-9]|[23]\d)[/-]\d\d?[/-]\d{4}",
        False: r"^\d\d?[/-](1[3-9]|[23]\d)[/-]\d{4}",
    }
    proven = [first for first, pattern in orders.items() if matches(sample, pattern).any()]
    decimal = marks[0] if len(marks) == 1 else None
    return Origin(name, separator, decimal, proven[0] if len(proven) == 1 else None)
