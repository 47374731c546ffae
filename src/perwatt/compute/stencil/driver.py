"""The order in which boxes of the grid are swept, so that many levels share one trip to memory.

Each axis is cut into *parts*, one per thread. A part shrinks by the stencil's radius at every
level, so that it needs nothing from its neighbours. The *gaps* that this leaves between parts, and
across a periodic boundary, are filled in later phases. Within a part or gap, tiles lean back by
one radius a level and are taken in order: a wavefront in all three axes. Nothing is computed twice.
"""

import functools

from numba import types

from perwatt.compute.stencil import layout as at
from perwatt.runtime.cache import Kernel, compiled
from perwatt.runtime.native import (
    call,
    flush_subnormals,
    helper,
    move_bytes,
    restore_rounding,
    words_at,
)
from perwatt.runtime.threads import TASK

Span = tuple[int, int]
Region = tuple[int, int, int, int, int, int]


@helper
def _axis(plan: int, axis: int, field: int) -> int:
    value: int = words_at(plan)[at.AXES + axis * at.AXIS_WORDS + field]
    return value


@helper
def _pieces(plan: int, axis: int, phase: int) -> int:
    """How many parts an axis has, or how many gaps if `phase` has the axis's bit."""
    parts = _axis(plan, axis, at.PARTS)
    return parts - 1 + _axis(plan, axis, at.WRAPS) if phase >> axis & 1 else parts


@helper
def _region(plan: int, axis: int, phase: int, piece: int, levels: int) -> Region:
    """A part or gap: its start and stop, how each moves per level, the skew, and the tiles' end."""
    size, parts = _axis(plan, axis, at.SIZE), _axis(plan, axis, at.PARTS)
    skew, wraps = _axis(plan, axis, at.SKEW), _axis(plan, axis, at.WRAPS)
    start, stop = size * piece // parts, size * (piece + 1) // parts
    start_moves = skew if wraps or piece > 0 else 0
    stop_moves = -skew if wraps or piece < parts - 1 else 0
    if phase >> axis & 1:
        start, start_moves, stop_moves = stop, -skew, skew
    return start, stop, start_moves, stop_moves, skew, stop + (stop_moves + skew) * (levels - 1)


@helper
def _overlap(a: Span, b: Span) -> Span:
    return (a[0] if a[0] > b[0] else b[0]), (a[1] if a[1] < b[1] else b[1])


@helper
def _span(region: Region, tile: int, tile_end: int, level: int) -> Span:
    start, stop, start_moves, stop_moves, skew, _ = region
    leaning = tile - skew * level, tile_end - skew * level
    return _overlap(leaning, (start + start_moves * level, stop + stop_moves * level))


@helper
def _fold(span: Span, size: int, beyond: int) -> Span:
    """The piece of `span` before the periodic boundary, or the piece `beyond` it."""
    low, high = span
    if beyond:
        return (low - size if low > size else 0), high - size
    return low, (high if high < size else size)


@helper
def _level_record(plan: int, level: int) -> int:
    words = words_at(plan)
    start, end, length = words[at.CYCLE_START], words[at.CYCLE_END], words[at.CYCLE_LENGTH]
    if level >= end:
        level += start + length - end
    elif level >= start:
        level = start + (level - start) % length
    address: int = plan + at.WORD_BYTES * (at.LEVELS + level * words[at.LEVEL_WORDS])
    return address


@helper
def _row(frame: int, record: int, slot: int, z: int, y: int) -> int:
    words = words_at(record + at.WORD_BYTES * (at.SLOTS + slot * at.SLOT_WORDS))
    base: int = words_at(frame)[words[at.BUFFER]]
    offset: int = z * words[at.Z_STRIDE] + y * words[at.Y_STRIDE]
    return base + offset


@helper
def _carry(frame: int, record: int, slot: int, z: int, rows: Span, columns: Span) -> None:
    """Copy these rows and bytes of a plane from a rim's source to its target."""
    other, count = words_at(record)[at.CARRIED] + slot, columns[1] - columns[0]
    target, source = _row(frame, record, slot, z, rows[0]), _row(frame, record, other, z, rows[0])
    target_pitch = _row(frame, record, slot, z, rows[0] + 1) - target
    source_pitch = _row(frame, record, other, z, rows[0] + 1) - source
    pieces = rows[1] - rows[0]
    if pieces and target_pitch == count and source_pitch == count:
        pieces, count = 1, count * pieces
    for n in range(pieces):
        start = columns[0]
        move_bytes(target + n * target_pitch + start, source + n * source_pitch + start, count)


