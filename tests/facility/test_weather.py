import gzip

import numpy as np
import pandas as pd
import pytest

from perwatt.clock import Clock
from perwatt.errors import InputError
from perwatt.facility.weather import read_weather

HOUR = 3600.0


def degrees(time):
    """A temperature that tells the month, the day and the hour that begins."""
    return time.month + time.day / 100 + time.hour / 10_000


def epw(year=1999, days=365, offset_h=1, missing=()):
    hours = pd.date_range(f"{year}-01-01", periods=24 * days, freq="h")
    rows = [
        f"{year},{t.month},{t.day},{t.hour + 1},60,?,{99.9 if i in missing else degrees(t)}"
        + ",0" * 28
        for i, t in enumerate(hours)
    ]
    header = [f"LOCATION,Town,-,XYZ,made,0,50,6,{offset_h},200", *["COMMENTS 1,none"] * 7]
    return "\n".join(header + rows)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "town.epw").write_text(text)
        return read_weather(tmp_path / "town.epw")

    return read


def at(weather, time, zone=None):
    return weather.outdoor(Clock(pd.Timestamp(time), zone), 0, 0).at(0)


def test_the_year_is_laid_over_decades_by_the_calendar(read):
    hours = pd.date_range("1995-12-30 23:00", "2030-03-02", freq="h")
    clock = Clock(hours[0] + pd.Timedelta("20min"))
    steps = read(epw()).outdoor(clock, 0, (len(hours) - 1) * HOUR)
    leap_day = (hours.month == 2) & (hours.day == 29)
    np.testing.assert_allclose(steps.values, degrees(hours) - leap_day / 100)
    np.testing.assert_array_equal(steps.times_s, np.arange(len(hours)) * HOUR - 1200)


def test_a_files_own_leap_day_is_kept(read):
    weather = read(epw(2020, 366))
    assert at(weather, "2024-02-29 05:00") == pytest.approx(2.2905)
    assert at(weather, "2023-03-01 05:00") == pytest.approx(3.0105)


def test_the_file_keeps_standard_time_in_summer(read):
    weather = read(epw())
    for zone in (None, "Europe/Berlin"):
        assert at(weather, "2024-07-01 10:00Z", zone) == pytest.approx(7.0111)


def test_an_offset_of_half_an_hour(read):
    steps = read(epw(days=2, offset_h=5.5)).outdoor(
        Clock(pd.Timestamp("2024-01-01 00:00Z")), 0, 2e3
    )
    assert list(steps.times_s) == [-1800, 1800]
    assert list(steps.values) == pytest.approx([1.0105, 1.0106])


def test_short_gaps_are_bridged_and_long_ones_refused(read):
    weather = read(epw(days=30, missing={3, 4, *range(240, 480)}))
    assert at(weather, "2024-01-01 04:00") == pytest.approx(1.0104)
    assert weather.notes[0].startswith("2 missing hours")
    for day in ("15 January", "15 June"):
        with pytest.raises(InputError, match=f"no temperature for {day}"):
            at(weather, f"{day} 2024")


def test_a_log_without_dates(read):
    with pytest.raises(InputError, match="--log-start"):
        read(epw(days=1)).outdoor(Clock(), 0, HOUR)


@pytest.mark.parametrize(
    "text",
    [
        "time,temperature\n0,5",
        epw(days=0),
        epw(days=1, offset_h="CET"),
        epw(days=1, missing=range(24)),
        epw(days=1).replace("1999,1,1,5,", "1999,13,1,5,"),
        epw(days=1).replace("1.0104", "warm"),
    ],
    ids=range(6),
)
def test_what_is_not_weather(read, text):
    with pytest.raises(InputError, match=r"town\.epw"):
        read(text)


def test_a_name_like_an_address_is_a_local_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "http.epw").write_text(epw(days=1))
    assert read_weather("http.epw").place == "Town"


@pytest.mark.parametrize("name", ["DEU_NW_Aachen.105010_TMYx", "JPN_Tokyo.Hyakuri.477150_IWEC"])
def test_real_years(shared_data, name):
    path = shared_data / "weather" / f"{name}.epw.gz"
    written = [
        float(row.split(b",")[6]) for row in gzip.decompress(path.read_bytes()).splitlines()[8:]
    ]
    steps = read_weather(path).outdoor(Clock(pd.Timestamp("2023-01-01")), 0, 8759 * HOUR)
    assert list(steps.values) == written
