"""Ryutaro Himeno's benchmark: Jacobi sweeps of a 19-point pressure solver over 14 fp32 arrays.

Thirteen are arguments here. The fourteenth, wrk2, is the second buffer of p.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from perwatt.compute import stencil
from perwatt.workloads import Check, Trial, Workload

Shape = tuple[int, int, int]

SWEEPS = 100
OMEGA = 0.8
_COEFFICIENTS = {
    **dict.fromkeys(("a0", "a1", "a2"), 1.0),
    "a3": 1 / 6,
    **dict.fromkeys(("b0", "b1", "b2"), 0.0),
    **dict.fromkeys(("c0", "c1", "c2", "bnd"), 1.0),
    "wrk1": 0.0,
}


def relax(
    p: Any,
    a0: Any,
    a1: Any,
    a2: Any,
    a3: Any,
    b0: Any,
    b1: Any,
    b2: Any,
    c0: Any,
    c1: Any,
    c2: Any,
    bnd: Any,
    wrk1: Any,
    omega: Any,
) -> tuple[Any, Any]:
    """The new pressure, and the residual."""
    here = (0, 0, 0)
    s = (
        a0[here] * p[1, 0, 0]
        + a1[here] * p[0, 1, 0]
        + a2[here] * p[0, 0, 1]
        + b0[here] * (p[1, 1, 0] - p[1, -1, 0] - p[-1, 1, 0] + p[-1, -1, 0])
        + b1[here] * (p[0, 1, 1] - p[0, -1, 1] - p[0, 1, -1] + p[0, -1, -1])
        + b2[here] * (p[1, 0, 1] - p[-1, 0, 1] - p[1, 0, -1] + p[-1, 0, -1])
        + c0[here] * p[-1, 0, 0]
        + c1[here] * p[0, -1, 0]
        + c2[here] * p[0, 0, -1]
        + wrk1[here]
    )
    residual = (s * a3[here] - p[here]) * bnd[here]
    return p[here] + omega * residual, residual


@functools.wraps(relax)
def jacobi(*args: Any) -> tuple[Any, Any]:
    pressure, residual = relax(*args)
    return pressure, stencil.sum(residual * residual)


himeno = stencil.stencil(jacobi)


def arrays(shape: Shape, dtype: DTypeLike = np.float32) -> dict[str, NDArray[Any]]:
    i = np.arange(shape[0], dtype=dtype)
    p = np.broadcast_to((i * i / (shape[0] - 1) ** 2)[:, None, None], shape).copy()
    return {"p": p} | {name: np.full(shape, value, dtype) for name, value in _COEFFICIENTS.items()}


def first_residual(shape: Shape) -> float:
    """The starting p is a parabola, so its residual is the same at every inner point."""
    return 1 / (3 * (shape[0] - 1) ** 2)


def exact(shape: Shape, sweeps: int) -> tuple[NDArray[Any], float]:
    """How far the inner p has moved after `sweeps`, and the last sweep's `gosa`, in fp64.

    With the benchmark's coefficients, a sweep scales each sine mode of the residual by a factor.
    """
    bases, amplitudes, cosines = [], [], []
    for size in shape:
        angles = np.pi * np.arange(1, size - 1, 2) / (size - 1)  # a constant has no even modes
        bases.append(np.sin(np.outer(angles, np.arange(1, size - 1))) * math.sqrt(2 / (size - 1)))
        amplitudes.append(bases[-1].sum(axis=1))
        cosines.append(np.cos(angles))
    residual = first_residual(shape) * functools.reduce(np.multiply.outer, amplitudes)
    factor = 1 - OMEGA * (1 - functools.reduce(np.add.outer, cosines) / 3)
    moved = OMEGA * residual * (1 - factor**sweeps) / (1 - factor)
    for basis in bases:
        moved = np.tensordot(moved, basis, (0, 0))
    return moved, float(np.sum((residual * factor ** (sweeps - 1)) ** 2))


def _prepare(shape: Shape) -> Trial:
    fields = arrays(shape)

    def verify(result: Any) -> list[Check]:
        (p, gosa), (moved, exact_gosa) = result, exact(shape, SWEEPS)
        error = np.abs(p - fields["p"] - np.pad(moved, 1)).max()
        eps = float(np.finfo(np.float32).eps)
        return [
            Check("every p against the exact solution", float(error), SWEEPS * eps),
            Check(
                "gosa against its exact value",
                abs(gosa / exact_gosa - 1),
                eps / first_residual(shape),
            ),
        ]

    return Trial(lambda: himeno.run(*fields.values(), OMEGA, steps=SWEEPS), verify)


WORKLOAD = Workload[Shape](
    sizes={"small": (64, 64, 128), "medium": (128, 128, 256), "large": (256, 256, 512)},
    describe=lambda shape: f"{SWEEPS} sweeps on {' x '.join(map(str, shape))}, fp32",
    work=lambda shape: himeno.work(shape, np.float32, steps=SWEEPS),
    memory_bytes=lambda shape: 2.3 * 14 * 4 * math.prod(shape),
    prepare=_prepare,
)
