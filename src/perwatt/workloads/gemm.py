"""A dense fp64 matrix product by NumPy's BLAS: the most flops that this host delivers."""

from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from perwatt.runtime.threads import default_threads
from perwatt.work import Work
from perwatt.workloads import Check, Trial, Workload


def _prepare(n: int) -> Trial:
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, n, n))
    product, pools = np.empty((n, n)), ThreadpoolController()

    def solve() -> Any:
        with pools.limit(limits=default_threads(), user_api="blas"):
            return np.matmul(a, b, out=product)

    def verify(result: Any) -> list[Check]:
        """Freivalds' test. No element of x is near zero, so one wrong entry shows."""
        x = rng.uniform(1, 2, n) * rng.choice([-1, 1], n)
        expected = a @ (b @ x)
        error = np.abs(result @ x - expected).max() / np.abs(expected).max()
        return [Check("C x against A (B x)", float(error), n * float(np.finfo(float).eps))]

    return Trial(solve, verify)


WORKLOAD = Workload(
    sizes={"small": 1024, "medium": 3072, "large": 12288},
    describe=lambda n: f"{n} x {n} matrices, fp64",
    work=lambda n: Work({"fp64": 2 * n**3}, bytes_moved=3 * 8 * n**2),
    memory_bytes=lambda n: 3 * 8 * n**2,
    prepare=_prepare,
)
