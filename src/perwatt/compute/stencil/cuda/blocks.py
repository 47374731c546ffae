"""Block shapes that suit a card, chosen without timing anything."""

import math
from dataclasses import replace

import numpy as np

from perwatt.compute.stencil.cuda.passes import Pass, upright, upright_sweep
from perwatt.compute.stencil.graph import varying
from perwatt.compute.stencil.problem import Problem, Shape
from perwatt.compute.stencil.sweep import ZERO_GRADIENT, Sweep, in_three_dimensions
from perwatt.compute.stencil.tiling import Tiling
from perwatt.runtime.cuda.card import Card
from perwatt.runtime.cuda.source import VECTOR_BYTES

# These did best on an H200, for the stencils in benchmarks/.
_THREADS, _MOST_THREADS = 128, 1024
_ROW_BYTES = 512  # of a tile in three dimensions
_THREADS_PER_PROCESSOR = 1000  # with fewer, much of the card idles while the last ones finish
_VALUES = 170  # 32-bit words of fields that a thread can hold without spilling registers
_FUSED_VALUES = 66_000  # and those that a block can hold
_FUSED_THREADS = ((15, 34), (14, 18))  # in fp32, tiles 128 and 64 wide between their halos
_FUSED_POINTS = 1 << 22  # a smaller grid stays in the card's cache
_FUSED_PLANES = 128
_DEPTHS = {2: 8, 3: 3}  # by the number of dimensions
_DEEPEST, _MOST_ROWS = 32, 8  # whatever is asked for
_LEAST_KEPT = 0.55  # of the points that fused sweeps compute
_MOST_OPERATIONS = 10  # for each array that a sweep moves; with more, memory is not the limit


class Blocks:
    """The passes of one problem on one card. All lengths are for the upright grid."""

    def __init__(self, problem: Problem, card: Card, wish: Tiling) -> None:
        wish.check(problem)
        self._problem, self._card, self._wish = problem, card, wish
        dimensions = self._dimensions = len(problem.grid)
        self.shape = upright(problem.shape, dimensions)
        self.sweeps = [upright_sweep(sweep, dimensions) for sweep in problem.sweeps]
        self._tile = wish.tile and upright(in_three_dimensions(wish.tile, 1), dimensions)
        broadcast = frozenset(
            (name, axis)
            for name, shape in problem.arrays.items()
            for axis in (0, 1)
            if upright(shape, dimensions)[axis] != self.shape[axis]
        )
        self._blank = Pass(
            (),
            problem.dtype.name,
            upright(problem.boundaries, dimensions),
            broadcast,
            huge=max(self.shape[0], math.prod(self.shape[1:])) >= 1 << 30,
            patch=(1, math.gcd(self.shape[2], VECTOR_BYTES // problem.dtype.itemsize)),
            threads=(1, 1),
        )

    def single(self, sweep: Sweep, own_rims: tuple[str, ...]) -> Pass:
        """A thread takes as many points as keep its loads in flight and its values in registers."""
        work = replace(self._blank, sweeps=(sweep,), own_rims=own_rims)
        lanes, item = work.patch[1], self._problem.dtype.itemsize
        rows = self._rows(min(4, 2 * VECTOR_BYTES // (lanes * item)))
        while _values(work := replace(work, patch=(rows, lanes))) > _VALUES:
            if rows > 1 and not self._wish.block:
                rows //= 2
            elif lanes > 1:
                lanes //= 2
            else:
                break
        if self.shape[1] == 1:
            return self._with_threads(work, (1, _THREADS))
        vectors = self.shape[2] // lanes
        across = min(1 << (vectors - 1).bit_length(), _ROW_BYTES // max(lanes * item, 8))
        return self._with_threads(work, (_THREADS // across, across))

    def fused(self, steps: int) -> Pass | None:
        """The deepest pass that pays, of up to `steps` steps, or None if none does."""
        problem, wished = self._problem, self._wish.depth
        axes = zip(problem.boundaries, problem.reach, strict=True)
        if any(kind == ZERO_GRADIENT and reach for kind, reach in axes):
            return None  # the halo beyond such an edge does not follow the formula
        step = tuple(sweep.without(set()) for sweep in self.sweeps)
        if not wished and (math.prod(self.shape) < _FUSED_POINTS or not _memory_bound(step)):
            return None
        blank = replace(self._blank, patch=(self._rows(2), self._blank.patch[1]))
        depth = wished or _DEPTHS.get(self._dimensions, 1)
        for count in range(min(depth // len(step), steps, _DEEPEST), 0, -1):
            for threads in [(1, _THREADS)] if self.shape[1] == 1 else _FUSED_THREADS:
                work = self._with_threads(replace(blank, sweeps=step * count), threads)
                fits = min(work.tile) > 0 and work.shared_bytes <= self._card.shared_bytes
                if work.fused and fits and (wished or self._pays(work)):
                    return work
        return None

    def _pays(self, work: Pass) -> bool:
        threads, values = math.prod(work.threads), _values(work)
        computed = math.prod(self._tiles(work)) * threads * math.prod(work.patch)
        in_registers = values <= min(_VALUES, _FUSED_VALUES // threads)
        in_vectors = work.patch[1] * self._problem.dtype.itemsize == VECTOR_BYTES
        return in_registers and in_vectors and math.prod(self.shape[1:]) >= _LEAST_KEPT * computed

    def _tiles(self, work: Pass) -> list[int]:
        return [-(-size // tile) for size, tile in zip(self.shape[1:], work.tile, strict=True)]

    def sizes(self, work: Pass) -> tuple[int, Shape]:
        """The number of blocks, and the kernel's SIZES."""
        nz, tiles = self.shape[0], self._tiles(work)
        if self._tile:
            planes = min(self._tile[0], nz)
        else:
            # A block starts by loading planes that the one before it loads too.
            lead_in = sum(sum(sweep.margins[0]) for sweep in work.sweeps)
            usual = _FUSED_PLANES if work.fused else min(max(2 * lead_in**2, 4), 64)
            wanted = _THREADS_PER_PROCESSOR * self._card.processors
            slabs = -(-wanted // math.prod((*tiles, *work.threads)))
            planes = max(1, min(usual, nz // slabs), 4 * lead_in * work.fused)
            planes = -(-nz // -(-nz // planes))  # slabs of equal length
        return -(-nz // planes) * math.prod(tiles), (*self.shape, planes, *tiles)

    def _rows(self, usual: int) -> int:
        return min(self._wish.block or usual, self.shape[1], _MOST_ROWS)

    def _with_threads(self, work: Pass, usual: tuple[int, int]) -> Pass:
        if not self._tile:
            return replace(work, threads=usual)
        axes = zip(self._tile[1:], self.shape[1:], work.halo[1:], work.patch, strict=True)
        down, across = (
            -(-(min(tile, size) + sum(halo)) // points) for tile, size, halo, points in axes
        )
        across = min(across, _MOST_THREADS)
        return replace(work, threads=(min(down, _MOST_THREADS // across), across))


def _values(work: Pass) -> int:
    """About how many 32-bit words of its fields a thread holds."""
    feeds = (feed for stage in work.stages for feed in stage.feeds.values())
    count = sum(len(planes) for feed in feeds for planes in feed.needs.values())
    return count * np.dtype(work.real).itemsize // 4


def _memory_bound(sweeps: tuple[Sweep, ...]) -> bool:
    operations = sum(len(varying(sweep.formula.roots)) for sweep in sweeps)
    return operations <= _MOST_OPERATIONS * sum(len(s.reads) + len(s.writes) for s in sweeps)
