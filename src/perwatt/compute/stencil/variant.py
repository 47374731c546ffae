"""What shapes a kernel besides its formula."""

from dataclasses import dataclass
from typing import NamedTuple

from perwatt.compute.stencil.sweep import Sweep


class Geometry(NamedTuple):
    row_length: int
    strides: tuple[tuple[int, int], ...]  # of z and y, for each slot


@dataclass(frozen=True)
class Variant:
    item_bytes: int
    lanes: int  # 1 selects the kernel for grids of any shape, however thin
    boundaries: tuple[str, ...]
    scalars: tuple[str, ...]  # in the order of the frame
    block: tuple[int, int]  # rows of z and y that are computed together and share their loads
    streaming: bool = False  # stores go past the caches, to rows that are aligned
    prefetching: bool = False  # each plane in use is prefetched a little ahead
    inner: bool = False  # rows are whole and their rim is in place, so it is left out
    geometry: Geometry | None = None  # given, it is compiled in, and rows are whole


def end_vectors(sweep: Sweep, lanes: int) -> tuple[int, int]:
    """How many vectors at the start and at the end of a row read past it."""
    below, above = sweep.margins[2]
    return -(-below // lanes), -(-above // lanes)
