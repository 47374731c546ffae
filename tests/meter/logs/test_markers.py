import random
from dataclasses import replace

import numpy as np
import pytest
from standins.command import python
from standins.meter_logs import EPOCH_S, marked_run, wall_meter, written
from standins.readings import reading

from perwatt.errors import InputError
from perwatt.meter import markers
from perwatt.meter.logs.analysis import trace
from perwatt.series import Steps
from perwatt.store.runs import load_run, save

CLOCK = {"offset_s": 30.0, "drift": 100e-6, "noise_w": 16}  # a fifth of the markers' height


def stored(played, start_s, length_s, name="job"):
    return save(
        replace(reading(time_s=length_s), started_at=start_s), "run", name, {"markers": played}
    )


def test_playing_gives_rising_edges_and_loads_no_numpy():
    script = (
        "import sys; from perwatt.meter.markers import play; m = play(0.005);"
        "t = [m['start_s'], *m['edges_s'], m['end_s']];"
        "print(t == sorted(t), len(t) % 2, 'numpy' in sys.modules)"
    )
    assert python(script).stdout == "True 0 False\n"


def test_a_bad_beat_is_refused(monkeypatch):
    monkeypatch.setenv(markers.BEAT_VARIABLE, "0s")
    with pytest.raises(InputError, match=markers.BEAT_VARIABLE):
        markers.play()


def test_patterns_correlate_sharply():
    for seed in range(5):
        signs = np.where(markers.pattern(random.Random(seed)), 1, -1)
        assert np.abs(np.correlate(signs, signs, "full")[len(signs) :]).max() <= len(signs) / 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("length_s", "period_s", "counter"), [(30_000, 1, False), (30_000, 1, True), (3000, 0.1, False)]
)
def test_offset_and_drift_are_recovered_within_a_sample(
    tmp_path, seed, length_s, period_s, counter
):
    played, start_s, power = marked_run(length_s, seed)
    log = wall_meter(tmp_path, power, **CLOCK, seed=seed, period_s=period_s, counter=counter)
    run = stored(played, start_s, length_s)
    result = trace(log, run=run)
    found = result.alignment
    for time_s in start_s, start_s + length_s:
        true_s = CLOCK["offset_s"] + CLOCK["drift"] * (time_s - EPOCH_S)
        assert abs(found.offset_s + found.drift * (time_s - found.at_s) - true_s) < period_s
    assert abs(found.drift - CLOCK["drift"]) * length_s < period_s
    assert result.reading.energy_j == pytest.approx(250 * length_s, rel=2e-3)
    assert load_run(run).details["meter_log"]["energy_j"] == result.reading.energy_j


@pytest.mark.parametrize("offset_s", [-7200, -EPOCH_S], ids=["wrong zone", "elapsed"])
def test_a_clock_that_is_far_off(tmp_path, offset_s):
    played, start_s, power = marked_run(20, 0)
    log = wall_meter(tmp_path, power, **CLOCK | {"offset_s": offset_s}, seed=0)
    run = stored(played, start_s, 20)
    stored(None, start_s + 5, 10, "inner")
    result = trace(log, run=run, stored=True, store=False)
    assert result.alignment.offset_s == pytest.approx(offset_s, abs=1)
    assert [row["name"] for row in result.regions] == ["1: job", "2: inner"]
    assert result.regions[1]["mean_power_w"] == pytest.approx(250, abs=15)
    assert "meter_log" not in load_run(run).details


@pytest.mark.parametrize("fault", ["flat", "noise", "another run", "only the first", "slow"])
def test_a_log_without_both_markers_is_refused(tmp_path, fault):
    played, start_s, power = marked_run(600, 0)
    settings = CLOCK | {"flat": {"noise_w": 0}, "slow": {"period_s": 5}}.get(fault, {})
    if fault == "another run":
        power = marked_run(600, 1)[2]
    elif fault != "slow":
        kept = (power.times_s < start_s + 1) & (fault == "only the first")
        power = Steps(power.times_s, np.where(kept, power.values, 100))
    run = stored(played, start_s, 600)
    with pytest.raises(
        InputError, match="MARKER_BEAT=6.5s" if fault == "slow" else "not in the log"
    ):
        trace(wall_meter(tmp_path, power, **settings, seed=0), run=run)
    assert "meter_log" not in load_run(run).details


def test_a_run_without_markers_needs_a_stated_offset(tmp_path):
    log = written(tmp_path, "time,power_w", [(EPOCH_S + t, t) for t in range(100)])
    run = stored(None, EPOCH_S + 10, 10)
    with pytest.raises(InputError, match="--offset 0s"):
        trace(log, run=run)
    assert trace(log, run=run, offset="30s").reading.mean_power_w == 45
