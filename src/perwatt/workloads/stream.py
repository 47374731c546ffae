"""McCalpin's STREAM: copy, scale, add and triad, each a separate trip to memory."""

from typing import Any

import numpy as np

from perwatt.compute.stencil import stencil
from perwatt.work import Work
from perwatt.workloads import Check, Trial, Workload

_FACTOR = 3.0

_copy = stencil(lambda c, a: a[0])
_scale = stencil(lambda b, c: _FACTOR * c[0])
_add = stencil(lambda c, a, b: a[0] + b[0])
_triad = stencil(lambda a, b, c: b[0] + _FACTOR * c[0])


def _work(length: int) -> Work:
    return sum((kernel.work((length,)) for kernel in (_copy, _scale, _add, _triad)), Work())


def _prepare(length: int) -> Trial:
    a = np.random.default_rng(0).uniform(1, 2, length)

    def solve() -> Any:
        c = _copy.run(a, a)
        b = _scale.run(a, c)
        c = _add.run(c, a, b)
        return _triad.run(a, b, c)

    def verify(result: Any) -> list[Check]:
        ratio, exact = result / a, _FACTOR * (2 + _FACTOR)
        error = np.abs(np.array([ratio.min(), ratio.max()]) / exact - 1).max()
        return [Check("every element against the closed form", float(error), 1e-15)]

    return Trial(solve, verify)


WORKLOAD = Workload(
    sizes={"small": 1 << 22, "medium": 1 << 25, "large": 1 << 28},
    describe=lambda length: f"4 kernels on {length:,} doubles",
    work=_work,
    memory_bytes=lambda length: 5 * 8 * length,
    prepare=_prepare,
)
