"""A monitor as the meter of a run."""

import math
from types import SimpleNamespace

import pytest
from standins.monitors import eventually, node, part
from standins.monitors import refusing as refusing
from standins.monitors import serve as serve
from standins.node import Node, gpu

from perwatt.meter.sampler import replay
from perwatt.meter.sensors import remote, survey
from perwatt.meter.sensors.protocol import Reach
from perwatt.meter.sensors.replay import Replay

WALL = {"kind": "platform", "reach": Reach.WALL}


@pytest.fixture
def metered(monkeypatch):
    """The reading of 30 s from a monitor that updates each second, on a simulated clock."""

    def play(node_at):
        link, times = SimpleNamespace(latest=None), [0.25 * step + 0.1 for step in range(121)]
        clock, now = iter(times), SimpleNamespace(s=0.0)

        def pump():
            now.s = next(clock)
            if answer := node_at(math.floor(now.s)):
                link.latest = answer, math.floor(now.s)

        monkeypatch.setattr(remote, "time", SimpleNamespace(monotonic=lambda: now.s))
        spec = remote._spec(node(), part("wall", **WALL), 1.55)
        sensor = remote.RemotePart(spec, "wall", link, SimpleNamespace(read=pump), 1.55)
        return replay([sensor], times)

    return play


def wall(joules, instance="first", **more):
    return node("n", part("wall", 100.0, joules, **WALL, **more), instance=instance)


def test_staleness_is_in_the_interval(metered):
    reading = metered(lambda t: wall(100.0 * t))
    assert (reading.energy_j, reading.origin, reading.complete) == (3000, "measured", True)
    assert reading.uncertainty_j >= 155


def test_an_outage_of_the_network_is_bridged(metered):
    reading = metered(lambda t: None if 10 <= t < 20 else wall(100.0 * t))
    assert (reading.energy_j, reading.complete) == (3000, True)


@pytest.mark.parametrize(
    "node_at",
    [
        lambda t: wall(100.0 * t) if t < 15 else None,
        lambda t: wall(100.0 * t) if t < 12 else wall(100.0 * (t - 14), "new") if t > 14 else None,
        # The new count has overtaken the old by the time that it is first seen.
        lambda t: wall(100.0 * t) if t < 3 else wall(100.0 * (t - 8), "new") if t > 14 else None,
        lambda t: wall(100.0 * t) if t < 9 else wall(100.0 * (t - 3), gaps=3) if t > 12 else None,
        lambda t: wall(100.0 * t, origin="measured" if t < 15 else "estimated"),
    ],
    ids=["vanishes", "restarts", "overtakes", "has a gap", "starts to estimate"],
)
def test_a_break_is_a_gap_and_the_interval_holds_the_truth(metered, node_at):
    reading = metered(node_at)
    assert not reading.complete
    assert reading.energy_j < 3000 <= reading.high_j


def test_only_measured_parts_are_taken(serve):
    parts = part("cpu", origin="estimated"), part("gpu-0", kind="gpu", gain=0.07)
    server = serve(node("n", *parts, interval_s=600.0))
    found = remote.find(server.url)
    (sensor,) = found.sensors
    assert (sensor.spec.name, sensor.spec.gain) == ("gpu-0", 0.07)
    assert sensor.spec.update_s > 600
    assert "only estimates cpu" in found.warnings[0]
    assert eventually(lambda: sensor.read().energy_j) == 1000


def test_another_computer_is_added_and_does_not_stand_in_for_this_one(serve):
    server = serve(node("far", part(socket=0), boot="another", interval_s=600.0))
    (sensor,) = remote.find(server.url).sensors
    assert (sensor.spec.name, sensor.spec.reach) == ("far/package-0", Reach.BESIDE)
    reading = replay([Replay(sensor.spec, energy_j=[0, 2e5])], [0, 2000])
    assert (reading.covered, reading.origin) == ({"cpu", "far/package-0"}, "mixed")


def test_a_monitor_with_nothing_to_give_is_left_out(serve, refusing):
    guessing = serve(node("n", part(origin="estimated"))).url
    for url, reason in [(guessing, "only estimates"), (refusing, "cannot be reached")]:
        found = remote.find(url)
        assert not found.sensors
        assert reason in found.warnings[0]


@pytest.mark.parametrize(("source", "name"), [("acpi", "far/whole"), ("serial", "whole")])
def test_another_computers_own_power_meter_is_not_this_ones(serve, source, name):
    whole = part("whole", kind="platform", reach=Reach.NODE, source=source)
    (sensor,) = remote.find(serve(node("far", whole, boot="another")).url).sensors
    assert sensor.spec.name == name


def test_a_gpu_that_the_job_numbers_differently_counts_once(serve, tmp_path, monkeypatch):
    uuids = [gpu(number)["uuid"] for number in (0, 1)]
    boards = [part(f"gpu-{n}", kind="gpu", source="nvml", uuid=uuids[n]) for n in (0, 1)]
    url, here = serve(node("n", part(), *boards)).url, Node(tmp_path / "here", monkeypatch)

    def gpus():
        specs = [sensor.spec for sensor in survey(meters=[url]).sensors]
        return [spec.details["uuid"] for spec in specs if spec.kind == "gpu"]

    assert gpus() == uuids
    here.gpus([gpu(1)])  # a cgroup shows the job its own board alone, as gpu-0
    assert gpus() == uuids[1:]
