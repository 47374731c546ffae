"""Reading sensors in a thread that can be abandoned, since a driver's call cannot be broken off."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from perwatt.meter.sensors.protocol import Sample

Read = Callable[[], Sample]

# The wait is counted in slices, so that a stopped process, or a call that holds the interpreter
# lock, uses up only one.
SLICE_S = 0.025
PATIENCE = 12  # slices for one read
_LESS_PATIENCE = 2  # once a read has hung, since one driver's sensors tend to hang together
_RETRY_S = 1.0
_NOTHING = Sample()

_Request = tuple[Sequence[Read], list[Sample], threading.Lock, bool]


class Reader:
    """A sensor whose read hangs gives empty samples until it answers promptly again.

    It then holds one thread at most. Callers take turns.
    """

    def __init__(self, *, immediate: bool = False) -> None:
        self._immediate = immediate  # no read can hang, so none is worth a thread's hand-over
        self.cpu_s = 0.0  # that the reads of timed sweeps took
        self._requests: SimpleQueue[_Request | None] | None = None
        self._hung: dict[int, tuple[threading.Thread, float]] = {}  # by the sensor's place
        self._hung_at = -_RETRY_S

    def sweep(
        self, reads: Sequence[Read], backwards: bool = False, timed: bool = False
    ) -> list[Sample] | None:
        """One sample from each, or None if one hung: the rest are then stale, so ask again."""
        if sys.is_finalizing():  # no other thread runs any more
            return [_NOTHING] * len(reads)
        if self._hung:
            reads = [self._guarded(place, read) for place, read in enumerate(reads)]
        queued = [*reversed(reads)] if backwards else [*reads]
        samples: list[Sample] = []
        if not self._immediate and (requests := self._requests or self._hire()):
            done = threading.Lock()
            done.acquire()
            requests.put((queued, samples, done, timed))
            try:
                prompt = done.acquire(True, SLICE_S)
                place = None if prompt else self._stuck_at(queued, samples, done)
            except BaseException:  # Ctrl-C: the next sweep must not queue behind this one
                self.dismiss()
                raise
            if place is not None:
                self._abandon(len(reads) - 1 - place if backwards else place)
                return None
        else:  # no thread is needed, or none can be had
            _collect(queued, samples)
        if backwards:
            samples.reverse()
        return samples

    def dismiss(self) -> None:
        """Let the thread end. The next sweep starts another."""
        if self._requests:
            self._requests.put(None)
        self._requests = None

    def after_fork(self) -> None:
        """The child has none of the threads, but the same sensors hang."""
        self._requests = None

    def _hire(self) -> "SimpleQueue[_Request | None] | None":
        requests: SimpleQueue[_Request | None] = SimpleQueue()
        if thread := start_thread(lambda: self._serve(requests)):
            self._requests, self._thread = requests, thread
        return self._requests

    def _serve(self, requests: "SimpleQueue[_Request | None]") -> None:
        # A batch thread does not preempt its waker, who still holds the interpreter lock. That
        # saves four context switches in six.
        with suppress(OSError, AttributeError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        for reads, samples, done, timed in iter(requests.get, None):
            began = time.thread_time() if timed else 0.0
            _collect(reads, samples)
            if timed:
                self.cpu_s += time.thread_time() - began
            done.release()

    def _stuck_at(
        self, reads: list[Read], samples: list[Sample], done: threading.Lock
    ) -> int | None:
        count = len(reads)
        just_hung = time.monotonic() - self._hung_at < PATIENCE * SLICE_S / 2
        patience = _LESS_PATIENCE if just_hung else PATIENCE
        place, waited = len(samples), 1
        while not done.acquire(True, SLICE_S) and len(samples) < count:
            place, waited = (place, waited + 1) if place == len(samples) else (len(samples), 0)
            if waited >= patience and place < count:
                reads.clear()  # so that the thread reads no more
                return place
        return None

    def _abandon(self, place: int) -> None:
        self._hung_at = time.monotonic()
        self._hung[place] = self._thread, self._hung_at
        self.dismiss()

    def _guarded(self, place: int, read: Read) -> Read:
        if (hung := self._hung.get(place)) is None:
            return read
        thread, tried_at = hung
        if not thread.is_alive() and time.monotonic() - tried_at > _RETRY_S:
            # The trial waits until it is on record, so that its success cannot be overwritten.
            recorded = threading.Event()
            if trial := start_thread(lambda: self._try(place, read, recorded)):
                self._hung[place] = trial, time.monotonic()
                recorded.set()
        return Sample

    def _try(self, place: int, read: Read, recorded: threading.Event) -> None:
        recorded.wait()
        began = time.monotonic()
        _collect([read], [])
        if time.monotonic() - began < PATIENCE * SLICE_S / 2:
            del self._hung[place]


def start_thread(work: Callable[[], None]) -> threading.Thread | None:
    """A thread that takes no signal and does not delay exit, or None if none can be started."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        work()

    if sys.is_finalizing():
        return None
    thread = threading.Thread(target=run, name="perwatt", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def _collect(reads: Sequence[Read], samples: list[Sample]) -> None:
    for read in reads:
        try:
            samples.append(read())
        except Exception:  # a driver's fault is a gap too
            samples.append(_NOTHING)
