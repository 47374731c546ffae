"""Sensors whose reads can block. A thread does the waiting, and `read` gives its latest value."""

import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Generator
from contextlib import closing

from perwatt.meter.sensors.protocol import Sample, Spec, Survey, Unused

# Opens a sensor and yields its values as they come. After an error it is called again.
Feed = Callable[[], Generator[Sample, None, None]]

PATIENCE_S = 5.0  # for one answer
_LINGER_S = 60.0  # a sensor that nobody has read for this long is left in peace
_RETRY_S = 1.0
LATE_S = 1.0  # how late a value may come before there is a gap
_SILENT = "it gave no value in time"


class SensorError(Exception):
    """Why a sensor gave no value. The message is shown and stored, so it holds no secret."""


class RefusedError(SensorError):
    """A failure that is not tried again, because that could lock an account."""


class Background:
    """`read` returns at once, with nothing if the latest value is older than `stale_s`.

    `fault` says why there is no value.
    """

    def __init__(self, spec: Spec, feed: Feed, *, stale_s: float | None = None) -> None:
        self.spec = spec
        self.fault = _SILENT
        self._feed = feed
        self._stale_s = 2 * spec.update_s + LATE_S if stale_s is None else stale_s
        self._latest = (Sample(), 0.0)
        self._wanted_until = 0.0
        self._ended = False
        self._thread: threading.Thread | None = None
        self._answered = threading.Event()

    def read(self) -> Sample:
        now = time.monotonic()
        self._wanted_until = now + _LINGER_S
        if not (self._ended or (self._thread and self._thread.is_alive())):  # also after a fork
            self._start()
        sample, expires_at = self._latest
        return sample if now < expires_at else Sample()

    def wait(self, timeout_s: float) -> bool:
        """Wait for the first answer, and say whether it was a value."""
        self.read()
        self._answered.wait(timeout_s)
        return self._latest[1] > 0

    def close(self) -> None:
        """Let the feed end at its next value or error."""
        self._ended = True

    def _start(self) -> None:
        self._answered = threading.Event()
        self._thread = threading.Thread(
            target=_follow, args=(weakref.ref(self), self._feed), name="perwatt-feed", daemon=True
        )
        try:
            self._thread.start()
        except RuntimeError:  # at shutdown, or out of threads
            self.fault = "no thread could be started for it"

    def _take(self, answer: Sample | Exception) -> bool:
        """Note an answer, and say whether more are wanted."""
        now = time.monotonic()
        if isinstance(answer, Exception):
            self.fault = _describe(answer)
            self._ended |= isinstance(answer, RefusedError)
        elif answer != Sample():
            self._latest = (answer, now + self._stale_s)
            self.fault = _SILENT
        self._answered.set()
        return not self._ended and now < self._wanted_until


def polled(fetch: Callable[[], Sample], period_s: float) -> Feed:
    """The feed that calls `fetch`, which may block or raise, every `period_s`."""

    def feed() -> Generator[Sample, None, None]:
        while True:
            due_at = time.monotonic() + period_s
            yield fetch()
            time.sleep(max(due_at - time.monotonic(), 0.0))

    return feed


def started(sensor: Background, remedy: str | None, patience_s: float = PATIENCE_S) -> Survey:
    """The sensor if its first answer is a value, or else why it is left out."""
    if sensor.wait(patience_s):
        return Survey([sensor])
    sensor.close()
    spec = sensor.spec
    left_out = Unused(
        spec.name, spec.kind, spec.source, "unreadable", sensor.fault, remedy
    )._replace(team=spec.team, reach=spec.reach)
    return Survey(unused=[left_out], warnings=[f"{spec.name} is left out: {sensor.fault}."])


def _follow(owner: "weakref.ref[Background]", feed: Feed) -> None:
    """The thread holds its sensor weakly, so that it ends when the meter is dropped."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    def wanted_after(answer: Sample | Exception) -> bool:
        sensor = owner()
        return sensor is not None and sensor._take(answer)

    while True:
        try:
            with closing(feed()) as samples:
                if not all(map(wanted_after, samples)):
                    return
            raise SensorError("it stopped")
        except Exception as error:
            if not wanted_after(error):
                return
        time.sleep(_RETRY_S)
        if (sensor := owner()) is None or sensor._ended:
            return
        del sensor


def _describe(error: Exception) -> str:
    """Another library's message might quote a request, so only the system's words are kept."""
    if isinstance(error, SensorError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return f"it could not be read ({type(error).__name__})"
