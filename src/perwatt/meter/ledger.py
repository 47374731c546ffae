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
from perwatt.meter.sampler import Meter, Window
from perwatt.meter.span import Span
from perwatt.runtime.places import home
from perwatt.store.record import Run
from perwatt.store.runs import save_runs

LONG_S = 1.0
_MOST_NAMES = 1000


class _Pool:
    """Regions of one name. Calls that overlap, in threads or by recursion, count once."""

    def __init__(self, first: Window) -> None:
        self.folder = home()
        self.first = first
        self.span: Span | None = None
        self.calls = 0

    def run(self, name: str) -> Run:
        assert self.span is not None
        points = self.first.points if self.calls == 1 else ()
        reading = account(self.first.bank, self.span, points, self.first.started_at)
        return Run.here(reading, "region", name, {"calls": self.calls})


class Overlap:
    """The calls of one name since none was open."""

    def __init__(self, first: Window) -> None:
        self.first = first
        self.open = 0
        self.calls = 0


class Ledger:
    def __init__(self) -> None:
        self._start_afresh()
        atexit.register(self.flush)
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._finaliser = None
        self._overlaps: dict[tuple[str, Meter], Overlap] = {}
        self._pools: dict[tuple[str, Meter], _Pool] = {}

    def enter(self, name: str, meter: Meter, window: Window) -> Overlap:
        with self._lock:
            if (overlap := self._overlaps.get((name, meter))) is None:
                overlap = self._overlaps[name, meter] = Overlap(window)
            overlap.open += 1
            overlap.calls += 1
        return overlap

    def leave(self, name: str, meter: Meter, window: Window, overlap: Overlap) -> None:
        key = name, meter
        with self._lock:
            if self._overlaps.get(key) is not overlap:
                return  # entered before a fork, so the parent stores it
            overlap.open -= 1
            if overlap.open:
                return
            del self._overlaps[key]
            span = Span.between(overlap.first.points[0], window.points[-1])
            long = span.time_s >= LONG_S
            if long or (pool := self._pools.get(key)) is None:
                pool = _Pool(overlap.first)
            pool.span = span if pool.span is None else pool.span.plus(span)
            pool.calls += overlap.calls
            if not long:
                self._flush_when_a_worker_ends()
                self._pools[key] = pool
        if long:
            save_runs([pool.run(name)])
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
        for (name, _), pool in pools.items():
            by_folder.setdefault(pool.folder, []).append(pool.run(name))
        for folder, runs in by_folder.items():
            save_runs(runs, folder)


ledger = Ledger()
