"""What compiled code needs and Numba's language lacks: raw addresses and calls through them."""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from perwatt.runtime.vectors import vectors

_WORD = ir.IntType(64)
_FLUSH_TO_ZERO = 0x8000  # in x86's MXCSR

F = TypeVar("F", bound=Callable[..., Any])

# Numba's decorators, with the types that they lack.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def helper(function: F) -> F:
    """Lets kernels call `function`, which allocates nothing."""
    extending.register_jitable(_nrt=False, error_model="numpy")(function)
    return function


@intrinsic
def call(typer: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`, which returns nothing, with a tuple of int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [_WORD] * len(words))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def words_at(typer: Any, address: Any) -> Any:
    """The memory at `address`, to be indexed as int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], _WORD.as_pointer())

    return types.CPointer(types.int64)(types.int64), emit


@intrinsic
def move_bytes(typer: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` bytes between two addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        cgutils.raw_memmove(builder, to, start, values[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


def _control_register(builder: Any, action: str, slot: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{action}")
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])


@intrinsic
def flush_subnormals(typer: Any) -> Any:
    """Round subnormal results to zero on this thread, and return the mode to restore.

    An x86 core can take a hundred times longer over a subnormal. Other processors are left alone.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, cgutils.int32_t(0))
        if not vectors().x86:
            return builder.load(slot)
        _control_register(builder, "stmxcsr", slot)
        before = builder.load(slot)
        builder.store(builder.or_(before, cgutils.int32_t(_FLUSH_TO_ZERO)), slot)
        _control_register(builder, "ldmxcsr", slot)
        return before

    return types.int32(), emit


@intrinsic
def restore_rounding(typer: Any, mode: Any) -> Any:
    """Undo `flush_subnormals`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if vectors().x86:
            _control_register(builder, "ldmxcsr", cgutils.alloca_once_value(builder, values[0]))

    return types.void(types.int32), emit
