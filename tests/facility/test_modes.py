"""TSUBAME's operating modes, and sleep. Nodes draw 100 W idle and 300 W busy."""

import numpy as np
import pytest
from standins.facility import H, run, starts


def test_peak_shift_adds_nodes_at_night_and_they_draw_nothing_by_day():
    result = run([(12 * H, H, H, 4), (12 * H, H, H, 1)], 4, peak_shift="3")
    assert starts(result) == [21 * H, 12 * H]
    assert result.energy_parts_j["idle"] == 8 * H * 100


def test_a_node_limit_leaves_the_other_nodes_idling():
    result = run([(12 * H, H, H, 4), (12 * H, H, H, 1)], 4, node_limit="1@09:00-21:00")
    assert starts(result) == [21 * H, 12 * H]
    assert result.energy_parts_j["idle"] == (3 + 8 * 4) * H * 100


def test_short_nodes_take_only_short_jobs():
    jobs = [(0, 5 * H, 5 * H, 2), (0, 10, 2 * H, 1), (0, H, H, 2), (0, 10, 2 * H, 3)]
    result = run(jobs, 4, short_nodes=2)
    assert (starts(result), result.never_ran_jobs.tolist()) == ([0, 5 * H, 0], [3])


def test_a_blackout_without_notice_loses_work():
    result = run([(0, 3 * H, 3 * H, 2), (2.5 * H, H, H, 1)], 4, blackout="2h/1h")
    assert starts(result) == [3 * H, 3 * H]
    assert (result.requeues, result.lost_node_s, result.lost_energy_j) == (1, 4 * H, 4 * H * 300)
    assert result.job_energy_j == 11 * H * 300
    assert result.power.table().set_index("time_s")["facility_w"][2 * H] == 0


def test_notice_keeps_later_jobs_clear_of_a_blackout():
    jobs = [(0, 3 * H, 3 * H, 1), (1.2 * H, H, H, 1), (1.2 * H, 600, 600, 1)]
    result = run(jobs, 4, blackout="2024-01-01T02:00/2024-01-01T03:00", notice="1h")
    assert (starts(result), result.requeues) == ([3 * H, 3 * H, 1.2 * H], 1)
    assert run(jobs, 4, blackout="2h/1h", notice="1d").requeues == 0


def test_a_job_that_overruns_the_night_is_not_requeued_for_ever():
    result = run([(21 * H, 20 * H, H, 4)], 4, peak_shift="2", overrun="allow")
    assert (result.requeues, result.never_ran, result.lost_node_s) == (3, 1, 3 * 48 * H)


def test_idle_nodes_sleep_and_take_time_and_energy_to_wake():
    options = {"sleep": "100s", "sleep_power": "10W", "boot_time": "50s", "boot_energy": "10kJ"}
    result = run([(0, 950, 950, 1), (1000, 100, 100, 3)], 4, **options)
    assert starts(result) == [0, 1050]
    assert result.node_boots == 2
    assert result.energy_parts_j["boot"] == pytest.approx(2 * 10e3 + 50 * 100)
    assert result.sleeping_node_s == 3 * 900 + 150
    assert result.energy_parts_j["idle"] == (3 * 100 + 50) * 100 + result.sleeping_node_s * 10


def test_sleeping_nodes_make_room_under_a_cap():
    jobs = [(0, 10, 10, 3)]
    assert run(jobs, 10, cap="1100W").never_ran == 1
    result = run(jobs, 10, cap="1100W", sleep="1h")
    assert (starts(result), result.peak_power_w) == ([0], 1100)


def test_a_job_that_was_late_once_gets_another_night():
    jobs = [(21 * H, 11 * H, 11 * H, 4)]
    result = run(jobs, 4, peak_shift="2", cap="700W@20h/14h", throttle=True)
    assert result.jobs == 1
    late = run(
        [(0, 10 * H + 120, 10 * H, 4)], 4, peak_shift="2", overrun="allow", blackout="111660s/1h"
    )
    assert (late.requeues, starts(late)) == (1, [45 * H])


@pytest.mark.parametrize("policy", ["easy", "conservative"])
def test_late_jobs_do_not_take_every_night_from_a_wide_one(policy):
    small = [(hour * H, H + 30, H, 1) for hour in np.arange(1, 24 * 30)]
    result = run([(0, H, 12 * H, 10), *small], 10, peak_shift="5", overrun="allow", policy=policy)
    assert starts(result)[0] < 5 * 24 * H


def test_sleep_does_not_shut_out_a_job_that_fills_the_night():
    assert starts(run([(10 * H, H, 12 * H, 4)], 4, peak_shift="2", sleep="1h")) == [21 * H]
