"""Which of several sensors over the same hardware gives the total."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standins.node import energies, every, gpu

from perwatt.meter.sampler import replay
from perwatt.meter.sensors.protocol import Reach, Spec
from perwatt.meter.sensors.replay import Replay
from perwatt.store.nodes import with_gpus


def meter(name, watts, reach=Reach.NODE, update_s=1.0, reads=None, **more):
    limits = {"update_s": update_s, "window_s": update_s, "gain": 0.05, "ceiling_w": 1e6}
    spec = Spec(name, "platform", "replay", reach=reach, **limits | more)
    return Replay(spec, power_w=itertools.islice(itertools.repeat(watts), reads))


@pytest.fixture
def server(node):
    node.zone("0", "package-0", watts=100)
    node.gpus([gpu(0, 200)])
    return node


def test_the_outermost_meter_counts_and_keeps_the_rest_in_its_details(server):
    meters = [meter("wall", 500, Reach.WALL), meter("bmc", 450)]
    reading = server.play(every(0.5, 10), also=meters)
    assert energies(reading) == pytest.approx({"wall": 5000})
    details = reading.part("wall").details
    assert details["includes_j"] == pytest.approx({"package-0": 1000, "gpu-0": 2000})
    assert details["other_meters_j"] == pytest.approx({"bmc": 4500})
    assert (reading.not_covered, reading.warnings) == ((), ())


def test_of_two_meters_for_the_node_the_finer_counts(server):
    meters = [meter("bmc", 450, gain=0.1), meter("node", 440, update_s=0.1)]
    assert server.play(every(0.5, 10), also=meters).covered == {"node"}


def test_supplies_add_up_and_extra_hardware_is_added_to_any_cover(server):
    meters = [meter(name, 240, Reach.WALL, team="supplies") for name in "ab"]
    reading = server.play(every(0.5, 10), also=[*meters, meter("switch", 30, Reach.BESIDE)])
    assert energies(reading) == pytest.approx({"a": 2400, "b": 2400, "switch": 300})


def test_a_slow_bmc_leaves_a_short_run_to_the_parts(server):
    reading = server.play(every(0.1, 3), also=[meter("bmc", 450, update_s=5)])
    assert reading.covered == {"package-0", "gpu-0"}
    assert "too slowly" in reading.warnings[0]


def test_a_slow_bmc_alone_does_not_make_a_short_run_look_measured(node):
    reading = node.play(every(0.1, 3), also=[meter("bmc", 450, update_s=5)])
    assert (reading.covered, reading.origin, reading.low_j) == ({"bmc"}, "estimated", 0)


@pytest.mark.parametrize(
    ("watts", "reads", "warning"),
    [(450, 0, "gave no reading"), (900, 20, "has a gap"), (120, None, "reads less")],
)
def test_the_parts_count_when_the_outer_meter_fails(server, watts, reads, warning):
    reading = server.play(every(0.5, 20), also=[meter("bmc", watts, reads=reads)])
    assert energies(reading) == pytest.approx({"package-0": 2000, "gpu-0": 4000})
    assert warning in reading.warnings[0]
    assert "rest of node" in [missing.name for missing in reading.not_covered]


def test_a_failed_wall_meter_falls_back_one_step_only(server):
    meters = [meter("wall", 500, Reach.WALL, reads=5), meter("bmc", 450)]
    assert server.play(every(0.5, 20), also=meters).covered == {"bmc"}


def test_a_gap_with_nothing_to_fall_back_on_is_marked(node):
    reading = node.play(every(0.5, 20), also=[meter("bmc", 450, reads=21)])
    assert (reading.energy_j, reading.complete) == (pytest.approx(4500), False)
    assert reading.high_j > 9000


def test_one_part_seen_through_two_sources_counts_once(server):
    twin = Replay(Spec("package-0", "cpu", "monitor", socket=0), energy_j=[1, 102])
    assert energies(server.play([0, 1], also=[twin])) == pytest.approx(
        {"package-0": 100, "gpu-0": 200}
    )


OUTER = st.tuples(
    st.sampled_from([Reach.MODULE, Reach.NODE, Reach.WALL]),
    st.sampled_from([0.1, 1.0, 10.0]),
    st.none() | st.integers(0, 20),
)


@given(st.lists(OUTER, max_size=4), st.integers(1, 20))
def test_no_mix_of_meters_and_faults_counts_anything_twice(outer, seconds):
    package = Replay(Spec("package-0", "cpu", "replay"), energy_j=itertools.count(0, 100))
    meters = [meter(f"m{n}", 100, *one) for n, one in enumerate(outer)]
    reading = replay([package, *meters], range(seconds + 1))
    assert len(reading.parts) == 1
    assert reading.low_j <= 100 * seconds <= reading.high_j


def test_a_spare_supply_and_a_switch_that_is_off_read_0_w(server):
    meters = [meter(name, w, Reach.WALL, team="supplies") for name, w in (("a", 480), ("b", 0))]
    reading = server.play(every(0.5, 10), also=[*meters, meter("switch", 0, Reach.BESIDE)])
    assert energies(reading) == pytest.approx({"a": 4800, "b": 0, "switch": 0})
    assert (reading.origin, reading.complete, reading.warnings) == ("measured", True, ())
    assert set(reading.part("b").trace.power_w) == {0}


@pytest.mark.parametrize(("watts", "reads"), [(0, None), (240, 0)])
def test_supplies_that_all_read_0_w_or_nothing_are_no_measurement(node, watts, reads):
    meters = [meter(name, watts, Reach.WALL, reads=reads, team="supplies") for name in "ab"]
    reading = node.play(every(0.5, 10), also=meters)
    assert (reading.covered, reading.origin) == ({"cpu"}, "estimated")


def test_extra_hardware_whose_meter_never_starts_is_missing_from_the_total(server):
    reading = server.play(every(0.5, 2), meters=["command,covers=extra,name=switch:false"])
    assert (reading.complete, reading.not_covered[0].name) == (False, "switch")
    assert reading.energy_j == pytest.approx(600)


def test_another_ranks_gpu_is_not_added_to_the_modules_that_hold_it(server):
    modules = [meter(name, 400, Reach.MODULE, team="modules") for name in "ab"]
    whole, parts = server.play(every(0.5, 10), also=modules), server.play(every(0.5, 10))
    assert with_gpus(whole, [(1, parts.part("gpu-0"))]).energy_j == pytest.approx(8000)
