"""What metering costs: the start-up of `perwatt run`, its sampling, and a region's two ends.

    python benchmarks/meter_overhead.py [--seconds 10] [--peers]

Each is timed with this host's sensors, and with a sysfs tree of two sockets. The tree is plain
files, which are quicker to read than real counters. Exits with 1 if a target is missed.

"in a row" is an empty region in a loop, whose ends share samples. "alone" is one whose ends both
read, and is split three ways: "reads" of the sensors and CPU clocks, their "hand-over" to the
thread that keeps a hung read from stalling the job (RAPL alone needs none), and the "rest".
--peers adds Zeus and perun.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import perwatt as pw
from perwatt.meter.cpu_time import CpuClock
from perwatt.meter.ledger import ledger
from perwatt.meter.sampler import shared_meter

START_UP_TARGET_S = 0.25
SAMPLING_TARGET = 0.005  # of one core
REGION_TARGET_S = 50e-6  # alone, beyond the reads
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


def region_s(calls: int = 256) -> list[float]:
    """An empty region in a row and alone, then the latter's reads, hand-over and rest."""
    meter = shared_meter()
    reads = [sensor.read for sensor in meter.bank.survey.sensors]
    clock, reader = CpuClock(living=True), meter._reader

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

    def once(way: Callable[[], None], reuse_s: float) -> float:
        meter.reuse_s = reuse_s
        return timeit.timeit(way, number=calls) / calls

    ways = [
        (direct, 0),
        (handed_over if reads else direct, 0),
        (region, 0),
        (region, meter.reuse_s),
    ]
    rounds = [[once(*way) for way in ways] for _ in range(40)]
    reader.dismiss()
    direct_s, handed_s, alone_s, row_s = map(min, zip(*rounds, strict=True))
    handed_s = max(handed_s, direct_s)
    return [row_s, alone_s, direct_s, handed_s - direct_s, alone_s - handed_s]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=10, help="how long to watch the sampling")
    parser.add_argument("--peers", action="store_true", help="compare with Zeus and perun")
    options = parser.parse_args()

    met = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PERWATT_HOME"] = f"{folder}/home"
        columns = ("run -- true", "sampling", "in a row", "alone", "reads", "hand-over", "rest")
        print(f"{'sensors':12}", *(f"{column:>12}" for column in columns))
        for label, root in (("this host", None), ("two sockets", two_sockets(Path(folder)))):
            if root:
                os.environ["PERWATT_SYSFS"] = str(root)
            start_s, share, parts_s = start_up_s(), sampling_share(options.seconds), region_s()
            region = (f"{time_s * 1e6:9.1f} µs" for time_s in parts_s)
            print(f"{label:12} {start_s * 1e3:9.0f} ms {share:12.2%}", *region, flush=True)
            met &= start_s < START_UP_TARGET_S and share < SAMPLING_TARGET
            met &= parts_s[1] - parts_s[2] < REGION_TARGET_S
        ledger.flush()
        if options.peers:
            from meter_peers import compare

            compare(Path(folder))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
