import os

import numba
import pytest
from standins.command import python

from perwatt.runtime.threads import default_threads

PRELUDE = """
import os, threading
import numpy as np, perwatt as pw
smooth = pw.stencil(lambda u: (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4)
u = np.random.default_rng(0).random((400, 400))
expected = smooth.run(u, steps=20, threads=1)
def right():
    return all(np.array_equal(smooth.run(u, steps=20, threads=2), expected) for _ in range(20))
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_kernels_run_from_many_threads_and_in_a_forked_child(layer, monkeypatch):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", layer)
    script = """
seen = []
callers = [threading.Thread(target=lambda: seen.append(right())) for _ in range(4)]
for caller in callers: caller.start()
for caller in callers: caller.join()
if not (child := os.fork()):
    os._exit(0 if right() else 1)
print(seen, os.waitpid(child, 0)[1])
"""
    done = python(PRELUDE + script)
    assert done.stdout == "[True, True, True, True] 0\n", done.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 16),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "many"}, 16),
        ({"SLURM_CPUS_PER_TASK": "64"}, 16),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4),
        ({"MPI_LOCALNRANKS": "32"}, 1),
        ({"NUMBA_NUM_THREADS": "16", "OMP_NUM_THREADS": "1"}, 16),
    ],
)
def test_the_cores_are_divided_as_the_environment_says(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 16)
    assert default_threads() == expected
