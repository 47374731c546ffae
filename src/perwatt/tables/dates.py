"""Dates, Unix times, and the hours in which clocks change."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perwatt.clock import Floats, time_zone
from perwatt.tables.arrow import (
    AmbiguousError,
    as_floats,
    blanked,
    cast,
    cells,
    is_text,
    matches,
    origin,
    refusal,
)
from perwatt.tables.names import split_unit
from perwatt.tables.values import durations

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
        values = _iso_dates(text)
        if values is None and _plain_numbers(text):
            values = text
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


def _iso_dates(text: Any) -> Any:
    """The usual forms, which Arrow reads many times faster than `_spelt_dates`; else None."""
    if matches(text[:1], r"^\d{4}/\d\d/").any():
        text = pc.replace_substring(text, "/", "-")
    kinds = (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))
    return next((dates for kind in kinds if (dates := cast(text, kind)) is not None), None)


def _plain_numbers(text: Any) -> bool:
    return cast(text, pa.float64()) is not None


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
    early, late = np.minimum(*shifts)[codes], np.maximum(*shifts)[codes]
    return np.add(early, wall, out=early), np.add(late, wall, out=late)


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
        seconds = localized(table, column, seconds, zone)
    dates = pd.DatetimeIndex(np.round(seconds * 1e6).astype("datetime64[us]"))
    return dates if kind == "wall" and not zone else dates.tz_localize("UTC")


def localized(table: pd.DataFrame, column: str, wall: Floats, zone: str) -> Floats:
    """A column's `wall` times as Unix times. Their order settles the hour that autumn repeats."""
    early, late = both_instants(wall, zone)
    if (skipped := np.isnan(early) & ~np.isnan(wall)).any():
        fault = f"does not exist in {zone}, whose clocks skip it. Check the time zone."
        raise refusal(table, column, int(skipped.argmax()), fault)
    repeated = np.flatnonzero(early < late)
    if not len(repeated):
        return early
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
