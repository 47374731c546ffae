"""Time series: values that hold from one time to the next, and users' files of them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from perwatt import tables
from perwatt.clock import Clock, Floats
from perwatt.errors import InputError

_TIME_NAMES = (
    *("timestamp", "datetime", "time", "date", "start", "start time", "from", "unix", "epoch"),
    *("elapsed", "t"),
)
_SERIAL_DAYS = (32_874, 54_789)  # 1990 to 2050, as spreadsheets count
_RISING = 0.9  # the least share of a counter's changes that are upward
_POWER_NAMES = ("cap", "power cap", "limit", "power limit", "power", "power draw")


@dataclass(frozen=True, eq=False, init=False)
class Steps:
    """Each value holds from its time until the next, the last for ever and the first before it.

    NaN is unknown and infinity is no limit. Either spreads only to the spans that touch it.
    """

    times_s: Floats
    values: Floats

    def __init__(self, times_s: ArrayLike, values: ArrayLike) -> None:
        object.__setattr__(self, "times_s", np.asarray(times_s, np.float64))
        object.__setattr__(self, "values", np.asarray(values, np.float64))
        if self.times_s.ndim != 1 or not 0 < self.times_s.size == self.values.size:
            raise InputError("A series needs one value for each time, and at least one.")
        if not (np.isfinite(self.times_s).all() and (np.diff(self.times_s) > 0).all()):
            raise InputError("The times of a series must be finite and rise.")

    @classmethod
    def of_spans(cls, start_s: Floats, end_s: Floats, heights: Floats) -> "Steps":
        """The sum of `heights`, each present from its start to its end. Elsewhere it is zero."""
        times_s, place = np.unique(np.concatenate([start_s, end_s]), return_inverse=True)
        changes = np.bincount(place, np.concatenate([heights, -heights]), len(times_s))
        open_spans = np.bincount(place, np.repeat([1, -1], len(heights)), len(times_s)).cumsum()
        levels = np.where(open_spans > 0, changes.cumsum(), 0)  # without rounding's remainder
        before_s = times_s[0] - 1 if len(times_s) else 0
        return cls(np.append(before_s, times_s), np.append(0, levels))

    def at(self, times_s: ArrayLike) -> Floats:
        return self.values[self._step(times_s)]

    def integral(self, start_s: ArrayLike, end_s: ArrayLike) -> Floats:
        """Value times seconds, over each span."""
        finite = np.isfinite(self.values)
        total = self._area(np.where(finite, self.values, 0), start_s, end_s)
        for odd in np.unique(self.values[~finite]):
            where = np.isnan(self.values) if np.isnan(odd) else self.values == odd
            total = total + np.where(self._touches(where, start_s, end_s), odd, 0)
        return total

    def mean(self, start_s: ArrayLike, end_s: ArrayLike) -> Floats:
        """The mean over each span, or the value at a span of no length."""
        span_s = np.subtract(end_s, start_s)
        means = self.integral(start_s, end_s) / np.where(span_s == 0, 1, span_s)
        return np.where(span_s == 0, self.at(start_s), means)

    def resample(self, edges_s: ArrayLike) -> "Steps":
        """The means between successive edges, which keep the integral."""
        edges = np.asarray(edges_s, np.float64)
        return Steps(edges[:-1], self.mean(edges[:-1], edges[1:]))

    def _step(self, times_s: ArrayLike) -> NDArray[np.intp]:
        return np.searchsorted(self.times_s[1:], np.asarray(times_s), side="right")

    def _area(self, values: Floats, start_s: ArrayLike, end_s: ArrayLike) -> Floats:
        whole = np.append(0, np.cumsum(values[:-1] * np.diff(self.times_s)))
        first, last = self._step(start_s), self._step(end_s)
        head = values[first] * (np.asarray(start_s) - self.times_s[first])
        tail = values[last] * (np.asarray(end_s) - self.times_s[last])
        return np.asarray(whole[last] - whole[first] + (tail - head))

    def _touches(
        self, where: NDArray[np.bool_], start_s: ArrayLike, end_s: ArrayLike
    ) -> NDArray[np.bool_]:
        before = np.append(0, np.cumsum(where))
        last = np.searchsorted(self.times_s[1:], np.asarray(end_s), side="left")
        return np.asarray(
            (before[last + 1] > before[self._step(start_s)]) & np.less(start_s, end_s)
        )


def read_power_series(
    path: tables.FilePath, clock: Clock, *, column: str | None = None, missing: float | None = None
) -> Steps:
    """Watts on the log's clock, from a table with a time column and a power column.

    An empty power cell is refused, unless `missing` gives it a value: infinity lifts a cap.
    """
    table = tables.read_table(path)
    times_s = read_times(table, clock)
    name = tables.find_column(table, column) if column else value_column(table, *_POWER_NAMES)
    if name is None:
        wanted = repr(column) if column else "power, such as power_kw or cap_kw"
        raise missing_column(table, wanted)
    watts = read_quantity(table, name, "W")
    if (empty := np.isnan(watts)).any():
        if missing is None:
            raise tables.refusal(table, name, int(empty.argmax()), "is no power. Fill it in.")
        watts = np.where(empty, missing, watts)
    if (negative := watts < 0).any():
        raise tables.refusal(table, name, int(negative.argmax()), "is negative. Correct it.")
    return in_order(table, name, times_s, watts)


def is_opendc(table: pd.DataFrame) -> bool:
    """OpenDC's power traces name no units: they hold watts, joules and milliseconds."""
    return {"timestamp", "power_draw", "energy_usage"} <= set(table.columns)


def missing_column(table: pd.DataFrame, wanted: str) -> InputError:
    present = ", ".join(map(str, table.columns[:20]))
    return InputError(
        f"{tables.origin(table).name} has no column for {wanted}. Rename one of: {present}."
    )


