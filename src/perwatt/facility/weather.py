"""Outdoor temperature from an EPW file, laid by the calendar over the dates of any log."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.series import Steps
from perwatt.tables import FilePath, open_source

_HOUR_S = 3600
_HOURS = 366 * 24
_LEAP_DAY = 59 * 24  # the hour of a leap year at which 29 February begins
_LONGEST_GAP_H = 72
_VALID_C = 70  # either side of zero. The format's code for a missing value is 99.9
_HEADER_LINES = 8
_REMEDY = "Give an EnergyPlus weather file as it was downloaded."


@dataclass(frozen=True, kw_only=True, eq=False)
class Weather:
    name: str
    place: str
    utc_offset_s: float  # of the place's standard time
    dry_bulb_c: Floats  # for each hour of a leap year in that time, with NaN where unknown
    notes: tuple[str, ...] = ()

    def outdoor(self, clock: Clock, start_s: float, end_s: float) -> Steps:
        """Hourly °C from the hour that holds `start_s` to the one that holds `end_s`.

        Times without a zone are taken as the place's standard time.
        """
        first = clock.instants(np.array([start_s]), "The weather")[0]
        if first.tz is not None:
            first = first.tz_convert(None) + pd.Timedelta(seconds=self.utc_offset_s)
        first_s = start_s - (first - first.floor("h")).total_seconds()
        count = np.arange(int((end_s - first_s) // _HOUR_S) + 1)
        hours = pd.DatetimeIndex(first.floor("h").to_datetime64().astype("datetime64[h]") + count)
        degrees = self.dry_bulb_c[_hour_of_leap_year(hours)]
        if (unknown := np.isnan(degrees)).any():
            raise InputError(
                f"{self.name} has no temperature for {hours[int(unknown.argmax())]:%d %B}. "
                "Give a file that covers the whole year."
            )
        return Steps(first_s + _HOUR_S * count, degrees)


def read_weather(path: FilePath) -> Weather:
    """A local EPW file, plain or compressed. Each row gives the hour that ends at its time."""
    from pvlib.iotools import read_epw  # takes most of a second

    with open_source(path) as source:
        lines = [line for line in "".join(source.blocks()).splitlines() if line.strip(", \t")]
    if len(lines) <= _HEADER_LINES or not lines[0].upper().startswith("LOCATION,"):
        raise InputError(f"{path} is not an EPW file of a LOCATION and its hours. {_REMEDY}")
    try:
        # A buffer, for pvlib would fetch a name that begins with "http". Any leap year fits.
        text = "\n".join(lines)
        data, place = read_epw(io.StringIO(text), coerce_year=2000)
        degrees = data["temp_air"].to_numpy(np.float64)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise InputError(f"{path} cannot be read as EPW ({cause}). {_REMEDY}") from None

    valid = np.abs(degrees) <= _VALID_C
    if not valid.any():
        raise InputError(f"{path} holds no dry-bulb temperatures. {_REMEDY}")
    hourly = pd.Series(degrees[valid]).groupby(_hour_of_leap_year(data.index)[valid]).mean()
    year, filled = _filled(hourly.reindex(range(_HOURS)).to_numpy(np.float64, copy=True))
    return Weather(
        name=str(path),
        place=place["city"].strip(),
        utc_offset_s=place["TZ"] * _HOUR_S,
        dry_bulb_c=year,
        notes=(f"{filled} missing hours of {path} are interpolated.",) if filled else (),
    )


def _hour_of_leap_year(times: pd.DatetimeIndex) -> NDArray[np.int64]:
    hours = np.asarray((times.day_of_year - 1) * 24 + times.hour)
    return np.where((hours < _LEAP_DAY) | times.is_leap_year, hours, hours + 24)


def _filled(year: Floats) -> tuple[Floats, int]:
    """With 28 February again for an absent 29th, and short gaps bridged; and the hours bridged."""
    leap_day = year[_LEAP_DAY : _LEAP_DAY + 24]
    if np.isnan(leap_day).all():
        leap_day[:] = year[_LEAP_DAY - 24 : _LEAP_DAY]
    known, gaps = np.flatnonzero(~np.isnan(year)), np.flatnonzero(np.isnan(year))
    around = np.concatenate([known[-1:] - _HOURS, known, known[:1] + _HOURS])
    short = gaps[np.diff(around)[np.searchsorted(known, gaps)] <= _LONGEST_GAP_H + 1]
    year[short] = np.interp(short, known, year[known], period=_HOURS)
    return year, len(short)
