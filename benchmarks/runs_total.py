"""CPU time of importing jobs from a sacct dump, and of the total over a large store."""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

from perwatt.reading import Missing, Part, Reading
from perwatt.store.record import Run
from perwatt.store.runs import save_runs
from perwatt.store.total import total
from perwatt.studies.slurm_energy import import_jobs

COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
START_S = 1_700_000_000


def timed(label, function, *arguments):
    began = time.process_time()
    function(*arguments)
    print(f"{label:52} {time.process_time() - began:6.2f} s")


def metered(number, nested):
    """A run of four parts. Where they are `nested`, nine in ten are regions inside the tenth."""
    outer = not nested or number % 10 == 0
    time_s = 100.0 if nested and outer else 5.0
    parts = tuple(
        Part(name, "measured", 100 * time_s, 95 * time_s, 105 * time_s, source="rapl")
        for name in ("package-0", "package-1", "dram-0", "dram-1")
    )
    missing = (Missing("rest of node", "no sensor for fans, disks, network and supply loss"),)
    reading = Reading(time_s, parts, missing, started_at=START_S + 10.0 * number)
    return Run(reading, "run" if outer else "region", "solver", "n1")


def dump(path):
    chance = random.Random(0)
    lines = ["JobID|Start|End|NNodes|NCPUS|ConsumedEnergyRaw|NodeList"]
    for job in range(COUNT):
        start, first = START_S + 60 * job, 4 * chance.randrange(250)
        nodes = f"n[{first:03}-{first + 3:03}]"
        lines.append(f"{job}|{start}|{start + 3600}|4|256|{chance.randrange(10**6, 10**7)}|{nodes}")
    path.write_text("\n".join(lines))
    return path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for nested in False, True:
            os.environ["PERWATT_HOME"] = f"{folder}/{nested}"
            save_runs([metered(number, nested) for number in range(COUNT)])
            timed(f"total of {COUNT:,} runs{', nine in ten nested' * nested}", total)
        os.environ["PERWATT_HOME"] = f"{folder}/slurm"
        path = dump(Path(folder) / "dump")
        timed(f"import of {COUNT:,} four-node jobs", import_jobs, path)
        timed("the same import again", import_jobs, path)
        timed("total of those jobs", total)
