"""Users' tables, as people and spreadsheets save them.

`read_table` gives text cells (or Parquet's own types), indexed by line. `find_column` finds a
loosely spelt name, and `numbers`, `durations` and `times` turn a column into SI values. Missing
cells become NaN or NaT. Anything unreadable or ambiguous is an `InputError` that names its line.
"""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from perwatt import units
from perwatt.clock import Floats, time_zone
from perwatt.errors import InputError

# --- files

FilePath = str | os.PathLike[str]

BLOCK_CHARS = 1 << 24
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


class Source:
    """An open file, decompressed. It is read once from front to back, so a pipe will do."""

    def __init__(self, name: str, stream: Any) -> None:
        self.name = name
        self.parquet: Any = None
        self.head = ""  # the first block of text
        if stream.peek(4).startswith(b"PAR1"):
            plain = isinstance(stream.raw, io.FileIO) and stream.seekable()
            self.parquet = pa.parquet.ParquetFile(stream if plain else io.BytesIO(stream.read()))
            return
        self._text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        self.head = self._block()
        if not self.head or self.head.isspace():
            raise InputError(f"{name} is empty. Export it again.")
        if "\0" in self.head[:16]:
            raise InputError(f"{name} is not UTF-8 text or Parquet. Save it as CSV in UTF-8.")

    def blocks(self) -> Iterator[str]:
        """All the text, in blocks of whole lines."""
        return chain([self.head], iter(self._block, ""))

    def _block(self) -> str:
        return self._text.read(BLOCK_CHARS) + self._text.readline()


