"""Block shapes that suit a card, chosen without timing anything."""

import math
from dataclasses import replace

import numpy as np

from perwatt.compute.stencil.cuda.passes import Pass, upright, upright_sweep
from perwatt.compute.stencil.graph import varying
from perwatt.compute.stencil.problem import Problem, Shape
from perwatt.compute.stencil.sweep import ZERO_GRADIENT, Sweep, in_three_dimensions
from perwatt.compute.stencil.tiling import Tiling, _check
from perwatt.runtime.cuda.card import Card
from perwatt.runtime.cuda.source import VECTOR_BYTES

_THREADS, _MOST_THREADS = 256, 1024
_WARP = 32
_BLOCKS_PER_PROCESSOR = 8  # fewer leave much of the card idle while the last ones finish
_VALUES = 96  # 32-bit words that a thread holds at once, before registers run short
_FUSED_POINTS = 1 << 22  # a smaller grid stays in the card's cache
_DEPTH = 4


class Blocks:
    """The passes of one problem on one card. All lengths are for the upright grid."""

    def __init__(self, problem: Problem, card: Card, wish: Tiling) -> None:
        _check(wish, problem)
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
        lanes = work.patch[1]
        rows = self._rows(VECTOR_BYTES // (lanes * self._problem.dtype.itemsize))
        while _values(work := replace(work, patch=(rows, lanes))) > _VALUES:
            if rows > 1 and not self._wish.block:
                rows //= 2
            elif lanes > 1:
                lanes //= 2
            else:
                break
        vectors = self.shape[2] // lanes
        across = min(1 << (vectors - 1).bit_length(), _THREADS if self.shape[1] == 1 else 2 * _WARP)
        return self._with_threads(work, (1 if self.shape[1] == 1 else _THREADS // across, across))

    def fused(self, steps: int) -> Pass | None:
        """The deepest pass that pays, of up to `steps` steps, or None if none does."""
        problem, wished = self._problem, self._wish.depth
        axes = zip(problem.boundaries, problem.reach, strict=True)
        if any(kind == ZERO_GRADIENT and reach for kind, reach in axes):
            return None  # the halo beyond such an edge does not follow the formula
        if not wished and (self._dimensions == 1 or math.prod(self.shape) < _FUSED_POINTS):
            return None
        step = tuple(sweep.without(set()) for sweep in self.sweeps)
        patch = (self._rows(2), self._blank.patch[1])
        threads = (1, _THREADS // 2) if self.shape[1] == 1 else (16, _WARP)
        for count in range(min((wished or _DEPTH) // len(step), steps), 0, -1):
            work = self._with_threads(
                replace(self._blank, sweeps=step * count, patch=patch), threads
            )
            fits = min(work.tile) > 0 and work.shared_bytes <= self._card.shared_bytes
            if work.fused and fits and (wished or _pays(work)):
                return work
        return None

    def sizes(self, work: Pass) -> tuple[int, Shape]:
        """The number of blocks, and the kernel's SIZES."""
        nz, *across = self.shape
        tiles = [-(-size // tile) for size, tile in zip(across, work.tile, strict=True)]
        if self._tile:
            planes = min(self._tile[0], nz)
        else:
            # A block starts by loading planes that the one before it has loaded too.
            lead_in = sum(sum(sweep.margins[0]) for sweep in work.sweeps)
            slabs = -(-_BLOCKS_PER_PROCESSOR * self._card.processors // math.prod(tiles))
            planes = max(1, min(max(16 * lead_in, 4), nz // slabs), 4 * lead_in * work.fused)
        return -(-nz // planes) * math.prod(tiles), (*self.shape, planes, *tiles)

    def _rows(self, usual: int) -> int:
        return min(self._wish.block or usual, self.shape[1])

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


def _pays(work: Pass) -> bool:
    """Whether the halo and the arithmetic leave something of the saving in bytes."""
    computed = math.prod(work.threads) * math.prod(work.patch)
    operations = sum(len(varying(sweep.formula.roots)) for sweep in work.sweeps)
    return (
        math.prod(work.tile) >= 0.6 * computed and _values(work) <= 2 * _VALUES and operations < 200
    )
