"""One pass of a formula over the grid, once it is known which arguments are arrays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeVar

from perwatt.compute.stencil.graph import Node, Offset, constant, node, read, reads, transform
from perwatt.compute.stencil.rewrite import optimise
from perwatt.compute.stencil.trace import Formula

T = TypeVar("T")

FIXED, PERIODIC, ZERO_GRADIENT = BOUNDARIES = ("fixed", "periodic", "zero-gradient")
COMBINE = {"sum": "add", "min": "minimum", "max": "maximum"}
IDENTITY = {"sum": 0.0, "min": math.inf, "max": -math.inf}


def in_three_dimensions(values: tuple[T, ...], missing: T) -> tuple[T, ...]:
    """Every grid is handled as (z, y, x), with x along the vector lanes."""
    return (missing,) * (3 - len(values)) + values


@dataclass(frozen=True)
class Sweep:
    """A formula in three dimensions, with the place of each reduction among the results."""

    formula: Formula
    first_reduction: int
    margins: tuple[tuple[int, int], ...]  # how far it reads below and above the point, per axis

    @cached_property
    def reads(self) -> dict[str, set[Offset]]:
        found: dict[str, set[Offset]] = {}
        for name, offset in reads(self.formula.roots):
            found.setdefault(name, set()).add(offset)
        return found

    @property
    def writes(self) -> list[str]:
        return [name for name, _ in self.formula.updates]

    def pointwise(self, name: str) -> bool:
        """Whether only the point itself is read of `name`, so that it can be overwritten."""
        return self.reads.get(name, set()) <= {()}

    def without(self, names: set[str]) -> "Sweep":
        """This sweep with no reductions, and no update of `names`. The rim stays as wide."""
        updates = tuple(update for update in self.formula.updates if update[0] not in names)
        return replace(self, formula=replace(self.formula, updates=updates, reductions=()))

    def interior(self, shape: tuple[int, ...], boundaries: tuple[str, ...]) -> list[range]:
        """The indices that are updated along each axis."""
        return [
            range(below, size - above) if boundary == FIXED else range(size)
            for size, boundary, (below, above) in zip(shape, boundaries, self.margins, strict=True)
        ]


@lru_cache(maxsize=256)
def make_sweeps(
    formula: Formula,
    red_black: bool,
    dimensions: int,
    scalars: tuple[str, ...],
    first_reduction: int,
) -> list[Sweep]:
    """The sweeps of one stencil: one, or two for red-black."""

    def place(old: Node) -> Node:
        if old.op == "read":
            name, offset = old.detail
            if name in scalars:
                return node("scalar", detail=name)
            return read(name, in_three_dimensions(offset, 0)) if offset else old
        if old.op == "index":
            return node("index", detail=(old.detail[0] + 3 - dimensions, 0))
        return old

    # A number passed for an indexed parameter is a uniform field, and leaves the rim as wide.
    offsets = [in_three_dimensions(offset, 0) for _, offset in reads(formula.roots) if offset]
    margins = tuple((-min(along), max(along)) for along in zip((0, 0, 0), *offsets, strict=True))
    formula = formula.with_roots(optimise(transform(formula.roots, place)))
    halves = [_one_colour(formula, colour) for colour in (0, 1)] if red_black else [formula]
    return [Sweep(half, first_reduction, margins) for half in halves]


def _one_colour(formula: Formula, colour: int) -> Formula:
    idle = [read(name) for name, _ in formula.updates]
    idle += [constant(IDENTITY[each.kind]) for each in formula.reductions]
    active = node("parity", detail=colour)
    pairs = zip(formula.roots, idle, strict=True)
    return formula.with_roots([node("where", active, *pair) for pair in pairs])
