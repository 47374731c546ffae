"""RAPL on sysfs trees. `fault_N` marks a fault that users of other tools reported."""

import shutil

import pytest
from standins.node import RANGE_J, energies, every, gpu

from perwatt.meter.bank import Bank
from perwatt.meter.sensors import survey


def test_fault_1_a_run_longer_than_the_wrap_time_loses_nothing(node):
    node.zone("0", "package-0", watts=161)
    reading = node.play(every(35, 1795 * 7))
    assert reading.energy_j == pytest.approx(161 * 1795 * 7)
    assert reading.energy_j > 7 * RANGE_J
    assert (reading.origin, reading.complete, reading.warnings) == ("measured", True, ())


@pytest.mark.parametrize("range_j", [RANGE_J, 65_532.6, 200])
def test_fault_1_polling_stays_well_inside_the_wrap_time(node, range_j):
    node.zone("0", "package-0", range_j=range_j)
    assert Bank(survey()).longest_period_s() < range_j / 500 / 4


def test_fault_2_a_gap_that_could_hide_a_wrap_is_flagged(node):
    node.zone("0", "package-0", watts=300)
    reading = node.play([0, 1, 2, 2002, 2003])
    assert not reading.complete
    assert "hide a wrap" in reading.warnings[0]
    assert reading.energy_j < 300 * 2003 <= reading.high_j


def test_fault_3_each_zone_wraps_at_its_own_range(node):
    node.zone("0", "package-0", watts=100, start_j=RANGE_J - 55)
    node.zone("0:0", "dram", watts=20, start_j=65_700, range_j=65_712.999613)
    assert energies(node.play(every(0.1, 2))) == pytest.approx({"package-0": 200, "dram-0": 40})


def laptop(node, psys_w):
    node.zone("0", "package-0", watts=3.8)
    node.zone("0:0", "core", watts=0.8)
    node.zone("0:1", "uncore", watts=0.2)
    node.zone("0:2", "dram", watts=1.0)
    node.zone("0", "package-0", watts=3.8, driver="intel-rapl-mmio")
    node.zone("0:0", "dram", watts=1.0, driver="intel-rapl-mmio")
    if psys_w is not None:
        node.zone("1", "psys", watts=psys_w)


def test_fault_4_the_platform_zone_stands_for_all_inside_it(node):
    laptop(node, psys_w=9.6)
    reading = node.play(every(0.5, 10))
    assert energies(reading) == pytest.approx({"psys": 96})
    assert reading.part("psys").details["includes_j"] == pytest.approx(
        {"package-0": 38, "dram-0": 10}
    )


@pytest.mark.parametrize("psys_w", [None, 0, 2])
def test_fault_4_without_a_sound_platform_zone_package_and_memory_count_once(node, psys_w):
    laptop(node, psys_w)
    reading = node.play(every(0.5, 10))
    assert energies(reading) == pytest.approx({"package-0": 38, "dram-0": 10})
    assert [missing.name for missing in reading.not_covered] == ["rest of node"]


def test_fault_4_the_platform_zone_is_not_added_to_a_gpu_it_may_include(node):
    laptop(node, psys_w=70)
    node.gpus([gpu(0, 50)])
    assert energies(node.play(every(0.5, 10))) == pytest.approx(
        {"package-0": 38, "dram-0": 10, "gpu-0": 500}
    )


def test_the_mmio_copy_serves_when_it_alone_is_readable(node):
    node.zone("0", "package-0").forbid()
    node.zone("0", "package-0", watts=15, driver="intel-rapl-mmio")
    reading = node.play(every(0.5, 2))
    assert energies(reading) == pytest.approx({"package-0": 30})
    assert reading.remedies == ()


def test_zones_go_by_name_and_are_found_without_the_class_links(node):
    node.zone("0", "package-1", watts=10)
    node.zone("0:0", "dram", watts=1)
    node.zone("1", "package-0", watts=20)
    shutil.rmtree(node.root / "class")
    assert energies(node.play(every(0.5, 1))) == pytest.approx(
        {"package-0": 20, "package-1": 10, "dram-1": 1}
    )


def test_fault_5_dies_that_show_one_counter_count_once(node):
    node.zone("0", "package-0-die-0", watts=68, start_j=RANGE_J - 100)
    node.zone("1", "package-0-die-1", watts=68, start_j=RANGE_J - 100 + 0.068)  # a tick later
    reading = node.play(every(0.1, 3))
    assert energies(reading) == pytest.approx({"package-0-die-0": 204})
    assert reading.parts[0].details == {"mirrored_by": "package-0-die-1"}


@pytest.mark.parametrize(("watts", "start_j"), [(66, 1000), (68, 5000)])
def test_fault_5_dies_that_differ_both_count(node, watts, start_j):
    node.zone("0", "package-0-die-0", watts=68, start_j=1000)
    node.zone("1", "package-0-die-1", watts=watts, start_j=start_j)
    assert node.play(every(0.1, 3)).energy_j == pytest.approx(3 * (68 + watts))


