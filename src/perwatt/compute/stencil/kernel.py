"""The machine code for one sweep over one box of the grid.

Numba's own vectoriser gives up on loops with many streams, and reloads every neighbour. So the
loop nest is an intrinsic that states its vectors outright. This module walks the box's rows;
`rows` computes them.
"""

from functools import lru_cache, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from perwatt.compute.stencil import layout as at
from perwatt.compute.stencil.emitter import F32, F64, I32, I64, Emitter
from perwatt.compute.stencil.graph import Node, listing, varying, walk
from perwatt.compute.stencil.lanes import operate
from perwatt.compute.stencil.rows import Reductions, RowBlock, RowKey, wrapped
from perwatt.compute.stencil.sweep import FIXED, Sweep
from perwatt.compute.stencil.variant import Variant
from perwatt.runtime.cache import Kernel, compiled
from perwatt.runtime.native import intrinsic
from perwatt.runtime.vectors import CACHE_LINE_BYTES

_ARGUMENTS = 9  # frame, level, desk, and the box's start and stop in z, y and x


@lru_cache(maxsize=256)
def compile_sweep(sweep: Sweep, variant: Variant) -> Kernel:
    @intrinsic
    def loop_nest(typer: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            kind = ir.FunctionType(ir.VoidType(), [I64] * _ARGUMENTS)
            function = ir.Function(builder.module, kind, "loop_nest")
            function.linkage = "internal"
            function.attributes.add("noinline")
            _Box(function, sweep, variant).emit()
            builder.call(function, cgutils.unpack_tuple(builder, values[0]))

        return types.void(arguments), emit

    def box(
        frame: int, level: int, desk: int, z0: int, z1: int, y0: int, y1: int, x0: int, x1: int
    ) -> None:
        loop_nest((frame, level, desk, z0, z1, y0, y1, x0, x1))

    formula = sweep.formula
    kinds = [each.kind for each in formula.reductions]
    facts = (listing(formula.roots), sweep.writes, kinds, sweep.first_reduction, sweep.margins)
    return compiled(box, types.void(*[types.int64] * _ARGUMENTS), variant=repr((facts, variant)))


class _Box:
    def __init__(self, function: Any, sweep: Sweep, variant: Variant) -> None:
        b = self.b = Emitter(function.append_basic_block())
        self.sweep, self.variant = sweep, variant
        self.frame, self.level, self.desk, *self.box = function.args
        plan = b.word(self.frame, at.PLAN)
        points = range(at.AXES + at.POINTS, at.LEVELS, at.AXIS_WORDS)
        self.shape = [b.word(plan, index) for index in points]
        if variant.geometry:
            self.shape[2] = I64(variant.geometry.row_length)
            self.box[4:] = I64(0), self.shape[2]
        roles = [(role, name) for role in ("write", "rim") for name in sweep.writes]
        roles += [("read", name) for name in sweep.reads]
        self.slots = {role: self.slot(number) for number, role in enumerate(roles)}
        self.uniform = self.uniform_values()
        self.reductions = Reductions(b, sweep, variant.lanes)

    def slot(self, number: int) -> tuple[Any, Any, Any]:
        start = at.SLOTS + number * at.SLOT_WORDS
        buffer, z_stride, y_stride = (
            self.b.word(self.level, start + field)
            for field in (at.BUFFER, at.Z_STRIDE, at.Y_STRIDE)
        )
        if self.variant.geometry:
            z_stride, y_stride = map(I64, self.variant.geometry.strides[number])
        return self.b.word(self.frame, buffer), z_stride, y_stride

    def uniform_values(self) -> dict[Node, Any]:
        """What is the same at every point: worked out once, in fp64, as Python would."""
        b, roots = self.b, self.sweep.formula.roots
        moving = varying(roots)
        exact: dict[Node, Any] = {}
        for each in walk(roots):
            if each.op == "constant":
                exact[each] = b.splat(F64(each.detail), 1)
            elif each.op == "scalar":
                index = at.SCALARS + self.variant.scalars.index(each.detail)
                exact[each] = b.splat(b.load(b.pointer(self.frame, index, F64)), 1)
            elif each not in moving:
                exact[each] = operate(b, each.op, *(exact[arg] for arg in each.args))
        values = {}
        for each, value in exact.items():
            value = b.extract_element(value, I32(0))
            if self.variant.item_bytes == 4 and not each.boolean:
                value = b.fptrunc(value, F32)
            values[each] = b.splat(value, self.variant.lanes)
        return values

    def emit(self) -> None:
        b = self.b
        z0, z1, y0, y1 = self.box[:4]
        bz, by = self.variant.block
        z_rest = b.sub(z1, b.urem(b.sub(z1, z0), I64(bz)))
        y_rest = b.sub(y1, b.urem(b.sub(y1, y0), I64(by)))
        self.blocks(z0, z_rest, y0, y_rest, (bz, by))
        if bz > 1:
            self.blocks(z_rest, z1, y0, y1, (1, 1))
        elif by > 1:
            self.blocks(z0, z1, y_rest, y1, (1, 1))
        self.reductions.add_to(self.desk)
        if self.variant.streaming:
            b.fence("seq_cst")
        b.ret_void()

    def blocks(self, z0: Any, z1: Any, y0: Any, y1: Any, block: tuple[int, int]) -> None:
        """Row addresses are worked out once for a run of rows, which then differ by one index."""
        b = self.b
        rows = RowBlock(b, self.sweep, self.variant, block, self.uniform, self.reductions)
        strides = [y_stride for _, _, y_stride in self.slots.values()] or [I64(0)]
        alike = reduce(b.and_, (b.holds(stride, "==", strides[0]) for stride in strides))
        pitch = b.udiv(strides[0], I64(self.variant.item_bytes))
        y: Any
        stop: Any
        with b.loop(z0, z1, block[0]) as z, b.loop(y0, y1, lambda: b.sub(stop, y)) as y:
            stop = self.end_of_run(y, y1, block[1], alike)
            addresses = {key: self.row_address(key, z, y) for key in rows.keys}
            with b.loop(y, stop, block[1]) as row:
                self.prefetch()
                start = b.mul(b.sub(row, y), pitch)
                rows.emit(addresses, start, (z, row), self.shape[2], *self.box[4:])

    def end_of_run(self, y: Any, y1: Any, rows: int, alike: Any) -> Any:
        b, limit = self.b, y1
        if self.variant.boundaries[1] != FIXED:
            below, above = self.sweep.margins[1]
            inner = b.plus(self.shape[1], -above)
            limit = b.choose(b.holds(y1, "<", inner), y1, inner)
            alike = b.and_(alike, b.holds(y, ">=", below))
        length = b.sub(limit, y)
        whole = b.sub(length, b.srem(length, I64(rows)))
        return b.plus(y, b.choose(b.and_(alike, b.holds(whole, ">", rows)), whole, rows))

    def row_address(self, key: RowKey, *corner: Any) -> Any:
        b = self.b
        address, *strides = self.slots[key.role, key.name]
        for axis, shift in enumerate((key.dz, key.dy)):
            index = b.plus(corner[axis], shift)
            if shift and self.variant.boundaries[axis] != FIXED:
                index = wrapped(b, self.variant, axis, index, self.shape[axis])
            address = b.plus(address, b.mul(index, strides[axis]))
        return address

    def prefetch(self) -> None:
        """Ask for the next few lines of what the driver has queued."""
        b = self.b
        entry = b.word(self.desk, at.NEXT_RANGE)
        lines = b.word(entry, at.LINES)
        with b.if_then(b.holds(lines, ">", 0)):
            cursor = b.word(entry, at.CURSOR)
            stop = b.plus(cursor, b.mul(lines, I64(CACHE_LINE_BYTES)))
            with b.loop(cursor, stop, CACHE_LINE_BYTES) as line:
                b.prefetch(b.pointer(line, 0), level=2)
            b.store(stop, b.pointer(entry, at.CURSOR))
            with b.if_then(b.holds(stop, ">=", b.word(entry, at.END))):
                following = b.plus(entry, at.WORD_BYTES * at.RANGE_WORDS)
                b.store(following, b.pointer(self.desk, at.NEXT_RANGE))
