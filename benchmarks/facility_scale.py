"""`perwatt simulate` as a whole command, on large logs and deep queues: seconds and peak memory.

python -m benchmarks.facility_scale [WORD...] runs the cases whose name has one of the words.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scheduling import LOGS

DAYTIME = "@09:00-21:00"
FUGAKU = ["--machine", "fugaku", "--cap", f"23MW{DAYTIME}"]
WRITE_FUGAKU = """
import sys
from perwatt.facility.logs.synthetic import synthetic_log
log = synthetic_log(158_976, idle_w=110, typical_w=165, peak_w=188, jobs=10_000_000)
log.jobs.to_parquet(sys.argv[1])
"""


def overloaded(folder, jobs):
    """All submitted within minutes, to 1,024 nodes that need weeks for them."""
    random = np.random.default_rng(0)
    run_s = np.ceil(random.lognormal(7, 1.5, jobs).clip(max=40_000))
    nodes = np.ceil(512 ** random.random(jobs) - 0.5)
    columns = {
        "submit_s": np.arange(jobs) / 100,
        "run_s": run_s,
        "limit_s": np.minimum(run_s * random.uniform(1, 4, jobs), 43_000),
        "nodes": nodes,
        "power_w": nodes * random.uniform(200, 700, jobs),
        "user": random.integers(0, 300, jobs),
    }
    pd.DataFrame(columns).to_parquet(path := folder / f"{jobs}.parquet")
    return [path, "--nodes", "1024", "--log-start", "2024-01-01"]


def fugaku_file(folder):
    subprocess.run([sys.executable, "-c", WRITE_FUGAKU, path := folder / "f.parquet"], check=True)
    return [path, "--log-start", "2024-01-01", *FUGAKU]


def cases(folder):
    weather = next((LOGS.parent / "weather").glob("*[Hh]yakuri*"))
    ricc = [LOGS / "RICC-2010-2.swf.gz", "--weather", weather, "--cap-on", "facility"]
    yield "no arguments", list
    for policy in ("easy", "conservative"):
        chosen = ["--policy", policy]
        yield (
            f"RICC, cap and weather, {policy}",
            lambda c=chosen: [*ricc, "--cap", f"190kW{DAYTIME}", *c],
        )
    yield "ten million, generated", lambda: ["--jobs", "10000000", *FUGAKU]
    yield "ten million, from Parquet", lambda: fugaku_file(folder)
    capped = ["--cap", f"420kW{DAYTIME}"]
    for name, options in {
        "easy": [],
        "easy, cap": capped,
        "easy, cap, fair share": [*capped, "--order", "fair-share"],
        "conservative, cap": [*capped, "--policy", "conservative"],
    }.items():
        for jobs in (100_000, 400_000):
            yield (
                f"queue of {jobs:,}, {name}",
                lambda n=jobs, o=options: [*overloaded(folder, n), *o],
            )


def timed(arguments):
    command = [sys.executable, "-m", "perwatt", "simulate", *arguments]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        said = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(said.decode())
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def main(words):
    with tempfile.TemporaryDirectory() as name:
        os.environ["PERWATT_CACHE"] = name
        print(f"{'first run, which compiles':48} {timed([])[0]:7.1f} s", flush=True)
        for case, arguments in cases(Path(name)):
            if not words or any(word in case for word in words):
                seconds, memory = timed(arguments())
                print(f"{case:48} {seconds:7.1f} s {memory / 1e9:6.2f} GB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
