"""The meter: sensors polled in the background for as long as a window is open."""

import functools
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Sequence

from perwatt.meter import sensors
from perwatt.meter.accounting import account
from perwatt.meter.bank import Bank
from perwatt.meter.cpu_time import CpuClock
from perwatt.meter.reader import Read, Reader, start_thread
from perwatt.meter.sensors.protocol import CostlySensor, Sample, Sensor, Survey
from perwatt.meter.sensors.replay import Replay
from perwatt.meter.sensors.visible import VARIABLES
from perwatt.meter.span import Snapshot, Span
from perwatt.reading import Reading

PERIOD_S = 0.25
FINEST_PERIOD_S = 0.005
TRACE_POINTS = 512

_SETTINGS = [name.encode() for name in ("PERWATT_SYSFS", "PERWATT_METER", *VARIABLES)]
# The plain dictionary behind os.environ, which itself takes a microsecond to find a name missing.
_ENVIRON = getattr(os.environb, "_data", os.environb)
_CPU_BUDGET = 0.0025  # of one core, held by polling costly sensors less often
_COUNTER_BUDGET = 0.001  # of one core besides, for counters that most polls leave out
_SLOWEST_PERIOD_S = 10.0
# Once so many ends have come, each within a quarter of an update of the last, samples serve again
# for that long. Only regions that are too short to measure, or deeply nested, come so close.
_CROWD = 4
_LONGEST_REUSE_S = 250e-6
_LINGER_S = 1.0  # an idle thread waits this long for the next window
_new = tuple.__new__  # quicker than a named tuple's own constructor


class Window:
    """A stretch of metered time. However long it gets, it keeps at most `TRACE_POINTS`."""

    __slots__ = ("_spacing_s", "bank", "period_s", "points", "started_at")

    def __init__(self, bank: Bank, start: Snapshot, period_s: float | None = None) -> None:
        self.bank = bank
        self.period_s = period_s
        self.points = [start]
        self.started_at = time.time()
        self._spacing_s = 0.0

    def add(self, point: Snapshot) -> None:
        if point.time_s - self.points[-1].time_s < self._spacing_s:
            return
        self.points.append(point)
        if len(self.points) >= TRACE_POINTS:
            self.points = self.points[::2]
            self._spacing_s = (point.time_s - self.points[0].time_s) / len(self.points)

    def reading(self, *, children_only: bool = False) -> Reading:
        """The reading of a closed window. With `children_only`, this process is not the job."""
        span = Span.between(self.points[0], self.points[-1], children_only=children_only)
        return account(self.bank, span, self.points, self.started_at)


