"""Heat diffusing in a cube, by the 7-point stencil in fp32."""

import math
from typing import Any

import numpy as np

from perwatt.compute.stencil import stencil
from perwatt.workloads import Check, Trial, Workload

STEPS = 100
_K = 0.1


@stencil
def heat(u: Any, k: Any) -> Any:
    around = u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0] + u[0, 0, 1] + u[0, 0, -1]
    return u[0, 0, 0] + k * (around - 6 * u[0, 0, 0])


def _prepare(n: int) -> Trial:
    """The start is a product of sines, which each step multiplies by a known factor.

    Their wavelengths differ, and are such that about half of the amplitude is left at the end.
    """
    angles = [math.pi * max(1, round((n - 1) / half_wave)) / (n - 1) for half_wave in (15, 21, 30)]
    z, y, x = (np.sin(angle * np.arange(n)).astype(np.float32) for angle in angles)
    start = np.multiply.outer(np.outer(z, y), x)
    decay = (1 - 2 * _K * sum(1 - math.cos(angle) for angle in angles)) ** STEPS

    def verify(result: Any) -> list[Check]:
        by_plane = [np.abs(new - decay * old).max() for new, old in zip(result, start, strict=True)]
        tolerance = STEPS * float(np.finfo(np.float32).eps)
        return [Check("every point against the exact decay", float(np.max(by_plane)), tolerance)]

    return Trial(lambda: heat.run(start, _K, steps=STEPS), verify)


WORKLOAD = Workload(
    sizes={"small": 128, "medium": 384, "large": 768},
    describe=lambda n: f"{STEPS} steps on {n} x {n} x {n}, fp32",
    work=lambda n: heat.work((n, n, n), np.float32, steps=STEPS),
    memory_bytes=lambda n: 3.1 * 4 * n**3,
    prepare=_prepare,
)
