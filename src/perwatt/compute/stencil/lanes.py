"""A formula's operations as LLVM instructions on vectors."""

from typing import Any

from perwatt.compute.stencil.elementary import Elementary
from perwatt.compute.stencil.emitter import Emitter
from perwatt.runtime.libm import LIBRARY

_INSTRUCTIONS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "negative": "fneg",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "not": "not_",
    "where": "select",
}
_ORDERED = {"less": "<", "less_equal": "<=", "equal": "=="}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "copysign", "floor", "ceil", "trunc", "rint")},
    "absolute": "fabs",
    "multiply_add": "fmuladd",
}


def operate(b: Emitter, op: str, *args: Any) -> Any:
    """The graph's operation `op`, with NumPy's treatment of infinities and NaN."""
    if op in _INSTRUCTIONS:
        return getattr(b, _INSTRUCTIONS[op])(*args)
    if op in _ORDERED:
        return b.fcmp_ordered(_ORDERED[op], *args)
    if op == "not_equal":
        return b.fcmp_unordered("!=", *args)
    if op in _INTRINSICS:
        return b.vector_intrinsic(_INTRINSICS[op], *args)
    if op in ("minimum", "maximum"):
        first, second = args
        wins = b.fcmp_ordered("<" if op == "minimum" else ">", first, second)
        is_nan = b.fcmp_unordered("uno", first, first)
        return b.select(is_nan, first, b.select(wins, first, second))
    if op in Elementary.FUNCTIONS:
        return getattr(Elementary(b, args[0].type), op)(*args)
    return b.lane_by_lane(LIBRARY[op], *args)
