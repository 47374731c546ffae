"""A site's meter log as mean watts over spans of time, without its gaps and dropouts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt import series, tables
from perwatt.clock import Clock, Floats
from perwatt.errors import InputError


def _names(*stems: str) -> list[str]:
    forms = ("{} power", "{}", "{} load", "{} energy", "power {}", "energy {}")
    return [form.format(stem) for stem in stems for form in forms]


_IT = _names("it", "total it", "it total", "compute", "cluster", "nodes")
_FACILITY = _names("facility", "total facility", "facility total", "site", "building")
_TOTAL = _names("total")
_PLAIN = ("power", "power draw", "active power", "watts", "energy", "consumption", "reading")


@dataclass(frozen=True, kw_only=True)
class Readings:
    column: str
    start_s: Floats
    end_s: Floats
    power_w: Floats
    left_out: int  # empty, zero or stuck, or a counter's reset
    movable: bool  # nothing says that a reading is of the time before it, and not around or after

    def where(self, kept: NDArray[np.bool_]) -> "Readings":
        return replace(
            self, start_s=self.start_s[kept], end_s=self.end_s[kept], power_w=self.power_w[kept]
        )

    def between(self, from_s: float, to_s: float) -> "Readings":
        return self.where((self.start_s >= from_s) & (self.end_s <= to_s))

    def moved(self, share: float) -> "Readings":
        """Later by this share of a reading's span."""
        shift_s = share * (self.end_s - self.start_s) if self.movable else 0
        return replace(self, start_s=self.start_s + shift_s, end_s=self.end_s + shift_s)


def read_meter(
    path: tables.FilePath, clock: Clock, first_submit_s: float
) -> tuple[Readings | None, Readings | None]:
    """IT power and facility power, of which at least one is there."""
    table = tables.read_table(path)
    opendc = series.is_opendc(table)
    times_s = series.read_times(table, clock, elapsed_from_s=first_submit_s if opendc else 0)
    it, facility, total = (tables.find_column(table, *names) for names in (_IT, _FACILITY, _TOTAL))
    if it is None:
        it = series.value_column(table.drop(columns=[c for c in (facility, total) if c]), *_PLAIN)
    if it is None:
        it, total = total, None  # alone, a total is that of the racks
    facility = facility or total
    if it is None and facility is None:
        raise series.missing_column(table, "power, such as it_kw, facility_kw or energy_kwh")
    return (
        _readings(table, it, times_s) if it else None,
        _readings(table, facility, times_s) if facility else None,
    )


def _readings(table: pd.DataFrame, column: str, times_s: Floats) -> Readings:
    energy = series.holds_energy(column, series.unit_of(table, column))
    values = series.read_quantity(table, column, "J" if energy else "W")
    rows = series.in_order(table, column, times_s, values)
    sound = rows.values > 0
    if sound.sum() < 2:
        raise InputError(
            f"{tables.origin(table).name}: column {column!r} has under two readings above zero. "
            "Give a longer meter log."
        )
    end_s, values = rows.times_s[sound], rows.values[sound]
    if energy and series.is_counter(values):
        # A counter that sticks catches up, and one that drops out goes on, so those spans merge.
        moved = np.append(True, np.diff(values) != 0)
        end_s, values = end_s[moved], values[moved]
        start_s, end_s, power_w = end_s[:-1], end_s[1:], np.diff(values) / np.diff(end_s)
        kept = (power_w > 0) & np.append(True, power_w[:-1] > 0)
        start_s, end_s, power_w = start_s[kept], end_s[kept], power_w[kept]
        left_out, movable = len(sound) - 1 - len(power_w), False
    else:
        step_s = float(np.median(np.diff(rows.times_s)))
        start_s, power_w = end_s - step_s, values / step_s if energy else values
        left_out, movable = len(sound) - len(power_w), not series.is_opendc(table)
    return Readings(
        column=column,
        start_s=start_s,
        end_s=end_s,
        power_w=power_w,
        left_out=left_out,
        movable=movable,
    )