@contextmanager
def open_source(path: FilePath) -> Iterator[Source]:
    """Open a file, plain or compressed, whatever its name ends in."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        try:
            yield Source(str(path), stack.enter_context(_decompressed(file, str(path))))
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def _decompressed(file: io.BufferedReader, name: str) -> Any:
    magic = file.peek(10)
    stream: Any
    if magic.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    elif re.match(rb"BZh\d1AY&SY", magic):
        stream = bz2.BZ2File(file)
    elif magic.startswith(b"\xfd7zXZ"):
        stream = lzma.LZMAFile(file)  # noqa: SIM115
    elif magic.startswith(b"\x28\xb5\x2f\xfd"):
        stream = pa.CompressedInputStream(file, "zstd")
    elif magic.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(file)
        inside = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if {"[Content_Types].xml", "mimetype"} & set(inside):
            raise InputError(f"{name} is a workbook. Save the sheet as CSV.")
        if len(inside) != 1 or archive.getinfo(inside[0]).flag_bits & 1:
            raise InputError(f"{name} holds several files, or is encrypted. Unpack it first.")
        stream = archive.open(inside[0])
    else:
        return file
    return io.BufferedReader(stream)


# --- cells

MISSING = frozenset(
    ["", "-", "--", "\N{EN DASH}", "n/a", "#n/a", "n/e", "na", "<na>", "nan", "nat", "null", "none"]
) | {"unknown"}


class AmbiguousError(InputError):
    """A value has two readings, and nothing read so far tells which is meant."""


@dataclass
class Origin:
    """The file behind a frame, and its habits, which all its columns and batches share."""

    name: str = "the table"
    separator: str = ","
    decimal: str | None = None
    day_first: bool | None = None

    def __deepcopy__(self, memo: object) -> "Origin":
        return self  # pandas copies `attrs` into every derived frame


def origin(table: pd.DataFrame) -> Origin:
    found = table.attrs.get("origin")
    return found if isinstance(found, Origin) else Origin()


def refusal(
    table: pd.DataFrame, column: str, row: int, fault: str, kind: type[InputError] = InputError
) -> InputError:
    """An error for the cell at position `row`. `fault` goes on from its value, with the remedy."""
    place = f"{'line' if table.index.name == 'line' else 'row'} {table.index[row]}"
    value = str(table[column].iloc[row])
    return kind(f"{origin(table).name}, {place}: {value[:60]!r} in column {column!r} {fault}")


def cells(table: pd.DataFrame, column: str) -> Any:
    """A column as one Arrow array, with null for a missing value."""
    try:
        values = pa.array(table[column], from_pandas=True)
    except pa.ArrowException:
        values = pa.array(table[column].astype("str"), from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_text(values: Any) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def as_floats(values: Any) -> Floats:
    floats = pc.cast(values, pa.float64(), safe=False)
    return np.array(floats.to_numpy(zero_copy_only=False), np.float64)


def matches(text: Any, pattern: str) -> NDArray[np.bool_]:
    found = pc.match_substring_regex(text, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False), np.bool_)


def blanked(text: Any, words: Iterable[str] = MISSING) -> Any:
    """`text` with null in place of `words`, in any of their usual cases."""
    spelt = [case(word) for word in words for case in (str.lower, str.upper, str.title)]
    return without(text, pc.is_in(text, pa.array([*spelt, "NaN", "NaT"], text.type)))


def without(text: Any, mask: Any) -> Any:
    return pc.if_else(mask, pa.scalar(None, text.type), text) if pc.any(mask).as_py() else text


def cast(text: Any, kind: Any) -> Any:
    """`text` as `kind`, or None. Arrow fails slowly, so a few cells are tried first."""
    try:
        pc.cast(text[:64], kind)
        return pc.cast(text, kind)
    except pa.ArrowInvalid:
        return None


# --- names

_BRACKETED = re.compile(r"(.+?)\s*[\[(]\s*([^\[\]()]*?)\s*[\])]")
_SUFFIXED = re.compile(r"(.+?)(?:[\s_]in)?[\s_/.-]+([^\W\d_]+)")
_CAMEL = re.compile(r"(.+[a-z])([A-Z][a-z]*)")
_UNIT_WORDS = {
    word: unit
    for unit, words in {
        "s": "s sec secs second seconds",
        "ms": "ms msec millis milliseconds",
        "us": "us microseconds",
        "ns": "ns nanoseconds",
        "min": "min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
        "W": "w watt watts",
        "kW": "kw kilowatts",
        "J": "j joule joules",
        "kJ": "kj",
        "Wh": "wh",
        "kWh": "kwh",
    }.items()
    for word in words.split()
}


def name_key(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def unit_size(spelling: str, unit: str) -> float:
    """How many `unit` make one `spelling`, such as 60 for "minutes" and "s"."""
    return units.parse(f"1 {_UNIT_WORDS.get(spelling.lower(), spelling)}", unit)


def split_unit(name: str) -> tuple[str, str | None]:
    """ "Power [kW]" and "power_kw" as the name and its unit, or None for no unit."""
    if found := _BRACKETED.match(name):
        return found[1], found[2]
    found = _SUFFIXED.fullmatch(name) or _CAMEL.fullmatch(name)
    if found and found[2].lower() in (*_UNIT_WORDS, "mw", "mj", "mwh", "gj", "uj", "pct"):
        return found[1], found[2]
    return name, None


def find_column(columns: Iterable[Any], *names: str) -> str | None:
    """The column that spells the first of `names` to be present. `columns` may be a table.

    Case, spaces, punctuation and a unit are ignored, so "power" finds "Power [kW]".
    """
    present = [str(column) for column in columns]
    known = {name_key(split_unit(column)[0]): column for column in reversed(present)}
    known |= {name_key(column): column for column in reversed(present)}
    found = (name if name in present else known.get(name_key(name)) for name in names)
    return next(filter(None, found), None)


def column_scale(table: pd.DataFrame, column: str, unit: str) -> float | None:
    """The size in `unit` of the unit in a column's name, or None if it names none."""
    spelling = split_unit(column)[1]
    if not spelling or not re.fullmatch(r"(?i)[a-zµ]?(wh?|j|s|hz)", spelling):
        spelling = _UNIT_WORDS.get((spelling or "").lower())
    try:
        return unit_size(spelling, unit) if spelling else None
    except InputError as error:
        raise InputError(
            f"{origin(table).name}: the unit of column {column!r} is unclear. {error}"
        ) from None


# --- numbers

_GROUPING = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"
_CLOCK = r"^(\d+-)?\d+:\d\d?:\d\d?(\.\d+)?$"
_ENDLESS = dict.fromkeys(["unlimited", "infinite", "infinity", "inf"], np.inf)


