"""Which buffer each level reads and writes.

The caller's arrays are only read. A field that a sweep reads at the point alone is overwritten in
place; any other alternates between two buffers. A field whose new value is just another's old one,
as in a leapfrog scheme, takes over that buffer and is not copied.
"""

import itertools
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from perwatt.compute.stencil.sweep import Sweep

_SETTLING_STEPS = 2  # after which both buffers of a field hold its rim


class Level(NamedTuple):
    sweep: Sweep | None  # None copies the second half of the buffers to the first
    buffers: tuple[int, ...]  # in the order of the kernel's slots
    carries_rim: bool = True


@dataclass(frozen=True)
class Schedule:
    """Buffers are numbered from 0: first the caller's arrays, then those to allocate."""

    start: list[Level]
    cycle: list[Level]  # repeats, perhaps in part, until the last step
    last: list[Level]
    levels: int
    buffer_count: int
    results: dict[str, int]
    reused: dict[int, int]  # results that are copied out into the memory of a finished buffer


def handovers(sweep: Sweep, sweeps: list[Sweep]) -> dict[str, str]:
    """The fields of `sweep` that can take over another's buffer, each with that other field.

    Such a field gets the other's rim until the last step, so nothing may look at its rim.
    """
    others = [other for other in sweeps if other is not sweep]
    found: dict[str, str] = {}
    for name, value in sweep.formula.updates:
        if value.op != "read" or not sweep.pointwise(name):
            continue
        donor, offset = value.detail
        private = not any(name in other.reads or name in other.writes for other in others)
        taken = {*found, *found.values()}
        free = donor in sweep.writes and not sweep.pointwise(donor) and donor not in taken
        if private and free and not offset:
            found[name] = donor
    return found


def make_schedule(
    sweeps: list[Sweep], arrays: list[str], steps: int, staged: list[str]
) -> Schedule:
    """The levels of `steps` steps. The arrays in `staged` are copied in first, and out last."""
    books = _Books(arrays)
    first = [books.copy(staged)] if staged else []
    handed = [handovers(sweep, sweeps) for sweep in sweeps]
    lean = [sweep.without(set(names)) for sweep, names in zip(sweeps, handed, strict=True)]
    seen: list[tuple[dict[str, int], dict[str, int]]] = []
    levels: list[Level] = []
    while len(seen) < steps - 1 and books.state() not in seen[_SETTLING_STEPS:]:
        seen.append(books.state())
        levels += [books.level(sweep, names) for sweep, names in zip(lean, handed, strict=True)]
    cycle_start = len(seen)
    if len(seen) < steps - 1:
        cycle_start = seen.index(books.state(), _SETTLING_STEPS)
        reached = cycle_start + (steps - 1 - cycle_start) % (len(seen) - cycle_start)
        books.current, books.spare = seen[reached]

    last = [
        books.level(sweep, {}, original_rims=set(names))
        for sweep, names in zip(sweeps, handed, strict=True)
    ]
    updated = list(dict.fromkeys(name for sweep in sweeps for name in sweep.writes))
    reused = {}
    if staged:
        finished = set(range(len(arrays), books.count)) - {books.current[name] for name in updated}
        last.append(books.copy(updated))
        reused = dict(zip(last[-1].buffers[: len(updated)], sorted(finished), strict=False))
    split = cycle_start * len(sweeps)
    cycle = [
        level._replace(carries_rim=_rim_changes(sweep, sweeps))
        for level, sweep in zip(levels[split:], itertools.cycle(sweeps))
    ]
    count = steps * len(sweeps) + 2 * len(first)
    results = {name: books.current[name] for name in updated}
    return Schedule(first + levels[:split], cycle, last, count, books.count, results, reused)


def _rim_changes(sweep: Sweep, sweeps: list[Sweep]) -> bool:
    """Whether another sweep updates points of these fields that this one leaves alone."""
    return any(
        other.margins != sweep.margins and set(other.writes) & set(sweep.writes) for other in sweeps
    )


class _Books:
    def __init__(self, arrays: list[str]) -> None:
        self.given = {name: number for number, name in enumerate(arrays)}
        self.current = dict(self.given)
        self.spare: dict[str, int] = {}
        self.count = len(arrays)

    def state(self) -> tuple[dict[str, int], dict[str, int]]:
        return dict(self.current), dict(self.spare)

    def writable(self, buffer: int | None) -> int:
        """`buffer` if it is ours to overwrite, or else a new one."""
        if buffer is not None and buffer >= len(self.given):
            return buffer
        self.count += 1
        return self.count - 1

    def copy(self, names: list[str]) -> Level:
        sources = [self.current[name] for name in names]
        self.current |= {name: self.writable(None) for name in names}
        return Level(None, (*(self.current[name] for name in names), *sources))

    def level(
        self, sweep: Sweep, handed: dict[str, str], original_rims: Container[str] = ()
    ) -> Level:
        before = dict(self.current)
        heirs = {donor: name for name, donor in handed.items()}
        for name in sweep.writes:
            if name in heirs:
                self.current[name] = self.writable(before[heirs[name]])
                self.current[heirs[name]] = before[name]
            elif sweep.pointwise(name):
                self.current[name] = self.writable(before[name])
            else:
                self.current[name] = self.writable(self.spare.get(name))
                self.spare[name] = before[name]
        written = [self.current[name] for name in sweep.writes]
        rims = [(self.given if name in original_rims else before)[name] for name in sweep.writes]
        return Level(sweep, (*written, *rims, *(before[name] for name in sweep.reads)))
