import os
import subprocess
import sys

import pytest
from standins.command import PATIENCE_S, python

SOLVE = """
import sys
import numpy as np
import perwatt as pw

@pw.stencil
def heat(u, k):
    return u[0, 0] + k * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0])

for dtype in sys.argv[1:]:
    u = np.random.default_rng(0).random((300, 300)).astype(dtype)
    result = heat.run(u, 0.1, steps=5, threads=2)
    for _ in range(5):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
    assert result.dtype == dtype and np.abs(result - u).max() < 10 * np.finfo(dtype).eps
"""
BOTH = ("float32", "float64")


def solve(*dtypes):
    done = python(SOLVE, *dtypes)
    assert done.returncode == 0, done.stderr


def state(folder):
    return {file.name: file.stat().st_ino for file in folder.iterdir()}


def test_six_processes_share_a_cache_that_is_then_damaged(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("PERWATT_CACHE", str(cache))
    racers = [subprocess.Popen([sys.executable, "-c", SOLVE, dtype]) for dtype in BOTH * 3]
    assert [racer.wait(3 * PATIENCE_S) for racer in racers] == [0] * 6

    before = state(cache)
    solve(*BOTH)  # kernels that were built by different processes meet in one
    assert state(cache) == before

    entries = sorted(cache.iterdir())
    contents = [entry.read_bytes() for entry in entries]
    flipped = bytearray(contents[0])
    flipped[len(flipped) // 3] ^= 1
    damaged = [flipped, contents[1][:1000], b"", contents[4], os.urandom(5000)]
    for entry, content in zip(entries, damaged, strict=True):
        entry.write_bytes(content)
    solve(*BOTH)
    after = state(cache)
    assert after.keys() == before.keys()
    assert all(entry.read_bytes() != old for entry, old in zip(entries, damaged, strict=True))


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PERWATT_CACHE", str(tmp_path / "file" / "cache"))
    solve("float32")


@pytest.mark.parametrize("factor", [2, 3])
def test_an_edited_helper_is_never_stale(factor):
    done = python(f"""
import numpy as np, perwatt as pw
def helper(x): return {factor} * x
print(pw.stencil(lambda u: helper(u[0])).run(np.ones(40)).sum())
""")
    assert float(done.stdout) == 40 * factor
