"""When a limit applies, as users write it: "09:00-21:00", "Mon-Fri 09:00-21:00", "DATE/3h"."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.units import parse

DAY_S = 86400.0
_FURTHEST_S = 200 * 365 * DAY_S
_UNIX_FROM = 3e8
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = "|".join(_DAYS)
_DAILY = re.compile(
    rf"(?:(?P<first>{_DAY})(?:-(?P<last>{_DAY}))?)?\s*"
    r"(?:(?P<opens>\d\d?:[0-5]\d)\s*(?:-|–|to)\s*(?P<closes>\d\d?:[0-5]\d))?"
)


@dataclass(frozen=True)
class Intervals:
    """Half-open intervals, which may overlap."""

    opens: Floats
    closes: Floats

    def edges(self) -> Floats:
        return np.concatenate([self.opens, self.closes])

    def hold_at(self, times: Floats) -> NDArray[np.bool_]:
        opened = np.searchsorted(np.sort(self.opens), times, "right")
        return np.asarray(opened > np.searchsorted(np.sort(self.closes), times, "right"))


@dataclass(frozen=True)
class Once:
    start_s: float
    end_s: float

    def within(self, start_s: float, end_s: float) -> Intervals:
        return Intervals(np.array([self.start_s]), np.array([self.end_s]))


ALWAYS = Once(-np.inf, np.inf)


@dataclass(frozen=True)
class Daily:
    """By the site's clocks. Hours that pass midnight belong to the day on which they open."""

    text: str
    clock: Clock
    opens: pd.Timedelta
    closes: pd.Timedelta
    weekdays: tuple[int, ...]

    def within(self, start_s: float, end_s: float) -> Intervals:
        what = f"The daily schedule {self.text}"
        first, last = self.clock.wall(np.array([start_s - 2 * DAY_S, end_s + DAY_S]), what)
        days = pd.date_range(first.floor("D"), last.floor("D"), unit="s")
        days = days[days.day_of_week.isin(self.weekdays)]
        return Intervals(*(self.clock.seconds(days + at, what) for at in (self.opens, self.closes)))


When = Once | Daily


def date_of(text: str) -> pd.Timestamp | None:
    try:
        return pd.Timestamp(datetime.fromisoformat(text.strip()))
    except ValueError:
        return None


def moment(text: str, clock: Clock, what: str) -> float:
    """A date, Unix seconds, or a time since the log's second 0, as seconds on `clock`."""
    text = text.strip()
    number = float(text) if re.fullmatch(r"\d+(\.\d*)?", text) else None
    date = date_of(text) if number is None or (len(text) == 8 and clock.origin) else None
    if date is None and number is not None and number >= _UNIX_FROM and clock.origin is not None:
        date = pd.Timestamp(min(number, _FURTHEST_S), unit="s", tz="UTC")
    if date is not None:
        seconds = float(clock.seconds(pd.DatetimeIndex([date]), f"{what} {text}")[0])
    elif number is not None:
        seconds = number
    elif _is_duration(text):
        seconds = parse(text, "s")
    else:
        raise InputError(
            f"{what}: {text!r} is not a time. Write a date as in 2024-08-30 or 2024-08-30T09:00, "
            "or a time into the log as in 36h."
        )
    if abs(seconds) > _FURTHEST_S:
        raise InputError(f"{what}: {text} is centuries away from the log. Check the year.")
    return seconds


def _is_duration(text: str) -> bool:
    return bool(re.fullmatch(r"\d+\.?\d*\s*(s|min|h|d)", text))


def once(text: str, clock: Clock, what: str) -> Once:
    """START/END or START/LENGTH."""
    start, slash, end = (part.strip() for part in text.partition("/"))
    if not slash:
        raise InputError(f"{what}: {text!r} has no end. Write it as in 2011-07-04T13:00/3h.")
    start_s = moment(start, clock, what)
    end_s = start_s + parse(end, "s") if _is_duration(end) else moment(end, clock, what)
    if not start_s < end_s <= start_s + _FURTHEST_S:
        raise InputError(f"{what}: {text!r} must end after it starts, and within 200 years.")
    return Once(start_s, end_s)


def when(text: str, clock: Clock, what: str) -> When:
    if "/" in text:
        return once(text, clock, what)
    found = _DAILY.fullmatch(text.strip().lower())
    hours = [found["opens"] or "0:00", found["closes"] or "24:00"] if found else []
    times = [pd.Timedelta(f"{each}:00") for each in hours]
    day = pd.Timedelta(days=1)
    if not (found and found[0]) or max(times) > day or times[0] == times[1]:
        raise InputError(
            f"{what}: {text!r} is not a schedule. Write it as in 09:00-21:00, "
            "'Mon-Fri 09:00-21:00' or 2011-07-04T13:00/3h."
        )
    first = _DAYS.index(found["first"] or "mon")
    last = _DAYS.index(found["last"] or found["first"] or "sun")
    weekdays = tuple((first + k) % 7 for k in range((last - first) % 7 + 1))
    opens, closes = times
    return Daily(text.strip(), clock, opens, closes if closes > opens else closes + day, weekdays)


def split_rule(text: str) -> tuple[str, str | None]:
    """ "787kW@09:00-21:00" or "09:00-21:00=787kW" as the amount and its times."""
    if "=" in text:
        times, _, amount = text.partition("=")
        return amount, times
    amount, at, times = text.partition("@")
    return amount, times if at else None
