"""What metering costs: the start-up of `perwatt run`, its sampling, and a region's two ends.

    python benchmarks/meter_overhead.py [--seconds 10] [--peers]

Each is timed with this host's sensors, and with a sysfs tree of two sockets. The tree is plain
files, which are quicker to read than real counters. Exits with 1 if a target is missed.

A region's time is split three ways. "reads" are the sensors and the kernel's CPU clocks, read
directly. "hand-over" is passing them to the thread that keeps a hung read from stalling the job.
"rest" is everything else. --peers adds Zeus and perun, from the `peers` extra.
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
from perwatt.meter.cpu_time import CpuClock
from perwatt.meter.ledger import ledger
from perwatt.meter.reader import Reader
from perwatt.meter.sampler import shared_meter

START_UP_TARGET_S = 0.25
SAMPLING_TARGET = 0.005  # of one core
REGION_TARGET_S = 50e-6  # beyond the reads
RUN = [sys.executable, "-m", "perwatt", "run", "--"]


def two_sockets(root: Path) -> Path:
    """Zones nested under devices and linked from class, as by Linux."""
    (root / "class/powercap").mkdir(parents=True)
    for socket in (0, 1):
        package = root / f"devices/virtual/powercap/intel-rapl/intel-rapl:{socket}"
        memory = package / f"{package.name}:0"
        for zone, name in ((package, f"package-{socket}"), (memory, "dram")):
            zone.mkdir(parents=True)
            (zone / "name").write_text(name)
            (zone / "energy_uj").write_text("1000000")
            (zone / "max_energy_range_uj").write_text("262143328850")
            (root / "class/powercap" / zone.name).symlink_to(zone)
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


def region_s(calls: int = 256) -> tuple[float, float, float]:
    """The time to enter and leave an empty region: its reads, their hand-over, and the rest."""
    reads = [sensor.read for sensor in shared_meter().bank.survey.sensors]
    clock, reader = CpuClock(living=True), Reader()

    def region() -> None:
        with pw.measure("empty"):
            pass

    def direct() -> None:
        for _ in range(2):
            clock.read()
            for read in reads:
                read()

    def handed_over() -> None:
        for _ in range(2):
            clock.read()
            reader.sweep(reads)

    ways = (direct, handed_over if reads else direct, region)
    rounds = [[timeit.timeit(way, number=calls) / calls for way in ways] for _ in range(40)]
    reader.dismiss()
    direct_s, handed_s, whole_s = map(min, zip(*rounds, strict=True))
    return direct_s, max(handed_s - direct_s, 0.0), whole_s - max(handed_s, direct_s)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=10, help="how long to watch the sampling")
    parser.add_argument("--peers", action="store_true", help="compare with Zeus and perun")
    options = parser.parse_args()

    met = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PERWATT_HOME"] = f"{folder}/home"
        columns = ("run -- true", "sampling", "region", "reads", "hand-over", "rest")
        print(f"{'sensors':12}", *(f"{column:>12}" for column in columns))
        for label, root in (("this host", None), ("two sockets", two_sockets(Path(folder)))):
            if root:
                os.environ["PERWATT_SYSFS"] = str(root)
            start_s, share, parts_s = start_up_s(), sampling_share(options.seconds), region_s()
            region = (f"{time_s * 1e6:9.1f} µs" for time_s in (sum(parts_s), *parts_s))
            print(f"{label:12} {start_s * 1e3:9.0f} ms {share:12.2%}", *region, flush=True)
            met &= start_s < START_UP_TARGET_S and share < SAMPLING_TARGET
            met &= sum(parts_s[1:]) < REGION_TARGET_S
        ledger.flush()
        if options.peers:
            from meter_peers import compare

            compare(Path(folder))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
