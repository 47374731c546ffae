"""The vector registers of the processor that Numba compiles for."""

import functools
from typing import NamedTuple

from numba.core.registry import cpu_target

CACHE_LINE_BYTES = 64


class Vectors(NamedTuple):
    size_bytes: int
    registers: int
    x86: bool


@functools.cache
def vectors() -> Vectors:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    enabled = features.split(",")
    if not triple.startswith("x86_64"):
        return Vectors(16, 32, x86=False)
    if "+avx512f" in enabled:
        return Vectors(64, 32, x86=True)
    return Vectors(32 if "+avx2" in enabled else 16, 16, x86=True)
