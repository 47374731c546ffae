"""The functions that a formula can use, under NumPy's names, in terms of the graph's operations."""

import math
from collections.abc import Callable

from perwatt.compute.stencil.graph import LOGIC, Node, constant, node
from perwatt.runtime.libm import LIBRARY

_PLAIN = (
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "copysign"),
    *("minimum", "maximum", "floor", "ceil", "trunc", "rint"),
    *("less", "less_equal", "equal", "not_equal"),
)
_LARGEST_UNROLLED_POWER = 32


class Unsupported(Exception):
    """Something in a formula that cannot be compiled. The tracer adds the user's line."""


def as_number(value: Node) -> Node:
    return node("where", value, constant(1), constant(0)) if value.boolean else value


def as_truth(value: Node) -> Node:
    return value if value.boolean else node("not_equal", value, constant(0))


def select(condition: Node, if_true: Node, if_false: Node) -> Node:
    return node("where", as_truth(condition), as_number(if_true), as_number(if_false))


def _numeric(op: str) -> Callable[..., Node]:
    return lambda *args: node(op, *map(as_number, args))


def _logical(op: str) -> Callable[..., Node]:
    return lambda *args: node(op, *map(as_truth, args))


def _bitwise(op: str) -> Callable[..., Node]:
    def operation(*args: Node) -> Node:
        if not all(arg.boolean or arg in (constant(0), constant(1)) for arg in args):
            raise Unsupported(
                "& | ^ ~ combine conditions, not the bits of numbers. "
                "Write (mask[0] != 0) for a mask, and i % 2 for a parity"
            )
        return _logical(op)(*args)

    return operation


def _do(name: str, *args: Node | float) -> Node:
    return OPERATIONS[name](*(arg if isinstance(arg, Node) else constant(arg) for arg in args))


def _power(base: Node, exponent: Node) -> Node:
    """Small whole and half powers become products and a square root."""
    base, n = as_number(base), exponent.detail
    if exponent.op != "constant" or abs(n) > _LARGEST_UNROLLED_POWER or n % 0.5 != 0:
        return node("power", base, as_number(exponent))
    if n < 0:
        return _do("divide", 1, _do("power", base, -n))
    if n <= 1:
        return {0: constant(1), 0.5: _do("sqrt", base), 1: base}[n]
    half = n // 2 or 1
    return _do("multiply", _do("power", base, half), _do("power", base, n - half))


def _sign(x: Node) -> Node:
    return _do("where", _do("less", 0, x), 1, _do("where", _do("less", x, 0), -1, x))


def _overshoots(x: Node, y: Node) -> Node:
    """Whether C's quotient, which is rounded towards zero, is one more than Python's."""
    return _do("less", _do("multiply", _do("fmod", x, y), _sign(y)), 0)


def _remainder(x: Node, y: Node) -> Node:
    rest = _do("fmod", x, y)
    return _do("where", _overshoots(x, y), _do("add", rest, y), rest)


def _floor_divide(x: Node, y: Node) -> Node:
    towards_zero = _do("rint", _do("divide", _do("subtract", x, _do("fmod", x, y)), y))
    return _do("where", y, _do("subtract", towards_zero, _overshoots(x, y)), _do("divide", x, y))


OPERATIONS: dict[str, Callable[..., Node]] = {
    **{op: _numeric(op) for op in (*_PLAIN, *LIBRARY)},
    **{f"logical_{op}": _logical(op) for op in LOGIC},
    **{f"bitwise_{op}": _bitwise(op) for op in ("and", "or", "xor")},
    "invert": _bitwise("not"),
    "where": select,
    "power": _power,
    "sign": _sign,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "positive": as_number,
    "greater": lambda x, y: _do("less", y, x),
    "greater_equal": lambda x, y: _do("less_equal", y, x),
    "fabs": lambda x: _do("absolute", x),
    "square": lambda x: _do("multiply", x, x),
    "reciprocal": lambda x: _do("divide", 1, x),
    "clip": lambda x, low, high: _do("minimum", _do("maximum", x, low), high),
    "isnan": lambda x: _do("not_equal", x, x),
    "isfinite": lambda x: _do("less", _do("absolute", x), math.inf),
}
