"""Where the rows of a working copy lie, so that those in use together do not evict each other."""

import itertools
from typing import NamedTuple

from perwatt.compute.stencil.problem import Problem, Shape
from perwatt.runtime.vectors import CACHE_LINE_BYTES

_PAGE_LINES = 64  # also the number of sets in a level 1 cache
_STAGGER_LINES = 5


class Strides(NamedTuple):
    z: int
    y: int
    size: int  # all in bytes


def plain(shape: Shape, item_bytes: int) -> Strides:
    """A C-ordered array. An axis of length 1 is broadcast."""
    nz, ny, nx = shape
    row = nx * item_bytes
    return Strides(ny * row if nz > 1 else 0, row if ny > 1 else 0, nz * ny * row)


def padded(problem: Problem) -> Strides:
    """Rows start on cache lines, and nearby rows and planes start in different cache sets."""
    (nz, ny, nx), (rz, ry, _) = problem.shape, problem.reach
    row = -(-nx * problem.dtype.itemsize // CACHE_LINE_BYTES)
    if row % (_PAGE_LINES // 2) == 0 and ry > 1:
        row += 1
    tries = [ny * row + extra for extra in range(16 * row + _PAGE_LINES if nz > 1 else 1)]
    plane = next((lines for lines in tries if not _collides(lines, row, rz, ry)), tries[0])
    return Strides(*(lines * CACHE_LINE_BYTES for lines in (plane, row, nz * plane)))


def stagger(number: int) -> int:
    """The byte of its page at which the buffer `number` starts."""
    return number * _STAGGER_LINES % (_PAGE_LINES - 2) * CACHE_LINE_BYTES


def plain_collides(problem: Problem) -> bool:
    """Whether the planes of an unpadded array are a distance apart that halves the speed."""
    strides = plain(problem.shape, problem.dtype.itemsize)
    return _same_way(
        strides.z // CACHE_LINE_BYTES, strides.y // CACHE_LINE_BYTES, *problem.reach[:2]
    )


def _collides(plane: int, row: int, rz: int, ry: int) -> bool:
    sets = {k * plane % _PAGE_LINES // 4 for k in range(2 * rz + 2)}
    return len(sets) < min(2 * rz + 2, 10) or _same_way(plane, row, rz, ry)


def _same_way(plane: int, row: int, rz: int, ry: int) -> bool:
    """AMD's level 1 cache cannot hold two lines of one set whose addresses hash alike.

    The hash pairs address bits 15 to 19 with bits 20 to 24 (Lipp et al., "Take A Way", 2020).
    """
    alike = [(1 << bit) + sign * (1 << bit - 5) for bit in range(20, 25) for sign in (1, -1)]
    near = (ry + 1) * row * CACHE_LINE_BYTES + _PAGE_LINES * CACHE_LINE_BYTES
    pairs = itertools.product(range(1, 2 * rz + 2), alike)
    return any(abs(k * plane * CACHE_LINE_BYTES - distance) < near for k, distance in pairs)
