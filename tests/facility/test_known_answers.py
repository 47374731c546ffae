"""Real logs against other simulators' schedules and against what their sites recorded."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import perwatt as pw

ROOT = Path(__file__).parents[2]


def script(name):
    return runpy.run_path(str(ROOT / name))


def test_kth_against_pyss(shared_data):
    log = shared_data / "swf/KTH-SP2-filtered.swf.gz"
    result = pw.simulate(log, policy=["fcfs", "easy", "conservative"])
    theirs = pd.read_csv(shared_data / "swf-schedules/KTH-SP2-filtered.fcfs.starts.csv.gz")
    ours = result["fcfs"].schedule.set_index("job")["start_s"]
    assert len(ours) == len(theirs) == 28_481
    np.testing.assert_array_equal(ours[theirs["job"]], theirs["start"])
    assert result["fcfs"].bounded_slowdown == pytest.approx(6818.59, abs=0.01)
    assert result["easy"].mean_wait_s == pytest.approx(6889.94, rel=1e-3)
    assert result["conservative"].mean_wait_s == pytest.approx(7340.64, rel=2e-2)
    assert [each.max_wait_s for each in result.results] == [946_685, 262_194, 249_058]
    assert result.recorded.mean_wait_s == pytest.approx(15_385, abs=1)


def test_nrel_as_recorded(shared_data):
    log = shared_data / "jobs-nrel/ground_truth.parquet"
    result = pw.simulate(log, policy="recorded", missing_power="0W", node_idle="0W")
    assert result.job_energy_j == pytest.approx(1.99326e12, rel=3e-6)
    assert result.peak_power_w == pytest.approx(1_567_878, abs=1)
    assert (result.jobs, result.machine.totals().nodes) == (161_266, 2229)
    assert any("cut out of a longer history" in note for note in result.notes)
    idling = pw.simulate(log, policy="recorded", missing_power="0W")
    assert idling.job_energy_j == pytest.approx(result.job_energy_j, rel=1e-12)


def test_a_throttled_cap_on_nrel_costs_less_than_a_node_limit(shared_data):
    names = script("validation/nrel_cap.py")
    found = names["results"](shared_data / "jobs-nrel/ground_truth.parquet")
    assert {each.jobs for each in found.values()} == {161_266}
    assert found["cap, throttled"].time_over_cap_s == 0 < found["cap, no margin"].time_over_cap_s
    assert 0 < names["share_of_added_wait"](found) <= 1 / 3


@pytest.mark.parametrize("size", [{}, {"cpus_per_node": 16}])
def test_surf_is_calibrated_from_its_folder(shared_data, size):
    folder = shared_data / "jobs-surf"
    result = pw.simulate(
        folder / "tasks.parquet", nodes=277, calibrate=folder / "consumption.parquet", **size
    )
    assert result.calibration.held_out.mape < 0.025
    metered_j = pd.read_parquet(folder / "consumption.parquet")["energy_usage"].sum()
    assert result.it_energy_j == pytest.approx(metered_j, rel=0.02)


def test_ricc_shares_its_nodes(shared_data):
    result = pw.simulate(shared_data / "swf/RICC-2010-2.swf.gz", cap="120kW@09:00-21:00")
    assert (result.jobs, result.machine.totals().nodes, result.time_over_cap_s) == (
        447_794,
        1024,
        0,
    )
    assert result.schedule["nodes"].min() == 1 / 8


def test_tsubames_modes():
    found = script("examples/tsubame_2011.py")["results"]
    waits = [
        found[name].mean_wait_s for name in ("Full operation", "Peak shift", "Partial operation")
    ]
    assert waits == sorted(waits)
    assert (
        found["Blackouts, no notice"].lost_node_s
        > found["Blackouts, a day's notice"].lost_node_s
        == 0
    )


def test_placing_by_energy_delay_lowers_it():
    ratio = script("examples/cpu_or_gpu.py")["ratio"]
    assert ratio("edp", "energy_delay_js") < ratio("ect", "energy_delay_js") < 1
    assert ratio("ect", "makespan_s") < ratio("edp", "makespan_s") < 1
