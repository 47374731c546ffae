"""The rows of a table, whole or in batches."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from perwatt.errors import InputError
from perwatt.tables.arrow import Origin, is_text, origin
from perwatt.tables.files import FilePath, Source, open_source
from perwatt.tables.layout import VALUE, Layout, find_layout, first_lines, split_line

Row = tuple[int, list[str]]  # a line's number and its cells
Mender = Callable[[list[tuple[int, str]]], list[Row]]

BATCH_ROWS = 1 << 18
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt):?")


class Shortcut(NamedTuple):
    """Columns that Arrow may parse directly. A block in which that fails is read as text."""

    types: Mapping[str, Any]  # of every column that is still wanted
    rewrite: Callable[[bytes], bytes] = bytes


class Table:
    """A table that is read in batches, and only in the columns asked for."""

    shortcut: Shortcut | None = None  # may be set once a batch has shown what the columns hold

    def __init__(self, source: Source | pd.DataFrame) -> None:
        self._source = source
        self.layout: Layout | None = None
        if isinstance(source, pd.DataFrame):
            self.origin, self.columns = origin(source), list(map(str, source.columns))
        elif source.parquet:
            self.origin, self.columns = Origin(source.name), source.parquet.schema_arrow.names
        else:
            self.layout = find_layout(source.name, source.head)
            self.origin, self.columns = self.layout.origin, self.layout.columns

    def read(self) -> pd.DataFrame:
        frame = pd.concat(self.batches(self.columns))
        frame.attrs["origin"] = self.origin
        return frame

    def batches(self, columns: Sequence[str], mend: Mender | None = None) -> Iterator[pd.DataFrame]:
        """At least one frame. `mend` makes rows of the numbered lines with a wrong cell count."""
        for batch in self._batches(list(dict.fromkeys(columns)), mend or self._padded):
            batch.attrs["origin"] = self.origin
            yield batch

    def _batches(self, columns: list[str], mend: Mender) -> Iterator[pd.DataFrame]:
        source = self._source
        if isinstance(source, pd.DataFrame):
            for start in range(0, max(len(source), 1), BATCH_ROWS):
                yield source.iloc[start : start + BATCH_ROWS].rename(columns=str)[columns]
        elif self.layout:
            yield from self._text_batches(source, self.layout, columns, mend)
        else:
            row, empty = 1, source.parquet.schema_arrow.empty_table().select(columns)
            parts = source.parquet.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
            for part in parts if source.parquet.metadata.num_rows else [empty]:
                yield _frame(part, pd.RangeIndex(row, row + len(part), name="row"))
                row += len(part)

    def _text_batches(
        self, source: Source, layout: Layout, columns: list[str], mend: Mender
    ) -> Iterator[pd.DataFrame]:
        blocks, line = source.blocks(), layout.lines_above + 1
        above = sum(map(len, first_lines(source.head)[: layout.lines_above]))
        block: str | None = next(blocks)[above:]
        while block is not None:
            after = next(blocks, None)
            if after is not None:
                cut = _row_end(block, after, layout)
                block, after = block + after[:cut], after[cut:] or next(blocks, None)
            shortcut = after and self.shortcut  # the last block may end in a row of totals
            if shortcut and (typed := _typed(block, layout, shortcut)) is not None:
                yield _frame(typed, pd.RangeIndex(line, line + len(typed), name="line"))
                block, line = after, line + len(typed)
                continue
            part, lines, odd = parse_block(block.encode(), layout, columns, line)
            line += len(lines) + len(odd)
            if rows := mend([(at, text) for at, text in odd if text.strip("` \t")]):
                places = {column: layout.columns.index(column) for column in columns}
                more = {c: [cells[at] for _, cells in rows] for c, at in places.items()}
                lines = np.append(lines, [at for at, _ in rows])
                part = pa.concat_tables([part, pa.table(more, part.schema)]).take(lines.argsort())
                lines.sort()
            part = pa.table([pc.ascii_trim_whitespace(text) for text in part.columns], columns)
            if not (data := _holds_data(part, layout, last=after is None)).all():
                part, lines = part.filter(data), lines[data]
            yield _frame(part, pd.Index(lines, name="line"))
            block = after

    def _padded(self, odd: list[tuple[int, str]]) -> list[Row]:
        width, rows = len(self.columns), []
        for line, text in odd:
            row = split_line(text, self.origin.separator)
            if any(row[width:]):
                raise InputError(
                    f"{self.origin.name}, line {line}: {len(row)} cells under {width} column names."
                    f" Put quotes around any cell that holds {self.origin.separator!r}."
                )
            if not text.startswith("#"):
                rows.append((line, (row + [""] * width)[:width]))
        return rows


def _row_end(block: str, after: str, layout: Layout) -> int:
    """How much of `after` belongs to a row that `block` leaves open with a line break in a cell."""
    lines = first_lines(after)
    if layout.quoted:
        above = block.count('"') if '"' in block else 0  # looking is much faster than counting
        quotes = accumulate((line.count('"') for line in lines), initial=above)
        begins_row = [count % 2 == 0 for count in quotes]
    else:
        begins_row = [line.count("|") >= len(layout.columns) - 1 for line in lines]
    return sum(map(len, lines[: np.argmax(begins_row)]))


def _typed(block: str, layout: Layout, shortcut: Shortcut) -> Any:
    """None unless every line is a row of data."""
    data = shortcut.rewrite(block.encode())
    try:
        part, _, odd = parse_block(data, layout, list(shortcut.types), 0, types=shortcut.types)
    except pa.ArrowInvalid:
        return None
    if odd or all(is_text(values) or values.null_count for values in part.columns):
        return None
    trimmed = [pc.ascii_trim_whitespace(v) if is_text(v) else v for v in part.columns]
    return pa.table(trimmed, part.column_names)


def parse_block(
    data: bytes,
    layout: Layout,
    columns: list[str],
    line: int,
    numeric: Sequence[str] = (),
    *,
    types: Mapping[str, Any] | None = None,
) -> tuple[Any, NDArray[np.int64], list[tuple[int, str]]]:
    """A block's regular rows, their line numbers, and the other lines. Most cells stay text."""
    odd: list[tuple[int, str]] = []

    def set_aside(row: Any) -> str:
        odd.append((line + row.number - 1, row.text))
        return "skip"

    data = data or b"\n"
    part = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(
            column_names=layout.columns, use_threads=False, block_size=len(data) + 1
        ),
        pa.csv.ParseOptions(
            delimiter=layout.origin.separator,
            quote_char='"' if layout.quoted else False,
            newlines_in_values=layout.quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(
            include_columns=columns,
            column_types=types
            or {c: pa.float64() if c in numeric else pa.large_string() for c in columns},
            check_utf8=False,
        ),
    )
    lines = np.arange(line, line + len(part) + len(odd))
    return part, np.delete(lines, [at - line for at, _ in odd]), odd


