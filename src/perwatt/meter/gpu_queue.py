"""Waiting for the GPU work that this process has queued, without starting any GPU library.

CuPy, PyTorch, Numba and JAX all queue work in each device's primary context, so waiting on those
contexts through the driver serves them all.
"""

import os
import sys
from contextlib import suppress
from typing import Any

_LIBRARIES = ("cupy", "torch", "numba.cuda", "jax", "pycuda", "cuda")
_SUCCESS = 0

_driver: Any = None


def wait_for_gpus(*, expected: bool) -> None:
    """Return when queued work is done. `expected` says that the node is known to have a GPU."""
    if not expected and sys.modules.keys().isdisjoint(_LIBRARIES):
        return
    if driver := _loaded_driver():
        _wait_through(driver)
    elif torch := _started_torch():  # its builds for other makers' GPUs have no CUDA driver
        with suppress(Exception):
            torch.cuda.synchronize()


def _loaded_driver() -> Any:
    global _driver
    if _driver is None:
        import ctypes

        with suppress(OSError):
            _driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    return _driver


def _started_torch() -> Any:
    with suppress(Exception):  # it may be half imported
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return torch
    return None


def _capturing_graph() -> bool:
    """Whether work is being recorded rather than queued. Waiting would ruin the recording."""
    with suppress(Exception):
        if (torch := _started_torch()) and torch.cuda.is_current_stream_capturing():
            return True
        if cupy := sys.modules.get("cupy"):
            stream = cupy.cuda.get_current_stream()
            return bool(stream.ptr and stream.is_capturing())
    return False


def _wait_through(driver: Any) -> None:
    """A failed kernel's error stays with its context, so the program still gets to see it."""
    from ctypes import byref, c_int, c_uint, c_void_p

    count, flags, active, context = c_int(), c_uint(), c_int(), c_void_p()
    if driver.cuDeviceGetCount(byref(count)) != _SUCCESS:
        return  # loaded, but never initialised in this process
    in_use = []
    for ordinal in range(count.value):
        device = c_int()
        driver.cuDeviceGet(byref(device), ordinal)
        state = driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(active))
        if state == _SUCCESS and active.value:
            in_use.append(device)
    driver.cuCtxGetCurrent(byref(context))
    current = context.value
    if not (in_use or current) or _capturing_graph():
        return
    if current:  # it need not be a primary context: PyCUDA makes its own
        driver.cuCtxSynchronize()
    for device in in_use:
        if driver.cuDevicePrimaryCtxRetain(byref(context), device) != _SUCCESS:
            continue
        if context.value != current and driver.cuCtxPushCurrent_v2(context) == _SUCCESS:
            try:
                driver.cuCtxSynchronize()
            finally:
                driver.cuCtxPopCurrent_v2(byref(context))
        driver.cuDevicePrimaryCtxRelease(device)
