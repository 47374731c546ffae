"""Aligned arrays whose memory is used again.

The system zeroes each fresh page when it is first touched, which costs as much as a sweep of a
stencil. So a large block outlives its array and serves the next request of that size. The system
may take an idle block's pages back whenever it needs them.
"""

import contextlib
import ctypes
import math
import mmap
import weakref
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from perwatt.errors import InputError
from perwatt.runtime.vectors import CACHE_LINE_BYTES
from perwatt.units import show

_POOLED_BYTES = 1 << 22
_PAGE_BYTES = 4096
_HUGE_PAGE_BYTES = 1 << 21

_HEADER_BYTES = object.__basicsize__

_pointer_at = ctypes.c_int64.from_address
_idle: dict[int, list[mmap.mmap]] = {}


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, five times sooner. In NumPy's C ABI it follows the object's header."""
    return _pointer_at(id(array) + _HEADER_BYTES).value


def require_memory(size_bytes: float, purpose: str) -> None:
    """Refuse at once what could only end in swapping or in the process being killed."""
    available = psutil.virtual_memory().available
    if size_bytes > available:
        raise InputError(
            f"{purpose} needs {show(size_bytes, 'B', binary=True)} of memory and "
            f"{show(available, 'B', binary=True)} is available. Choose a smaller size."
        )


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], line: int = 0) -> NDArray[Any]:
    """An uninitialised C-ordered array that starts `line` cache lines after a page boundary."""
    size = math.prod(shape) * dtype.itemsize
    offset = line * CACHE_LINE_BYTES
    raw = _bytes(size + offset + _PAGE_BYTES)
    return np.ndarray(shape, dtype, raw, offset + -address_of(raw) % _PAGE_BYTES)


def _bytes(size: int) -> NDArray[np.uint8]:
    if size < _POOLED_BYTES or not hasattr(mmap, "MADV_FREE"):
        return np.empty(size, np.uint8)
    size += -size % _HUGE_PAGE_BYTES
    try:
        block = _idle[size].pop()
    except (KeyError, IndexError):
        _idle.clear()  # so idle and live blocks together never exceed the largest need
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        _advise(block, "MADV_HUGEPAGE")
    raw = np.frombuffer(block, np.uint8)
    weakref.finalize(raw, _release, block).atexit = False
    return raw


def _release(block: mmap.mmap) -> None:
    _advise(block, "MADV_FREE")
    _idle.setdefault(len(block), []).append(block)


def _advise(block: mmap.mmap, advice: str) -> None:
    with contextlib.suppress(AttributeError, OSError):  # not every kernel knows every hint
        block.madvise(getattr(mmap, advice))
