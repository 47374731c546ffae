"""Tile shapes that suit this processor's caches, chosen without timing anything."""

import functools
import math
from dataclasses import dataclass, replace
from numbers import Integral

from perwatt.compute.stencil.buffers import plain_collides
from perwatt.compute.stencil.graph import varying
from perwatt.compute.stencil.problem import Problem, Shape
from perwatt.compute.stencil.sliding import kept_values, with_slides
from perwatt.compute.stencil.sweep import FIXED, PERIODIC, in_three_dimensions
from perwatt.compute.stencil.variant import end_vectors
from perwatt.errors import InputError
from perwatt.machine.cpu import host_caches
from perwatt.runtime.threads import thread_count
from perwatt.runtime.vectors import CACHE_LINE_BYTES, vectors

_MIB = 1 << 20
_WORK_PER_LAUNCH = 150_000  # a thread's operations on single elements that pay for waking it
_DEEPEST = 64
_STAGED_LEVELS = 10
_LONGEST_ROW_BYTES = 64 << 10  # shorter rows stay whole: each cut restarts the prefetchers


@dataclass(frozen=True)
class Tiling:
    """How a run is cut up, which changes no field's values. None leaves the choice to perwatt."""

    depth: int | None = None  # sweeps in one pass over memory
    tile: tuple[int, ...] | None = None  # points along each axis
    block: int | None = None  # rows computed together in registers
    staged: bool | None = None  # whether to work on aligned, padded copies

    def __post_init__(self) -> None:
        if isinstance(self.tile, list):
            object.__setattr__(self, "tile", tuple(self.tile))
        counts = (self.depth, self.block, *(self.tile if isinstance(self.tile, tuple) else ()))
        whole = all(n is None or (isinstance(n, Integral) and n > 0) for n in counts)
        if not whole or not isinstance(self.tile, tuple | None) or None in (self.tile or ()):
            raise InputError(
                f"{self} needs positive whole numbers, and a tuple of them as its tile."
            )

    def check(self, problem: Problem) -> None:
        if self.tile is not None and len(self.tile) != len(problem.grid):
            raise InputError(f"The tile {self.tile} needs one length for each axis of the grid.")


@dataclass(frozen=True)
class Cuts:
    """A complete and legal tiling. Lengths are for (z, y, x), and x counts cells."""

    lanes: int
    cell: int
    sizes: Shape
    tile: Shape
    parts: Shape
    skew: Shape
    wraps: Shape
    depth: int
    block: tuple[int, int]
    staged: bool
    in_memory: bool  # too large for the caches
    streaming: bool  # stores go past the caches
    indent: int = 0  # the points of a fixed rim that are left out at the start of a staged row

    @property
    def whole_rows(self) -> bool:
        return self.parts[2] == 1 and self.tile[2] == self.sizes[2]


