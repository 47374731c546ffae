"""A kernel as Python text, which is either compiled for a card or run by the simulator.

Besides arithmetic on integers and `cuda`, the text can use these names:

    real, offset                      casts to the kernel's number type, and to its index type
    fp64, unsigned                    casts to float64, and to the index type without its sign
    device                            the decorator of a function that the kernel calls
    loadN(array, plane, offset)       N elements as a tuple, where N is 1, 2 or 4
    storeN(array, plane, offset, x)   both need an address that is a multiple of N elements
    prefetch(array, plane, offset)    asks for an element to be brought into the cache
    shared(), shared_fp64()           the block's shared memory
    multiply, multiply_add, ...       the functions in FUNCTIONS, on reals of one type
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from perwatt.runtime.libm import LIBRARY

VECTOR_BYTES = 16
VECTOR_LANES = (1, 2, 4)

# NumPy's name for each function, and the C library's.
FUNCTIONS = {
    **LIBRARY,
    **{name: name for name in ("sqrt", "copysign", "floor", "ceil", "trunc", "rint")},
    "absolute": "fabs",
    "multiply": "mul",
    "multiply_add": "fma",
}

# A signed or 64-bit division is a subroutine, which hides that a whole block gets one result.
_PRELUDE = """
@device
def where(condition, if_true, if_false):
    return if_true if condition else if_false

@device
def minimum(a, b):
    return a if (a < b) | (a != a) else b

@device
def maximum(a, b):
    return a if (a > b) | (a != a) else b

@device
def quotient(a, b):
    return offset(unsigned(a) // unsigned(b))

@device
def clamp(index, last):
    return min(max(index, offset(0)), last)

@device
def wrap(index, size):
    if unsigned(index) < unsigned(size):
        return index
    above = index if index > 0 else offset(-1 - index)
    rest = offset(above - quotient(above, size) * size)
    return rest if index > 0 else offset(size - 1 - rest)
"""


@dataclass(frozen=True)
class Source:
    text: str  # defines `kernel`
    parameters: tuple[str, ...]  # NumPy's names for their types, with a * for an array
    real: str
    offset: str
    threads: int
    shared_bytes: int

    def define(self, dialect: dict[str, Any]) -> Any:
        """The kernel as a Python function, with the given meaning for the names above."""
        casts = {name: getattr(np, getattr(self, name)) for name in ("real", "offset")}
        casts |= {"fp64": np.float64, "unsigned": getattr(np, f"u{self.offset}")}
        space = {"__name__": __name__, "inf": np.inf, "nan": np.nan, **casts, **dialect}
        exec(compile(_PRELUDE + self.text, "<perwatt kernel>", "exec"), space)
        return space["kernel"]


def on_host(name: str, *operands: Any) -> Any:
    """The function that NumPy calls `name`, or one of FUNCTIONS that it lacks, on single values."""
    with np.errstate(all="ignore"):
        if name == "multiply_add":
            return operands[0] * operands[1] + operands[2]
        if name in ("erf", "erfc"):
            return type(operands[0])(getattr(math, name)(*operands))
        return getattr(np, name)(*operands)
