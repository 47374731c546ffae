"""Tiny cases under Numba's simulator, which must be chosen before a process imports numba.cuda."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from standins.command import python

pytestmark = pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")


def simulate(script):
    paths = [str(Path(__file__).parents[2]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environ = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": os.pathsep.join(paths)}
    done = python(f"from standins.cuda_cases import *{script}", env=environ)
    assert done.returncode == 0, done.stderr


def test_random_programs_equal_numpy():
    simulate("""
longest = {1: [30], 2: [9, 14], 3: [7, 6, 8]}
for seed in range(8):
    program, start, steps, tiling = random_program(seed, longest, (1, 2, 4))
    program.check(start, min(steps, 5), {"device": "cuda", "tiling": tiling})
""")


def test_indices_uniform_values_and_reductions():
    simulate("""
positions((5, 4, 6), "periodic", pw.Tiling(3, (3, 4, 6), 2))
positions((5, 8), ("periodic", "fixed"), pw.Tiling(6, (5, 4)))
positions((7,), "zero-gradient", pw.Tiling(tile=(4,)))
uniform_values()
reductions_alone()
""")
