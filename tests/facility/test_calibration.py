import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perwatt.clock import Clock
from perwatt.errors import InputError
from perwatt.facility.calibration import calibrate
from perwatt.facility.logs.log import JobLog
from perwatt.facility.weather import Weather
from perwatt.machine.draw import node_draw
from perwatt.machine.generic import generic_machine
from perwatt.machine.load import load_machine
from perwatt.machine.parts import Cooling
from perwatt.machine.plant import plant_of
from perwatt.machine.toml_file import to_toml

VALIDATION = Path(__file__).parents[2] / "validation"
NODES, STEP, DAY = 200, 900, 86400
STARTS = np.arange(0, 7 * DAY, STEP)
ENDS = STARTS + STEP
MACHINE = generic_machine(NODES)


def make_jobs():
    """A week of jobs on a grid of quarter hours, so that power is constant within each."""
    random = np.random.default_rng(0)
    start_s = np.sort([0, 7 * DAY, *random.choice(STARTS, 298)]).astype(float)
    return pd.DataFrame(
        {
            "job": np.arange(300),
            "submit_s": start_s,
            "run_s": random.integers(1, 30, 300) * float(STEP),
            "start_s": start_s,
            "nodes": random.integers(1, 12, 300).astype(float),
            "load": random.random(300),
        }
    )


JOBS = make_jobs()
RUNNING = (JOBS.start_s.to_numpy() <= STARTS[:, None]) & (
    STARTS[:, None] < (JOBS.start_s + JOBS.run_s).to_numpy()
)


def drawn(idle_w=100, allocated_w=50, load_w=250):
    return NODES * idle_w + RUNNING @ (JOBS.nodes * (allocated_w + load_w * JOBS.load))


def watts(result):
    draw = node_draw(result.machine)
    return pytest.approx((draw.idle_w, draw.busy_w, draw.peak_w), rel=1e-5, abs=1e-3)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    def fit(columns, jobs=JOBS, machine=MACHINE, **options):
        path = tmp_path_factory.mktemp("meter") / "meter.csv"
        pd.DataFrame({"time_s": ENDS} | columns).to_csv(path, index=False)
        clock = Clock(pd.Timestamp("2024-06-01"))
        log = JobLog(name="jobs", format="table", jobs=jobs, rows=len(jobs), clock=clock)
        return calibrate(log, path, machine, jobs.nodes.to_numpy(), **options)

    return fit


@settings(max_examples=15)
@given(st.integers(1, 500), st.integers(0, 500), st.integers(0, 500))
def test_the_true_watts_are_found(fit, idle_w, allocated_w, load_w):
    result = fit({"power_w": drawn(idle_w, allocated_w, load_w)})
    assert watts(result) == (idle_w, idle_w + allocated_w, idle_w + allocated_w + load_w)
    assert result.held_out.mape < 1e-5


