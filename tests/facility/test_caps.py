"""Caps, predictions, throttling and clocks. Nodes draw 100 W idle and 300 W busy."""

import numpy as np
import pandas as pd
import pytest
from standins.facility import H, log_of, run, starts

import perwatt as pw
from perwatt.clock import Clock
from perwatt.errors import InputError

DAYTIME = "800W@09:00-21:00"  # two of four nodes


def test_a_cap_counts_idle_nodes_and_may_be_met_exactly():
    result = run([(0, 10, 10, 1)] * 4, 4, cap="800 W")
    assert (starts(result), result.peak_power_w) == ([0, 0, 10, 10], 800)


def test_no_job_starts_that_would_break_a_coming_cap():
    result = run([(7 * H, H, 3 * H, 3), (7 * H, H, 2 * H, 3)], 4, cap=DAYTIME)
    assert (starts(result), result.time_over_cap_s) == ([21 * H, 7 * H], 0)


def test_a_job_too_long_for_the_night_waits_for_the_weekend():
    jobs = [(0, H, 20 * H, 4)]
    assert starts(run(jobs, 4, cap="800W@Mon-Fri 09:00-21:00")) == [(4 * 24 + 21) * H]
    assert run(jobs, 4, cap=DAYTIME).never_ran == 1


def test_a_backlog_outlasts_the_first_days_of_a_daily_cap():
    result = run([(0, 9 * H, 10 * H, 4)] * 200, 4, cap=DAYTIME, policy="easy,conservative")
    for each in result.results:
        assert starts(each) == [(24 * day + 21) * H for day in range(200)]


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 20), ("2024-10-27", 22)])
def test_a_daily_cap_follows_the_clocks_when_they_change(day, hours):
    clock = Clock(pd.Timestamp(day, tz="Europe/Berlin").tz_convert("UTC"), "Europe/Berlin")
    assert starts(run([(12 * H, H, H, 4)], 4, cap=DAYTIME, columns={"clock": clock})) == [hours * H]


def test_the_time_of_day_is_never_guessed():
    for clock, remedy in (
        (Clock(), "--log-start"),
        (Clock(pd.Timestamp(0, tz="UTC")), "--timezone"),
    ):
        with pytest.raises(InputError, match=remedy):
            run([(0, H, H, 4)], 4, cap=DAYTIME, columns={"clock": clock})
    result = run(
        [(0, H, H, 4)], 4, cap=DAYTIME, columns={"clock": Clock()}, log_start="2024-05-01T12:00"
    )
    assert starts(result) == [9 * H]


def test_a_cap_from_a_file(tmp_path):
    (path := tmp_path / "cap.csv").write_text(
        "time,cap_kw\n2024-01-01 00:00,0.6\n2024-01-01 02:00,1.2\n2024-01-01 05:00,0.7\n"
    )
    result = run([(0, 2 * H, 2 * H, 4), (0, 2 * H, 2 * H, 4), (0, H, H, 1)], 4, cap=path)
    assert (starts(result), result.never_ran_jobs.tolist()) == ([2 * H, 0], [1])


def test_a_facility_cap_leaves_room_for_cooling():
    jobs = [(0, 10, 10, 1)] * 10
    whole_w = run(jobs, 10).peak_facility_power_w
    result = run(jobs, 10, cap=whole_w - 1, cap_on="facility")
    assert starts(result) == [0] * 9 + [10]
    assert result.peak_power_w == 2800 < result.peak_facility_power_w < whole_w


def test_a_cap_below_idle_switches_nodes_off():
    result = run([(0, 10, 10, 1)] * 4, 10, cap="750W")
    assert (starts(result), result.peak_power_w) == ([0, 0, 10, 10], 700)
    assert result.sleeping_node_s == 7 * 20


def test_watts_are_planned_at_the_peak_until_a_like_job_has_ended():
    result = run([(0, 10, 10, 1)] * 6, 4, cap="600W", columns={"power_w": 150})
    assert starts(result) == [0, 10, 10, 10, 10, 20]
    assert result.schedule["planned_w"].tolist() == pytest.approx([300] + [150] * 5)


def test_each_user_has_a_history_of_their_own():
    jobs = [(100 * k, 10, 10, 1) for k in range(4)]
    result = run(jobs, 4, cap="9kW", columns={"power_w": [120, 280, 1, 1], "user": [*"abab"]})
    assert result.schedule["planned_w"].tolist() == pytest.approx([300, 120, 120, 280])


def test_a_job_too_hot_by_the_first_guess_runs_once_more_is_known():
    assert starts(
        run([(0, 10, 10, 4), (0, 10, 10, 1)], 4, cap="700W", columns={"power_w": [600, 150]})
    ) == [10, 0]


SURPRISE = {"jobs": [(0, 10, 10, 1), (20, 100, 100, 4)], "nodes": 4, "cap": "600W"}


