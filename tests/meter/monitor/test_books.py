"""A node's running totals, on a simulated clock."""

import gc
import math
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perwatt.meter.monitor.local import Books
from perwatt.meter.monitor.status import NodeStatus
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Reach, Sample, Spec, Survey
from perwatt.meter.sensors.replay import Replay
from perwatt.meter.span import Snapshot

WALL = Spec("wall", "platform", "test", update_s=1.0, reach=Reach.WALL)
GPU = Spec("gpu-0", "gpu", "test", update_s=0.01)


def watch(spec, sample_at, step_s, steps):
    meter = Meter(Survey([Replay(spec)]))

    def point(now):
        return Snapshot(now, 0.0, 0.0, 0.0, meter.bank.add(now, [sample_at(now)]))

    books = Books(meter, point(0.0))
    for step in range(1, steps + 1):
        yield books.add(point(step * step_s), NodeStatus("n"))


def part(node, name, origin="measured"):
    return next(p for p in node.parts if (p.name, p.origin) == (name, origin))


@pytest.mark.parametrize("step_s", [0.1, 1.0, 2.0])
def test_energy_is_the_integral_whatever_the_interval(step_s):
    nodes = list(watch(WALL, lambda t: Sample(power_w=100 + 10 * t), step_s, round(20 / step_s)))
    early, last = nodes[round(4 / step_s) - 1], nodes[-1]
    assert last.energy_j - early.energy_j == pytest.approx(100 * 16 + 5 * (400 - 16))
    assert last.origin == "measured"  # though the meter is slower than the updates
    assert not last.warnings
    assert 260 < last.power_w < 300
    assert last.low_w < last.power_w < last.high_w


def test_wraps_lose_nothing():
    spec = Spec("gpu-0", "gpu", "test", range_j=5000.0)
    *_, last = watch(spec, lambda t: Sample(300 * t % 5000), 1.0, 100)
    assert part(last, "gpu-0").energy_j == pytest.approx(30_000)
    assert (part(last, "gpu-0").gaps, last.origin) == (0, "mixed")


def test_a_lost_sensor_has_no_power_and_keeps_its_energy():
    *_, last = watch(GPU, lambda t: Sample(200 * t if t <= 5 else None), 1.0, 10)
    gpu = part(last, "gpu-0")
    assert (gpu.power_w, gpu.energy_j, last.complete) == (None, pytest.approx(1000), False)
    assert gpu.gaps


def test_an_estimate_in_place_of_a_lost_meter_is_booked_apart():
    *_, last = watch(WALL, lambda t: Sample(power_w=200 if t <= 10 else None), 1.0, 30)
    assert (last.origin, last.complete, part(last, "wall").power_w) == ("estimated", False, None)
    assert part(last, "wall").energy_j <= 2000


@settings(max_examples=30)
@given(st.lists(st.none() | st.floats(0, 1e4), min_size=3, max_size=30), st.sampled_from([0.1, 1]))
def test_energy_never_falls_whatever_the_counter_does(raw, step_s):
    values = iter(raw)
    nodes = watch(GPU, lambda t: Sample(next(values)), step_s, len(raw) - 1)
    for before, after in pairwise({(p.name, p.origin): p.energy_j for p in n.parts} for n in nodes):
        assert all(joules <= after[key] < math.inf for key, joules in before.items())


def test_memory_does_not_grow():
    sizes = []
    tracemalloc.start()
    for step, _ in enumerate(watch(WALL, lambda t: Sample(power_w=100.0), 1.0, 401)):
        if step in (100, 400):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 10_000


@pytest.mark.parametrize("step_s", [0.1, 1.0, 3.0])
def test_a_wall_meter_counts_throughout_and_not_by_turns_with_the_parts_inside(step_s):
    package = Spec("package-0", "cpu", "test", update_s=0.001)
    meter = Meter(Survey([Replay(package), Replay(WALL)]))

    def point(now):
        samples = [Sample(100 * now), Sample(power_w=400)]
        return Snapshot(now, 0.0, 0.0, 0.0, meter.bank.add(now, samples))

    books = Books(meter, point(0.0))
    for second in range(1, 6):  # the meter polls while the first update is awaited
        point(second)
    times = [books.span_s + step * step_s for step in range(20)]
    nodes = [books.add(point(now), NodeStatus("n")) for now in times]
    assert [node.power_w for node in nodes] == pytest.approx([400] * 20)
    assert nodes[-1].energy_j == pytest.approx(400 * times[-1])
