import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standins.meter_logs import EPOCH_S, written

from perwatt.meter.logs import sums
from perwatt.meter.logs.analysis import trace
from perwatt.meter.logs.channel import Instrument
from perwatt.meter.logs.samples import Samples, channel
from perwatt.meter.sensors.nvml import GAIN


def meter(times_s, values, *, is_energy=False):
    known = {"name": "m", "file": "f", "kind": "number", "instrument": Instrument(gain=0.0)}
    arrays = {"times_s": np.array(times_s, float), "values": np.array(values, float)}
    return channel(Samples(is_energy=is_energy, **known, **arrays), "counter")


def test_a_ramp_is_exact_between_any_times(tmp_path):
    log = written(tmp_path, "t,power_w", [(t, 2 * t) for t in range(11)])
    assert trace(log, start=1.5, end="7.25s").reading.energy_j == pytest.approx(7.25**2 - 1.5**2)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 99)), min_size=2), st.booleans())
def test_intervals_add_up_and_bracket_their_energy(rows, is_energy):
    steps_s, values = zip(*rows, strict=True)
    if made := meter(np.cumsum(steps_s), values, is_energy=is_energy):
        edges_s = np.linspace(-3, sum(steps_s) + 3, 12)
        parts, whole = (
            made.between(edges_s[:-1], edges_s[1:]),
            made.between(edges_s[:1], edges_s[-1:]),
        )
        assert parts.energy_j.sum() == pytest.approx(whole.energy_j[0])
        assert parts.estimated_j.sum() == pytest.approx(whole.estimated_j[0])
        assert (np.diff([parts.low_j, parts.energy_j, parts.high_j], axis=0) > -1e-9).all()


def test_the_sampling_term_covers_noise_about_19_times_in_20():
    chance, span = np.random.default_rng(0), (np.array([0.0]), np.array([199.0]))
    found = [meter(range(200), chance.uniform(0, 200, 200)).between(*span) for _ in range(500)]
    assert 0.92 < np.mean([each.low_j < 19_900 < each.high_j for each in found]) < 0.99


@pytest.mark.parametrize(
    ("counts", "resets"),
    [
        ([500, 510, 520, 3, 13, 23, 33], 1),
        ([500, 510, 0, 0, 540, 550, 560], 0),  # a dropout
        ([500, 510, 65535, 530, 540, 550, 560], 0),  # a spike
        ([500, 510, 520, 519, 540, 550, 560], 0),  # a dip, which is no wrap
        ([500, 510, "", "", "", 550, 560], 0),
        ([500, 510, 520, 530, 540, 550, 0], 1),
    ],
)
def test_counters(tmp_path, counts, resets):
    result = trace(written(tmp_path, "t,energy_j", enumerate(counts)))
    assert (result.reading.energy_j, result.meters[0]["resets"]) == (60, resets)
    assert result.reading.origin == ("mixed" if resets else "measured")
    assert result.reading.complete == (not resets)


def test_a_counter_is_uncertain_only_in_its_last_digit_and_inside_a_step(tmp_path):
    log = written(tmp_path, "time_h,energy_kwh", [(0, 100.5), (1, 110.5), (2, 120.5)])
    whole, half = (trace(log, end=end, accuracy="0%").reading for end in ("2h", "90min"))
    assert (whole.low_j / 3.6e6, whole.high_j / 3.6e6) == pytest.approx((19.9, 20.1))
    assert (half.low_j / 3.6e6, half.high_j / 3.6e6) == pytest.approx((9.9, 20.1))


def test_energy_per_row_with_rows_missing(tmp_path):
    log = written(tmp_path, "t,energy_j", [(t, 50) for t in (10, 20, 30, 60, 70)])
    row = trace(log, energy="interval").meters[0]
    assert (row["energy_j"], row["estimated_j"], row["unseen_s"]) == (350, 100, 20)


def test_a_gap_is_an_estimate_and_time_beyond_the_log_is_unknown(tmp_path):
    log = written(tmp_path, "t,power_w", [(t, 100) for t in (*range(11), *range(30, 41))])
    regions = written(tmp_path, "name,start,duration", ["a,0,10", "b,12,5", "c,50,5"], "regions")
    result = trace(log, regions=regions, end=99, accuracy=0)
    reading = result.reading
    assert (reading.low_j, reading.energy_j, reading.high_j, reading.time_s) == (2e3, 4e3, 4e3, 40)
    assert (reading.origin, reading.complete) == ("mixed", False)
    found = [(row["energy_j"], row["origin"]) for row in result.regions]
    assert found == [(1000, "measured"), (500, "estimated"), (None, None)]


def test_every_form_of_time_names_the_same_span(tmp_path):
    log = written(tmp_path, "time,power_w", [(EPOCH_S + t, t) for t in range(100)])
    for start in "10s", EPOCH_S + 10, "2024-05-01T02:00:10", "2024-05-01 00:00:10Z":
        result = trace(log, start=start, every="1min", timezone="Europe/Berlin")
        assert [row["energy_j"] for row in result.intervals] == [2400, (99**2 - 70**2) / 2]


@pytest.mark.parametrize("name", ["A100_square", "A100_step", "RTX3090_square", "RTX3090_step"])
def test_the_interval_from_nvidia_smi_contains_the_external_meter(shared_data, name):
    stem = shared_data / "gpu-power-traces" / name
    edges = pd.read_csv(f"{stem}_timestamps.csv")["timestamp"]
    span = {"start": edges.min(), "end": edges.max(), "timezone": "Etc/GMT-1"}
    board = trace(f"{stem}_gpudata.csv", **span).reading
    outside = pd.read_csv(f"{stem}_meter.csv.gz")
    true_w = outside["watts"][
        outside["unix_s"].between(edges.min() / 1e6, edges.max() / 1e6)
    ].mean()
    assert board.low_j < true_w * board.time_s < board.high_j
    assert board.uncertainty_j < 0.12 * board.energy_j
    assert trace(f"{stem}_meter.csv.gz", **span).reading.mean_power_w == pytest.approx(true_w, 1e-3)


def test_the_interval_narrows_to_the_gain_tolerance_on_a_long_steady_load(tmp_path):
    stamps = pd.date_range("2024-05-01", periods=20_000, freq="100ms").strftime("%Y/%m/%d %T.%f")
    watts = np.random.default_rng(1).normal(300, 10, len(stamps)).round(2)
    log = written(tmp_path, "timestamp, power.draw.instant [W]", zip(stamps, watts, strict=True))
    short, long = (trace(log, start="1s", end=end).reading for end in ("2s", "1900s"))
    assert short.uncertainty_j / short.energy_j > GAIN + 0.01
    assert GAIN < long.uncertainty_j / long.energy_j < GAIN + 0.001


def test_a_long_log_gives_the_same_from_fewer_kept_sums(monkeypatch):
    chance = np.random.default_rng(2)
    readings = np.cumsum(chance.exponential(1, 40_001)), chance.uniform(0, 99, 40_001)
    spans = np.sort(chance.uniform(-9, 41_000, (2, 200)), axis=0)
    expected = meter(*readings).between(*spans)
    monkeypatch.setattr(sums, "_LONG", 0)
    np.testing.assert_allclose(meter(*readings).between(*spans), expected, atol=1e-6)
