import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perwatt.clock import Clock
from perwatt.errors import InputError
from perwatt.series import Steps, read_power_series

BERLIN = Clock(pd.Timestamp("2024-10-26 22:00", tz="UTC"), "Europe/Berlin")  # local midnight
SECOND = st.integers(-20, 60)


@pytest.fixture
def read(tmp_path):
    def read(text, clock=BERLIN, **options):
        (tmp_path / "cap.csv").write_text(text, encoding="utf-8")
        steps = read_power_series(tmp_path / "cap.csv", clock, **options)
        return list(zip(steps.times_s, steps.values, strict=True))

    return read


def test_a_value_holds_from_its_time():
    assert list(Steps([0, 10], [1, 2]).at([-5, 0, 9.9, 10, 1e9])) == [1, 1, 1, 2, 2]


@given(
    st.dictionaries(st.integers(0, 40), st.sampled_from([-3, 0, 1, 7, np.inf, np.nan]), min_size=1),
    SECOND,
    SECOND,
)
def test_an_integral_is_the_sum_over_its_seconds(points, a, b):
    steps = Steps(*zip(*sorted(points.items()), strict=True))
    start, end = sorted([a, b])
    np.testing.assert_equal(steps.integral(start, end), steps.at(np.arange(start, end)).sum())


@given(st.lists(st.tuples(SECOND, st.integers(0, 9), st.floats(0, 1e3))))
def test_spans_add_up(spans):
    start, length, height = np.array(spans, float).reshape(-1, 3).T
    steps = Steps.of_spans(start, start + length, height)
    assert steps.integral(-99, 99) == pytest.approx(length @ height, abs=1e-9)
    assert list(steps.at([-99, 99])) == [0, 0]


def test_resampling_keeps_the_integral():
    steps = Steps([0, 10, 25], [1, 4, 2])
    assert list(steps.resample([0, 20, 30]).values) == [2.5, 3]
    assert steps.mean(10, 10) == 4


@pytest.mark.parametrize(("times", "values"), [([], []), ([0, 0], [1, 2]), ([0], [1, 2])])
def test_malformed_steps(times, values):
    with pytest.raises(InputError):
        Steps(times, values)


@pytest.mark.parametrize(
    "text",
    [
        "time,cap_kw\n0,1200\n3600,800.5",
        "time_h,Power (MW)\n1,0.8005\n0,1.2",
        "hours,kW\n0,1200\n1,800.5",
        "time,limit\n0,1.2 MW\n60 min,800.5 kW",
        "when,power_w\n2024-10-27 00:00,1200000\n2024-10-27 01:00,800500",
        "timestamp,note,feed_kw\n2024-10-26T22:00Z,a,1200\n2024-10-27T08:00+09:00,b,800.5",
        "unix_s,cap_kw\n1729980000,1200\n1729983600,800.5\n1729983600,800.5",
        "timestamp,cap_kw\n1729980000000,1200\n1729983600000,800.5",
        "Date;Time;Cap [kW]\n27.10.2024;00:00;1200\n27.10.2024;01:00;800,5",
        "power_draw,energy_usage,timestamp\n1200000,1,0\n800500,1,3600000",
    ],
)
def test_spellings_of_one_series(read, text):
    assert read(text) == [(0, pytest.approx(1.2e6)), (3600, pytest.approx(800.5e3))]


def test_the_hour_that_autumn_repeats(read):
    rows = "".join(f"2024-10-27 0{hour}:00,{kw}\n" for kw, hour in enumerate([1, 2, 2, 3]))
    assert read("time,cap_kw\n" + rows) == [(3600 * (1 + kw), 1e3 * kw) for kw in range(4)]


def test_an_empty_cell_may_lift_a_cap(read):
    assert read("time,cap_kw\n0,5\n60,none", missing=np.inf) == [(0, 5e3), (60, np.inf)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,cap\n0,1200", r"line 2: '1200' in column 'cap' has no unit"),
        ("time,cap\n0,1 MW\n60,900", r"line 3: .* has no unit"),
        ("time,cap_kwh\n0,1200", "does not convert to W"),
        ("time,cap_kw\n0,5\n60,", r"line 3: .* is no power"),
        ("time,cap_kw\n0,5\n,6", r"line 3: .* is no time"),
        ("time,cap_kw\n45457,5\n45457.375,6", "a spreadsheet's number for a date"),
        ("time,cap_kw\n0,-5", "is negative"),
        ("time,cap_kw\n0,5\n0,6", r"line 3: .* a second value"),
        ("time,a_kw,b_kw\n0,5,6", "no column for power"),
        ("cap_kw\n5", "no column for the time"),
        ("id,cap_kw\n1,5", "no column for the time"),
        ("time,cap_kw\n", "has no rows"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_dates_need_a_log_with_dates(read):
    with pytest.raises(InputError, match="--log-start"):
        read("time,cap_kw\n2024-01-01,5", Clock())
