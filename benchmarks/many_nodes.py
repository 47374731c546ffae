"""`python -m benchmarks.many_nodes [NODES]`: the CPU time of making one record for a large launch.

Each node has 64 ranks, and six parts with full traces. The folder is local, so a network file
system adds its latency to each of a node's few file operations.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from perwatt.meter.sampler import TRACE_POINTS
from perwatt.reading import Part, Reading, Trace
from perwatt.store.database import FILE_NAME
from perwatt.store.meeting import Meeting, Report
from perwatt.store.nodes import thinned
from perwatt.store.record import Run
from perwatt.units import show

RANKS_PER_NODE = 64


def main(nodes=1000):
    times = tuple(7.03125 * (step + 1) for step in range(TRACE_POINTS))
    trace = Trace(times, tuple(300 + time_s % 7 for time_s in times))
    parts = tuple(Part(f"gpu-{n}", "measured", 1e6, 9e5, 1.1e6, trace=trace) for n in range(6))
    reading = thinned(Reading(times[-1], parts, started_at=time.time()), nodes)
    size = nodes * RANKS_PER_NODE
    reports = [
        Report(
            Run(reading, "run", "job", f"node{first // RANKS_PER_NODE}"),
            dict.fromkeys(range(first, first + RANKS_PER_NODE), 0),
            size,
        )
        for first in range(0, size, RANKS_PER_NODE)
    ]
    with tempfile.TemporaryDirectory() as folder:
        seats = [Meeting(Path(folder), "launch") for _ in reports]
        for seat, report in zip(seats, reports, strict=True):
            seat.update(report)
        costs_s = []
        for seat, report in zip(seats, reports, strict=True):
            began = time.process_time()
            runs = seat.leave(replace(report, ended=True), 0.0)
            costs_s.append(time.process_time() - began)
        stored = (Path(folder) / FILE_NAME).stat().st_size
    assert runs[0].reading.complete
    print(f"{nodes} nodes, {size} ranks")
    print(f"a node that leaves      {show(sorted(costs_s)[nodes // 2], 's')}")
    print(f"the last, which stores  {show(costs_s[-1], 's')}")
    print(f"the record              {show(stored, 'B')}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
