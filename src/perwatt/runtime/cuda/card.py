"""One GPU: its limits, its arrays and its kernels."""

import functools
import os
import re
from collections.abc import Callable
from importlib import metadata
from typing import Any

from perwatt.errors import InputError, PerwattError
from perwatt.runtime.cache import remembered
from perwatt.runtime.cuda.source import VECTOR_BYTES, Source

Launch = Callable[[int, tuple[Any, ...]], None]  # takes the number of blocks, and the arguments

_INSTALL = "pip install 'perwatt[cuda]'"


class CudaError(PerwattError):
    """CUDA cannot be used here. The message says what is missing."""


class Card:
    """Work goes to CuPy's current stream. Make one with `card`."""

    def __init__(self, number: int) -> None:
        self.arrays = _cupy()
        self._device = self.arrays.cuda.Device(number)
        limits = self._device.attributes
        self.processors: int = limits["MultiProcessorCount"]
        self.shared_bytes: int = limits["MaxSharedMemoryPerBlockOptin"]
        self._capability = divmod(int(self._device.compute_capability), 10)
        self._kernels: dict[Source, Launch] = {}

    def selected(self) -> Any:
        """A context manager in which this is the current card."""
        return self.arrays.cuda.Device(self._device.id)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.arrays.empty(shape, dtype)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def take(self, array: Any, dtype: Any) -> Any:
        """`array` on this card, in C order and aligned for vectors. Copied only if need be."""
        taken = self.arrays.asarray(array, dtype, order="C")
        return taken.copy() if self.address(taken) % VECTOR_BYTES else taken

    def to_host(self, array: Any) -> Any:
        return array.get()

    def wait(self) -> None:
        self.arrays.cuda.get_current_stream().synchronize()

    def kernel(self, source: Source) -> Launch:
        if source not in self._kernels:
            self._kernels[source] = self._load(source)
        return self._kernels[source]

    def _load(self, source: Source) -> Launch:
        facts = (source, self._capability, _compiler_version())
        name, _, code = remembered(facts, lambda: self._build(source)).partition(b"\0")
        module, driver = self.arrays.cuda.function.Module(), self.arrays.cuda.driver
        module.load(code)
        function = module.get_function(name.decode())
        most_shared = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.funcSetAttribute(function.ptr, most_shared, source.shared_bytes)
        threads, shared = (source.threads,), source.shared_bytes
        return lambda blocks, arguments: function((blocks,), threads, arguments, shared)

    def _build(self, source: Source) -> bytes:
        from perwatt.runtime.cuda.compiler import to_machine_code, to_ptx

        ptx = to_ptx(source, self._capability)
        (name,) = re.findall(r"\.entry (\w+)", ptx)
        return b"\0".join([name.encode(), to_machine_code(ptx, self._capability)])


def card(number: int | None = None) -> Card:
    """The card that CUDA gives this number, or the current one."""
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        return _simulator()
    return _card(_cupy().cuda.runtime.getDevice() if number is None else number)


def adopt(array: Any) -> Any:
    """Any library's CUDA array as a CuPy view. Work on the current stream may follow at once."""
    cupy = _cupy()
    if isinstance(array, cupy.ndarray):
        return array
    if not hasattr(array, "__dlpack__"):
        return cupy.asarray(array)
    with card(array.__dlpack_device__()[1]).selected():
        return cupy.from_dlpack(array)


@functools.cache
def _card(number: int) -> Card:
    if number >= (count := _cupy().cuda.runtime.getDeviceCount()):
        raise InputError(f"There is no cuda:{number}. The last card is cuda:{count - 1}.")
    return Card(number)


@functools.cache
def _simulator() -> Card:
    from perwatt.runtime.cuda.simulator import Simulator

    return Simulator()


@functools.cache
def _compiler_version() -> str:
    return metadata.version("numba-cuda")


@functools.cache
def _cupy() -> Any:
    try:
        _compiler_version()
        import cupy
    except ImportError as error:
        raise CudaError(f"CUDA needs CuPy and numba-cuda ({error}). Run: {_INSTALL}") from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise CudaError(
            f"No NVIDIA GPU can be used ({error}). Check that 'nvidia-smi' shows one, with a "
            f"driver for the CUDA 13 that {_INSTALL} brings, or leave out device= to use the CPU."
        ) from None
    return cupy