def test_fault_5_two_sockets_are_never_taken_for_mirrors(node):
    node.zone("0", "package-0", watts=68)
    node.zone("1", "package-1", watts=68)
    assert node.play(every(0.1, 1)).energy_j == pytest.approx(136)


def test_fault_6_an_unreadable_counter_gives_a_labelled_estimate_and_the_fix(node):
    node.zone("0", "package-0").forbid()
    node.zone("1", "package-1").forbid()
    reading = node.play(every(0.5, 2))
    assert [(p.name, p.origin, p.source) for p in reading.parts] == [("cpu", "estimated", "model")]
    assert 0 < reading.low_j < reading.energy_j < reading.high_j
    assert len(reading.remedies) == 1
    assert "chmod a+r" in reading.remedies[0]


def test_fault_6_a_counter_that_never_moves_is_no_measurement(node):
    node.zone("0", "package-0", watts=0)
    reading = node.play(every(0.5, 2))
    assert (reading.origin, reading.covered) == ("estimated", {"cpu"})
    assert reading.warnings == ("package-0 gave no reading: its counter did not advance.",)


def test_fault_7_a_burst_between_polls_is_counted(node):
    zone = node.zone("0", "package-0", watts=None)
    reading = node.play(every(1, 4), lambda now: zone.show(1000 + now + 300 * (now >= 2.5)))
    assert reading.energy_j == pytest.approx(304)
    assert reading.parts[0].trace.power_w == pytest.approx((1, 1, 301, 1))


def test_fault_10_the_node_is_reported_and_the_job_gets_an_estimated_share(node):
    node.zone("0", "package-0", watts=200)
    node.gpus([gpu(0, 100)])
    data = node.play(every(0.5, 2), node_cpus=1.0, job_cpus=0.25).to_json()
    assert data["energy_j"] == pytest.approx(600)
    assert data["job_energy_j"] == pytest.approx(400 / 4 + 200)
    assert (data["origin"], data["job_energy_origin"]) == ("measured", "estimated")


@pytest.mark.parametrize("error_j", [-12, -1100, +90_000])
@pytest.mark.parametrize("last_s", [1.0, 1.2])
def test_fault_19_a_counter_that_strays_and_returns_costs_nothing(node, error_j, last_s):
    zone = node.zone("0", "package-0", watts=100)

    def stray(now):
        if 1.0 <= now <= last_s:
            zone.show(1000 + 100 * min(now, 1.0) + error_j)

    reading = node.play(every(0.1, 3), stray)
    assert reading.energy_j == pytest.approx(300)
    assert reading.complete


def test_fault_19_a_reset_is_not_a_wrap(node):
    zone = node.zone("0", "package-0", watts=100, start_j=200_000)

    def reset(now):
        if now >= 1:
            zone.show(100 * (now - 0.95))

    reading = node.play(every(0.1, 3), reset)
    assert reading.energy_j == pytest.approx(290)
    assert reading.high_j > 300
    assert "no wrap explains" in reading.warnings[0]
    assert not reading.complete


def test_a_jump_that_no_processor_could_draw_is_flagged(node):
    zone = node.zone("0", "package-0", watts=None)
    reading = node.play(every(0.1, 2), lambda now: zone.show(100 * now + 90_000 * (now >= 1)))
    assert "faster than the part can draw" in reading.warnings[0]
    assert reading.low_j < 200


def test_garbled_reads_are_bridged(node):
    zone = node.zone("0", "package-0", watts=100)
    reading = node.play(every(0.1, 2), lambda now: 0.5 < now < 1 and zone.file.write_text(""))
    assert reading.energy_j == pytest.approx(200)
    assert (reading.complete, reading.warnings) == (True, ())
    assert {round(w) for w in reading.parts[0].trace.power_w if w is not None} == {100}


@pytest.mark.parametrize("end", [lambda zone: zone.file.unlink(), lambda zone: zone.show(2000)])
def test_a_counter_that_vanishes_or_freezes_leaves_a_gap(node, end):
    zone = node.zone("0", "package-0", watts=100)
    reading = node.play(every(1, 20), lambda now: now > 10 and end(zone))
    assert reading.energy_j == pytest.approx(1000)
    assert reading.high_j > 2000
    assert not reading.complete
    assert "gap of 10.0 s" in reading.warnings[0]
    assert reading.parts[0].trace.power_w[-1] is None


@pytest.mark.parametrize("catches_up", [False, True])
def test_a_counter_that_freezes_and_resumes_has_a_gap_unless_it_catches_up(node, catches_up):
    zone = node.zone("0", "package-0", watts=None)

    def freeze(now):
        counted_s = now if now < 2 else 2 if now <= 6 else now if catches_up else now - 4
        zone.show(1000 + 100 * counted_s)

    reading = node.play(every(0.25, 10), freeze)
    assert reading.energy_j == pytest.approx(1000 if catches_up else 600)
    assert reading.low_j < 1000 < reading.high_j
    assert reading.complete == catches_up
    assert ("gap of 4" in " ".join(reading.warnings)) != catches_up
