"""The values that a thread holds as it moves along z, and the statements that keep them current."""

import itertools
import math
from collections.abc import Iterable

from perwatt.compute.stencil.cuda.passes import Feed, Pass, Point
from perwatt.compute.stencil.cuda.point import tuple_of
from perwatt.compute.stencil.sweep import PERIODIC, ZERO_GRADIENT

_LONGEST_GAP = 2  # planes between two reads across which a value is kept and not loaded again
_AHEAD = 2  # planes, for prefetching


class Statements:
    """Assignments, in which an expression that comes up twice is worked out once."""

    def __init__(self, prefix: str) -> None:
        self.lines: list[str] = []
        self._prefix = prefix
        self._names: dict[str, str] = {}

    def name(self, expression: str) -> str:
        if expression not in self._names:
            self._names[expression] = name = f"{self._prefix}{len(self._names)}"
            self.lines.append(f"{name} = {expression}")
        return self._names[expression]


class Window:
    def __init__(self, work: Pass) -> None:
        self.work = work
        self.before, self.loop = Statements("b"), Statements("a")
        self.carried: dict[str, tuple[str, str]] = {}  # a variable's first value, and its next
        self._values: dict[tuple[int, str, Point, int], str] = {}

    def value(self, stage: int, name: str, point: Point, dz: int) -> str:
        return self._values.setdefault((stage, name, point, dz), f"v{len(self._values)}")

    def coordinate(self, axis: int, shift: int, lanes: int = 1, *, first: bool = False) -> str:
        """An index brought into the grid. With `first`, z is that of the loop's first round."""
        place = self.loop if axis == 0 and not first else self.before
        index, size = f"offset({'z_first' if first else 'zyx'[axis]} + {shift})", f"n{'zyx'[axis]}"
        if self.work.boundaries[axis] == PERIODIC:
            return place.name(f"wrap({index}, offset({size}))")
        return place.name(f"clamp({index}, offset({size} - {lanes}))")

    def within(self, index: str, count: str) -> str:
        """Whether `0 <= index < count`, in one comparison of the index type."""
        limit = self.before.name(f"unsigned(max({count}, 0))")
        place = self.loop if index.startswith("z") else self.before
        return place.name(f"unsigned({index}) < {limit}")

    def address(self, name: str, dz: int, point: Point, lanes: int, *, first: bool = False) -> str:
        """The plane and the offset in it, as arguments of a load or a store."""
        no_z, no_y = ((name, axis) in self.work.broadcast for axis in (0, 1))
        row = "" if no_y else f"{self.coordinate(1, point[0])} * nx + "
        offset = self.before.name(f"offset({row}{self.coordinate(2, point[1], lanes)})")
        if no_z:
            return f"0, {offset}"
        size = self.before.name("offset(nx)" if no_y else "offset(ny * nx)")
        plane = f"{self.coordinate(0, dz, first=first)} * {size}"
        return f"{(self.before if first else self.loop).name(plane)}, {offset}"

    def load(self, stage: int, name: str, feed: Feed) -> None:
        """Load what is new in this round. Fused stages load a round early, to hide the wait."""
        array, lag = f"in{self.work.loads.index(name)}", self.work.stages[stage].lag
        for points, needed in self._vectors(feed):
            planes = _bridged(needed | {dz + self.work.fused for dz in needed})
            for dz in planes:
                kept = dz + 1 in planes
                names = [self.value(stage, name, point, dz) for point in points]
                address = self.address(name, dz - lag, points[0], len(points), first=kept)
                targets = [f"{each}_first" if kept else each for each in names]
                place = self.before if kept else self.loop
                place.lines.append(f"{tuple_of(targets)} = load{len(points)}({array}, {address})")
                if kept:
                    for point, each, target in zip(points, names, targets, strict=True):
                        self.carried[each] = target, self.value(stage, name, point, dz + 1)

    def prefetch(self, name: str) -> None:
        """Start the patch on its way from memory, which unlike an early load takes no registers."""
        work = self.work
        if (name, 0) in work.broadcast:
            return
        stage = next(stage for stage in work.stages if name in stage.feeds)
        front = max(map(max, stage.feeds[name].needs.values())) - stage.lag
        for row in range(work.patch[0]):
            address = self.address(name, front + _AHEAD, (row, 0), work.patch[1])
            self.loop.lines.append(f"prefetch(in{work.loads.index(name)}, {address})")

    def _vectors(self, feed: Feed) -> Iterable[tuple[list[Point], set[int]]]:
        """The points that are loaded together, with the planes that any of them is needed in."""
        lanes = self.work.patch[1]
        repeats_edge = self.work.boundaries[2] == ZERO_GRADIENT
        for (y, vector), group in itertools.groupby(
            sorted(feed.needs), key=lambda point: (point[0], point[1] // lanes)
        ):
            points = list(group)
            if len(points) == 1 or (vector and repeats_edge):
                yield from (([point], feed.needs[point]) for point in points)
            else:
                whole = [(y, vector * lanes + lane) for lane in range(lanes)]
                yield whole, {dz for point in points for dz in feed.needs[point]}

    def publish(self, stage: int, name: str, feed: Feed) -> None:
        """Put into shared memory what other threads need of this one's patch."""
        for point in self.work.points:
            if (slot := self.work.slots.get((stage, name, point))) is not None:
                value = self.value(stage, name, point, feed.traded_plane)
                self.loop.lines.append(f"board[{self._place(slot)}] = {value}")

    def receive(self, stage: int, name: str, feed: Feed, made: dict[Point, str]) -> None:
        """Take in what an earlier stage has `made` here, and what other threads have published."""
        work = self.work
        assert feed.maker is not None
        lead = work.stages[stage].lag - work.stages[feed.maker].lag
        for point in work.points:
            planes = set(feed.needs.get(point, ()))
            if (stage, name, point) in work.slots:
                planes.add(feed.traded_plane)
            if planes:
                self._queue(stage, name, point, range(min(planes), lead + 1), made[point])
        for point, needed in feed.traded.items():
            distance, there = work.owner(point)
            newest = f"board[{self._place(work.slots[stage, name, there] + distance)}]"
            self._queue(stage, name, point, range(min(needed), feed.traded_plane + 1), newest)

    def _queue(self, stage: int, name: str, point: Point, planes: range, newest: str) -> None:
        names = [self.value(stage, name, point, dz) for dz in planes]
        self.loop.lines.append(f"{names[-1]} = {newest}")
        for older, newer in itertools.pairwise(names):
            self.carried[older] = self.before.name("real(0)"), newer

    def _place(self, slot: int) -> str:
        """An index that is unsigned, because Numba would test any other for being negative."""
        half = len(self.work.slots) * math.prod(self.work.threads)
        mine = self.loop.name(f"unsigned(thread + (z & 1) * {half})")
        return f"{mine} + unsigned({self.work.shared_margin + slot})"


def _bridged(planes: set[int]) -> list[int]:
    gaps = (range(a, b) for a, b in itertools.pairwise(sorted(planes)) if b - a <= _LONGEST_GAP)
    return sorted(planes.union(*gaps))
