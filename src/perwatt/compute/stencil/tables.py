"""The plan and the blank frame of a run, in the words that `layout` describes."""

import math
import struct
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from perwatt.compute.stencil import layout as at
from perwatt.compute.stencil.buffers import Strides
from perwatt.compute.stencil.kernel import compile_sweep
from perwatt.compute.stencil.problem import Problem
from perwatt.compute.stencil.schedule import Level, Schedule
from perwatt.compute.stencil.sweep import IDENTITY, Sweep
from perwatt.compute.stencil.tiling import Cuts, rows_in_flight
from perwatt.compute.stencil.variant import Geometry, Variant
from perwatt.runtime.vectors import CACHE_LINE_BYTES

# Working out addresses takes much of a short row's time, so there the shape is compiled in. A
# sweep that meets many shapes gets the general kernel for the later ones, and compiles no more.
_SHORT_ROW_BYTES = 512
_MOST_GEOMETRIES = 3
_geometries: defaultdict[Sweep, set[Geometry]] = defaultdict(set)


class Tables:
    def __init__(
        self, problem: Problem, cuts: Cuts, schedule: Schedule, strides: list[Strides], depth: int
    ) -> None:
        self._problem, self._cuts, self._schedule = problem, cuts, schedule
        self._strides, self._depth = strides, depth
        self._first_buffer = at.SCALARS + len(problem.scalars)
        self.plan = self._plan()

    def blank_frame(self, task: int) -> "array[int]":
        frame = array("q", [0] * self.plan[at.DESKS])
        frame[at.PLAN], frame[at.TASK] = self.plan.buffer_info()[0], task
        desk = array("q", [0] * self.plan[at.DESK_WORDS])
        identities = [IDENTITY[kind] for kind in self._problem.reductions]
        struct.pack_into(f"{len(identities)}d", desk, at.REDUCTIONS * at.WORD_BYTES, *identities)
        return frame + desk * math.prod(self._cuts.parts)

    def _plan(self) -> "array[int]":
        problem, cuts, schedule = self._problem, self._cuts, self._schedule
        records = list(map(self._record, (*schedule.start, *schedule.cycle, *schedule.last)))
        level_words = max(map(len, records))
        streams, lines = self._queued_prefetch()
        queue = at.REDUCTIONS + len(problem.reductions)
        ranges = len(streams) * cuts.tile[0] + 1
        header = {
            at.DEPTH: self._depth,
            at.CYCLE_START: len(schedule.start),
            at.CYCLE_END: schedule.levels - len(schedule.last),
            at.CYCLE_LENGTH: len(schedule.cycle),
            at.LEVEL_WORDS: level_words,
            at.CELL: cuts.cell,
            at.ITEM_BYTES: problem.dtype.itemsize,
            at.DESKS: self._first_buffer + schedule.buffer_count,
            # A line to spare, so that no two tasks write to one line.
            at.DESK_WORDS: queue + ranges * at.RANGE_WORDS + CACHE_LINE_BYTES // at.WORD_BYTES,
            at.QUEUE: queue,
            at.AHEAD: lines,
            at.STREAMS: len(streams),
            at.STREAM_SLOTS: at.LEVELS + len(records) * level_words,
        }
        words = array("q", (header[index] for index in range(at.AXES)))
        axes = (problem.shape, cuts.sizes, cuts.skew, cuts.parts, cuts.wraps, cuts.tile)
        for axis in zip(*axes, strict=True):
            words.extend(axis)
        for record in records:
            words.extend(record + [0] * (level_words - len(record)))
        words.extend(self._slots(streams))
        return words

    def _slots(self, numbers: Sequence[int]) -> list[int]:
        return [word for n in numbers for word in (self._first_buffer + n, *self._strides[n][:2])]

    def _record(self, level: Level) -> list[int]:
        sweep, slots = level.sweep, self._slots(level.buffers)
        if sweep is None:  # a copy: every row is rim
            return [0, 0, 0, 0, 0, len(level.buffers) // 2, *slots]
        z, y, _ = sweep.interior(self._problem.shape, self._problem.boundaries)
        kernel = compile_sweep(sweep, self._variant(sweep, level))
        carried = len(sweep.writes) if level.carries_rim else 0
        return [kernel.address, z.start, z.stop, y.start, y.stop, carried, *slots]

    def _variant(self, sweep: Sweep, level: Level) -> Variant:
        problem, cuts, item = self._problem, self._cuts, self._problem.dtype.itemsize
        row_bytes = problem.shape[2] * item
        variant = Variant(
            item,
            cuts.lanes,
            problem.boundaries,
            problem.scalars,
            cuts.block,
            streaming=cuts.streaming,
            prefetching=cuts.in_memory and (self._schedule.levels == 1 or problem.reach[0] > 1),
            inner=cuts.indent > 0 and not level.carries_rim,
        )
        if row_bytes > _SHORT_ROW_BYTES or not cuts.whole_rows or cuts.lanes == 1:
            return variant
        geometry = Geometry(problem.shape[2], tuple(self._strides[n][:2] for n in level.buffers))
        known = _geometries[sweep]
        if len(known) < _MOST_GEOMETRIES:
            known.add(geometry)
        return replace(variant, geometry=geometry) if geometry in known else variant

    def _queued_prefetch(self) -> tuple[list[int], int]:
        """The buffers to prefetch, and the pace that finishes the next tile as this one ends.

        With many rows in flight, the kernel's own loads already fill the queue of misses.
        """
        problem, cuts, depth = self._problem, self._cuts, self._depth
        nz, ny, nx = problem.shape
        few = rows_in_flight(problem) <= 10 and len(problem.arrays) <= 2
        if not (cuts.in_memory and cuts.whole_rows and few and depth > 3 and nz > 1):
            return [], 0
        streams = sorted({number for level in self._schedule.cycle for number in level.buffers})
        rows = min(ny, cuts.tile[1] + cuts.skew[1] * (depth + 1))
        lines = len(streams) * rows * nx * problem.dtype.itemsize / CACHE_LINE_BYTES
        return streams, math.ceil(lines * math.prod(cuts.block) / (depth * cuts.tile[1]))
