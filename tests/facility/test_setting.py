"""From a log to a machine, a window and watts."""

import numpy as np
import pytest
from standins.facility import H, log_of, run, starts

import perwatt as pw
from perwatt.errors import InputError

TWO_PARTITIONS = """
[partitions.cpu]
nodes = 3
node_idle_power = "100 W"
node_peak_power = "300 W"
node_typical_power = "200 W"
[partitions.gpu]
nodes = 1
node_idle_power = "500 W"
node_peak_power = "2 kW"
node_typical_power = "1500 W"
"""


def said(result, words):
    return any(words in note for note in result.notes)


def test_a_log_never_falls_back_to_a_catalogue_machine():
    log = log_of(submit_s=[0], run_s=10, nodes=2)
    with pytest.raises(InputError, match="--nodes or --machine"):
        pw.simulate(log)
    assert (
        pw.simulate(log, nodes=5).to_json()["machine"].items()
        >= {"assumed": True, "nodes": 5}.items()
    )


def test_cpu_counts_show_that_nodes_are_shared():
    log = log_of(
        header={"cpus_are_allocated": True}, submit_s=0, run_s=10, nodes=1, cpus=[8, 2, 2, 4]
    )
    options = {"nodes": 2, "node_idle": 80, "missing_power": 160}
    result = pw.simulate(log, **options)
    assert (starts(result), result.schedule["nodes"].tolist()) == ([0] * 4, [1, 0.25, 0.25, 0.5])
    assert result.it_energy_j == 2 * 160 * 10
    assert starts(pw.simulate(log, sharing="whole", **options)) == [0, 0, 10, 10]


@pytest.mark.parametrize(("allocated", "cpus"), [(False, [1, 1, 1, 4]), (True, 64)])
def test_a_smaller_machine_is_no_sign_of_shared_nodes(allocated, cpus):
    header = {"cpus_are_allocated": allocated}
    log = log_of(header=header, submit_s=[0] * 4, start_s=0, run_s=10, nodes=1, cpus=cpus)
    assert starts(pw.simulate(log, nodes=2)) == [0, 0, 10, 10]


def test_a_machine_file_says_how_many_cpus_a_node_has(tmp_path):
    (machine := tmp_path / "m.toml").write_text("[partitions.all]\nnodes = 1\nnode_cpus = 32")
    log = log_of(header={"cpus_are_allocated": True}, submit_s=[0] * 5, run_s=10, nodes=1, cpus=8)
    assert starts(pw.simulate(log, machine=machine)) == [0, 0, 0, 0, 10]


def test_two_half_nodes_are_not_one_whole_node_to_a_meter():
    header = {"cpus_are_allocated": True, "power_is_of_nodes": True}
    log = log_of(header=header, submit_s=[0, 0], run_s=10, nodes=2, cpus=32, power_w=600)
    assert pw.simulate(log, nodes=2, cpus_per_node=32, missing_power=300).peak_power_w == 600


def test_a_generic_machine_follows_the_watts_that_are_given():
    result = pw.simulate(log_of(submit_s=[0], run_s=1, cpus=1), nodes=1, missing_power="900W")
    low_j, high_j = result.job_energy_range_j
    assert 200 < low_j < result.job_energy_j == 900 < high_j


def test_a_busy_node_draws_no_less_than_an_idle_one(tmp_path):
    (runs := tmp_path / "runs.csv").write_text("name,watts\nsolver,3\n")
    result = run([(0, 10, 10, 1)], 4, job_power=runs, columns={"name": "solver"})
    assert (result.peak_power_w, said(result, "raised")) == (400, True)


def test_options_without_effect_are_pointed_out():
    assert said(run([(0, 10, 10, 1)], 1, notice="1h"), "--notice does nothing without --blackout")


def test_a_scenario_from_python(tmp_path):
    (path := tmp_path / "a.toml").write_text('days = 1\npolicy = "fcfs"\njson = "a.json"')
    assert pw.simulate(scenario=path, machine="fx10").policy == "fcfs"


def test_whole_nodes_of_two_sizes_are_not_taken_for_shared_ones():
    log = log_of(
        header={"cpus_are_allocated": True},
        submit_s=0,
        run_s=10,
        nodes=1,
        cpus=[36, 128],
        partition=[*"ab"],
    )
    assert pw.simulate(log, nodes=2).schedule["nodes"].tolist() == [1, 1]


def test_a_node_meter_is_not_credited_to_a_job_that_shares_the_node():
    header = {"cpus_are_allocated": True, "power_is_of_nodes": True}
    log = log_of(header=header, submit_s=0, run_s=10, nodes=1, cpus=[4, 1], power_w=400)
    assert pw.simulate(log, nodes=2, missing_power=200).schedule["energy_j"].tolist() == [4000, 500]


@pytest.mark.parametrize(("nodes", "held"), [(None, 32), (64, 32), (8, 2)])
def test_a_header_of_cpus_alone(nodes, held):
    log = log_of(header={"cpus": 128}, submit_s=[0], run_s=10, cpus=32)
    assert pw.simulate(log, nodes=nodes).schedule["nodes"].tolist() == [held]


