"""The scheduler against AccaSim, on logs from the Parallel Workloads Archive.

AccaSim's EASY does not protect its reservation, so its starts differ from ours. Under EASY the
contenders must agree only on the number of jobs scheduled; under FCFS, on every start.
"""

import gzip
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import perwatt as pw
from benchmarks.harness import Case, Contender
from perwatt.facility.options import checked
from perwatt.facility.study import Study

LOGS = Path(os.environ.get("PERWATT_LOGS", Path(__file__).parents[2] / "shared" / "data" / "swf"))
KTH = ("KTH-SP2-filtered.swf.gz", 100, 28_481)
RICC = ("RICC-2010-2.swf.gz", 8192, 20_000)  # AccaSim takes hours over all of it
NASA = ("NASA-iPSC-1993-3.1-cln.swf.gz", 128, 18_239)


def _contenders(name, cpus, jobs, policy, from_file, threads):
    from benchmarks.peers.accasim_easy import AccaSim, AsDocumented

    folder, last = tempfile.TemporaryDirectory(), {}
    with gzip.open(LOGS / name, "rt", encoding="latin-1") as file:
        rows = [line for line in file if line.strip() and not line.startswith(";")]
    (path := Path(folder.name, "log.swf")).write_text("".join(rows[:jobs]))
    options = {"nodes": cpus, "policy": policy, "overrun": "allow"}
    if from_file:
        peer, ours = AsDocumented(path, cpus, policy), partial(pw.simulate, path, **options)
        answers = (lambda: last["result"].jobs), peer.scheduled
    else:
        peer, ours = AccaSim(path, cpus, policy), partial(Study(path, checked(options)).run, policy)
        answers = (lambda: last["result"].schedule["start_s"].to_numpy()), peer.starts
        if policy == "easy":
            answers = (lambda: last["result"].jobs), lambda: np.isfinite(peer.starts()).sum()
    last["folder"] = folder
    yield Contender("perwatt", lambda: last.update(result=ours()), answers[0])
    yield Contender("AccaSim", peer.run, answers[1])


def _cases():
    for log, policy in ((KTH, "easy"), (RICC, "easy"), (NASA, "easy"), (KTH, "fcfs")):
        for from_file in (False, True)[: 1 + (policy == "easy")]:
            name = f"{log[0].partition('-')[0]} {policy}, {'file' if from_file else 'loaded'}"
            yield Case(name, log[2], "jobs", 0, partial(_contenders, *log, policy, from_file))


SUITES = {"scheduling": _cases}
