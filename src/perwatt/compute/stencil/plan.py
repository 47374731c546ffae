"""A run on the CPU made ready, so that each call only allocates and starts it."""

import math
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perwatt.compute.stencil import buffers
from perwatt.compute.stencil import layout as at
from perwatt.compute.stencil.driver import driver
from perwatt.compute.stencil.problem import Problem
from perwatt.compute.stencil.schedule import make_schedule
from perwatt.compute.stencil.sweep import COMBINE
from perwatt.compute.stencil.tables import Tables
from perwatt.compute.stencil.tiling import Tiling, choose_cuts
from perwatt.runtime import threads
from perwatt.runtime.memory import address_of, aligned_empty, require_memory
from perwatt.runtime.vectors import CACHE_LINE_BYTES

_UPDATES_PER_CALL = 1 << 30  # Python gets control back, and Ctrl-C is heard, about this often
_BRIEF_UPDATES = 1 << 15  # below this, aligning a buffer takes longer than it saves
_CHECKED_BYTES = 1 << 28
_SCALARS_BYTE = at.SCALARS * at.WORD_BYTES

Arrays = list[NDArray[Any]]


class Plan:
    def __init__(self, problem: Problem, thread_count: int | None, wish: Tiling) -> None:
        self.problem, self._kinds = problem, problem.reductions
        cuts = self.cuts = choose_cuts(problem, thread_count, wish)
        whole = [name for name, shape in problem.arrays.items() if shape == problem.shape]
        schedule = self._schedule = make_schedule(
            problem.sweeps, list(problem.arrays), problem.steps, whole if cuts.staged else []
        )
        self._results = list(schedule.results.values())

        item, points = problem.dtype.itemsize, math.prod(problem.shape)
        made = range(len(problem.arrays), schedule.buffer_count)
        plain = buffers.plain(problem.shape, item)
        working = buffers.padded(problem) if cuts.staged else plain
        self._strides = [buffers.plain(shape, item) for shape in problem.arrays.values()]
        self._strides += [plain if number in self._results else working for number in made]
        needed = sum(self._strides[n].size for n in made if n not in schedule.reused)
        if needed > _CHECKED_BYTES:
            require_memory(needed, f"A stencil run on a grid of {problem.grid}")
        self._brief = points * problem.steps < _BRIEF_UPDATES and not (
            cuts.staged or cuts.in_memory
        )
        self._allocators = [self._allocator(number) for number in made]

        # Copying out may overwrite a working buffer, so it is a pass of its own.
        self._levels = schedule.levels - cuts.staged
        per_call = max(1, _UPDATES_PER_CALL // max(points, 1 << 10))
        deepest = cuts.depth if max(cuts.skew) else min(cuts.depth, per_call)
        depth = math.ceil(self._levels / math.ceil(self._levels / deepest))
        self._per_call = max(1, per_call // depth) * depth

        self._tables = Tables(problem, cuts, schedule, self._strides, depth)
        advance, task = driver()
        self._advance, self._frame = advance.call, self._tables.blank_frame(task.address)
        self._pack = struct.Struct(f"{len(problem.scalars)}d{schedule.buffer_count}q").pack_into
        self._threaded = math.prod(cuts.parts) > 1

    def run(self, arrays: Arrays, scalars: Sequence[float]) -> list[Any]:
        """The new fields and then the reductions. The shapes must be those of the problem."""
        length, dtype = self.problem.grid[-1], self.problem.dtype
        held = [
            np.ascontiguousarray(
                each if each.shape[-1] == length else each.repeat(length, -1), dtype
            )
            for each in arrays
        ]
        for allocate in self._allocators:
            held.append(allocate(held))
        frame = self._frame[:]
        self._pack(frame, _SCALARS_BYTE, *scalars, *map(address_of, held))
        address = frame.buffer_info()[0]
        if self._threaded and threads.pool_is_usable():
            frame[at.LAUNCHER] = threads.launcher()
            with threads.launching():
                for first, stop in self._calls():
                    self._advance(address, first, stop)
        elif self._brief:
            self._advance(address, 0, self._levels)
        else:
            for first, stop in self._calls():
                self._advance(address, first, stop)
        results = [held[number] for number in self._results]
        return results + self._reduced(frame) if self._kinds else results

    def _calls(self) -> Iterator[tuple[int, int]]:
        for first in range(0, self._levels, self._per_call):
            yield first, min(first + self._per_call, self._levels)
        if self.cuts.staged:
            yield self._levels, self._levels + 1

    def _allocator(self, number: int) -> Callable[[Arrays], NDArray[Any]]:
        """How to get the buffer `number`, given those before it."""
        grid, dtype, start = self.problem.grid, self.problem.dtype, buffers.stagger(number)
        if self._brief:
            return lambda _: np.empty(grid, dtype)
        if (finished := self._schedule.reused.get(number)) is not None:
            return lambda held: held[finished][: math.prod(grid)].reshape(grid)
        if number in self._results:
            return lambda _: aligned_empty(grid, dtype, start)
        # An indented row's first inner point starts a line, and a vector either side is ours too.
        size = (self._strides[number].size + 2 * CACHE_LINE_BYTES) // dtype.itemsize
        start += CACHE_LINE_BYTES + -self.cuts.indent * dtype.itemsize % CACHE_LINE_BYTES
        return lambda _: aligned_empty((size,), dtype, start)

    def _reduced(self, frame: "array[int]") -> list[float]:
        plan = self._tables.plan
        desks = np.frombuffer(frame, np.float64)[plan[at.DESKS] :].reshape(-1, plan[at.DESK_WORDS])
        return [
            float(getattr(np, COMBINE[kind]).reduce(desks[:, column]))
            for column, kind in enumerate(self._kinds, at.REDUCTIONS)
        ]