def proves_decimal(mark: str) -> str:
    """A pattern for the numbers that can be read only with `mark` as the decimal mark."""
    point, other = re.escape(mark), re.escape("," if mark == "." else ".")
    return (
        rf"^[+-]?(\d*{point}(\d\d?|\d{{4,}})|(0?|\d{{4,}}){point}\d+|\d*{point}\d+[eE][+-]?\d+"
        rf"|\d+({other}\d{{3}})+({point}\d*|{other}\d{{3}}))$"
    )


def numbers(
    table: pd.DataFrame, column: str, unit: str | None = None, *, scale: float | None = None
) -> Floats:
    """A column's numbers, with NaN where one is missing. A percentage becomes a fraction.

    With a `unit` such as "W", they are converted to it from the unit in a cell ("1.2 kW"), else by
    `scale`, else from the unit in the column's name.
    """
    if unit and scale is None:
        scale = column_scale(table, column, unit)
    values = _numbers(table, column, cells(table, column), unit, scale or 1.0)
    if (endless := np.isinf(values)).any():
        raise refusal(table, column, int(endless.argmax()), "is not finite. Correct or empty it.")
    return values


def durations(
    table: pd.DataFrame,
    column: str,
    *,
    scale: float | None = None,
    words: Mapping[str, float] | None = None,
) -> Floats:
    """A column's spans in seconds: plain numbers, "1-02:00:00", "90 min" or "2 days 00:00:09".

    Plain numbers are times `scale`, else in the unit of the column's name, else seconds.
    UNLIMITED is infinity, and `words` gives other words, in lower case, a value.
    """
    values = cells(table, column)
    scale = scale or column_scale(table, column, "s")
    if pa.types.is_duration(values.type):
        return as_floats(values.cast(pa.int64())) * unit_size(values.type.unit, "s")
    if not is_text(values):
        return _numbers(table, column, values, "s", scale or 1.0)
    text = blanked(values)
    if (whole := cast(text, pa.int64())) is not None:
        return as_floats(whole) * (scale or 1.0)
    encoded = text.dictionary_encode(null_encoding="encode")
    codes = encoded.indices.to_numpy()
    known = _spelt_spans(encoded.dictionary, _ENDLESS | dict(words or {}), scale)[codes]
    rest = without(text, pa.array(~np.isnan(known)))
    if (short := matches(rest, r"^\d+:\d\d$")).any():
        fault = "may be hours:minutes or minutes:seconds. Write it as HH:MM:SS."
        raise refusal(table, column, int(short.argmax()), fault)
    return np.where(np.isnan(known), _numbers(table, column, rest, "s", scale or 1.0), known)


def _spelt_spans(text: Any, words: Mapping[str, float], scale: float | None) -> Floats:
    """The seconds in each cell that is a word or has colons, and NaN for the others."""
    seconds = np.full(len(text), np.nan)
    if not matches(text, "[:a-zA-Z]").any():
        return seconds
    clock = matches(text, _CLOCK)
    if not clock.all():
        lower = pc.utf8_lower(pc.utf8_trim_whitespace(text.filter(~clock)))
        found = pc.index_in(lower, pa.array(list(words), text.type))
        seconds[~clock] = as_floats(pa.array(list(words.values()), pa.float64()).take(found))
        forms = [(r"^(\d+) days?,? \+?", r"\1-"), (r"^(\d+)-(\d+:\d\d)$", r"\1-\2:00")]
        forms += [(r"^(\d+)-(\d\d?)$", r"\1-\2:00:00"), (r"^(\d+:\d\d\.\d+)$", r"0:\1")]
        if scale == 3600:
            forms.append((r"^(\d+:\d\d)$", r"\1:00"))
        elif scale or clock.any():  # as Slurm writes spans under an hour
            forms.append((r"^(\d+:\d\d)$", r"0:\1"))
        for pattern, form in forms:
            lower = pc.replace_substring_regex(lower, pattern, form)
        text = pc.replace_with_mask(text, pa.array(~clock), lower)
        clock[~clock] = matches(lower, _CLOCK)
    fields = pc.split_pattern(pc.replace_substring(text.filter(clock), "-", ":"), ":")
    parts, ends = as_floats(fields.values), fields.offsets.to_numpy()
    days = np.where(np.diff(ends) == 4, parts[ends[:-1]], 0)
    ends = ends[1:]
    seconds[clock] = days * 86400 + parts[ends - 3] * 3600 + parts[ends - 2] * 60 + parts[ends - 1]
    return seconds