@functools.cache
def cache_sizes() -> tuple[int, int, int]:
    """The bytes that one thread can count on: in level 1, in level 2, and in all levels."""
    shares = [cache.size_bytes // cache.shared_by for cache in host_caches()] or [32 << 10, _MIB]
    first, second = shares[0], shares[:2][-1]
    # A virtual machine is told the size of a cache that it shares with others.
    return first, second, second + min(sum(shares[2:]), 5 * _MIB)


def choose_cuts(problem: Problem, asked: int | None, wish: Tiling) -> Cuts:
    """Small problems get fewer threads, unless both threads and a tile were asked for."""
    threads = thread_count(asked)
    wish.check(problem)
    shape, item = problem.shape, problem.dtype.itemsize
    levels = max(1, problem.steps * len(problem.sweeps))

    doubled = {name for s in problem.sweeps for name in s.writes if not s.pointwise(name)}
    buffers = len(problem.arrays) + len(doubled)
    if not (asked and wish.tile):
        threads = max(1, min(threads, _useful_threads(problem, levels)))
    share = math.prod(shape) * item * buffers / threads
    in_memory = share > cache_sizes()[2]
    # Nothing reads a lone sweep's results while they are cached.
    aligned = shape[2] * item % CACHE_LINE_BYTES == 0
    streaming = levels == 1 and in_memory and aligned and not wish.staged

    lanes = _lanes(problem, streaming)
    ends = max(max(end_vectors(sweep, lanes)) for sweep in problem.sweeps)
    cell = max((ends + 1) * lanes, CACHE_LINE_BYTES // item)
    cell += -cell % lanes
    sizes = (shape[0], shape[1], max(1, shape[2] // cell))
    reach = (*problem.reach[:2], min(problem.reach[2], 1))
    block = _block(problem, lanes, wish.block)

    depth, points = _tile(problem, buffers * item, share, min(levels, _DEEPEST), block)
    if wish.tile:
        points = in_three_dimensions(wish.tile, 1)
    tile = tuple(map(min, sizes, (*points[:2], -(-points[2] // cell))))
    depth = min(wish.depth or depth, levels)
    parts = _parts(sizes, reach, threads, depth)
    cut = [part > 1 or length < size for part, length, size in zip(parts, tile, sizes, strict=True)]
    skew = tuple(r if is_cut else 0 for r, is_cut in zip(reach, cut, strict=True))
    # Split axes have a gap across the ends too, so that there is a gap for every thread.
    joined = (
        kind == PERIODIC or part > 1 for kind, part in zip(problem.boundaries, parts, strict=True)
    )
    wraps = tuple(int(r > 0 and join) for r, join in zip(skew, joined, strict=True))
    for size, part, r, wrap in zip(sizes, parts, skew, wraps, strict=True):
        if wrap:  # a part must outlast its shrinking from both sides
            depth = min(depth, size // part // (2 * r) + 1)
    if not any(cut):
        depth = levels
    staged = _worth_staging(problem, levels) if wish.staged is None else wish.staged
    cuts = Cuts(
        lanes,
        cell,
        sizes,
        tile,
        parts,
        skew,
        wraps,
        depth,
        block,
        staged,
        in_memory,
        streaming and lanes > 1,
    )
    indent = _indent(problem, lanes) if cuts.whole_rows and levels >= _STAGED_LEVELS else 0
    if indent and wish.staged is not False:
        return replace(cuts, staged=True, indent=indent)
    return cuts


def _useful_threads(problem: Problem, levels: int) -> int:
    """As many as have enough to do between two launches."""
    work = sum(
        len(varying(sweep.formula.roots))
        * math.prod(map(len, sweep.interior(problem.shape, problem.boundaries)))
        for sweep in problem.sweeps
    ) / len(problem.sweeps)
    room = max(size // max(6 * r, 1) for size, r in zip(problem.shape, problem.reach, strict=True))
    return int(work * problem.dtype.itemsize / 4 * min(levels, 4, room or 1) / _WORK_PER_LAUNCH)


def _indent(problem: Problem, lanes: int) -> int:
    """The width of the rim at a row's start, if leaving the rim out saves a twentieth of it."""
    margins = {sweep.margins[2] for sweep in problem.sweeps}
    if problem.boundaries[2] != FIXED or len(margins) > 1 or lanes == 1:
        return 0
    (below, above), size = margins.pop(), problem.shape[2]
    inner = size - below - above
    saves = math.ceil(inner / lanes) <= 0.95 * math.ceil(size / lanes)
    all_staged = all(shape == problem.shape for shape in problem.arrays.values())
    return below if inner >= lanes and saves and all_staged else 0


def _lanes(problem: Problem, streaming: bool) -> int:
    """The widest vector for which a row holds its two ends apart."""
    axes = zip(problem.shape, problem.reach, problem.boundaries, strict=True)
    if any(size < reach and kind != FIXED for size, reach, kind in axes):
        return 1
    size, width = problem.shape[2], vectors().size_bytes
    if (
        streaming or len(problem.arrays) > 8
    ) and size * problem.dtype.itemsize >= 8 * CACHE_LINE_BYTES:
        width = CACHE_LINE_BYTES  # or a line may be flushed or evicted before its second half
    lanes = width // problem.dtype.itemsize
    while lanes > 1:
        needs = []
        for sweep in problem.sweeps:
            head, tail = end_vectors(sweep, lanes)
            ragged = (tail + 1) * lanes + sweep.margins[2][0] if size % lanes else 0
            needs += [(head + tail) * lanes, ragged]
        if size >= max(needs):
            break
        lanes //= 2
    return lanes


def rows_in_flight(problem: Problem, block: tuple[int, int] = (1, 1)) -> int:
    """How many rows the busiest sweep reads and writes at once."""
    counts = []
    for sweep in problem.sweeps:
        shifts = [(dz, dy) for dz in range(block[0]) for dy in range(block[1])]
        rows = {
            (name, *(a + b for a, b in zip(offset or (0, 0), shift, strict=False)))
            for name, offsets in sweep.reads.items()
            for offset in offsets
            for shift in shifts
        }
        counts.append(len(rows) + len(sweep.writes) * len(shifts))
    return max(counts)


def _block(problem: Problem, lanes: int, wish: int | None) -> tuple[int, int]:
    """Two rows together share loads, as long as their addresses and windows stay in registers."""
    axis = 0 if problem.shape[0] > 1 else 1
    pair = (2, 1) if axis == 0 else (1, 2)
    if wish is None:
        kept = max(
            len(kept_values(with_slides(s.formula.roots, lanes), lanes)) for s in problem.sweeps
        )
        fits = rows_in_flight(problem, pair) <= 14 and 8 * kept <= vectors().registers
        wish = 2 if fits and lanes > 1 and problem.reach[axis] else 1
    return (wish, 1) if axis == 0 else (1, wish)


def _tile(
    problem: Problem, point_bytes: int, share: float, deepest: int, block: tuple[int, int]
) -> tuple[int, Shape]:
    """The depth and tile that move the fewest bytes while the wavefront stays in cache."""
    (nz, ny, nx), (rz, ry, _), item = problem.shape, problem.reach, problem.dtype.itemsize
    first, second, budget = cache_sizes()
    if share <= second or (deepest == 1 and nz == 1):
        return deepest, problem.shape
    if nz * ny == 1:
        return deepest, (1, 1, max(first // 2 // point_bytes, 1024))
    tx = nx if nx * item <= _LONGEST_ROW_BYTES else _LONGEST_ROW_BYTES // 2 // item
    rows = budget // (tx * point_bytes)
    if nz == 1:
        ty = max(2, second // 2 // (tx * point_bytes) // 2 * 2)
        return max(1, min(deepest, (rows - ty) // max(ry, 1))), (1, ty, tx)
    plane = ny * tx * point_bytes
    if share <= 2 * budget and 4 * plane * (2 * rz + 2) > 3 * second:
        return 1, problem.shape  # it streams from level 3 either way, and faster uncut
    if deepest == 1 and ny * tx * item * (2 * rz + 2) <= 2 * budget:
        return 1, problem.shape  # the neighbouring planes stay in cache as it is
    # The planes that one sweep reads together stay in level 2 while it moves through a tile.
    widest = max(8, 3 * second // 4 // (tx * item * (2 * rz + 3)))
    tz = max(block[0], second // 2 // plane // block[0] * block[0], 4 * rz if rz > 1 else 0)
    options = []
    for depth in range(2, deepest + 1):
        ty = min(ny, widest, rows // (tz + rz * (depth + 1)) - 2 * ry)
        if ty >= min(ny, 8):
            options.append((1 / depth + (ry / ty if ty < ny else 0), depth, ty))
    _, depth, ty = min(options, default=(0, 1, max(widest, 8 * ry)))
    return depth, (tz, ty, tx)


def _parts(sizes: Shape, reach: Shape, threads: int, depth: int) -> Shape:
    """One part for each thread: along the outer axis, until that would cost depth."""
    parts = [1, 1, 1]

    def room(axis: int, factor: int) -> float:
        length = sizes[axis] // (parts[axis] * factor)
        return min(length / max(2 * reach[axis], 1), 2 * depth) / (4 if axis == 2 else 1)

    for factor in _prime_factors(threads):
        axis = max(range(3), key=lambda axis: room(axis, factor))
        if room(axis, factor):
            parts[axis] *= factor
    return tuple(parts)


def _prime_factors(number: int) -> list[int]:
    """Largest first."""
    for factor in range(2, number + 1):
        if number % factor == 0:
            return [*_prime_factors(number // factor), factor]
    return []


def _worth_staging(problem: Problem, levels: int) -> bool:
    """Copying costs about two sweeps. It pays where the caller's rows are unaligned or collide."""
    row_bytes = problem.shape[2] * problem.dtype.itemsize
    written = {name for sweep in problem.sweeps for name in sweep.writes}
    awkward = (
        row_bytes % CACHE_LINE_BYTES
        or len(written) < len(problem.arrays)
        or rows_in_flight(problem) > 8
        or plain_collides(problem)
    )
    ragged_1d = len(problem.grid) == 1 and len(written) == len(problem.arrays)
    return (
        levels >= _STAGED_LEVELS
        and row_bytes >= 4 * CACHE_LINE_BYTES
        and bool(awkward)
        and not ragged_1d
    )
