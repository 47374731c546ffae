"""One pass over memory: the sweeps that a kernel applies, and how its threads share the grid.

A block of threads takes a tile of y and x, and moves through it along z. Each thread holds a patch
of points, a few rows of one vector. Where sweeps are fused, each trails the one before it by a few
planes, and the tiles overlap by a halo that neighbouring blocks both compute.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from perwatt.compute.stencil.graph import Node, Offset, node, read, transform
from perwatt.compute.stencil.sweep import FIXED, Sweep
from perwatt.compute.stencil.trace import Formula

T = TypeVar("T")
Point = tuple[int, int]  # y and x, from the first point of a thread's patch


def upright(values: tuple[T, ...], dimensions: int) -> tuple[T, ...]:
    """A grid of two dimensions is handled as (y, 1, x), so that it too is streamed."""
    return (values[1], values[0], values[2]) if dimensions == 2 else values


def upright_sweep(sweep: Sweep, dimensions: int) -> Sweep:
    def turn(old: Node) -> Node:
        if old.op == "read" and old.detail[1]:
            return read(old.detail[0], upright(old.detail[1], dimensions))
        if old.op == "index":
            axis, shift = old.detail
            return node("index", detail=(upright((0, 1, 2), dimensions)[axis], shift))
        return old

    formula = sweep.formula.with_roots(transform(sweep.formula.roots, turn))
    return replace(sweep, formula=formula, margins=upright(sweep.margins, dimensions))


class Feed(NamedTuple):
    """Where a stage gets one field from."""

    needs: dict[Point, set[int]]  # the z offsets at which each point is read
    maker: int | None  # the earlier stage that computes it, or None for memory
    traded: dict[Point, set[int]]  # the needs that lie in other threads' patches

    @property
    def traded_plane(self) -> int:
        """The z offset at which threads exchange values."""
        return max(max(planes) for planes in self.traded.values())


class Stage(NamedTuple):
    sweep: Sweep
    lag: int  # in planes, behind the first stage
    feeds: dict[str, Feed]


@dataclass(frozen=True)
class Pass:
    sweeps: tuple[Sweep, ...]
    real: str
    boundaries: tuple[str, ...]
    broadcast: frozenset[tuple[str, int]]  # each coefficient's axes of length 1
    huge: bool  # whether indices, or offsets within a plane, need 64 bits
    patch: Point
    threads: Point
    own_rims: tuple[str, ...] = ()  # fields whose rim comes from an array of its own

    @property
    def fused(self) -> bool:
        return len(self.sweeps) > 1

    @cached_property
    def points(self) -> list[Point]:
        return [(y, x) for y in range(self.patch[0]) for x in range(self.patch[1])]

    @cached_property
    def writes(self) -> list[str]:
        return list(dict.fromkeys(name for sweep in self.sweeps for name in sweep.writes))

    @cached_property
    def loads(self) -> list[str]:
        feeds = (item for stage in self.stages for item in stage.feeds.items())
        return list(dict.fromkeys(name for name, feed in feeds if feed.maker is None))

    @property
    def starved(self) -> bool:
        """Whether one array's many neighbours leave too few registers to keep loads in flight."""
        return (
            not self.fused
            and len(self.loads) == 1
            and len(self.sweeps[0].reads.get(self.loads[0], ())) > 18
        )

    @cached_property
    def stages(self) -> list[Stage]:
        """The sweeps, after one that loads what fused sweeps then pass through shared memory."""
        sweeps, first = list(self.sweeps), self.sweeps[0]
        if self.fused and (names := [n for n in self.writes if not first.pointwise(n)]):
            copies = Formula(tuple((name, read(name)) for name in names), (), None, frozenset())
            sweeps.insert(0, Sweep(copies, 0, ((0, 0),) * 3))
        stages: list[Stage] = []
        makers: dict[str, int] = {}
        for sweep in sweeps:
            reads = {name: set(offsets) for name, offsets in sweep.reads.items()}
            for name in sweep.writes:
                if name not in self.own_rims and any(map(any, self.rim(sweep))):
                    reads.setdefault(name, set()).add(())
            feeds = {name: self._feed(offsets, makers.get(name)) for name, offsets in reads.items()}
            lags = [stages[-1].lag if stages else 0]
            for feed in feeds.values():
                if feed.maker is not None:
                    # Another thread's value is seen one round after it was computed.
                    leads = [max(z) + (point in feed.traded) for point, z in feed.needs.items()]
                    lags.append(stages[feed.maker].lag + max(leads))
            makers |= dict.fromkeys(sweep.writes, len(stages))
            stages.append(Stage(sweep, max(lags), feeds))
        return stages

    def _feed(self, offsets: set[Offset], maker: int | None) -> Feed:
        needs: dict[Point, set[int]] = {}
        for dz, dy, dx in sorted(offset or (0, 0, 0) for offset in offsets):
            for y, x in self.points:
                needs.setdefault((y + dy, x + dx), set()).add(dz)
        outside = {point: planes for point, planes in needs.items() if point not in self.points}
        return Feed(needs, maker, {} if maker is None else outside)

    def rim(self, sweep: Sweep) -> list[tuple[int, int]]:
        """How many points at the two ends of each axis the sweep leaves alone."""
        pairs = zip(sweep.margins, self.boundaries, strict=True)
        return [margin if kind == FIXED else (0, 0) for margin, kind in pairs]

    @cached_property
    def halo(self) -> list[tuple[int, int]]:
        """The points below and above a tile that are computed and not kept. In x, whole vectors."""
        later = [stage.sweep.margins for stage in self.stages[1:]]
        return [
            (
                _round_up(sum(m[axis][0] for m in later), unit),
                _round_up(sum(m[axis][1] for m in later), unit),
            )
            for axis, unit in enumerate((1, 1, self.patch[1]))
        ]

    @cached_property
    def tile(self) -> tuple[int, ...]:
        """The points of y and x that a block keeps."""
        axes = zip(self.threads, self.patch, self.halo[1:], strict=True)
        return tuple(threads * points - sum(halo) for threads, points, halo in axes)

    @cached_property
    def slots(self) -> dict[tuple[int, str, Point], int]:
        """A place in shared memory for each point of a patch that a stage's other threads read."""
        keys = dict.fromkeys(
            (number, name, self.owner(point)[1])
            for number, stage in enumerate(self.stages)
            for name, feed in stage.feeds.items()
            for point in feed.traded
        )
        return {key: slot * math.prod(self.threads) for slot, key in enumerate(keys)}

    def owner(self, point: Point) -> tuple[int, Point]:
        """How many threads away the patch with this point is, and where it lies in that patch."""
        (down, y), (across, x) = map(divmod, point, self.patch)
        return down * self.threads[1] + across, (y, x)

    @cached_property
    def shared_margin(self) -> int:
        """Threads at a tile's edge read this far past the slots, for points that are not kept."""
        feeds = (feed for stage in self.stages for feed in stage.feeds.values())
        return max((abs(self.owner(p)[0]) for feed in feeds for p in feed.traded), default=0)

    @property
    def shared_bytes(self) -> int:
        """Two sets of slots take turns, so that one barrier for each plane is enough."""
        threads = math.prod(self.threads)
        if self.sweeps[0].formula.reductions:
            return threads * 8
        return 2 * (len(self.slots) * threads + self.shared_margin) * np.dtype(self.real).itemsize


def _round_up(number: int, unit: int) -> int:
    return number + -number % unit