def _numbers(
    table: pd.DataFrame, column: str, values: Any, unit: str | None, scale: float
) -> Floats:
    if not is_text(values):
        if pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
            raise refusal(table, column, 0, "is not a number. Choose another column.")
        return as_floats(values) * scale
    text, habits = blanked(values), origin(table)
    pointed = habits.decimal == "." or (habits.decimal is None and habits.separator != ";")
    if (plain := cast(text, pa.float64() if pointed else pa.int64())) is not None:
        return as_floats(plain) * scale
    text = blanked(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, rf"{_GROUPING}(\d\d\d)", r"\1")
    parts = pc.extract_regex(text, r"^(?P<number>[+-]?[\d.,]+(?:[eE][+-]?\d+)?)\s*(?P<unit>\D*)$")
    digits, suffix = pc.struct_field(parts, "number"), pc.struct_field(parts, "unit")
    mark = _decimal_mark(table, column, digits, pointed)
    point, other = re.escape(mark), "," if mark == "." else "."
    whole = rf"(\d+|[1-9]\d?\d?(\{other}\d{{3}})+)"
    sound = matches(digits, rf"^[+-]?({whole}({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$")
    digits = pc.replace_substring(without(digits, pa.array(~sound)), other, "")
    found = as_floats(pc.replace_substring(digits, mark, "."))
    suffixes = suffix.fill_null("").dictionary_encode()
    sizes = [_suffix_size(spelling, unit, scale) for spelling in suffixes.dictionary.to_pylist()]
    found *= np.array(sizes)[suffixes.indices.to_numpy()]
    if (bad := np.isnan(found) & matches(text, "")).any():
        example = "a span of time. Write seconds or HH:MM:SS" if unit == "s" else None
        fault = f"is not {example or f'a number. Write it as in 1234{mark}5'}, or leave it empty."
        raise refusal(table, column, int(bad.argmax()), fault)
    return found


def _suffix_size(spelling: str, unit: str | None, scale: float) -> float:
    if not spelling:
        return scale
    try:
        return unit_size(spelling, unit) if unit else 0.01 if spelling == "%" else np.nan
    except InputError:
        return np.nan


def _decimal_mark(table: pd.DataFrame, column: str, digits: Any, pointed: bool) -> str:
    habits = origin(table)
    proofs = {mark: matches(digits, proves_decimal(mark)).sum() for mark in ".,"}
    if any(proofs.values()):
        mark = max(proofs, key=lambda mark: proofs[mark])
        habits.decimal = habits.decimal or mark
        return mark
    unclear = matches(digits, rf"^[+-]?\d+[{',' if pointed else '.,'}]\d{{3}}$")
    if habits.decimal is None and unclear.any():
        fault = "is ambiguous: the mark may set off decimals or thousands. Write it as in 1234.50."
        raise refusal(table, column, int(unclear.argmax()), fault, AmbiguousError)
    return habits.decimal or "."


# --- dates

Kind = Literal["number", "wall", "instant"]

_SHORT_DATE = r"^(?P<a>\d\d?)(?P<mark>[./-])(?P<b>\d\d?)[./-](?P<year>\d{4}|\d\d)\b,?(?P<rest>.*)$"
_ZONED = r"\d:\d\d(:\d\d)?(\.\d+)?\s*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)"
_ISO = "Write it as in 2024-02-01 13:30:00."
_UNIX_FROM = 3e8  # 1979. As elapsed time it would be over nine years


