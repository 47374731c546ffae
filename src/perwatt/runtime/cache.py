"""The only place where compiled code is kept between processes.

Numba's `cache=True` keeps one index per function, which two processes can corrupt, and it misses
edits to helpers. Here each kernel and signature is one file that is never changed in place. Its
name is a hash of everything that shapes the machine code, and it starts with its own checksum.
"""

import contextlib
import functools
import hashlib
import inspect
import pickle
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from perwatt.runtime import places
from perwatt.runtime.atomic import write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULTS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": False}


@dataclass(frozen=True)
class Kernel:
    """Machine code for one signature. Neither way of calling it checks argument types."""

    call: Callable[..., Any]  # from Python
    address: int  # as a C function
    _code: CompileResult


_loaded: dict[str, Kernel] = {}
_source = functools.lru_cache(inspect.getsource)


def compiled(
    function: Callable[..., Any], signature: Any, *, variant: str = "", **options: Any
) -> Kernel:
    """`function` compiled for `signature`, from the cache where possible.

    The key covers all of perwatt's source and the function's own. `variant` must spell out
    whatever else the code depends on, such as the values in a closure. Kernels allocate nothing.
    """
    options = _DEFAULTS | options
    key = _key(function.__qualname__, _source(function.__code__), str(signature), variant, options)
    with global_compiler_lock:
        if key not in _loaded:
            path = places.cache() / f"{key}.kernel"
            code = _load(path) or _build(function, signature, options, path)
            address = code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name)
            _loaded[key] = Kernel(code.entry_point, address, code)
    return _loaded[key]


def remembered(facts: tuple[Any, ...], build: Callable[[], bytes]) -> bytes:
    """Code for another processor, which `build` makes. `facts` spell out what it depends on."""
    path = places.cache() / f"{_key(*facts)}.kernel"
    if (payload := _read(path)) is None:
        _write(path, payload := build())
    return payload


def _key(*facts: Any) -> str:
    return hashlib.sha256(repr((_environment(), *facts)).encode()).hexdigest()[:40]


@functools.cache
def _environment() -> tuple[Any, ...]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    processor = cpu_target.target_context.codegen().magic_tuple()
    settings = (int(numba.config.OPT), numba.config.BOUNDSCHECK)
    return digest, processor, settings, numba.__version__, np.__version__, sys.version


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[_CHECKSUM_BYTES:]
    return payload if content[:_CHECKSUM_BYTES] == _checksum(path, payload) else None


def _write(path: Path, payload: bytes) -> None:
    with contextlib.suppress(OSError):  # without a cache, the next process compiles again
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _checksum(path, payload) + payload)


def _load(path: Path) -> CompileResult | None:
    if (payload := _read(path)) is None:
        return None
    cpu_target.target_context.refresh()  # defines the symbols that compiled code calls
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def _build(function: Any, signature: Any, options: dict[str, Any], path: Path) -> CompileResult:
    # Symbols are named after the function. Two kernels that were built in different processes
    # and are loaded into one must not share a name.
    named = types.FunctionType(
        function.__code__, function.__globals__, closure=function.__closure__
    )
    named.__qualname__ = f"{function.__name__}_{path.stem}"
    (code,) = numba.njit(signature, **options)(named).overloads.values()
    if not code.library.has_dynamic_globals:
        _write(path, serialize.dumps(code._reduce()))
    return code
