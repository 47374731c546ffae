"""The code for a block of rows, vector by vector.

A row has no ghost cells, so any array can be used where it lies: the vectors at the row's ends
shuffle their lanes to meet the boundary condition.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from perwatt.compute.stencil import layout as at
from perwatt.compute.stencil.emitter import F32, F64, I1, I32, I64, Emitter, integer
from perwatt.compute.stencil.graph import Node, reads, translated, walk
from perwatt.compute.stencil.lanes import operate
from perwatt.compute.stencil.sliding import Window, kept_values, with_slides
from perwatt.compute.stencil.sweep import COMBINE, FIXED, IDENTITY, PERIODIC, Sweep
from perwatt.compute.stencil.variant import Variant, end_vectors

_AHEAD_BYTES = 512

Points = dict[tuple[int, int], list[Node]]  # the formula for each row of the block


class RowKey(NamedTuple):
    role: str
    name: str
    dz: int
    dy: int


@dataclass(frozen=True)
class _Spot:
    """Where in its row a vector lies."""

    x: Any
    from_start: int | None = None  # x, if it is known when compiling
    from_end: int | None = None  # x less the row's length, likewise
    fresh: Any = None  # the lanes that no earlier vector has done, if there are others


def wrapped(b: Emitter, variant: Variant, axis: int, index: Any, size: Any) -> Any:
    """`index` taken into the grid by the boundary condition."""
    negative, beyond = b.holds(index, "<", 0), b.holds(index, ">=", size)
    if variant.boundaries[axis] != PERIODIC:
        return b.choose(negative, 0, b.choose(beyond, b.plus(size, -1), index))
    if variant.lanes == 1:
        return b.srem(b.plus(b.srem(index, size), size), size)
    return b.choose(negative, b.plus(index, size), b.choose(beyond, b.sub(index, size), index))


class Reductions:
    """Running totals in fp64, one per lane."""

    def __init__(self, b: Emitter, sweep: Sweep, lanes: int) -> None:
        self._b, self._lanes, self._first = b, lanes, at.REDUCTIONS + sweep.first_reduction
        self._totals = [
            (
                COMBINE[each.kind],
                cgutils.alloca_once_value(b, b.splat(F64(IDENTITY[each.kind]), lanes)),
            )
            for each in sweep.formula.reductions
        ]

    def include(self, values: list[Any], counted: Any) -> None:
        b = self._b
        for (op, total), value in zip(self._totals, values, strict=True):
            before = b.load(total)
            after = operate(b, op, before, b.fpext(value, before.type))
            b.store(after if counted is None else b.select(counted, after, before), total)

    def add_to(self, desk: Any) -> None:
        b = self._b
        for index, (op, total) in enumerate(self._totals, self._first):
            pointer, lanes = b.pointer(desk, index, F64), b.load(total)
            result = b.splat(b.load(pointer), 1)
            for lane in range(self._lanes):
                result = operate(b, op, result, b.shuffle(lanes, lanes, [lane]))
            b.store(b.extract_element(result, I32(0)), pointer)


class RowBlock:
    def __init__(
        self,
        b: Emitter,
        sweep: Sweep,
        variant: Variant,
        block: tuple[int, int],
        uniform: dict[Node, Any],
        reductions: Reductions,
    ) -> None:
        self.b, self.sweep, self.variant, self.lanes = b, sweep, variant, variant.lanes
        self.uniform, self.reductions = uniform, reductions
        self.element = F32 if variant.item_bytes == 4 else F64
        self.vector = ir.VectorType(self.element, self.lanes)
        self.ramp = ir.VectorType(I32, self.lanes)(list(range(self.lanes)))
        shifts = [(dz, dy) for dz in range(block[0]) for dy in range(block[1])]
        self.points = {shift: translated(sweep.formula.roots, (*shift, 0)) for shift in shifts}
        self.windows: dict[Node, Window] = {}
        self.keys = [
            RowKey(role, name, *shift)
            for role in ("write", "rim")
            for name in sweep.writes
            for shift in shifts
        ] + [
            RowKey("read", name, *(offset or (0, 0))[:2])
            for name, offset in reads(_roots(self.points))
        ]

    def emit(
        self,
        rows: dict[RowKey, Any],
        start: Any,
        corner: tuple[Any, Any],
        size: Any,
        x0: Any,
        x1: Any,
    ) -> None:
        """The points `x0` to `x1` of rows that lie `start` elements after the addresses `rows`."""
        self.rows, self.start, self.corner, self.size = rows, start, corner, size
        b, lanes = self.b, self.lanes
        if lanes == 1:
            with b.loop(x0, x1, 1) as x:
                self.compute(_Spot(x))
            return
        if self.variant.inner:
            below, above = self.sweep.margins[2]
            self.span(I64(below), b.plus(size, -above))
            return
        head, tail = (count * lanes for count in end_vectors(self.sweep, lanes))
        at_start, at_end = b.holds(x0, "==", 0), b.holds(x1, "==", size)
        with b.if_then(at_start, likely=True):
            for x in range(0, head, lanes):
                self.compute(_Spot(I64(x), from_start=x))
        self.span(b.choose(at_start, head, x0), b.choose(at_end, b.plus(size, -tail), x1))
        with b.if_then(at_end, likely=True):
            for x in range(-tail, 0, lanes):
                self.compute(_Spot(b.plus(size, x), from_end=x))

    def span(self, start: Any, stop: Any) -> None:
        """Points that read nothing past the row. A last, partial vector overlaps the one before."""
        b, lanes = self.b, self.lanes
        whole = b.sub(stop, b.and_(b.sub(stop, start), I64(lanes - 1)))
        self.middle(start, whole)
        with b.if_then(b.holds(whole, "!=", stop)):
            x = b.plus(stop, -lanes)
            done = b.splat(b.trunc(b.sub(whole, x), I32), lanes)
            self.compute(_Spot(x, fresh=b.holds(self.ramp, ">=", done)))

    def middle(self, start: Any, stop: Any) -> None:
        b, lanes = self.b, self.lanes
        points = {shift: with_slides(point, lanes) for shift, point in self.points.items()}
        self.windows = {
            value: Window(b, offsets, lanes, self.variant.item_bytes)
            for value, offsets in kept_values(_roots(points), lanes).items()
        }

        def record(value: Node, dx: int, x: Any, known: dict[Node, Any]) -> None:
            (vector,) = self.evaluate(translated([value], (0, 0, dx)), _Spot(x), known)
            self.windows[value].put(dx, vector)

        with b.if_then(b.holds(start, "<", stop), likely=True):
            known = dict(self.uniform)
            for value, window in self.windows.items():
                for dx in range(window.first, window.last, lanes):
                    record(value, dx, start, known)
            before = b.block
            with b.loop(start, stop, lanes) as x:
                known = dict(self.uniform)
                for window in self.windows.values():
                    window.enter_loop(before)
                for value, window in self.windows.items():
                    record(value, window.last, x, known)
                    known[value] = window.at(0)
                if self.variant.prefetching:
                    self.prefetch(b.plus(x, _AHEAD_BYTES // self.variant.item_bytes))
                self.compute(_Spot(x), points, known)
                for window in self.windows.values():
                    window.close_loop()

    def prefetch(self, x: Any) -> None:
        """In each plane, the last row is the one that no earlier block has touched."""
        roles = ("read",) if self.variant.streaming else ("read", "write")
        for key in {key[:3]: key for key in sorted(self.keys) if key.role in roles}.values():
            self.b.prefetch(self.pointer(key, x), level=1)

    def compute(
        self, spot: _Spot, points: Points | None = None, known: dict[Node, Any] | None = None
    ) -> None:
        """One vector in each row. All loads come first, as a field may be updated in place."""
        b, sweep = self.b, self.sweep
        known = known or dict(self.uniform)
        updated = self.updated_lanes(spot)
        maybe_in_place = any(map(sweep.pointwise, sweep.reads))
        stores = []
        for shift, point in (points or self.points).items():
            new = self.evaluate(point, spot, known)
            for name, value in zip(sweep.writes, new, strict=False):
                target = RowKey("write", name, *shift)
                if updated is not None:
                    value = b.select(updated, value, self.load(target._replace(role="rim"), spot.x))
                if spot.fresh is not None and maybe_in_place:
                    value = b.select(spot.fresh, value, self.load(target, spot.x))
                stores.append((value, self.pointer(target, spot.x)))
            counted = updated if spot.fresh is None else spot.fresh
            self.reductions.include(new[len(sweep.writes) :], counted)
        for value, pointer in stores:
            if self.variant.streaming:
                store = b.store(value, pointer, align=self.lanes * self.variant.item_bytes)
                store.set_metadata("nontemporal", b.module.add_metadata([I32(1)]))
            else:
                b.store(value, pointer, align=1)

    def evaluate(self, roots: list[Node], spot: _Spot, known: dict[Node, Any]) -> list[Any]:
        for each in walk(roots):
            if each in known:
                continue
            if each.op == "slide":
                known[each] = self.windows[each.args[0]].at(each.detail)
            elif each.op == "read":
                name, offset = each.detail
                dz, dy, dx = offset or (0, 0, 0)
                known[each] = self.neighbours(RowKey("read", name, dz, dy), spot, dx)
            elif each.args:
                known[each] = operate(self.b, each.op, *(known[arg] for arg in each.args))
            else:
                known[each] = self.position(each, spot)
        return [known[root] for root in roots]

    def updated_lanes(self, spot: _Spot) -> Any:
        """The lanes outside a fixed rim, or None if all are."""
        if self.variant.boundaries[2] != FIXED:
            return None
        b, (below, above) = self.b, self.sweep.margins[2]
        flags = ir.VectorType(I1, self.lanes)
        if self.lanes == 1:
            before_end = b.holds(b.plus(spot.x, above), "<", self.size)
            return b.splat(b.and_(b.holds(spot.x, ">=", below), before_end), 1)
        if spot.from_start is not None:
            return flags([spot.from_start + lane >= below for lane in range(self.lanes)])
        if spot.from_end is not None:
            return flags([spot.from_end + lane < -above for lane in range(self.lanes)])
        return None

    def pointer(self, row: RowKey, x: Any) -> Any:
        first = self.b.pointer(self.rows[row], self.b.plus(self.start, x), self.element)
        return self.b.bitcast(first, self.vector.as_pointer())

    def load(self, row: RowKey, x: Any) -> Any:
        return self.b.load(self.pointer(row, integer(x)), align=1)

    def position(self, leaf: Node, spot: _Spot) -> Any:
        b, (z, y), integers = self.b, self.corner, self.ramp.type
        if leaf.op == "parity":
            total = b.plus(b.plus(z, y), b.plus(spot.x, leaf.detail))
            indices = b.add(b.splat(b.trunc(total, I32), self.lanes), self.ramp)
            return b.holds(b.and_(indices, integers(1)), "==", integers(0))
        axis, shift = leaf.detail
        doubles = ir.VectorType(F64, self.lanes)
        indices = b.splat(b.sitofp(b.plus((z, y, spot.x)[axis], shift), F64), self.lanes)
        if axis == 2:
            indices = b.fadd(indices, b.sitofp(self.ramp, doubles))
        return b.fptrunc(indices, self.vector)

    def neighbours(self, row: RowKey, spot: _Spot, dx: int) -> Any:
        """The vector `dx` elements along `row` from `spot`."""
        b, lanes, size = self.b, self.lanes, self.size
        x = b.plus(spot.x, dx)
        if lanes == 1:
            return self.load(row, wrapped(b, self.variant, 2, x, size) if dx else x)
        # `seam` counts from the place where the row's end would meet its start.
        if spot.from_start is not None and (seam := spot.from_start + dx) < 0:
            sources = [max(seam + lane, 0) for lane in range(lanes)]
        elif spot.from_end is not None and (seam := spot.from_end + dx) > -lanes:
            sources = [min(seam + lane, -1) for lane in range(lanes)]
        else:
            return self.load(row, x)
        if self.variant.boundaries[2] == PERIODIC:
            if not -lanes < seam < 0:
                return self.load(row, b.plus(size, seam) if seam < 0 else seam)
            sources = [seam + lane for lane in range(lanes)]
        end, start = self.load(row, b.plus(size, -lanes)), self.load(row, 0)
        return b.shuffle(end, start, [lanes + lane for lane in sources])


def _roots(points: Points) -> list[Node]:
    return [root for point in points.values() for root in point]
