"""Numba's CUDA simulator in place of a card. It is slow, and checks every address."""

import contextlib
import functools
from typing import Any

import numpy as np
from numba import cuda

from perwatt.runtime.cuda.card import Card, Launch
from perwatt.runtime.cuda.source import FUNCTIONS, VECTOR_LANES, Source, on_host


class Simulator(Card):
    def __init__(self) -> None:
        self.arrays = np
        self.processors = 1
        self.shared_bytes = 48 << 10

    def selected(self) -> Any:
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.full(shape, np.nan, dtype)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def to_host(self, array: Any) -> Any:
        return array

    def kernel(self, source: Source) -> Launch:
        memory = np.empty(source.shared_bytes, np.uint8)  # blocks run one after another
        dialect = {
            "cuda": cuda,
            "device": np.errstate(all="ignore"),
            "unsigned": lambda index: int(index) % 2**64,  # NumPy's cast refuses what is negative
            "prefetch": functools.partial(_load, 1),
            "shared": lambda: memory.view(source.real),
            "shared_fp64": lambda: memory.view(np.float64),
            **{f"load{lanes}": functools.partial(_load, lanes) for lanes in VECTOR_LANES},
            **{f"store{lanes}": _store for lanes in VECTOR_LANES},
            **{name: functools.partial(on_host, name) for name in FUNCTIONS},
        }
        kernel = cuda.jit(source.define(dialect))

        def launch(blocks: int, arguments: tuple[Any, ...]) -> None:
            memory[:] = 0xFF  # NaN
            # The simulator would copy each array, although two of them may be one.
            passed = (a.reshape(-1).data if np.ndim(a) else a for a in arguments)
            kernel[blocks, source.threads](*passed)

        return launch


def _vector(array: memoryview, start: int, lanes: int) -> Any:
    if not 0 <= start <= len(array) - lanes or start % lanes:
        raise IndexError(f"{lanes} elements from {start} in an array of {len(array)}")
    return np.asarray(array)[start : start + lanes]


def _load(lanes: int, array: memoryview, plane: int, offset: int) -> tuple[Any, ...]:
    return tuple(_vector(array, plane + offset, lanes))


def _store(array: memoryview, plane: int, offset: int, values: tuple[Any, ...]) -> None:
    _vector(array, plane + offset, len(values))[:] = values