def test_overshoot_is_reported():
    result = run(**SURPRISE, columns={"power_w": [150, 1000]})
    assert (result.time_over_cap_s, result.peak_overshoot_w) == (100, pytest.approx(400))
    assert result.energy_over_cap_j == pytest.approx(400 * 100)
    assert "--throttle" in result.warnings[-1]


def test_throttling_holds_the_cap_and_stretches_the_job():
    result = run(**SURPRISE, throttle=True, columns={"power_w": [150, 1000]})
    seconds = 100 * (0.7 / (200 / 600) ** 0.5 + 0.3)
    assert result.schedule["end_s"][1] == pytest.approx(20 + seconds)
    assert result.schedule["energy_j"][1] == pytest.approx(600 * seconds)
    assert result.throttled_node_s == pytest.approx(4 * seconds)
    assert result.time_over_cap_s == 0
    assert 599.99 < result.peak_power_w <= 600


def test_a_job_that_fits_only_when_slowed_runs_with_throttling():
    jobs = [(0, 100, 100, 4)]
    assert run(jobs, 4, cap="1kW").never_ran == 1
    result = run(jobs, 4, cap="1kW", throttle=True)
    assert (result.jobs, result.time_over_cap_s) == (1, 0)
    assert result.makespan_s == pytest.approx(100 * (0.7 / 0.75**0.5 + 0.3))
    assert run(jobs, 4, cap="500W", throttle=True).never_ran == 1


def test_a_cap_just_above_idle_is_pointed_out():
    assert "--sleep" in run([(0, 10, 10, 1)], 20, cap="2.2kW").warnings[0]
    assert run([(0, 10, 10, 1)], 20, cap="4kW").warnings == []


def test_throttling_stops_at_its_floor():
    result = run(**SURPRISE, throttle=True, clock_floor=0.8, columns={"power_w": [150, 1000]})
    assert result.peak_power_w == pytest.approx(400 + 600 * 0.64)
    assert result.time_over_cap_s == pytest.approx(100 * (0.7 / 0.8 + 0.3))


def test_a_lower_clock_trades_speed_for_power():
    result = run([(0, 100, 100, 1)], 1, clock=0.5, compute_share=0.6, clock_exponent=3)
    assert (result.makespan_s, result.peak_power_w) == (160, 100 + 200 / 8)


def test_a_replay_measures_the_cap_without_obeying_it():
    result = run([(0, 10, 10, 4)], 4, cap="800W", policy="recorded", columns={"start_s": 5})
    assert (starts(result), result.time_over_cap_s) == ([5], 10)


def test_a_baseline_has_no_limits():
    result = run([(0, 10, 10, 1)] * 4, 4, cap="800W", baseline=True)
    assert (result.mean_wait_s, result.baseline.mean_wait_s) == (5, 0)


def test_binned_power_keeps_the_energy_and_the_peak():
    result = pw.simulate(machine="tsubame2", days=2, blackout="20h/1h")
    edges = np.linspace(result.workload.opens_s, result.power.end_s, 50)
    bins = result.power.binned(edges)
    assert bins["facility_w"] @ bins["length_s"] == pytest.approx(result.facility_energy_j)
    assert bins["peak_it_w"].max() == result.peak_power_w


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cap": "800"}, "unit is missing"),
        ({"cap": "1,5 MW"}, "ambiguous"),
        ({"cap": "-3W"}, "zero or more"),
        ({"cap": "1kW@9-5"}, "not a schedule"),
        ({"cap": "1kW@25:00-26:00"}, "not a schedule"),
        ({"cap": "missing.csv"}, "Cannot read missing.csv"),
        ({"node_limit": "half"}, "not a number of nodes"),
        ({"peak_shift": "5"}, "more than the 4"),
        ({"blackout": "3h"}, "has no end"),
        ({"blackout": "2024-01-02/2024-01-01"}, "must end after"),
        ({"blackout": "9999-01-01/1h"}, "centuries"),
        ({"policy": "quick"}, "policy: 'quick' does not fit"),
        ({"sleep": True}, "not true or false"),
        ({"cap": True}, "not a bool"),
        ({"machine": {"nodes": 4}}, "catalogue name or a machine file"),
        ({"from_": "2h", "to": "1h"}, "later than --from"),
        ({"from_": "2025-01-01"}, "No job"),
        ({"to": "20231231"}, "No job"),
        ({"from_": "5x"}, "--from: '5x' is not a time"),
        ({"cpa": "1kW"}, "Did you mean 'cap'"),
        ({"order": "fair-share"}, "needs users"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        pw.simulate(log_of(submit_s=[0], run_s=1, nodes=1), nodes=4, **options)


def test_the_range_of_assumed_energy_follows_the_clock():
    result = run([(0, 1000, 1000, 1)], 1, missing_power=200, clock=0.5)
    assert result.job_energy_range_j == pytest.approx((1700 * 100, 1700 * 150))
