"""An LLVM builder with the few structures that the kernels are made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

I1, I32, I64, F32, F64 = (
    ir.IntType(1),
    ir.IntType(32),
    ir.IntType(64),
    ir.FloatType(),
    ir.DoubleType(),
)


def integer(value: Any) -> Any:
    return I64(value) if isinstance(value, int) else value


class Emitter(ir.IRBuilder):  # type: ignore[misc]
    """Addresses and indices are int64, and a Python int may stand for either."""

    def plus(self, first: Any, second: Any) -> Any:
        return self.add(integer(first), integer(second), flags=["nsw"])

    def holds(self, first: Any, relation: str, second: Any) -> Any:
        return self.icmp_signed(relation, integer(first), integer(second))

    def choose(self, condition: Any, first: Any, second: Any) -> Any:
        return self.select(condition, integer(first), integer(second))

    def pointer(self, address: Any, index: Any, kind: Any = I64) -> Any:
        return self.gep(self.inttoptr(address, kind.as_pointer()), [integer(index)])

    def word(self, table: Any, index: Any) -> Any:
        return self.load(self.pointer(table, index))

    def external(self, name: str, result: Any, *args: Any) -> Any:
        """Call a function of LLVM or of the C library."""
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), args)

    def prefetch(self, pointer: Any, level: int) -> None:
        """Start to bring the line at `pointer`, which need not be valid, into this cache level."""
        target, read, data = self.bitcast(pointer, cgutils.voidptr_t), I32(0), I32(1)
        self.external("llvm.prefetch.p0", ir.VoidType(), target, read, I32(4 - level), data)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any) -> Iterator[Any]:
        """`for index in range(start, stop, step)`. A callable `step` is asked after the body."""
        start, stop = integer(start), integer(stop)
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.holds(start, "<", stop), body, after)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = self.plus(index, step() if callable(step) else step)
        index.add_incoming(following, self.block)
        back = self.cbranch(self.holds(following, "<", stop), body, after)
        # LLVM must neither unroll nor vectorise it. A loop's hints start with themselves.
        hints = self.module.add_metadata([str(len(self.module.metadata))])
        hints.operands = (hints, self.module.add_metadata(["llvm.loop.disable_nonforced"]))
        back.set_metadata("llvm.loop", hints)
        self.position_at_end(after)

    def splat(self, value: Any, count: int) -> Any:
        single = self.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
        return self.shuffle(single, single, [0] * count)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))

    def align_halves(self, first: Any, second: Any, count: int) -> Any:
        """AVX2: each half of `first` moved down `count` bytes, and filled from that of `second`.

        Given the same thing as a shuffle of floats, LLVM spends two instructions on it.
        """
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(first.type, [first.type] * 2)
        return self.asm(kind, f"vpalignr $${count}, $1, $2, $0", "=x,x,x", [first, second], False)

    def vector_intrinsic(self, name: str, *args: Any) -> Any:
        kind = args[0].type
        return self.external(f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *args)

    def lane_by_lane(self, name: str, *args: Any) -> Any:
        """The C library's function `name` on each lane."""
        kind = args[0].type
        name += "f" if kind.element == F32 else ""
        result = kind(ir.Undefined)
        for lane in map(I32, range(kind.count)):
            operands = (self.extract_element(arg, lane) for arg in args)
            result = self.insert_element(result, self.external(name, kind.element, *operands), lane)
        return result
