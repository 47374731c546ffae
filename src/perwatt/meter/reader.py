"""Reading sensors in a thread that can be abandoned, since a driver's call cannot be broken off."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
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

_Request = tuple[Sequence[Read], list[Sample], threading.Lock]


class Reader:
    """A sensor whose read hangs gives empty samples until it answers promptly again.

    It then holds one thread at most. Callers take turns.
    """

    def __init__(self) -> None:
        self.cpu_s = 0.0  # used by timed sweeps
        self._requests: SimpleQueue[_Request | None] | None = None
        self._hung: dict[int, tuple[threading.Thread, float]] = {}  # by the sensor's place
        self._hung_at = -_RETRY_S

    def sweep(self, reads: Sequence[Read], *, backwards: bool = False) -> list[Sample] | None:
        """One sample from each, or None if one hung: the rest are then stale, so ask again."""
        if sys.is_finalizing():  # no other thread runs any more
            return [_NOTHING] * len(reads)
        if self._hung:
            reads = [self._guarded(place, read) for place, read in enumerate(reads)]
        if backwards:
            reads = reads[::-1]
        samples: list[Sample] = []
        if requests := self._requests or self._hire():
            done = threading.Lock()
            done.acquire()
            requests.put((reads, samples, done))
            try:
                prompt = done.acquire(True, SLICE_S)
                place = None if prompt else self._stuck_at(samples, done, len(reads))
            except BaseException:  # Ctrl-C: the next sweep must not queue behind this one
                self.dismiss()
                raise
            if place is not None:
                self._abandon(len(reads) - 1 - place if backwards else place)
                return None
        else:  # out of threads
            _collect(reads, samples)
        if backwards:
            samples.reverse()
        return samples

    def timed(self, read: Read) -> Read:
        """`read`, with its CPU time added to `cpu_s`."""

        def call() -> Sample:
            began = time.thread_time()
            sample = read()
            self.cpu_s += time.thread_time() - began
            return sample

        return call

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
        if thread := start_thread(lambda: _serve(requests)):
            self._requests, self._thread = requests, thread
        return self._requests

    def _stuck_at(self, samples: list[Sample], done: threading.Lock, count: int) -> int | None:
        just_hung = time.monotonic() - self._hung_at < PATIENCE * SLICE_S / 2
        patience = _LESS_PATIENCE if just_hung else PATIENCE
        place, waited = len(samples), 1
        while not done.acquire(True, SLICE_S) and len(samples) < count:
            place, waited = (place, waited + 1) if place == len(samples) else (len(samples), 0)
            if waited >= patience and place < count:
                samples += [_NOTHING] * count  # so that the thread reads no more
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


def _serve(requests: "SimpleQueue[_Request | None]") -> None:
    for reads, samples, done in iter(requests.get, None):
        _collect(reads, samples)
        done.release()


def _collect(reads: Sequence[Read], samples: list[Sample]) -> None:
    for place, read in enumerate(reads):
        if len(samples) > place:
            return
        try:
            samples.append(read())
        except Exception:  # a driver's fault is a gap too
            samples.append(_NOTHING)
