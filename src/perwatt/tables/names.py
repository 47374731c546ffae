"""Column names as people spell them, and the units in them."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from perwatt import units
from perwatt.errors import InputError
from perwatt.tables.arrow import origin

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
    known: dict[str, str] = {}
    stems = present
    for _ in range(3):  # "power_w [W]", "power_w", "power"
        for stem, column in zip(stems, present, strict=True):
            known.setdefault(name_key(stem), column)
        stems = [split_unit(stem)[0] for stem in stems]
    found = (name if name in present else known.get(name_key(name)) for name in names)
    return next(filter(None, found), None)


def column_scale(table: pd.DataFrame, column: str, unit: str) -> float | None:
    """The size in `unit` of the unit in a column's name, or None if it names none."""
    stem, spelling = split_unit(column)
    if not spelling or not re.fullmatch(r"(?i)[a-zµ]?(wh?|j|s|hz)", spelling):
        spelling = _UNIT_WORDS.get((spelling or "").lower()) or split_unit(stem)[1]
    try:
        return unit_size(spelling, unit) if spelling else None
    except InputError as error:
        raise InputError(
            f"{origin(table).name}: the unit of column {column!r} is unclear. {error}"
        ) from None