def test_partitions_queue_apart_and_share_the_cap(tmp_path):
    (machine := tmp_path / "site.toml").write_text(TWO_PARTITIONS)
    log = log_of(
        submit_s=0, run_s=10, limit_s=10, nodes=1, partition=["gpu", "gpu", "cpu", "other"]
    )
    result = pw.simulate(log, machine=machine, policy="fcfs")
    assert (starts(result), result.peak_power_w) == ([0, 10, 0, 0], 2000)
    assert result.schedule["partition"].tolist() == ["gpu", "gpu", "cpu", "cpu"]
    assert starts(pw.simulate(log, machine=machine, cap="1.9kW")) == [0, 10, 0, 10]


def test_watts_come_from_the_log_then_stored_runs_then_the_option(tmp_path):
    (runs := tmp_path / "runs.csv").write_text("name,watts_above_idle\nsolver,50\n")
    columns = {"power_w": [700, np.nan, np.nan], "name": ["solver", "solver", "other"]}
    result = run([(0, 10, 10, 2)] * 3, 6, job_power=runs, missing_power=250, columns=columns)
    assert result.schedule["energy_j"].tolist() == [7000, 3000, 5000]
    assert result.schedule["power_source"].tolist() == ["log", "job-power", "missing-power"]
    assert result.it_energy_j == 15_000
    assert result.job_energy_range_j == (12_000, 16_000)


def test_missing_limits_are_assumed_and_said():
    log = log_of(submit_s=[0, 1, 2], run_s=[100, 10, 80], nodes=[1, 2, 1])
    assert starts(pw.simulate(log, nodes=2)) == [0, 100, 2]
    assert said(pw.simulate(log, nodes=2), "2 times its run time")


def test_a_window_holds_earlier_submissions_and_accounts_for_every_row():
    log = log_of(
        submit_s=np.array([0, 1, 2, 11, 30]) * H,
        start_s=np.array([0, 8, 12, 13, 30]) * H,
        run_s=np.array([1, 4, 1, 1, 1]) * H,
        nodes=1,
    )
    result = pw.simulate(log, nodes=1, from_="2024-01-01T10:00", to="2024-01-02")
    assert (result.schedule[["submit_s", "start_s"]] / H).to_numpy().tolist() == [
        [10, 10],
        [10, 12],
        [11, 13],
    ]
    assert result.workload.log.left_out == {
        "submitted after the window": 1,
        "ended before the window": 1,
    }
    assert (result.makespan_s, result.recorded.mean_wait_s) == (4 * H, 4 * H / 3)
    with pytest.raises(InputError, match="No job"):
        pw.simulate(log, from_="2025-01-01")


def test_a_log_cut_from_a_busy_machine_is_noticed():
    submit = np.arange(200) * 600.0
    for wait_s, cut in ((0 * submit, False), (np.where(submit, 6 * H, 0), True)):
        log = log_of(submit_s=submit, start_s=submit + wait_s, run_s=5 * H, nodes=1)
        assert said(pw.simulate(log), "cut out of a longer history") == cut


def test_weather_changes_cooling_and_nothing_else(shared_data):
    options = {"machine": "tsubame2", "days": 2, "cooling": "free-air"}
    cool, hot = (
        pw.simulate(weather=path, **options) for path in sorted((shared_data / "weather").iterdir())
    )
    assert (cool.job_energy_j, cool.mean_wait_s) == (hot.job_energy_j, hot.mean_wait_s)
    assert cool.pue < hot.pue
    assert sum(hot.energy_parts_j.values()) == pytest.approx(hot.facility_energy_j, rel=1e-9)
    capped = pw.simulate(
        weather=hot.options.weather, cap="780kW", cap_on="facility", throttle=True, **options
    )
    assert capped.peak_facility_power_w <= 780e3 * (1 + 1e-9) < hot.peak_facility_power_w


def test_a_node_limit_is_on_the_total_of_all_partitions(tmp_path):
    (machine := tmp_path / "site.toml").write_text(TWO_PARTITIONS)
    log = log_of(submit_s=0, run_s=10, limit_s=10, nodes=1, partition=["gpu", "cpu", "cpu"])
    assert starts(pw.simulate(log, machine=machine, node_limit="2")) == [0, 0, 10]


def test_conservative_keeps_reserving_after_a_spell_of_replanning(tmp_path):
    (machine := tmp_path / "site.toml").write_text(
        TWO_PARTITIONS.replace("nodes = 3", "nodes = 100")
    )
    day = 24 * H
    jobs = [(0, 200 * day, 200 * day, 1, "gpu"), (1, 10, 10, 1, "gpu")]
    jobs += [(2, 630 + k % 97, 600 + k % 97, 1 + k % 13, "cpu") for k in range(2500)]
    wide = len(jobs)
    jobs += [(30 * day + 1, H, H, 100, "cpu")]
    jobs += [(30 * day + 1200 * k, H, H, 1, "cpu") for k in range(700)]
    names = ("submit_s", "run_s", "limit_s", "nodes", "partition")
    jobs[wide : wide + 2] = jobs[wide + 1], jobs[wide]
    log = log_of(**dict(zip(names, zip(*jobs, strict=True), strict=True)))
    result = pw.simulate(log, machine=machine, policy="conservative", overrun="allow")
    assert starts(result)[wide + 1] == 30 * day + H