class Meter:
    """Windows may overlap, and may be opened and closed by any thread."""

    # A simulation replaces these two.
    clock = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)

    def __init__(self, survey: Survey | None = None, *, living_children: bool = True) -> None:
        self._cpu_seconds = CpuClock(living=living_children).read
        self.bank = Bank(sensors.survey() if survey is None else survey)
        self.has_gpu = self.bank.survey.has_gpu
        self._reads = [sensor.read for sensor in self.bank.survey.sensors]
        self._reader = Reader(
            immediate=all(getattr(s, "immediate", False) for s in self.bank.survey.sensors)
        )
        self._glances = [
            sensor.glance if isinstance(sensor, CostlySensor) else sensor.read
            for sensor in self.bank.survey.sensors
        ]
        # A power value, unlike a counter, forgets what happened between two polls.
        updates_s = [spec.update_s for spec in self.bank.specs if spec.window_s]
        self._usual_period_s = min([PERIOD_S, *updates_s])
        self.reuse_s = min(
            [_LONGEST_REUSE_S]
            + [
                0.0 if isinstance(s, Replay) else s.spec.update_s / 4
                for s in self.bank.survey.sensors
            ]
        )
        self._samples: list[Sample] = []
        self._sampled_at = self._ended_at = -math.inf
        self._crowd = 0
        self._start_afresh()
        _meters.add(self)

    def _start_afresh(self) -> None:
        self._windows: set[Window] = set()
        self._wake = threading.Event()
        self._polling = False
        self._closed_at = 0.0
        self._reader.after_fork()

    def open(self, period_s: float | None = None) -> Window:
        """Start a window. It is sampled every `period_s`, if given, whatever that costs."""
        with _turn():
            if not self._polling:
                self._polling = self._start_polling()  # if none can start, the ends must do
            window = Window(self.bank, self._end(opening=True), period_s)
            self._windows.add(window)
            if period_s:
                self._wake.set()
        return window

    def close(self, window: Window) -> None:
        with _turn():
            self._windows.discard(window)
            window.points.append(end := self._end(opening=False))
            self._closed_at = end.time_s

    def poll(self, *, thorough: bool = True) -> None:
        """Add a point to each open window. Only a `thorough` poll reads costly counters."""
        with _lock:
            if self._windows:
                point = self._snapshot(self._reads if thorough else self._glances, timed=True)
                for window in self._windows:
                    window.add(point)

    def _end(self, opening: bool) -> Snapshot:
        now = self.clock()
        self._crowd = self._crowd + 1 if now - self._ended_at < self.reuse_s else 0
        self._ended_at = now
        if self._crowd >= _CROWD and now - self._sampled_at < self.reuse_s:
            return _new(Snapshot, (now, *self._cpu_seconds(), self.bank.add(now, self._samples)))
        point = self._snapshot(self._reads, opening)
        self._ended_at = self.clock()
        return point

    def _snapshot(
        self, reads: Sequence[Read], opening: bool = False, timed: bool = False
    ) -> Snapshot:
        """Slow sensors are read outermost at both ends, to delay neither quick ones nor clocks."""
        while True:
            if not opening:
                now, cpu = self.clock(), self._cpu_seconds()
            samples = self._reader.sweep(reads, opening, timed) if reads else []
            if samples is not None:
                break
        if opening:
            cpu, now = self._cpu_seconds(), self.clock()
        self._samples, self._sampled_at = samples, now
        return _new(Snapshot, (now, *cpu, self.bank.add(now, samples)))

    def _start_polling(self) -> bool:
        return start_thread(self._keep_polling) is not None

    def _keep_polling(self) -> None:
        cost_s = counters_due_at = 0.0
        while True:
            began = time.thread_time() + self._reader.cpu_s
            with _lock:
                if not self._windows and self.clock() - self._closed_at > _LINGER_S:
                    self._polling = False
                    self._reader.dismiss()
                    return
                period_s = self._period_s(cost_s)
                self._wake.clear()
            if self._wake.wait(period_s):
                continue
            thorough = self._glances != self._reads and self.clock() >= counters_due_at
            self.poll(thorough=thorough)
            latest_s = time.thread_time() + self._reader.cpu_s - began
            if thorough:
                counters_due_at = self.clock() + latest_s / _COUNTER_BUDGET
            else:
                cost_s = (3 * cost_s + latest_s) / 4 if cost_s else latest_s

    def _period_s(self, cost_s: float) -> float:
        affordable_s = min(max(self._usual_period_s, cost_s / _CPU_BUDGET), _SLOWEST_PERIOD_S)
        asked_s = min((w.period_s or affordable_s for w in self._windows), default=affordable_s)
        return max(min(asked_s, self.bank.longest_period_s()), FINEST_PERIOD_S)


def shared_meter() -> Meter:
    """One meter for the process, and another if the program changes which sensors apply."""
    with _turn():
        return _meter_for(*map(_ENVIRON.get, _SETTINGS))


@functools.lru_cache(maxsize=8)
def _meter_for(*settings: bytes | None) -> Meter:
    return Meter()


def replay(
    recorded: Iterable[Sensor], times_s: Sequence[float], busy_cpu_s: Sequence[float] | None = None
) -> Reading:
    """The reading that the sensors give when read once at each time, without waiting.

    `busy_cpu_s` is the CPU time that the job, alone on its node, had used by each time.
    """
    bank = Bank(Survey(list(recorded)))
    points = (
        Snapshot(now, busy, busy, 0.0, bank.add(now, [s.read() for s in bank.survey.sensors]))
        for now, busy in zip(times_s, busy_cpu_s or [0.0] * len(times_s), strict=True)
    )
    window = Window(bank, next(points))
    for _, point in zip(times_s[2:], points, strict=False):
        window.add(point)
    window.points.append(next(points))
    return window.reading()


def _turn() -> "threading.RLock":
    """The lock, unless the exiting interpreter may have ended a thread that held it."""
    return threading.RLock() if sys.is_finalizing() else _lock


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for meter in _meters:
        meter._start_afresh()


# One lock for all meters, held across a fork so that no driver is copied in the middle of a read.
# Its holder waits only so long for a read that hangs.
_lock = threading.RLock()
_meters: weakref.WeakSet[Meter] = weakref.WeakSet()
os.register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork_in_child,
)
