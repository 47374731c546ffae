from dataclasses import replace

import pytest
from standins.simulation import IDLE_W, Board, Scaled, SimulatedMeter

import perwatt as pw
from perwatt.errors import InputError
from perwatt.meter.baseline import Baseline, take
from perwatt.meter.ledger import ledger
from perwatt.meter.sensors.protocol import Reach
from perwatt.reading import Part, Reading
from perwatt.store.runs import find_runs


def reading(watts, time_s, origin="measured", name="gpu-0"):
    joules = watts * time_s
    return Reading(time_s, (Part(name, origin, joules, 0.9 * joules, 1.1 * joules),))


def test_a_region_reports_and_stores_idle_and_dynamic_energy():
    meter = SimulatedMeter(Board(counter=True))
    with pw.measure("solve", baseline="3s", meter=meter) as region:
        meter.draw(260, 20)
    ledger.flush()
    assert region.reading.time_s == pytest.approx(20)
    assert region.idle_energy_j == pytest.approx(20 * IDLE_W, rel=0.04)
    assert region.idle_energy_j + region.dynamic_energy_j == pytest.approx(region.reading.energy_j)
    assert region.split["dynamic_low_j"] < 4000 < region.split["dynamic_high_j"]
    (run,) = find_runs()
    assert run.details["dynamic_energy_j"] == pytest.approx(region.dynamic_energy_j)


def test_a_decorator_rests_once_and_a_baseline_can_be_used_again():
    meter = SimulatedMeter(Board())
    step = pw.measure(baseline=2, meter=meter, store=False)(lambda: meter.draw(100, 1))
    step(), step()
    with pw.measure(baseline=step.region.baseline, meter=meter, store=False) as region:
        meter.draw(100, 1)
    assert meter.clock() == pytest.approx(5)
    assert region.idle_energy_j == pytest.approx(IDLE_W)


def test_without_a_baseline_the_split_is_unknown():
    with pw.measure(store=False) as region:
        pass
    assert (region.idle_energy_j, region.dynamic_energy_j, region.split) == (None, None, {})


def test_one_sensors_tolerance_applies_to_the_difference_only():
    split = Baseline(reading(100, 5), {"gpu-0": 0.1}).split(reading(110, 10))
    ends = [split[f"dynamic_{end}_j"] for end in ("low", "energy", "high")]
    assert ends == pytest.approx([90, 100, 110])
    assert (split["idle_low_j"], split["idle_high_j"]) == pytest.approx((900, 1100))


def test_the_errors_of_estimates_do_not_cancel():
    split = Baseline(reading(100, 5, "estimated"), {"gpu-0": 0.1}).split(reading(110, 10))
    assert (split["dynamic_low_j"], split["dynamic_high_j"]) == pytest.approx((-110, 310))


def test_a_part_that_the_baseline_lacks_makes_the_split_unknown():
    split = Baseline(reading(100, 5)).split(reading(110, 10, name="gpu-1"))
    assert (split["idle_energy_j"], split["dynamic_energy_j"]) == (None, None)
    assert "gpu-1" in split["baseline_warnings"][0]


def test_a_baseline_above_the_work_is_flagged_and_not_clipped():
    split = Baseline(reading(100, 5)).split(reading(50, 10))
    assert split["dynamic_energy_j"] == pytest.approx(-500)
    assert "more during the baseline" in split["baseline_warnings"][0]


@pytest.mark.parametrize("busy", [0, 1])
def test_a_node_that_was_not_at_rest_is_flagged(busy):
    meter = SimulatedMeter(Board())
    meter.bank.host.cpu = replace(meter.bank.host.cpu, threads=4)
    meter._cpu_seconds = lambda: (busy * meter.clock(), 0.0, 0.0)
    assert ["not at rest" in text for text in take(meter, 2).warnings] == [True] * busy


@pytest.mark.parametrize("time", [0, -1, True, float("nan"), float("inf"), "5", "5 W"])
def test_a_senseless_time_is_refused(time):
    with pytest.raises(InputError):
        pw.measure(baseline=time)


@pytest.mark.parametrize(("rest_s", "work_s", "factor"), [(2, 20, 2), (10, 3, 1)])
def test_a_baseline_serves_whichever_level_of_sensors_counts(rest_s, work_s, factor):
    board = Board()
    node = Scaled(board, 2, "acpi", "platform", reach=Reach.NODE, update_s=1.0)
    meter = SimulatedMeter(board, node)
    with pw.measure(baseline=rest_s, meter=meter, store=False) as region:
        meter.draw(260, work_s)
    assert region.baseline.reading.covered != region.reading.covered
    assert region.idle_energy_j == pytest.approx(factor * IDLE_W * work_s)
    assert region.split["baseline_power_w"] == pytest.approx(factor * IDLE_W)
    assert region.split["baseline_warnings"] == [
        text for text in region.split["baseline_warnings"] if "not at rest" in text
    ]
