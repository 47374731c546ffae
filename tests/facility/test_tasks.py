"""Tasks that can run on a CPU core or a GPU."""

import itertools

import numpy as np
import pytest
from standins.facility import held_at, log_of

import perwatt as pw
from perwatt.facility.devices import CONFLICTS
from perwatt.facility.logs.synthetic import synthetic_tasks

CORE_W, GPU_W = (341 + 2 * 75) / 12, 190


def place(speedups, nodes=1, shares=None, **options):
    log = log_of(submit_s=0, run_s=100, limit_s=100, cpus=1, gpu_speedup=speedups, **shares or {})
    return pw.simulate(log, machine="tsubame2", nodes=nodes, **options)


def test_earliest_completion_leaves_the_gpus_once_their_queue_is_long():
    ran = place([2.5] * 8 + [0.9], placement="ect").schedule
    assert ran["on_gpu"].tolist() == [True] * 5 + [False] * 4
    assert ran["end_s"].tolist() == [40] * 3 + [80] * 2 + [100] * 4


def test_energy_delay_wants_a_speedup_that_pays_for_the_gpu():
    even = ((CORE_W + GPU_W) / CORE_W) ** 0.5
    ran = place([0.99 * even, 1.01 * even], placement="edp").schedule
    assert ran["on_gpu"].tolist() == [False, True]
    expected = [100 * CORE_W, 100 / (1.01 * even) * (CORE_W + GPU_W)]
    assert ran["energy_j"].tolist() == pytest.approx(expected)


def test_the_slowdown_is_the_mean_over_all_states_of_the_neighbours():
    memory, pcie = [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]
    shares = [{"memory": m, "pcie": p, "": 1 - m - p} for m, p in zip(memory, pcie, strict=True)]
    slowdown = sum(
        np.prod([share[state] for share, state in zip(shares, states, strict=True)])
        * (1 + sum(CONFLICTS.get(f"{states[0]}_by_{other}", 0) / 11 for other in states[1:]))
        for states in itertools.product(shares[0], repeat=3)
    )
    result = place([10, 1, 1], shares={"memory_share": memory, "pcie_share": pcie}, placement="gpu")
    assert result.schedule["end_s"][0] == pytest.approx(10 * slowdown)


def test_memory_bound_tasks_are_kept_apart():
    shares = {"memory_share": [0.9, 0, 0.9, 0]}
    assert place([1] * 4, 2, shares, placement="cpu").makespan_s == 100
    blind = place([1] * 4, 2, shares, placement="cpu", ignore_contention=True)
    assert blind.makespan_s == pytest.approx(100 * (1 + 0.81 * CONFLICTS["memory_by_memory"] / 11))


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
@pytest.mark.parametrize("placement", ["cpu", "gpu", "first-free", "ect", "edp"])
def test_slots_and_energy_hold_under_a_cap_and_a_blackout(policy, placement):
    log = synthetic_tasks(48, tasks=400, load=2, seed=1)
    options = {"cap": "2.6kW", "throttle": True, "blackout": "1h/10min"}
    result = pw.simulate(
        log, machine="tsubame2", nodes=4, policy=policy, placement=placement, **options
    )
    ran = result.schedule
    for on_gpu, slots in ((ran["on_gpu"], 12), (~ran["on_gpu"], 36)):
        assert held_at(ran["start_s"], ran["start_s"], ran["end_s"], on_gpu * 1).max() <= slots
    assert (result.jobs, result.time_over_cap_s) == (400, 0)
    assert sum(result.energy_parts_j.values()) == pytest.approx(result.facility_energy_j, rel=1e-9)


def test_without_gpus_tasks_run_as_logged():
    log = log_of(submit_s=[0], run_s=100, cpus=1, gpu_speedup=5)
    result = pw.simulate(log, nodes=2)
    assert (result.makespan_s, result.jobs_on_gpu) == (100, None)
    assert any("run as logged" in note for note in result.notes)


def test_a_task_whose_gpu_would_break_the_cap_stays_on_a_cpu():
    assert place([5], cap="450W").schedule["on_gpu"].tolist() == [False]


def test_a_node_limit_limits_gpus_too():
    assert place([1] * 6, 4, placement="gpu", node_limit="1").makespan_s == 200


def test_an_absurd_speedup_does_no_harm():
    assert place([1e30] * 8, placement="gpu").jobs == 8