def test_held_out_days_are_judged_and_never_fitted(fit):
    result = fit({"power_w": drawn() * np.where(STARTS // DAY == 2, 1.25, 1)})
    assert watts(result) == (100, 150, 400)
    assert (result.fitted.to_s, result.held_out.from_s) == (2 * DAY, 2 * DAY)
    assert [day.mape for day in result.days] == pytest.approx([0.2, 0, 0, 0, 0], abs=1e-6)
    assert result.days[0].bias == pytest.approx(-0.2)
    assert result.held_out.mape == pytest.approx(0.04)
    assert len(fit({"power_w": drawn()}, fit_days=4).days) == 3


def test_no_term_is_negative(fit):
    result = fit({"power_w": drawn(300, -50, 0)})
    draw = node_draw(result.machine)
    assert draw.idle_w == draw.peak_w
    assert any("does not rise with the jobs" in note for note in result.notes)


def test_the_machine_file_reproduces_the_prediction(fit, tmp_path):
    jobs = JOBS.assign(load=JOBS.load.where(JOBS.job % 3 > 0))
    result = fit({"it_kw": (drawn() + 72e3) / 1e3}, jobs, load_machine("tsubame2"))
    (tmp_path / "site.toml").write_text(to_toml(result.machine), encoding="utf-8")
    machine = load_machine(tmp_path / "site.toml")
    assert machine == replace(result.machine, name="site")
    assert machine.partitions["thin"].source_of("node_idle_power") == "calibration"
    draw = node_draw(machine)
    node_w = 1408 * draw.idle_w + RUNNING @ (jobs.nodes * (draw.at_load(jobs.load) - draw.idle_w))
    np.testing.assert_allclose(result.predicted_w, plant_of(machine).it_power(node_w))
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["held_out"]["readings"] == 480


def test_readings_stamped_at_the_start_of_their_span(fit):
    assert watts(fit({"time_s": STARTS, "power_w": drawn()})) == (100, 150, 400)


def test_gaps_and_dropouts(fit):
    power_w = drawn()
    power_w[10:20], power_w[50:55], power_w[400] = 0, np.nan, -1
    kept = STARTS // DAY != 5
    result = fit({"time_s": ENDS[kept], "power_w": power_w[kept]})
    assert result.held_out.mape < 1e-6
    assert len(result.days) == 4
    assert "16 empty, zero or stuck readings are left out." in result.notes


def test_a_counter_that_drops_out_sticks_and_resets(fit):
    kwh = 1e4 + np.cumsum(drawn()) * STEP / 3.6e6
    kwh[100:] -= kwh[99]
    kwh[10:14], kwh[40:50], kwh[188:196] = 0, kwh[39], np.nan
    result = fit({"energy_kwh": kwh})
    assert watts(result) == (100, 150, 400)
    assert result.held_out.mape < 1e-6


def test_energy_of_each_interval(fit):
    assert watts(fit({"Energy [Wh]": drawn() * STEP / 3600})) == (100, 150, 400)


@pytest.mark.parametrize("column", ["facility_w", "total_w"])
def test_cooling_is_fitted_with_the_weather(fit, column):
    degrees = 20 + 10 * np.sin(np.arange(366 * 24) / 9)
    weather = Weather(name="made", place="", utc_offset_s=0, dry_bulb_c=degrees)
    outdoor_c = degrees[152 * 24 + STARTS // 3600]
    true = plant_of(replace(MACHINE, cooling=Cooling(pue=1.4, fixed_power_w=5e3)))
    meter = {"it_w": drawn(), column: true.facility_power(drawn(), outdoor_c)}
    result = fit(meter, weather=weather)
    assert result.machine.cooling.fixed_power_w == pytest.approx(5e3)
    assert result.facility.held_out.mape < 1e-5 < 0.01 < fit(meter).facility.held_out.mape


def test_a_facility_meter_alone_goes_through_the_stated_cooling(fit):
    machine = replace(MACHINE, cooling=Cooling(pue=1.5, fixed_power_w=0))
    result = fit({"facility_w": 1.5 * drawn()}, machine=machine)
    assert (result.metered, watts(result)) == ("facility", (100, 150, 400))
    assert fit({"facility_w": plant_of(MACHINE).facility_power(drawn())}).held_out.mape < 1e-4


@pytest.mark.parametrize("every", [1, 2])
def test_logged_watts_leave_the_losses_to_fit(fit, every):
    power_w = (JOBS.nodes * (150 + 250 * JOBS.load)).where(JOBS.job % every == 0)
    result = fit({"power_w": (drawn() + 3e3) / 0.9}, JOBS.assign(power_w=power_w))
    assert result.machine.conversion.efficiency == pytest.approx(0.9)
    assert result.machine.network.power_w == pytest.approx(3e3)
    assert result.held_out.mape < 1e-5


def test_a_log_without_load_or_starts(fit):
    result = fit({"power_w": drawn(100, 900, 0)}, JOBS.drop(columns=["load", "start_s"]))
    draw = node_draw(result.machine)
    assert (draw.idle_w, draw.typical_w, draw.assumed) == (100, 1000, ("peak_w",))
    assert any("when it is submitted" in note for note in result.notes)


def test_one_load_for_all_jobs(fit):
    result = fit({"power_w": drawn(100, 200, 0)}, JOBS.assign(load=0.5))
    assert watts(result) == (100, 300, 300)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"time_s": ENDS + 30 * DAY}, {}, "does not overlap the job log. It runs from 2024-07-01"),
        ({}, {"fit_days": 7}, "Lower --fit-days"),
        ({}, {"fit_days": 0.01}, "Raise --fit-days"),
        ({}, {"fit_days": 0}, "above zero"),
        ({"power_w": 0}, {}, "under two readings"),
        ({"facility_w": drawn() / 2}, {}, "not above IT power"),
        ({}, {"jobs": JOBS.iloc[[0, -1]].assign(run_s=7.0 * DAY)}, "hardly changes"),
    ],
)
def test_refusals(fit, columns, options, message):
    with pytest.raises(InputError, match=message):
        fit({"power_w": drawn()} | columns, **options)


def test_a_meter_without_a_unit(fit):
    with pytest.raises(InputError, match="has no unit"):
        fit({"power": drawn()})


def test_sampled_load_is_followed_through_each_job(fit, tmp_path):
    step, job = np.nonzero(RUNNING)
    samples = pd.DataFrame({"job": job, "load": np.random.default_rng(1).random(len(job))})
    samples.to_csv(tmp_path / "load.csv", index=False)
    jobs = JOBS.assign(load=samples.groupby("job").load.mean(), run_s=RUNNING.sum(0) * 1.0 * STEP)
    busy_w = np.bincount(step, JOBS.nodes[job].to_numpy() * (50 + 250 * samples.load), len(STARTS))
    result = fit({"power_w": NODES * 100 + busy_w}, jobs, load=tmp_path / "load.csv")
    assert watts(result) == (100, 150, 400)
    assert result.held_out.mape < 1e-6 < 0.01 < result.held_out_at_mean_load.mape


def test_two_days_of_surf_predict_the_other_five(shared_data):
    results = runpy.run_path(str(VALIDATION / "calibrate_surf.py"))["fits"](
        shared_data / "jobs-surf"
    )
    assert len(results["load every 30 s"].days) == 5
    assert results["load every 30 s"].held_out.mape < 0.025