def moments(table: pd.DataFrame, column: str, *, scale: float | None = None) -> tuple[Floats, Kind]:
    """A column of times as seconds, with NaN where one is missing, and what they count.

    | "wall"    | Dates without a zone, since 1970-01-01 00:00 on the same clock           |
    | "instant" | Dates with a zone, in Unix seconds                                       |
    | "number"  | Plain numbers, scaled as by `durations`. `unix_seconds` tells the dates  |
    """
    values = cells(table, column)
    if is_text(values):
        text = blanked(values)
        values = cast(text, pa.timestamp("us"))
        if values is None:
            values = cast(text, pa.timestamp("us", "UTC"))
        if values is None and matches(text[: len(text) // 2 + 1], r"\d[-/.]\d+[-/.]\d+\b").any():
            values = _spelt_dates(table, column, text)
        if values is None:
            named = matches(text, r"\pL{3}.*\d{4}|\d{4}.*\pL{3}|\d[-/]\d+[-/]\d").any()
            values = _spelt_dates(table, column, text) if named else text
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if not pa.types.is_timestamp(values.type):
        return durations(table, column, scale=scale), "number"
    micros = values.cast(pa.timestamp("us", values.type.tz), safe=False).cast(pa.int64())
    in_utc = (split_unit(column)[1] or "").upper() == "UTC"
    return as_floats(micros) / 1e6, "instant" if values.type.tz or in_utc else "wall"


def _spelt_dates(table: pd.DataFrame, column: str, text: Any) -> Any:
    text = blanked(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")))
    text = pc.replace_substring_regex(text, r"(:\d\d) - .*", r"\1")  # an interval's start
    parts = pc.extract_regex(text, _SHORT_DATE)
    if parts.null_count < len(parts):
        a, mark, b, year, rest = (pc.struct_field(parts, [i]) for i in range(5))
        day, month = (a, b) if _day_first(table, column, a, mark, b) else (b, a)
        year = pc.replace_substring_regex(year, r"^([0-6]\d)$", r"20\1")
        year = pc.replace_substring_regex(year, r"^(\d\d)$", r"19\1")
        day = pc.binary_join_element_wise(day, rest, pa.scalar("", text.type))
        iso = pc.binary_join_element_wise(year, month, day, pa.scalar("-", text.type))
        text = pc.coalesce(iso, text)
    given, zoned = matches(text, ""), matches(text, _ZONED)
    if zoned.any() and (bare := given & ~zoned).any():
        fault = "has no zone, though others have. Give all of them one, or none."
        raise refusal(table, column, int(bare.argmax()), fault)
    spelt = text.to_pandas()
    dates = pd.to_datetime(spelt, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    wordy = dates.isna().to_numpy() & matches(text, r"\d{4}") & matches(text, r"\pL\pL")
    dates[wordy] = pd.to_datetime(spelt[wordy], format="mixed", errors="coerce", utc=True)
    if (bad := given & dates.isna().to_numpy()).any():
        raise refusal(table, column, int(bad.argmax()), f"is not a date. {_ISO}")
    return pa.array(dates if zoned.any() else dates.dt.tz_localize(None))


def _day_first(table: pd.DataFrame, column: str, a: Any, mark: Any, b: Any) -> bool:
    habits, first, second = origin(table), as_floats(a), as_floats(b)
    if habits.day_first is None:
        if (first > 12).any() or matches(mark, r"\.").any():
            habits.day_first = True
        elif (second > 12).any():
            habits.day_first = False
        elif (differ := np.abs(first - second) > 0).any():
            fault = f"is ambiguous: the day or the month may come first. {_ISO}"
            raise refusal(table, column, int(differ.argmax()), fault, AmbiguousError)
    return habits.day_first is not False


def unix_seconds(values: Floats) -> float | None:
    """How many of these numbers make a second, if they are Unix times, and None if elapsed."""
    least = np.min(values, where=values > 0, initial=np.inf)
    return next((per for per in (1e9, 1e6, 1e3, 1.0) if _UNIX_FROM * per <= least < np.inf), None)


def both_instants(wall: Floats, zone: str) -> tuple[Floats, Floats]:
    """The earlier and later Unix time at which clocks in `zone` show `wall`.

    They differ only in the hour that autumn repeats. Both are NaN in the hour that spring skips.
    """
    # Clocks change on a quarter hour, so each quarter in use is looked up once.
    codes, quarters = pd.factorize(np.floor(wall / 900))
    starts = pd.DatetimeIndex((quarters * 900).astype("datetime64[s]"))
    shifts = []
    for summer in (True, False):
        local = starts.tz_localize(time_zone(zone), np.full(len(starts), summer), "NaT")
        shifts.append(np.append((local.tz_convert(None) - starts).total_seconds(), np.nan))
    return wall + np.minimum(*shifts)[codes], wall + np.maximum(*shifts)[codes]


def second_lap(wall: Floats) -> int | None:
    """Where ordered times within a repeated hour begin its second pass, if they show that."""
    steps = np.diff(wall)
    for back in np.flatnonzero(steps < 0), np.flatnonzero(steps < -1800):
        if len(back) == 1:
            return int(back[0]) + 1
    return None


def times(table: pd.DataFrame, column: str, zone: str | None = None) -> pd.DatetimeIndex:
    """A column's dates or Unix times, with NaT where one is missing.

    They are in UTC, unless they have no zone and `zone` is None: then they stay as written.
    The order of the rows settles the hour that autumn repeats.
    """
    seconds, kind = moments(table, column)
    if kind == "number" and (given := ~np.isnan(seconds)).any():
        if not (per := unix_seconds(seconds)):
            raise refusal(table, column, int(given.argmax()), f"is not a date. {_ISO}")
        seconds = seconds / per
    elif kind == "wall" and zone:
        seconds = _in_order(table, column, seconds, zone)
    dates = pd.DatetimeIndex(np.round(seconds * 1e6).astype("datetime64[us]"))
    return dates if kind == "wall" and not zone else dates.tz_localize("UTC")


def _in_order(table: pd.DataFrame, column: str, wall: Floats, zone: str) -> Floats:
    early, late = both_instants(wall, zone)
    if (skipped := np.isnan(early) & ~np.isnan(wall)).any():
        fault = f"does not exist in {zone}, whose clocks skip it. Check the time zone."
        raise refusal(table, column, int(skipped.argmax()), fault)
    repeated = np.flatnonzero(early < late)
    falling = np.sum(np.diff(wall) < 0) > np.sum(np.diff(wall) > 0)
    for run in np.split(repeated, np.flatnonzero(np.diff(repeated) > 1) + 1):
        rows = run[::-1] if falling else run
        hourly = len(rows) == 2 and wall[rows[0]] == wall[rows[1]]
        if turn := 1 if hourly else second_lap(wall[rows]):
            early[rows[turn:]] = late[rows[turn:]]
        elif len(rows):
            fault = f"occurs twice in {zone}, and the order does not tell which is meant."
            raise refusal(table, column, run[0], f"{fault} Add its offset, as in +02:00.")
    return early


# --- layout

_SAMPLE_LINES = 200
_SEPARATORS = "\t|;,"  # the less likely inside a cell, the earlier
_VALUE = re.compile(r"[+-]?[.,]?\d")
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
    declared = re.match(r'"?sep=(.)', lines[0])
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
        _UNIT.fullmatch(cell) or cell in MISSING or split_unit(f"x {cell}")[1] for cell in row
    )


def _header_row(rows: list[list[str]]) -> int | None:
    """The row with the most names. Titles have fewer, and so has data, which holds numbers."""
    names = [
        {cell for cell in row if not _VALUE.match(cell) and cell.lower() not in MISSING}
        for row in rows
    ]
    best = [at for at, found in enumerate(names) if len(found) == max(map(len, names))]
    if not names[best[0]]:
        return None
    # In a narrow table a title may have as many. It is further from the first row of values.
    valued = [at for at, row in enumerate(rows) if any(map(_VALUE.match, row))]
    shapes = [tuple(bool(_VALUE.match(cell)) for cell in rows[at]) for at in valued]
    data = valued[shapes.index(Counter(shapes).most_common(1)[0][0])] if valued else 0
    return max((at for at in best if at < data and not _holds_units(rows[at])), default=best[0])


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


# --- table

Row = tuple[int, list[str]]  # a line's number and its cells
Mender = Callable[[list[tuple[int, str]]], list[Row]]

BATCH_ROWS = 1 << 18
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt):?")


class Table:
    """A table that is read in batches, and only in the columns asked for."""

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
    if layout.quoted:
        return after.find("\n", after.find('"')) + 1 if block.count('"') % 2 else 0
    whole = len(layout.columns) - 1
    lines = first_lines(after)
    at = next((i for i, ln in enumerate(lines) if ln.count(layout.origin.separator) >= whole), 0)
    return sum(map(len, lines[:at]))


def parse_block(
    data: bytes, layout: Layout, columns: list[str], line: int, numeric: Sequence[str] = ()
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
            column_types={c: pa.float64() if c in numeric else pa.large_string() for c in columns},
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
        words = [cell for cell in row if cell and not _VALUE.match(cell)]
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