def _holds_data(part: Any, layout: Layout, *, last: bool) -> NDArray[np.bool_]:
    """False for blank rows, for repeats of the header, and for a row of totals at the end."""
    blank, repeat = np.ones((2, len(part)), np.bool_)
    for column, text in zip(part.column_names, part.columns, strict=True):
        for mask, cell in (blank, ""), (repeat, layout.header[layout.columns.index(column)]):
            if mask.any():
                mask &= pc.equal(text, cell).to_numpy()
    data: NDArray[np.bool_] = ~(blank | repeat)
    if last and data.sum() > 1:
        end = int(np.flatnonzero(data)[-1])
        row = [text[end].as_py() for text in part.columns]
        words = [cell for cell in row if cell and not VALUE.match(cell)]
        data[end] = not (len(words) == 1 and _TOTAL.fullmatch(words[0]))
    return data


def _frame(part: Any, index: "pd.Index[int]") -> pd.DataFrame:
    def kept(kind: Any) -> Any:
        return pd.ArrowDtype(kind) if pa.types.is_nested(kind) else None

    frame: pd.DataFrame = part.to_pandas(ignore_metadata=True, types_mapper=kept, use_threads=False)
    frame.index = index
    return frame


def read_table(path: FilePath) -> pd.DataFrame:
    """A table from Parquet or from text with commas, semicolons, tabs or pipes, maybe compressed.

    Cells of a text file stay text, and the index holds their line numbers, as a spreadsheet counts
    them. Titles, blank rows, repeated headers and a last row of totals are dropped.
    """
    with open_source(path) as source:
        return Table(source).read()