def value_column(table: pd.DataFrame, *names: str) -> str | None:
    """The first of `names`, else the only column beside the time, else the only one in watts."""
    others = [name for name in table.columns if name not in time_columns(table)]
    in_watts = [name for name in others if unit_of(table, name).endswith(("w", "watt", "watts"))]
    only = next((found[0] for found in (others, in_watts) if len(found) == 1), None)
    return tables.find_column(others, *names) or only


def unit_of(table: pd.DataFrame, column: str) -> str:
    """The unit in a column's name, else in its first cell that has one, in lower case."""
    if named := tables.split_unit(titled(column.removesuffix(" [-]")))[1]:
        return named.lower()
    found = table[column].head(100).astype("str").str.extract(r"\d\s*([a-zA-Z]+)$")[0].dropna()
    return str(found.iloc[0]).lower() if len(found) else ""


def holds_energy(column: str, unit: str) -> bool:
    """Whether a meter's column is energy and not power, by its unit or else its name."""
    return bool(re.search(r"(?i)(wh|j|joules?)$", unit) if unit else "energy" in column.lower())


def is_counter(energies: Floats) -> bool:
    """Whether readings in order of time add up, or each is the energy of its own interval."""
    changes = np.diff(energies)
    return bool(np.sum(changes > 0) > _RISING * np.count_nonzero(changes))


def read_quantity(table: pd.DataFrame, column: str, unit: str) -> Floats:
    """A column in `unit`, which its name or every one of its cells must state."""
    scale = 1.0 if is_opendc(table) else tables.column_scale(table, titled(column), unit)
    values = tables.numbers(table, column, unit, scale=scale)
    if scale is None:
        bare = (np.abs(values) > 0) & table[column].astype("str").str.contains(r"[\d.]$").to_numpy()
        if bare.any():
            example = f"{column} [{'kW' if unit == 'W' else 'kWh'}]"
            fault = f"has no unit. Name the column as in {example!r}."
            raise tables.refusal(table, column, int(bare.argmax()), fault)
    return values


def read_times(table: pd.DataFrame, clock: Clock, *, elapsed_from_s: float = 0.0) -> Floats:
    """Each row's time on `clock`, from dates, Unix times, or time since `elapsed_from_s`."""
    name = tables.origin(table).name
    if table.empty:
        raise InputError(f"{name} has no rows. Add a time and a value below the header.")
    columns = time_columns(table)
    seconds, kind = read_moments(table, columns)
    if kind == "number":
        return seconds + elapsed_from_s
    if kind == "wall" and clock.zone:
        seconds = tables.localized(table, columns[0], seconds, clock.zone)
    dates = pd.DatetimeIndex(np.round(seconds * 1e6).astype("datetime64[us]"))
    zoned = kind == "instant" or clock.zone
    return clock.seconds(dates.tz_localize("UTC") if zoned else dates, f"The time in {name}")


def read_moments(table: pd.DataFrame, columns: list[str]) -> tuple[Floats, tables.Kind]:
    """As `tables.moments`, for `time_columns`. Unix times are instants, and none may be missing."""
    column, *time_of_day = columns
    if time_of_day:
        joined = table[column].astype("str") + " " + table[time_of_day[0]].astype("str")
        table = table.assign(**{column: joined})
    scale = 1e-3 if is_opendc(table) else tables.column_scale(table, titled(column), "s")
    seconds, kind = tables.moments(table, column, scale=scale)
    if (unknown := ~np.isfinite(seconds)).any():
        fault = "is no time. Fill it in, or remove the row."
        raise tables.refusal(table, column, int(unknown.argmax()), fault)
    if kind == "number" and len(seconds):
        if per := tables.unix_seconds(seconds):
            return seconds / per, "instant"
        bare = scale is None and ":" not in str(table[column].iloc[0])
        if bare and _SERIAL_DAYS[0] < seconds.min() <= seconds.max() < _SERIAL_DAYS[1]:
            fault = (
                "may be a spreadsheet's number for a date. Format the column as dates, or name it "
                "time_s if it holds seconds."
            )
            raise tables.refusal(table, column, 0, fault)
    return seconds, kind


def in_order(table: pd.DataFrame, column: str, times_s: Floats, values: Floats) -> Steps:
    """A column's rows by time. A row may be repeated, but a time may not have two values."""
    unique_s, first, place = np.unique(times_s, return_index=True, return_inverse=True)
    if (clash := ~np.isclose(values, values[first][place], 0, 0, equal_nan=True)).any():
        fault = (
            "is a second value for its time. Keep one row for each time, adding up separate "
            "meters. If the clocks went back, give --timezone."
        )
        raise tables.refusal(table, column, int(clash.argmax()), fault)
    return Steps(unique_s, values[first])


def titled(column: str) -> str:
    """A name that is only a unit, such as "kW" or "hours", as a name with that unit."""
    titled = f"value {column}"
    return titled if tables.split_unit(titled)[1] == column else column


def time_columns(table: pd.DataFrame) -> list[str]:
    """The time, or the date and the time of day. Where no name tells, the first column."""
    date, time = tables.find_column(table, "date"), tables.find_column(table, "time")
    if date and time and table[time].head(1).astype("str").str.match(r"\d\d?:\d\d").all():
        return [date, time]
    if named := tables.find_column(table, *_TIME_NAMES):
        return [named]
    first = str(table.columns[0])
    if len(table.columns) < 2 or unit_of(table, first).endswith(("w", "wh", "j")):
        raise missing_column(table, "the time, such as time or timestamp")
    if not unit_of(table, first) and tables.moments(table.head(100), first)[1] == "number":
        raise missing_column(table, "the time, such as time_s or timestamp")
    return [first]
