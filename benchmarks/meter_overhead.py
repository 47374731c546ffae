"""What metering costs: the start-up of `perwatt run`, its sampling, and a region's two ends.

    python benchmarks/meter_overhead.py [--seconds 10]

Each is timed with this host's sensors, and with a sysfs tree of two sockets. The tree is plain
files, which are quicker to read than real counters. Exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import perwatt as pw
from perwatt.meter.cpu_time import cpu_seconds
from perwatt.meter.ledger import ledger
from perwatt.meter.sampler import shared_meter

START_UP_TARGET_S = 0.25
SAMPLING_TARGET = 0.005  # of one core
RUN = [sys.executable, "-m", "perwatt", "run", "--"]


def two_sockets(root: Path) -> Path:
    for socket in (0, 1):
        for place, name in ((f"{socket}", f"package-{socket}"), (f"{socket}:0", "dram")):
            zone = root / f"class/powercap/intel-rapl:{place}"
            zone.mkdir(parents=True)
            (zone / "name").write_text(name)
            (zone / "energy_uj").write_text("1000000")
            (zone / "max_energy_range_uj").write_text("262143328850")
    return root


def start_up_s(times: int = 9) -> float:
    """The median wall time of `perwatt run -- true`, storing included."""

    def once() -> None:
        subprocess.run([*RUN, "true"], stderr=subprocess.DEVNULL, check=True)

    return statistics.median(timeit.repeat(once, number=1, repeat=times))


def sampling_share(seconds: float) -> float:
    """The CPU time of all the wrapper's threads while its command waits, over the wall time."""

    def cpu_s() -> float:
        files = Path(f"/proc/{wrapper.pid}/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[0]) for file in files) * 1e-9

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*RUN, "sh", "-c", "echo; exec cat"], **pipes) as wrapper:
        wrapper.stdout.readline()
        before_s, began = cpu_s(), time.monotonic()
        time.sleep(seconds)
        return (cpu_s() - before_s) / (time.monotonic() - began)


def region_s(calls: int = 200) -> tuple[float, float]:
    """The time to enter and leave an empty region, and how much of that is reading sensors."""
    sensors = shared_meter().bank.survey.sensors

    def region() -> None:
        with pw.measure("empty"):
            pass

    def reads() -> None:
        for _ in range(2):
            cpu_seconds(living=True)
            for sensor in sensors:
                sensor.read()

    whole, reading = (min(timeit.repeat(f, number=calls, repeat=5)) for f in (region, reads))
    return whole / calls, reading / calls


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=10, help="how long to watch the sampling")
    seconds = parser.parse_args().seconds

    met = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PERWATT_HOME"] = f"{folder}/home"
        print(
            f"{'sensors':12} {'run -- true':>12} {'sampling':>9} {'region':>10} {'of it reads':>12}"
        )
        for label, root in (("this host", None), ("two sockets", two_sockets(Path(folder)))):
            if root:
                os.environ["PERWATT_SYSFS"] = str(root)
            start_s, share, (whole_s, reads_s) = start_up_s(), sampling_share(seconds), region_s()
            print(
                f"{label:12} {start_s * 1e3:9.0f} ms {share:9.2%} "
                f"{whole_s * 1e6:7.0f} µs {reads_s * 1e6:9.0f} µs"
            )
            met &= start_s < START_UP_TARGET_S and share < SAMPLING_TARGET
        ledger.flush()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
