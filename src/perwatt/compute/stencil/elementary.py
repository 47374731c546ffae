"""Elementary functions on whole vectors, where LLVM would call the C library once for each lane.

Each reduces its argument to a short interval and sums a Taylor series there.
"""

import math
import struct
from fractions import Fraction
from typing import Any

from llvmlite import ir

from perwatt.compute.stencil.emitter import F32, F64, Emitter

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291")


def _pieces(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to `value`. All but the last have `bits` bits, so multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        mantissa, exponent = math.frexp(value)
        pieces.append(math.ldexp(round(mantissa * 2**bits), exponent - bits))
        value -= Fraction(pieces[-1])
    return [*pieces, float(value)]


class Elementary:
    FUNCTIONS = ("exp", "expm1", "log", "log2", "log1p", "sin", "cos", "tan", "tanh", "power")

    def __init__(self, b: Emitter, kind: Any) -> None:
        self.b, self.kind, self.single = b, kind, kind.element == F32
        self.digits, self.bias = (23, 127) if self.single else (52, 1023)
        self.integers = ir.VectorType(ir.IntType(32 if self.single else 64), kind.count)

    def exp(self, x: Any) -> Any:
        rest, first, second = self._exponential(x)
        return self._times(self.b.fadd(rest, self.kind(1.0)), first, second)

    def expm1(self, x: Any) -> Any:
        b = self.b
        rest, first, second = self._exponential(x)
        scale = b.fmul(first, second)
        small = self._fma(rest, scale, b.fsub(scale, self.kind(1.0)))
        large = self._times(b.fadd(rest, self.kind(1.0)), first, second)
        return b.select(self._is(x, ">", 40.0), large, small)

    def tanh(self, x: Any) -> Any:
        b = self.b
        t = self.expm1(b.fmul(b.vector_intrinsic("fabs", x), self.kind(-2.0)))
        return b.vector_intrinsic("copysign", b.fdiv(t, b.fadd(t, self.kind(2.0))), x)

    def log(self, x: Any) -> Any:
        k, result = self._logarithm(x)
        for piece in reversed(_pieces(_LN2, self.digits // 2, 2)):
            result = self._fma(k, self.kind(piece), result)
        return self._at_the_limits(x, result)

    def log2(self, x: Any) -> Any:
        k, rest = self._logarithm(x)
        return self._at_the_limits(x, self._fma(rest, self.kind(float(1 / _LN2)), k))

    def _logarithm(self, x: Any) -> tuple[Any, Any]:
        """log(x) is the first result times log(2), plus the second."""
        b, integers = self.b, self.integers
        tiny = self._is(x, "<", 2.0 ** (1 - self.bias))
        normal = b.select(tiny, b.fmul(x, self.kind(2.0**self.digits)), x)
        # x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
        bits = b.add(b.bitcast(normal, integers), integers(self._bits(1.0) - self._bits(0.5**0.5)))
        exponent = b.or_(
            b.lshr(bits, integers(self.digits)), integers(self._bits(2.0**self.digits))
        )
        k = b.fsub(b.bitcast(exponent, self.kind), self.kind(2.0**self.digits + self.bias))
        k = b.select(tiny, b.fsub(k, self.kind(float(self.digits))), k)
        mantissa = b.and_(bits, integers((1 << self.digits) - 1))
        f = b.fsub(
            b.bitcast(b.add(mantissa, integers(self._bits(0.5**0.5))), self.kind), self.kind(1.0)
        )
        # log(1 + f) = 2 atanh(s) = f - s (f - s² (2/3 + 2/5 s² + ...)), with s = f / (2 + f)
        s = b.fdiv(f, b.fadd(f, self.kind(2.0)))
        square = b.fmul(s, s)
        series = self._series(square, [2 / (2 * n + 3) for n in range(4 if self.single else 10)])
        return k, self._fma(s, self._fma(square, series, b.fneg(f)), f)

    def _at_the_limits(self, x: Any, result: Any) -> Any:
        b = self.b
        result = b.select(self._is(x, "<", math.inf), result, x)
        result = b.select(self._is(x, "==", 0.0), self.kind(-math.inf), result)
        return b.select(self._is(x, "<", 0.0), self.kind(math.nan), result)

    def log1p(self, x: Any) -> Any:
        b = self.b
        rounded = b.fadd(x, self.kind(1.0))
        lost = b.fdiv(b.fsub(x, b.fsub(rounded, self.kind(1.0))), rounded)
        return b.fadd(
            self.log(rounded), b.select(b.fcmp_ordered("ord", lost, lost), lost, self.kind(0.0))
        )

    def sin(self, x: Any) -> Any:
        return self._unless_huge("sin", x, self._sine(x, 0))

    def cos(self, x: Any) -> Any:
        return self._unless_huge("cos", x, self._sine(x, 1))

    def tan(self, x: Any) -> Any:
        return self._unless_huge("tan", x, self.b.fdiv(self._sine(x, 0), self._sine(x, 1)))

    def power(self, x: Any, y: Any) -> Any:
        """fp32 goes through fp64. fp64 has nothing wider to go through."""
        b = self.b
        if not self.single:
            return b.lane_by_lane("pow", x, y)
        wide = Elementary(b, ir.VectorType(F64, self.kind.count))
        exponent = b.fmul(wide.log(b.fpext(x, wide.kind)), b.fpext(y, wide.kind))
        unknown = b.fcmp_unordered("uno", exponent, exponent)
        irregular = b.or_(unknown, b.holds(b.bitcast(x, self.integers), "<", self.integers(0)))
        return self._or_library("pow", irregular, b.fptrunc(wide.exp(exponent), self.kind), x, y)

    def _exponential(self, x: Any) -> tuple[Any, Any, Any]:
        """exp(x) is (1 + the first result) times the other two, which are powers of two."""
        b, limit = self.b, 104.0 if self.single else 746.0
        x = b.select(self._is(x, ">", limit), self.kind(limit), x)
        x = b.select(self._is(x, "<", -limit), self.kind(-limit), x)
        r, k = self._reduce(x, _LN2, _pieces(_LN2, self.digits // 2, 2))
        terms = [1 / math.factorial(n) for n in range(2, 8 if self.single else 14)]
        rest = self._fma(b.fmul(r, r), self._series(r, terms), r)
        biased = b.add(k, self.integers(2 * self.bias))
        half = b.lshr(biased, self.integers(1))
        first, second = (
            b.bitcast(b.shl(part, self.integers(self.digits)), self.kind)
            for part in (half, b.sub(biased, half))
        )
        return rest, first, second

    def _sine(self, x: Any, quarter_turns: int) -> Any:
        b, integers = self.b, self.integers
        r, k = self._reduce(x, _HALF_PI, _pieces(_HALF_PI, 11 if self.single else 30, 4))
        square, count = b.fmul(r, r), 5 if self.single else 9
        odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, count)]
        even = [(-1) ** n / math.factorial(2 * n) for n in range(count + self.single)]
        sine = self._fma(b.fmul(r, square), self._series(square, odd), r)
        quadrant = b.add(k, integers(quarter_turns))
        swapped, negated = (
            b.holds(b.and_(quadrant, integers(bit)), "!=", integers(0)) for bit in (1, 2)
        )
        value = b.select(swapped, self._series(square, even), sine)
        return b.select(negated, b.fneg(value), value)

    def _unless_huge(self, name: str, x: Any, value: Any) -> Any:
        """Far from zero, a multiple of the pieces of pi is no longer exact."""
        huge = self._is(self.b.vector_intrinsic("fabs", x), ">", 2.0 ** (13 if self.single else 22))
        return self._or_library(name, huge, value, x)

    def _or_library(self, name: str, needed: Any, value: Any, *args: Any) -> Any:
        b, before = self.b, self.b.block
        bits = ir.IntType(self.kind.count)
        with b.if_then(b.holds(b.bitcast(needed, bits), "!=", bits(0)), likely=False):
            mended, inside = b.select(needed, b.lane_by_lane(name, *args), value), b.block
        result = b.phi(self.kind)
        result.add_incoming(value, before)
        result.add_incoming(mended, inside)
        return result

    def _reduce(self, x: Any, period: Fraction, pieces: list[float]) -> tuple[Any, Any]:
        """x less the nearest multiple of `period`, and that multiple as an integer."""
        b, shift = self.b, 1.5 * 2.0**self.digits  # adding it leaves no bits for a fraction
        shifted = self._fma(x, self.kind(float(1 / period)), self.kind(shift))
        multiple = b.fsub(shifted, self.kind(shift))
        for piece in pieces:
            x = self._fma(multiple, self.kind(-piece), x)
        return x, b.sub(b.bitcast(shifted, self.integers), self.integers(self._bits(shift)))

    def _series(self, x: Any, coefficients: list[float]) -> Any:
        total = self.kind(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self._fma(total, x, self.kind(coefficient))
        return total

    def _fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.b.vector_intrinsic("fmuladd", a, b, c)

    def _times(self, a: Any, b: Any, c: Any) -> Any:
        return self.b.fmul(self.b.fmul(a, b), c)

    def _is(self, x: Any, relation: str, value: float) -> Any:
        return self.b.fcmp_ordered(relation, x, self.kind(value))

    def _bits(self, value: float) -> int:
        return int.from_bytes(struct.pack("<f" if self.single else "<d", value), "little")
