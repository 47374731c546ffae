"""A node made of a sysfs tree and a stand-in NVML, for this process and its children."""

import json
import os
import sys
from pathlib import Path

import pytest

from perwatt.meter.bank import Bank
from perwatt.meter.sampler import Window
from perwatt.meter.sensors import survey
from perwatt.meter.sensors.protocol import Survey
from perwatt.meter.span import Snapshot

RANGE_J = 262_143.328850
NVML = Path(__file__).with_name("nvml")
AMDSMI = Path(__file__).with_name("amdsmi")
_JOB_VARIABLES = ("CUDA_", "HIP_", "ROCR_", "SLURM", "PBS_", "LSB_", "PE_")
_JOB_VARIABLES += ("PERWATT_METER", "PERWATT_BMC_")


class Zone:
    """A powercap zone that draws `watts`."""

    def __init__(self, folder, watts, start_j, range_j):
        self.file = folder / "energy_uj"
        self.watts, self.start_j, self.range_j = watts, start_j, range_j

    def show(self, joules):
        draft = self.file.with_name("draft")
        draft.write_text(f"{round(joules % self.range_j * 1e6)}\n")
        draft.replace(self.file)

    def forbid(self):
        """Root can read any file, but not a folder."""
        self.file.unlink()
        self.file.mkdir()
        self.watts = None


def gpu(number, watts=100.0, **changes):
    board = {
        "uuid": f"GPU-{number:x}c0ffee0-1111-2222-3333-444455556666",
        "model": "NVIDIA H100",
        "bus": 0x10 + number,
        "cores": 16896,
        "counter_w": watts,
        "instant_w": watts,
        "average_w": watts,
    }
    return board | changes


def amd_gpu(number, watts=100, **changes):
    device = {
        "model": "AMD Instinct MI300X",
        "chip": "0x74a1",
        "address": f"0000:{0xC1 + 4 * number:02x}:00.0",
        "serial": 0xABC0 + number,
        "hip_id": number,
        "counter_key": "energy_accumulator",
        "start_j": 5000,
        "counter_w": watts,
        "instant_w": watts,
        "average_w": "N/A",
    }
    return device | changes


class Node:
    def __init__(self, root, monkeypatch):
        self.root, self._patch, self._zones = root, monkeypatch, []
        (root / "class/powercap").mkdir(parents=True)
        monkeypatch.setenv("PERWATT_SYSFS", str(root))
        for name in list(os.environ):
            if name.startswith(_JOB_VARIABLES):
                monkeypatch.delenv(name)
        monkeypatch.syspath_prepend(NVML)
        monkeypatch.setenv("PYTHONPATH", str(NVML), prepend=os.pathsep)
        self.gpus(None)
        self.amdsmi = None
        monkeypatch.setitem(sys.modules, "amdsmi", None)

    def zone(self, place, name, watts=0.0, start_j=1000.0, range_j=RANGE_J, driver="intel-rapl"):
        """A zone such as "0" or "0:1", nested under devices and linked from class as by Linux."""
        folder = self.root / "devices/virtual/powercap" / driver
        steps = place.split(":")
        for depth in range(len(steps)):
            folder /= ":".join([driver, *steps[: depth + 1]])
        folder.mkdir(parents=True)
        (folder / "name").write_text(f"{name}\n")
        (folder / "max_energy_range_uj").write_text(f"{round(range_j * 1e6)}\n")
        (self.root / "class/powercap" / folder.name).symlink_to(folder)
        zone = Zone(folder, watts, start_j, range_j)
        zone.show(start_j)
        self._zones.append(zone)
        return zone

    def pci_device(self, driver, address="0000:3b:00.0"):
        (self.root / "bus/pci/drivers" / driver / address).mkdir(parents=True)

    def gpus(self, boards):
        """Install these boards, or no driver for None. Returns the module, to change them later."""
        self._patch.setenv("STANDIN_GPUS", json.dumps(boards))
        self._patch.setitem(sys.modules, "pynvml", None)  # so that the real one comes back
        del sys.modules["pynvml"]
        self.nvml = __import__("pynvml")
        return self.nvml

    def amd_gpus(self, devices):
        """Install these devices, for this process only."""
        self._patch.syspath_prepend(AMDSMI)
        del sys.modules["amdsmi"]
        self.amdsmi = __import__("amdsmi")
        self.amdsmi.devices = devices

    def write(self, folder, **contents):
        """Put one value in each named file of a folder of the tree, and give the folder."""
        folder = self.root / folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in contents.items():
            (folder / "draft").write_text(f"{value}\n")
            (folder / "draft").replace(folder / name)
        return folder

    def play(self, times, event=lambda now: None, node_cpus=0.0, job_cpus=0.0, also=(), meters=()):
        """The reading from the real drivers and `also`, sampled at `times` on a simulated clock."""
        self.nvml.clock = lambda: 1000 + now
        if self.amdsmi:
            self.amdsmi.clock = self.nvml.clock
        now = 0.0
        bank = Bank(survey(meters=meters) + Survey(list(also)))
        window = None
        for place, now in enumerate(times):
            for zone in self._zones:
                if zone.watts is not None:
                    zone.show(zone.start_j + zone.watts * now)
            event(now)
            tallies = bank.add(now, [sensor.read() for sensor in bank.survey.sensors])
            point = Snapshot(now, node_cpus * now, job_cpus * now, 0.0, tallies)
            if window is None:
                window = Window(bank, point)
            elif place < len(times) - 1:
                window.add(point)
            else:
                window.points.append(point)
        return window.reading()


def every(step_s, until_s):
    return [round(count * step_s, 6) for count in range(round(until_s / step_s) + 1)]


def energies(reading):
    return {part.name: part.energy_j for part in reading.parts}


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    """A node with no sensor yet. Importing this fixture hides the real ones from a test module."""
    return Node(tmp_path / "sys", monkeypatch)
