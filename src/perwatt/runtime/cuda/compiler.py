"""From a kernel's text to PTX and machine code. Neither step needs a card."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from perwatt.runtime.cuda.source import FUNCTIONS, VECTOR_LANES, Source

_GLOBAL_MEMORY = 1  # NVVM's address space


def to_ptx(source: Source, capability: tuple[int, int]) -> str:
    signature = tuple(
        types.CPointer(getattr(types, kind[:-1])) if kind[-1] == "*" else getattr(types, kind)
        for kind in source.parameters
    )
    kernel = source.define(_dialect(source.real))
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=capability, launch_bounds=source.threads)
    return str(ptx)


def to_machine_code(ptx: str, capability: tuple[int, int]) -> bytes:
    """A driver refuses PTX from a toolkit newer than itself, but takes the machine code."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)


@functools.cache
def _dialect(real: str) -> dict[str, Any]:
    pasted = cuda.jit(device=True, inline="always")  # a function that is called returns no array
    kind = getattr(np, real)
    return {
        "cuda": cuda,
        "device": cuda.jit(device=True, forceinline=True),
        "shared": pasted(lambda: cuda.shared.array(0, kind)),
        "shared_fp64": pasted(lambda: cuda.shared.array(0, np.float64)),
        "prefetch": _prefetch,
        **{f"load{lanes}": _load(lanes) for lanes in VECTOR_LANES},
        **{f"store{lanes}": _store(lanes) for lanes in VECTOR_LANES},
        **{name: _library_function(c_name) for name, c_name in FUNCTIONS.items()},
    }


def _vector_at(builder: Any, signature: Any, values: Any, lanes: int) -> tuple[Any, int]:
    """A pointer to the vector that the first three arguments name, and its alignment."""
    array, plane, offset = values[:3]
    element = builder.gep(builder.gep(array, [plane]), [offset])
    vector = ir.VectorType(array.type.pointee, lanes)
    pointer = builder.bitcast(element, vector.as_pointer())
    size = lanes * signature.args[0].dtype.bitwidth // 8
    return builder.addrspacecast(pointer, vector.as_pointer(_GLOBAL_MEMORY)), size


def _load(lanes: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, size = _vector_at(builder, signature, values, lanes)
        vector = builder.load(pointer, align=size)
        parts = [builder.extract_element(vector, cgutils.int32_t(n)) for n in range(lanes)]
        return cgutils.pack_array(builder, parts)

    def load(typer: Any, array: Any, plane: Any, offset: Any) -> Any:
        return types.UniTuple(array.dtype, lanes)(array, types.int64, offset), emit

    return intrinsic(load)


def _store(lanes: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, size = _vector_at(builder, signature, values, lanes)
        vector = pointer.type.pointee(ir.Undefined)
        for lane, part in enumerate(cgutils.unpack_tuple(builder, values[3])):
            vector = builder.insert_element(vector, part, cgutils.int32_t(lane))
        builder.store(vector, pointer, align=size)

    def store(typer: Any, array: Any, plane: Any, offset: Any, parts: Any) -> Any:
        return types.void(array, types.int64, offset, types.UniTuple(array.dtype, lanes)), emit

    return intrinsic(store)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typer: Any, array: Any, plane: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.ptrtoint(_vector_at(builder, signature, values, 1)[0], ir.IntType(64))
        kind = ir.FunctionType(ir.VoidType(), [address.type])
        builder.asm(kind, "prefetch.global.L2 [$0];", "l", [address], side_effect=True)

    return types.void(array, types.int64, offset), emit


def _library_function(name: str) -> Any:
    """A call into libdevice. Its product, unlike `*`, is never fused with an addition."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        single = signature.return_type == types.float32
        symbol = f"{'f' if single else 'd'}mul_rn" if name == "mul" else name + "f" * single
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        function = cgutils.get_or_insert_function(builder.module, kind, f"__nv_{symbol}")
        return builder.call(function, values)

    def unary(typer: Any, a: Any) -> Any:
        return a(a), emit

    def binary(typer: Any, a: Any, b: Any) -> Any:
        return a(a, a), emit

    def ternary(typer: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, a, a), emit

    two = name in ("mul", "pow", "atan2", "hypot", "fmod", "copysign")
    return intrinsic(ternary if name == "fma" else binary if two else unary)
