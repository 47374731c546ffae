"""Reusing along a row what the previous vector computed.

A load one element to the side straddles cache lines, and costs several aligned loads. So a value
that is needed at several x offsets is computed once per vector, kept in registers as the loop
moves on, and shuffled into place.
"""

from typing import Any

from perwatt.compute.stencil.emitter import Emitter
from perwatt.compute.stencil.graph import Node, footprints, node, translated, varying, walk


def with_slides(roots: list[Node], lanes: int) -> list[Node]:
    """`roots`, where each largest subexpression at one x offset is a `slide` of its twin at 0."""
    footprint = footprints(roots)
    new: dict[Node, Node] = {}
    positional: set[Node] = set()
    for old in walk(roots):
        if old.op in ("index", "parity") or not positional.isdisjoint(old.args):
            positional.add(old)
        along = {offset[2] for offset in footprint[old]}
        dx = along.pop() if len(along) == 1 else 0
        worthwhile = old.op == "read" or len(footprint[old]) > 1
        if 0 < abs(dx) < lanes and worthwhile and not old.boolean and old not in positional:
            new[old] = node("slide", *translated([old], (0, 0, -dx)), detail=dx)
        else:
            new[old] = node(old.op, *(new[arg] for arg in old.args), detail=old.detail)
    return [new[root] for root in roots]


def kept_values(roots: list[Node], lanes: int) -> dict[Node, set[int]]:
    """Each value to keep in registers, with the offsets at which it is needed.

    These are the values that slide, and the parts of them that the point itself needs too: those
    were computed one vector ahead.
    """
    offsets: dict[Node, set[int]] = {}
    for each in walk(roots):
        if each.op == "slide":
            offsets.setdefault(each.args[0], set()).add(each.detail)
    ahead = set(walk(value for value, found in offsets.items() if max(found) > 0))
    moving, seen, stack = varying(roots), set(offsets), list(roots)
    while stack:
        each = stack.pop()
        if each not in seen and each.op != "slide":
            seen.add(each)
            if each.args and each in ahead and each in moving:
                offsets[each] = {lanes}
            else:
                stack.extend(each.args)
    return offsets


class Window:
    """The vectors of one value before, at and after the loop's position.

    A granule is the number of lanes within which a shuffle is cheap: half a vector under AVX2.
    There the vectors that lie halfway between are kept too.
    """

    def __init__(self, b: Emitter, offsets: set[int], lanes: int, item_bytes: int) -> None:
        self._b, self._lanes = b, lanes
        self._granule = lanes // 2 if lanes * item_bytes == 32 else lanes
        self.first = -lanes if min(offsets) < 0 else 0
        self.last = lanes if max(offsets) > 0 else 0
        self._vectors: dict[int, Any] = {}
        self._carried: dict[int, Any] = {}

    def put(self, offset: int, vector: Any) -> None:
        """Record the whole vector at `offset`, which follows those recorded before."""
        if offset > self.first and self._granule < self._lanes:
            lanes = [self._granule + lane for lane in range(self._lanes)]
            before = self._vectors[offset - self._lanes]
            self._vectors[offset - self._granule] = self._b.shuffle(before, vector, lanes)
        self._vectors[offset] = vector

    def enter_loop(self, before: Any) -> None:
        for offset, vector in self._vectors.items():
            self._carried[offset] = self._b.phi(vector.type)
            self._carried[offset].add_incoming(vector, before)
        self._vectors = dict(self._carried)

    def close_loop(self) -> None:
        for offset, carried in self._carried.items():
            carried.add_incoming(self._vectors[offset + self._lanes], self._b.block)

    def at(self, dx: int) -> Any:
        granule = self._granule
        step = dx % granule
        if not step:
            return self._vectors[dx]
        pair = self._vectors[dx - step], self._vectors[dx - step + granule]
        if granule < self._lanes:
            return self._b.align_halves(*pair, step * 16 // granule)
        return self._b.shuffle(*pair, [step + lane for lane in range(granule)])
