"""Seconds from a new process to a stencil's first result: with an empty cache, and then again."""

import os
import subprocess
import sys
import tempfile
import time

SCRIPT = """
import numpy as np, perwatt as pw
from benchmarks.formulas import {name} as formula
fields = [np.ones({shape}, np.float32)] * {arrays}
pw.stencil(formula).run(*fields, *[0.1] * (formula.__code__.co_argcount - {arrays}), steps=12)
"""
CASES = {
    "five_point": ((1000, 1000), 1),
    "seven_point": ((160, 160, 160), 1),
    "twenty_seven_point": ((160, 160, 160), 1),
    "wave": ((160, 160, 160), 3),
}


def seconds(script, cache):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PERWATT_CACHE": cache}, check=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    for name, (shape, arrays) in CASES.items():
        script = SCRIPT.format(name=name, shape=shape, arrays=arrays)
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = seconds(script, cache), min(seconds(script, cache) for _ in range(3))
        print(f"{name:20} compiling {cold:.2f} s, loading {warm:.2f} s")
