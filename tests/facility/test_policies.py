"""Schedules small enough to work out by hand."""

import numpy as np
import pytest
from standins.facility import H, log_of, run, starts

import perwatt as pw
from perwatt.errors import InputError

# The second job needs 3 of the 4 nodes and the third needs all. The last could run beside the
# second, but would then hold up the third.
FOUR = [(0, 100, 100, 3), (1, 100, 100, 3), (2, 100, 100, 4), (3, 300, 300, 1)]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fcfs", [0, 100, 200, 300]),
        ("easy", [0, 100, 303, 3]),
        ("conservative", [0, 100, 200, 300]),
    ],
)
def test_who_may_pass_whom(policy, expected):
    assert starts(run(FOUR, 4, policy=policy)) == expected


def test_backfill_goes_by_the_requested_time_not_the_true_one():
    jobs = [(0, 100, 100, 3), (1, 10, 10, 4), (2, 5, 500, 1), (3, 5, 50, 1)]
    assert starts(run(jobs, 4)) == [0, 100, 110, 3]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("age", [0, 10, 40, 60]),
        ("size", [0, 40, 10, 30]),
        ("shortest", [0, 40, 20, 10]),
        (lambda jobs: -jobs["submit_s"], [0, 40, 20, 10]),
    ],
)
def test_orders(order, expected):
    jobs = [(0, 10, 10, 5), (1, 30, 30, 3), (2, 20, 20, 5), (3, 10, 10, 4)]
    assert starts(run(jobs, 5, order=order)) == expected


def test_an_order_of_the_users_own_cannot_see_run_times_or_watts():
    seen = []
    run(FOUR, 4, order=lambda jobs: seen.extend(jobs) or jobs["nodes"], columns={"power_w": 500})
    assert set(seen) == {"job", "submit_s", "nodes", "limit_s"}
    with pytest.raises(InputError, match="one number for each job"):
        run(FOUR, 4, order=lambda jobs: 1)


def test_fair_share_favours_the_user_who_has_had_less():
    jobs = [(0, 100, 100, 1), (1, 100, 100, 1), (2, 100, 100, 1), (3, 50, 50, 1), (4, 60, 60, 1)]
    result = run(jobs, 1, order="fair-share", columns={"user": [*"aaabb"]})
    assert starts(result) == [0, 210, 310, 100, 150]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
@pytest.mark.parametrize("order", ["age", "shortest"])
def test_a_stream_of_small_jobs_starves_no_large_one(policy, order):
    small = [(600.0 * k + 2, H, H, 1) for k in range(600)]
    result = run([(0, H, H, 1), (1, 5 * H, 5 * H, 8), *small], 8, policy=policy, order=order)
    assert starts(result)[1] <= 25 * H + 600


def test_fault_one_job_ends_as_another_starts():
    result = run([(0, 10, 10, 2), (0, 10, 10, 2)], 2)
    assert (starts(result), result.peak_power_w, result.utilization) == ([0, 10], 600, 1)


def test_fault_a_job_killed_at_its_limit_uses_energy_up_to_the_kill():
    jobs = [(0, 100, 60, 1), (0, 10, 10, 1)]
    killed, allowed = run(jobs, 1), run(jobs, 1, overrun="allow")
    assert (starts(killed), killed.job_energy_j) == ([0, 60], 70 * 300)
    assert (starts(allowed), allowed.job_energy_j) == ([0, 100], 110 * 300)


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
def test_fault_all_jobs_are_rejected(policy):
    result = run([(0, 10, 10, 9), (5, 10, 10, 3)], 4, cap="900W", policy=policy)
    assert (result.jobs, result.never_ran_jobs.tolist(), result.mean_wait_s) == (0, [0, 1], None)
    assert "never ran: 2 (0, 1). 1 are larger" in result.warnings[-1]


def test_a_job_that_can_never_fit_holds_up_no_other():
    assert starts(run([(0, 50, 50, 1), (1, 10, 10, 9), (2, 10, 10, 1)], 4, policy="fcfs")) == [0, 2]


def test_an_unlimited_job_runs_to_its_end():
    result = run([(0, 500 * 24 * H, np.inf, 1), (1, 10, 10, 2), (2, 10, 10, 1)], 2)
    assert starts(result) == [0, 500 * 24 * H, 2]


def test_the_figures_of_a_small_schedule():
    result = run([(0, 100, 100, 2), (20, 5, 10, 2), (20, 50, 60, 1)], 3, missing_power=250)
    assert starts(result) == [0, 100, 20]
    assert result.mean_wait_s == pytest.approx(80 / 3)
    assert result.size_weighted_wait_s == pytest.approx(160 / 5)
    assert result.bounded_slowdown == pytest.approx((1 + 8.5 + 1) / 3)
    assert result.utilization == pytest.approx(260 / 315)
    assert (result.job_energy_j, result.it_energy_j) == (260 * 250, 260 * 250 + 55 * 100)
    assert result.job_energy_range_j == (260 * 100, 260 * 300)
    assert result.peak_power_w == 750
    assert result.queue_length(np.array([0, 60, 110])).tolist() == [40 / 60, 40 / 50]


def test_policies_side_by_side_with_the_waits_of_the_log():
    result = run(FOUR, 4, policy="recorded,easy", columns={"start_s": [0, 400, 600, 3]})
    assert starts(result["recorded"]) == [0, 400, 600, 3]
    assert result["easy"].recorded_mean_wait_s == result["recorded"].mean_wait_s == 997 / 4
    with pytest.raises(AttributeError, match="Each policy"):
        _ = result.mean_wait_s
    with pytest.raises(InputError, match="needs start times"):
        run(FOUR, 4, policy="recorded")


def test_the_queue_of_one_node_obeys_the_pollaczek_khinchine_formula():
    random, jobs = np.random.default_rng(0), 400_000
    log = log_of(
        submit_s=random.exponential(100, jobs).cumsum(), run_s=random.uniform(0, 140, jobs), nodes=1
    )
    expected_s = (140**2 / 3) / 100 / (2 * (1 - 0.7))
    assert pw.simulate(log, nodes=1, policy="fcfs").mean_wait_s == pytest.approx(
        expected_s, rel=0.03
    )


@pytest.mark.parametrize("policy", ["easy", "conservative"])
def test_a_queue_that_outgrows_its_tables_keeps_its_order(policy):
    log = log_of(submit_s=np.arange(90_000) // 40_000, run_s=10, limit_s=15, nodes=2)
    result = pw.simulate(log, nodes=7, policy=policy)
    np.testing.assert_array_equal(result.schedule["start_s"], np.arange(90_000) // 3 * 10)


def test_a_job_that_never_runs_adds_no_time_or_energy():
    result = run([(0, 100, 100, 1), (1e6, 100, 100, 20)], 10)
    assert (result.makespan_s, result.it_energy_j) == (100, 100 * 1200)


def test_a_vanishing_limit_still_books_its_nodes():
    result = run([(1e7, 100, 1e-10, 10)] * 3, 10, overrun="allow")
    assert starts(result) == [1e7, 1e7 + 100, 1e7 + 200]
