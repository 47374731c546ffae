"""LLVM splits or widens vectors as it must, so one processor can run the code of every other."""

import numpy as np
import pytest
from standins.plain_stencil import evaluate

import perwatt as pw
from perwatt.compute.stencil import tiling
from perwatt.runtime.vectors import vectors


def formula(u, c):
    sides = u[0, 1, 1] + u[0, -1, 1] + u[0, 1, -1] + u[0, -1, -1] + u[1, 0, 0] + u[-1, 0, 0]
    return 0.1 * sides + c[0, 0, -2] * (u[0, 0, 5] - u[0, 0, -9]) + np.tanh(u[0, 0, 0]) / 4


@pytest.mark.parametrize("boundary", ["fixed", "periodic", "zero-gradient"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_width_gives_the_same_bits(dtype, boundary, monkeypatch):
    u, c = np.random.default_rng(0).uniform(0, 0.2, (2, 7, 9, 141)).astype(dtype)
    results = []
    for size_bytes in (16, 32, 64) if vectors().size_bytes >= 32 else (16, 64):
        width = vectors()._replace(size_bytes=size_bytes)
        monkeypatch.setattr(tiling, "vectors", lambda width=width: width)
        results.append(pw.stencil(formula).run(u, c, steps=11, boundary=boundary))
        np.testing.assert_array_equal(results[-1], results[0])
    expected = evaluate(formula, u=u, c=c, steps=11, boundary=boundary)
    np.testing.assert_allclose(results[0], expected, atol=10 * np.finfo(dtype).eps)
