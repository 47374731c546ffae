"""Aligned arrays whose memory is used again.

The system zeroes each fresh page when it is first touched, which costs as much as a sweep of a
stencil. So a block outlives its array and serves the next request of that size. The system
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
from perwatt.units import show

_KEPT_BYTES = 1 << 26  # idle blocks beyond this go as soon as another size is needed
_HUGE_PAGE_BYTES = 1 << 21

_HEADER_BYTES = object.__basicsize__

_pointer_at = ctypes.c_int64.from_address
_idle: dict[int, list[mmap.mmap]] = {}
_lent: dict[int, tuple[Any, mmap.mmap]] = {}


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


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0) -> NDArray[Any]:
    """An uninitialised C-ordered array that starts `offset` bytes after a page boundary."""
    size = math.prod(shape) * dtype.itemsize + max(offset, mmap.PAGESIZE)
    size += -size % (_HUGE_PAGE_BYTES if size > _HUGE_PAGE_BYTES else mmap.PAGESIZE)
    try:
        block = _idle[size].pop()
    except (KeyError, IndexError):
        block = _new_block(size)
    # NumPy makes every view refer to this array, so it ends when the last of them does.
    array = np.ndarray(shape, dtype, block, offset)
    watcher = weakref.ref(array, _release)
    _lent[id(watcher)] = watcher, block
    return array


def _new_block(size: int) -> mmap.mmap:
    if sum(size * len(blocks) for size, blocks in list(_idle.items())) > _KEPT_BYTES:
        _idle.clear()
    block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    _advise(block, "MADV_HUGEPAGE")
    return block


def _release(watcher: Any) -> None:
    _, block = _lent.pop(id(watcher))
    if len(block) > _HUGE_PAGE_BYTES:
        _advise(block, "MADV_FREE")
    _idle.setdefault(len(block), []).append(block)


def _advise(block: mmap.mmap, advice: str) -> None:
    with contextlib.suppress(AttributeError, OSError):  # not every kernel knows every hint
        block.madvise(getattr(mmap, advice))
