"""What shapes a kernel besides its formula."""

from dataclasses import dataclass

from perwatt.compute.stencil.sweep import Sweep


@dataclass(frozen=True)
class Variant:
    item_bytes: int
    lanes: int  # 1 selects the kernel for grids of any shape, however thin
    boundaries: tuple[str, ...]
    scalars: tuple[str, ...]  # in the order of the frame
    block: tuple[int, int]  # rows of z and y that are computed together and share their loads
    streaming: bool = False  # stores go past the caches, to rows that are aligned


def end_vectors(sweep: Sweep, lanes: int) -> tuple[int, int]:
    """How many vectors at the start and at the end of a row read past it."""
    below, above = sweep.margins[2]
    return -(-below // lanes), -(-above // lanes)