@helper
def _sweep(frame: int, record: int, desk: int, box: Region) -> None:
    """Run the kernel on the box's inner rows, and carry over the rows of a fixed rim."""
    z0, z1, y0, y1, x0, x1 = box
    plan, level = words_at(frame)[at.PLAN], words_at(record)
    cell, item = words_at(plan)[at.CELL], words_at(plan)[at.ITEM_BYTES]
    x0 *= cell
    x1 = _axis(plan, 2, at.POINTS) if x1 == _axis(plan, 2, at.SIZE) else x1 * cell
    za, zb = _overlap((z0, z1), (level[at.Z_START], level[at.Z_STOP]))
    ya, yb = _overlap((y0, y1), (level[at.Y_START], level[at.Y_STOP]))
    if za < zb and ya < yb:
        call(level[at.KERNEL], (frame, record, desk, za, zb, ya, yb, x0, x1))
    if za == z0 and zb == z1 and ya == y0 and yb == y1:
        return
    for slot in range(level[at.CARRIED]):
        for z in range(z0, z1):
            inner = za <= z < zb and ya < yb
            for side in range(1 + inner):
                rows = (yb, y1) if side else (y0, ya if inner else y1)
                _carry(frame, record, slot, z, rows, (x0 * item, x1 * item))


@helper
def _queue(frame: int, desk: int, planes: Span, rows: Span) -> None:
    """Have the kernels prefetch these rows bit by bit, so that memory works while they compute."""
    plan = words_at(frame)[at.PLAN]
    words = words_at(plan)
    z0, z1 = _overlap(planes, (0, _axis(plan, 0, at.SIZE)))
    y0, y1 = _overlap(rows, (0, _axis(plan, 1, at.SIZE)))
    slots = plan + at.WORD_BYTES * (words[at.STREAM_SLOTS] - at.SLOTS)
    entry = words_at(desk)[at.NEXT_RANGE] = desk + at.WORD_BYTES * words[at.QUEUE]
    for z in range(z0, z1 if words[at.STREAMS] and y0 < y1 else 0):
        for slot in range(words[at.STREAMS]):
            words_at(entry)[at.CURSOR] = _row(frame, slots, slot, z, y0)
            words_at(entry)[at.END] = _row(frame, slots, slot, z, y1)
            words_at(entry)[at.LINES] = words[at.AHEAD]
            entry += at.WORD_BYTES * at.RANGE_WORDS
    words_at(entry)[at.LINES] = 0


def _task(frame: int, number: int) -> None:
    """All the levels of this pass, in one part or gap."""
    state = words_at(frame)
    plan, phase = state[at.PLAN], state[at.PHASE]
    first, levels = state[at.FIRST_LEVEL], state[at.LEVEL_COUNT]
    words = words_at(plan)
    desk = frame + at.WORD_BYTES * (words[at.DESKS] + number * words[at.DESK_WORDS])
    across, along = _pieces(plan, 1, phase), _pieces(plan, 2, phase)
    z = _region(plan, 0, phase, number // along // across, levels)
    y = _region(plan, 1, phase, number // along % across, levels)
    x = _region(plan, 2, phase, number % along, levels)
    nz, ny, nx = _axis(plan, 0, at.SIZE), _axis(plan, 1, at.SIZE), _axis(plan, 2, at.SIZE)
    tz, ty, tx = _axis(plan, 0, at.TILE), _axis(plan, 1, at.TILE), _axis(plan, 2, at.TILE)
    mode = flush_subnormals()
    for i in range(x[0], x[5], tx):
        for j in range(y[0], y[5], ty):
            for k in range(z[0], z[5], tz):
                planes = k + tz + z[4], k + 2 * tz + z[4]
                _queue(frame, desk, planes, (j - y[4] * levels, j + ty + y[4]))
                for level in range(levels):
                    zs, ys = _span(z, k, k + tz, level), _span(y, j, j + ty, level)
                    xs = _span(x, i, i + tx, level)
                    for corner in range(8 if phase else 1):
                        z0, z1 = _fold(zs, nz, corner & 1)
                        y0, y1 = _fold(ys, ny, corner & 2)
                        x0, x1 = _fold(xs, nx, corner & 4)
                        if z0 < z1 and y0 < y1 and x0 < x1:
                            record = _level_record(plan, first + level)
                            _sweep(frame, record, desk, (z0, z1, y0, y1, x0, x1))
    restore_rounding(mode)


def _advance(frame: int, first: int, stop: int) -> None:
    """The levels from `first` to `stop`, pass by pass."""
    state = words_at(frame)
    plan = state[at.PLAN]
    depth = words_at(plan)[at.DEPTH]
    for start in range(first, stop, depth):
        levels = depth if start + depth < stop else stop - start
        state[at.FIRST_LEVEL], state[at.LEVEL_COUNT] = start, levels
        for phase in range(8 if levels > 1 else 1):
            state[at.PHASE] = phase
            tasks = _pieces(plan, 0, phase) * _pieces(plan, 1, phase) * _pieces(plan, 2, phase)
            if tasks > 1 and state[at.LAUNCHER]:
                call(state[at.LAUNCHER], (state[at.TASK], frame, tasks))
            else:
                for number in range(tasks):
                    call(state[at.TASK], (frame, number))


@functools.cache
def driver() -> tuple[Kernel, Kernel]:
    """`advance(frame, first, stop)`, and the task that it launches. They serve every stencil."""
    return compiled(_advance, types.void(*[types.int64] * 3)), compiled(_task, TASK)
