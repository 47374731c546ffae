import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perwatt.clock import Clock, time_zone
from perwatt.errors import InputError

MIDNIGHT = pd.Timestamp("2024-10-27 00:00")
BERLIN = Clock(MIDNIGHT.tz_localize("Europe/Berlin").tz_convert("UTC"), "Europe/Berlin")


def dates(*texts, tz=None):
    return pd.DatetimeIndex(texts, tz=tz)


def test_the_repeated_hour_is_its_first_pass():
    times = dates("2024-10-27 02:30", "2024-10-27 03:00")
    assert list(BERLIN.seconds(times, "x")) == [2.5 * 3600, 4 * 3600]


def test_the_skipped_hour_is_the_moment_of_the_change():
    skipped, change = BERLIN.seconds(dates("2025-03-30 02:30", "2025-03-30 03:00"), "x")
    assert skipped == change


def test_wall_clocks_go_back_in_autumn():
    assert list(BERLIN.wall(np.arange(1, 5) * 3600.0, "x").hour) == [1, 2, 2, 3]


@given(st.lists(st.integers(-(10**8), 10**8), max_size=5))
def test_seconds_and_instants_are_inverse(values):
    seconds = np.array(values, float)
    for clock in BERLIN, Clock(MIDNIGHT), Clock(BERLIN.origin):
        assert list(clock.seconds(clock.instants(seconds, "x"), "x")) == values


def test_a_log_without_dates_asks_for_its_start():
    with pytest.raises(InputError, match=r"--from needs a date.*--log-start"):
        Clock().seconds(dates("2024-01-01"), "--from")
    with pytest.raises(InputError, match="--log-start"):
        Clock().wall(np.zeros(1), "The cap")


def test_a_zone_is_never_guessed():
    with pytest.raises(InputError, match="--timezone"):
        Clock(MIDNIGHT).seconds(dates("2024-01-01", tz="UTC"), "x")
    with pytest.raises(InputError, match="--timezone"):
        Clock(BERLIN.origin).seconds(dates("2024-01-01"), "x")
    with pytest.raises(InputError, match="--timezone"):
        Clock(BERLIN.origin).wall(np.zeros(1), "x")


@pytest.mark.parametrize("name", ["Berlin", "", "Europe", "../UTC"])
def test_unknown_zones_are_refused(name):
    with pytest.raises(InputError, match="Europe/Berlin"):
        time_zone(name)
