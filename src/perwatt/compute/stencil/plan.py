"""A run made ready: the kernels, buffers and tables for one problem."""

import functools
import math
import struct
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perwatt.compute.stencil import buffers
from perwatt.compute.stencil import layout as at
from perwatt.compute.stencil.driver import driver
from perwatt.compute.stencil.kernel import compile_sweep
from perwatt.compute.stencil.problem import Problem
from perwatt.compute.stencil.schedule import Level, make_schedule
from perwatt.compute.stencil.sweep import COMBINE, IDENTITY
from perwatt.compute.stencil.tiling import Tiling, choose_cuts
from perwatt.compute.stencil.variant import Variant
from perwatt.runtime import threads
from perwatt.runtime.memory import aligned_empty, require_memory
from perwatt.runtime.vectors import CACHE_LINE_BYTES

_UPDATES_PER_CALL = 1 << 31  # Python gets control back, and Ctrl-C is heard, about this often
_BRIEF_UPDATES = 1 << 16  # below this, aligning a buffer takes longer than it saves
_CHECKED_BYTES = 1 << 28


class Plan:
    def __init__(self, problem: Problem, thread_count: int | None, wish: Tiling) -> None:
        self.problem = problem
        cuts = self.cuts = choose_cuts(problem, thread_count, wish)
        item, given = problem.dtype.itemsize, len(problem.arrays)
        whole = [name for name, shape in problem.arrays.items() if shape == problem.shape]
        schedule = self._schedule = make_schedule(
            problem.sweeps, list(problem.arrays), problem.steps, whole if cuts.staged else []
        )
        self._results = list(schedule.results.values())
        plain = buffers.plain(problem.shape, item)
        working = buffers.padded(problem) if cuts.staged else plain
        self._strides = [buffers.plain(shape, item) for shape in problem.arrays.values()]
        self._strides += [
            plain if number in self._results else working
            for number in range(given, schedule.buffer_count)
        ]
        own = [n for n in range(given, schedule.buffer_count) if n not in schedule.reused]
        self._bytes = sum(self._strides[number].size for number in own)

        points = math.prod(problem.shape)
        self._brief = points * problem.steps < _BRIEF_UPDATES and not cuts.staged
        self._tasks = math.prod(cuts.parts)
        self._first_buffer = at.SCALARS + len(problem.scalars)
        self._desks = self._first_buffer + schedule.buffer_count
        self._variant = Variant(item, cuts.lanes, problem.boundaries, problem.scalars, cuts.block)
        self._calls = self._split_levels(points)
        self._words = self._tables()
        self._pack = struct.Struct(f"{len(problem.scalars)}d{schedule.buffer_count}q").pack_into
        self._advance, task = driver()
        self._frame = array("q", [0] * self._desks)
        self._frame[at.PLAN], self._frame[at.TASK] = self._words.buffer_info()[0], task.address
        desk = array("q", [0] * self._words[at.DESK_WORDS])
        identities = [IDENTITY[kind] for kind in problem.reductions]
        struct.pack_into(f"{len(identities)}d", desk, at.REDUCTIONS * at.WORD_BYTES, *identities)
        self._frame += desk * self._tasks

    def run(self, arrays: list[NDArray[Any]], scalars: Sequence[float]) -> list[Any]:
        """The new fields and then the reductions. The arrays must be as the problem says."""
        held = self._allocate(arrays)
        frame = self._frame[:]
        self._pack(
            frame, at.SCALARS * at.WORD_BYTES, *scalars, *[each.ctypes.data for each in held]
        )
        address, advance = frame.buffer_info()[0], self._advance.call
        if self._tasks > 1 and threads.pool_is_usable():
            frame[at.LAUNCHER] = threads.launcher()
            with threads.launching():
                for first, stop in self._spans():
                    advance(address, first, stop)
        else:
            for first, stop in self._spans():
                advance(address, first, stop)
        return [held[number] for number in self._results] + self._reduced(frame)

    def _allocate(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        grid, dtype, reused = self.problem.grid, self.problem.dtype, self._schedule.reused
        held = list(arrays)
        if self._bytes > _CHECKED_BYTES:
            require_memory(self._bytes, "This stencil run")
        for number in range(len(arrays), len(self._strides)):
            if self._brief:
                held.append(np.empty(grid, dtype))
            elif number in reused:
                held.append(held[reused[number]][: math.prod(grid)].reshape(grid))
            else:
                shape = (
                    grid
                    if number in self._results
                    else (self._strides[number].size // dtype.itemsize,)
                )
                held.append(aligned_empty(shape, dtype, buffers.stagger(number + 1)))
        return held

    def _reduced(self, frame: "array[int]") -> list[float]:
        totals = []
        for number, kind in enumerate(self._kinds):
            first = self._desks + at.REDUCTIONS + number
            by_task = np.frombuffer(frame, np.float64)[first :: self._words[at.DESK_WORDS]]
            totals.append(float(getattr(np, COMBINE[kind]).reduce(by_task)))
        return totals

    @functools.cached_property
    def _kinds(self) -> list[str]:
        return self.problem.reductions

    def _split_levels(self, points: int) -> tuple[int, int, int]:
        """The levels in a pass, in a call, and before the results are copied out."""
        levels = self._schedule.levels - self.cuts.staged
        passes = -(-levels // self.cuts.depth)
        depth = -(-levels // passes) if max(self.cuts.skew) or self._tasks > 1 else levels
        per_call = max(1, _UPDATES_PER_CALL // max(points, 1 << 10))
        if not max(self.cuts.skew):
            depth = min(depth, per_call)
        return depth, max(1, per_call // depth) * depth, levels

    def _spans(self) -> Any:
        _, per_call, levels = self._calls
        for first in range(0, levels, per_call):
            yield first, min(first + per_call, levels)
        if levels < self._schedule.levels:
            yield levels, self._schedule.levels

    def _tables(self) -> "array[int]":
        problem, cuts, schedule = self.problem, self.cuts, self._schedule
        records = [
            self._record(level) for level in (*schedule.start, *schedule.cycle, *schedule.last)
        ]
        level_words = max(map(len, records))
        streams, lines = self._prefetching()
        queue = at.REDUCTIONS + len(problem.reductions)
        ranges = len(streams) * cuts.tile[0] + 1
        header = {
            at.DEPTH: self._calls[0],
            at.CYCLE_START: len(schedule.start),
            at.CYCLE_END: schedule.levels - len(schedule.last),
            at.CYCLE_LENGTH: len(schedule.cycle),
            at.LEVEL_WORDS: level_words,
            at.CELL: cuts.cell,
            at.ITEM_BYTES: problem.dtype.itemsize,
            at.DESKS: self._desks,
            # A line to spare, so that no two tasks write to one line.
            at.DESK_WORDS: queue + ranges * at.RANGE_WORDS + CACHE_LINE_BYTES // at.WORD_BYTES,
            at.QUEUE: queue,
            at.AHEAD: lines,
            at.STREAMS: len(streams),
            at.STREAM_SLOTS: at.LEVELS + len(records) * level_words,
        }
        words = array("q", (header[index] for index in range(at.AXES)))
        for axis in zip(
            problem.shape, cuts.sizes, cuts.skew, cuts.parts, cuts.wraps, cuts.tile, strict=True
        ):
            words.extend(axis)
        for record in records:
            words.extend(record + [0] * (level_words - len(record)))
        words.extend(self._slots(streams))
        return words

    def _slots(self, numbers: Sequence[int]) -> list[int]:
        return [word for n in numbers for word in (self._first_buffer + n, *self._strides[n][:2])]

    def _record(self, level: Level) -> list[int]:
        problem, slots = self.problem, self._slots(level.buffers)
        if level.sweep is None:  # a copy: every row is rim
            return [0, 0, 0, 0, 0, len(level.buffers) // 2, *slots]
        z, y, _ = level.sweep.interior(problem.shape, problem.boundaries)
        kernel = compile_sweep(level.sweep, replace(self._variant, streaming=self._streams_out()))
        return [kernel.address, z.start, z.stop, y.start, y.stop, len(level.sweep.writes), *slots]

    def _streams_out(self) -> bool:
        """Whether results go straight to memory, as nothing will read them while they are cached."""
        problem = self.problem
        aligned = problem.shape[2] * problem.dtype.itemsize % CACHE_LINE_BYTES == 0
        return (
            self._schedule.levels == 1 and self.cuts.in_memory and aligned and self.cuts.lanes > 1
        )

    def _prefetching(self) -> tuple[list[int], int]:
        """The buffers to prefetch, and the pace that finishes the next tile as this one ends."""
        cuts, depth, (_, ny, nx) = self.cuts, self._calls[0], self.problem.shape
        streams = sorted({number for level in self._schedule.cycle for number in level.buffers})
        if (
            not cuts.in_memory
            or depth < 4
            or cuts.sizes[0] == 1
            or cuts.tile[2] < cuts.sizes[2]
            or __import__("os").environ.get("NOPF")
        ):
            return [], 0
        rows = min(ny, cuts.tile[1] + cuts.skew[1] * (depth + 1))
        lines = len(streams) * rows * nx * self.problem.dtype.itemsize / CACHE_LINE_BYTES
        pace = math.ceil(lines * math.prod(cuts.block) / (depth * cuts.tile[1]))
        # A longer burst would fill the queue of misses, and stall the loads that are needed now.
        return streams, min(pace, 24)
