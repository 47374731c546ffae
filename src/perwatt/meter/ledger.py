"""Which regions become stored runs, and when.

A long region is stored as it ends, so a job that is killed later keeps it. Short ones are added up
by name and stored when the program ends, so a region in a hot loop costs no disk write.
"""

import atexit
import os
import sys
import threading
from pathlib import Path

from perwatt.meter.accounting import account
from perwatt.meter.baseline import Baseline
from perwatt.meter.sampler import Meter, Window
from perwatt.meter.span import Snapshot, Span
from perwatt.runtime.places import home
from perwatt.store.record import Run
from perwatt.store.runs import save_runs

LONG_S = 1.0
_MOST_NAMES = 1000
# Short regions are quicker to add up together. So many may wait: in all, and under any one name.
_MOST_WAITING = 128
_FEWEST_WAITING = 8

Key = tuple[str, Meter, Baseline | None]  # regions that add up: name, meter and baseline


class _Pool:
    """Regions of one name. Calls that overlap, in threads or by recursion, count once."""

    def __init__(self, first: Window) -> None:
        self.folder = home()
        self.first = first
        self.span: Span | None = None
        self.calls = 0
        self.outermost = True
        self.starts: list[Snapshot] = []  # of the stretches that are not yet in `span`
        self.ends: list[Snapshot] = []

    def add_up(self) -> Span:
        if self.starts:
            span = Span.over(self.starts, self.ends)
            self.span = span if self.span is None else self.span.plus(span)
            self.starts, self.ends = [], []
        assert self.span is not None
        return self.span

    def run(self, key: Key) -> Run:
        name, _, baseline = key
        points = self.first.points if self.calls == 1 else ()
        reading = account(self.first.bank, self.add_up(), points, self.first.started_at)
        split = baseline.split(reading) if baseline else {}
        details = {"calls": self.calls, "process": os.getpid(), "outermost": self.outermost}
        return Run.here(reading, "region", name, details | split)


class Overlap:
    """The calls of one name since none was open. No two that are `outermost` share a moment."""

    __slots__ = ("calls", "first", "open", "outermost")

    def __init__(self, first: Window, outermost: bool) -> None:
        self.first, self.outermost = first, outermost
        self.open = self.calls = 1


class Ledger:
    def __init__(self) -> None:
        self._start_afresh()
        atexit.register(self.flush)
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._finaliser = None
        self._overlaps: dict[Key, Overlap] = {}
        self._pools: dict[Key, _Pool] = {}

    def enter(self, key: Key, window: Window) -> Overlap:
        with self._lock:
            if (overlap := self._overlaps.get(key)) is None:
                overlap = self._overlaps[key] = Overlap(window, not self._overlaps)
            else:
                overlap.open += 1
                overlap.calls += 1
        return overlap

    def leave(self, key: Key, window: Window, overlap: Overlap) -> None:
        with self._lock:
            if self._overlaps.get(key) is not overlap:
                return  # entered before a fork, so the parent stores it
            overlap.open -= 1
            if overlap.open:
                return
            del self._overlaps[key]
            start, end = overlap.first.points[0], window.points[-1]
            long = end.time_s - start.time_s >= LONG_S
            if long or (pool := self._pools.get(key)) is None:
                pool = _Pool(overlap.first)
                if not long:
                    self._flush_when_a_worker_ends()
                    self._pools[key] = pool
            pool.starts.append(start)
            pool.ends.append(end)
            pool.calls += overlap.calls
            pool.outermost &= overlap.outermost
            if len(pool.starts) >= max(_MOST_WAITING // (len(self._pools) or 1), _FEWEST_WAITING):
                pool.add_up()
        if long:
            save_runs([pool.run(key)])
        elif len(self._pools) > _MOST_NAMES:
            self.flush()

    def _flush_when_a_worker_ends(self) -> None:
        """A forked worker of `multiprocessing` runs its finalisers, but not `atexit`'s."""
        if not self._finaliser and (util := sys.modules.get("multiprocessing.util")):
            self._finaliser = util.Finalize(None, self.flush, exitpriority=0)

    def flush(self) -> None:
        """Store the short regions now."""
        with self._lock:
            pools, self._pools = self._pools, {}
        by_folder: dict[Path, list[Run]] = {}
        for key, pool in pools.items():
            by_folder.setdefault(pool.folder, []).append(pool.run(key))
        for folder, runs in by_folder.items():
            save_runs(runs, folder)


ledger = Ledger()
