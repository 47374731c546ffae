"""Which columns of a table hold meters' readings, in what unit, and which name the meters."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from perwatt import series, tables
from perwatt.errors import InputError
from perwatt.meter.logs.channel import Instrument
from perwatt.meter.logs.options import LogOptions

_METERS = frozenset(
    "meter sensor channel ch device host hostname node server rack pdu outlet port socket num "
    "number index id uuid serial gpu name rail circuit feed instance entity".split()
)
_NOT_DRAWN = frozenset(
    "limit cap capacity budget rated tdp max maximum min minimum peak std stdev factor apparent "
    "reactive state status mode".split()
)
_OTHER = frozenset("temp temperature voltage volts current amps frequency humidity pf".split())
_VALUES = ("value", "reading", "val")


@dataclass(frozen=True)
class Unit:
    is_energy: bool
    size: float  # in watts or joules


@dataclass(frozen=True, kw_only=True)
class Columns:
    time: list[str]
    values: dict[str, Unit | None]  # None where the column `unit` gives each meter's
    keys: list[str]  # together they name a row's meter
    labels: list[str]  # text that may name meters too, or may only describe rows
    unit: str | None = None
    instrument: Instrument
    clean: Callable[[pd.DataFrame], pd.DataFrame] = lambda batch: batch


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z][a-z])", r"\1 \2", name).lower())


def as_unit(spelling: str | None) -> Unit | None:
    """The unit of power or energy that this spells, if any."""
    if not spelling:
        return None
    is_energy = series.holds_energy("", spelling)
    try:
        return Unit(is_energy, tables.unit_size(spelling, "J" if is_energy else "W"))
    except InputError:
        return None


def named(head: pd.DataFrame, names: list[str] | tuple[str, ...]) -> list[str]:
    """The columns that the user asked for."""
    found = {name: tables.find_column(head, name) for name in names}
    if absent := [name for name, column in found.items() if column is None]:
        present = ", ".join(head.columns[:20])
        raise InputError(
            f"{tables.origin(head).name} has no column {absent[0]!r}. It has: {present}."
        )
    return [column for column in found.values() if column]


def find_columns(head: pd.DataFrame, options: LogOptions) -> Columns:
    """`head` is the first rows."""
    time, by = series.time_columns(head), named(head, list(options.by))
    rest = [column for column in head.columns if column not in time + by]
    unit = tables.find_column(rest, "unit", "units")
    chosen = named(head, list(options.column)) or _readings(head, rest, unit)
    values = {column: _unit(head, column, options, by_row=bool(unit)) for column in chosen}
    rest = [column for column in rest if column not in values and column != unit]
    keys = by or [column for column in rest if _names_meters(head, column)]
    labels = [column for column in rest if column not in keys and _is_label(head, column)]
    return Columns(
        time=time,
        values=values,
        keys=keys,
        labels=[] if by else labels,
        instrument=Instrument(),
        unit=unit if None in values.values() else None,
    )


def _readings(head: pd.DataFrame, columns: list[str], unit: str | None) -> list[str]:
    drawn = [c for c in columns if c != unit and not _NOT_DRAWN & set(words(c))]
    numeric = [c for c in drawn if not _is_label(head, c)]
    stated = [c for c in drawn if re.fullmatch(r".?(wh?|j)|.*(watt|joule)s?", _spelt(head, c))]
    bare = [c for c in numeric if not _spelt(head, c) and not _OTHER & set(words(c))]
    called = [c for c in bare if {"power", "energy"} & set(words(c))]
    value = tables.find_column(bare, *_VALUES)
    others = [c for c in bare if not c.startswith("#") and not _names_meters(head, c)]
    if found := stated or called or ([value] if value else others):
        return found
    raise series.missing_column(head, "power or energy, such as power_w or energy_kwh")


def _spelt(head: pd.DataFrame, column: str) -> str:
    return series.unit_of(head, _as_written(head, column))


def _as_written(head: pd.DataFrame, column: str) -> str:
    """A column that repeats another's name is read as "name#3", and has that other's unit."""
    first = re.sub(r"#\d+$", "", column)
    return first if first in head.columns else column


def _unit(head: pd.DataFrame, column: str, options: LogOptions, *, by_row: bool) -> Unit | None:
    """From the column's name, its cells, a column of units, --unit or the file's name."""
    file = tables.origin(head).name
    if series.is_opendc(head):
        return Unit(series.holds_energy(column, ""), 1.0)
    if spelt := _spelt(head, column):
        is_energy = series.holds_energy(column, spelt)
        if spelt in ("uj", "uw"):  # as Linux names its counters
            return Unit(is_energy, 1e-6)
        title = series.titled(_as_written(head, column))
        size = tables.column_scale(head, title, "J" if is_energy else "W")
        return Unit(is_energy, size or 1.0)
    if by_row:
        return None
    if options.unit and not as_unit(options.unit):
        raise InputError(f"--unit is {options.unit!r}. Write one such as W, kW, J, Wh or kWh.")
    in_name = re.search(r"[_-]([kM]?Wh?|[kM]?J)\.", Path(file).name)
    if unit := as_unit(options.unit or (in_name[1] if in_name else None)):
        return unit
    example = "Wh" if series.holds_energy(column, "") else "W"
    raise InputError(
        f"{file}: column {column!r} has no unit. Give it as in '--unit {example}', or name the "
        f"column as in '{column} [{example}]'."
    )


def _is_label(head: pd.DataFrame, column: str) -> bool:
    cells = tables.cells(head, column)
    if not tables.is_text(cells):
        return False
    text = tables.blanked(cells).drop_null()
    return bool(
        len(text) and tables.matches(text, r"^[+-]?[\d.,]+([eE][+-]?\d+)?\D*$").mean() < 0.5
    )


def _names_meters(head: pd.DataFrame, column: str) -> bool:
    """A column such as "rack" does, unless it holds a node's watts or only numbers the rows."""
    if not words(column) or not set(words(column)) <= _METERS:
        return False
    if _is_label(head, column):
        return True
    cells = head[column].astype("str")
    counts_rows = cells.is_unique and words(column) in (["index"], ["id"], ["num"], ["number"])
    return not counts_rows and not cells.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").any()
