"""Sensors whose reads never return. A stall shows as a test that times out."""

import json
import sys
import threading
import time

import pytest
from standins.command import perwatt, python

import perwatt as pw
from perwatt.meter import reader, sensors
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Sample, Spec, Survey

# A pipe that nobody writes to blocks whoever opens it, as a dead driver's file does.
WEDGE = "import os; os.mkfifo({0!r} + '.new'); os.replace({0!r} + '.new', {0!r})"


def rail(node):
    files = {"name": "ina3221", "in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1000}
    return node.write("class/hwmon/hwmon0", **files) / "curr1_input"


class Gated:
    """Draws 100 W, and hangs while its gate is shut."""

    def __init__(self, name):
        self.spec = Spec(name, "gpu", "gated")
        self.gate, self.inside = threading.Event(), 0
        self.gate.set()

    def read(self):
        self.inside += 1
        self.gate.wait()
        self.inside -= 1
        return Sample(100 * time.monotonic())


@pytest.fixture
def boards():
    boards = [Gated(f"gpu-{number}") for number in range(3)]
    yield boards
    for board in boards:
        board.gate.set()


@pytest.mark.parametrize("place", range(3))
def test_a_read_that_hangs_is_a_gap_in_that_sensor_alone(boards, place):
    meter = Meter(Survey(list(boards)))
    with pw.measure(meter=meter, store=False) as region:
        meter.poll()
        boards[place].gate.clear()
    assert not region.reading.complete
    (gap,) = [text for text in region.reading.warnings if "gap" in text]
    assert f"gpu-{place}" in gap


def test_hung_sensors_hold_one_thread_each_and_are_not_waited_for_again(boards, monkeypatch):
    monkeypatch.setattr(reader, "_RETRY_S", 0.0)
    meter = Meter(Survey(list(boards)))
    for board in boards[:2]:
        board.gate.clear()
    for _ in range(500):
        with pw.measure(meter=meter, store=False) as region:
            pass
    assert [board.inside for board in boards[:2]] == [1, 1]
    assert {"gpu-0", "gpu-1"} <= {missing.name for missing in region.reading.not_covered}


def test_a_sensor_that_comes_back_is_used_again_and_its_counter_bridges_the_gap(
    boards, monkeypatch
):
    monkeypatch.setattr(reader, "_RETRY_S", 0.0)
    meter = Meter(Survey(boards[:1]))
    with pw.measure(meter=meter, store=False) as region:
        boards[0].gate.clear()
        meter.poll()
        boards[0].gate.set()
        while meter._reader._hung:
            meter.poll()
            time.sleep(0.001)
    assert region.reading.complete
    assert region.reading.part("gpu-0").origin == "measured"


def test_a_driver_that_raises_is_a_gap(boards):
    boards[0].read = lambda: 1 / 0
    with pw.measure(meter=Meter(Survey(list(boards))), store=False) as region:
        time.sleep(0.01)
    assert "gpu-0" in [missing.name for missing in region.reading.not_covered]
    assert {"gpu-1", "gpu-2"} <= region.reading.covered


def test_a_file_that_hangs_stalls_neither_a_fork_nor_exit(node):
    wedge = WEDGE.format(str(rail(node)))
    done = python(f"""
import atexit, os, time, perwatt as pw
def last():
    with pw.measure("at exit"):
        pass
def steps():
    with pw.measure("never finished"):
        yield
atexit.register(last)
unfinished = steps()
next(unfinished)
with pw.measure("job", period=0.005) as job:
    {wedge}
    time.sleep(0.02)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
print(job.reading.origin)
""")
    assert (done.returncode, done.stdout) == (0, "estimated\n" * 2), done.stderr


def test_a_file_that_hangs_does_not_stall_the_wrapper(node):
    wedge = WEDGE.format(str(rail(node)))
    done = perwatt("run", "--json", "-", "--", sys.executable, "-c", wedge)
    assert done.returncode == 0, done.stderr
    assert any("module gave no reading" in text for text in json.loads(done.stdout)["warnings"])


def test_a_counter_file_is_never_waited_for(node):
    zone = node.zone("0", "package-0")
    with pw.measure(store=False) as region:
        exec(WEDGE.format(str(zone.file)))
    assert region.reading.origin == "estimated"


def test_a_gpu_driver_that_hangs_at_start_up_is_given_up(node, monkeypatch):
    gate = threading.Event()
    monkeypatch.setattr(sensors, "_LONGEST_SEARCH_S", 0.05)
    monkeypatch.setattr(sensors.nvml, "find", lambda environ: gate.wait())
    assert "did not answer" in sensors.survey().warnings[0]
    gate.set()
