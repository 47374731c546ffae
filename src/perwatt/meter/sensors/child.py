"""Meters' programs, run so that they can neither disturb the job nor outlive it."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

from perwatt.meter.sensors import watts
from perwatt.meter.sensors.background import SensorError

# However perwatt ends, even by SIGKILL, the guard's pipe closes and it kills its group.
_GUARD = "import os; os.read(0, 1); os.killpg(0, 9)"
_HOLD_S = 0.1  # to see whether a program that has printed is about to end, and how
_lifelines: set[int] = set()


class Group:
    """A process group of its own, away from the terminal and its signals, that dies with us."""

    def __enter__(self) -> Self:
        self._running: list[int] = []
        theirs, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        try:
            self._guard = _spawn([sys.executable, "-I", "-S", "-c", _GUARD], os.environ, 0, theirs)
        except OSError:
            self._cut()
            raise
        finally:
            os.close(theirs)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            os.killpg(self._guard, signal.SIGKILL)
        self._cut()
        for process in (*self._running, self._guard):
            _reap(process)

    @property
    def busy(self) -> bool:
        """Whether the program that gave the latest lines may give more."""
        return bool(self._running)

    def run(
        self, argv: Sequence[str], environ: Mapping[str, str], patience_s: float
    ) -> Iterator[list[str]]:
        """The program's lines as they come, but none if it fails as soon as it has printed.

        Its error stream is dropped: it may quote a secret.
        """
        ours, theirs = os.pipe()
        try:
            try:
                self._running.append(_spawn(argv, environ, self._guard, stdout=theirs))
            finally:
                os.close(theirs)
            last = yield from watts.chunks(ours, patience_s, _HOLD_S)
        finally:
            os.close(ours)
        if status := _reap(self._running.pop()):
            raise SensorError(f"its program ended with status {status}")
        yield last

    def _cut(self) -> None:
        _lifelines.discard(self._lifeline)
        os.close(self._lifeline)


def _spawn(
    argv: Sequence[str],
    environ: Mapping[str, str],
    group: int,
    stdin: int | None = None,
    stdout: int | None = None,
) -> int:
    """`subprocess` would pass on this thread's mask, in which every signal is blocked."""
    streams = [
        (os.POSIX_SPAWN_OPEN, place, os.devnull, os.O_RDWR, 0)
        if source is None
        else (os.POSIX_SPAWN_DUP2, source, place)
        for place, source in enumerate((stdin, stdout, None))
    ]
    return os.posix_spawnp(
        argv[0],
        list(argv),
        environ,
        file_actions=streams,
        setpgroup=group,
        setsigmask=() if group else signal.valid_signals(),  # a guard must survive Slurm's
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )


def _reap(process: int) -> int:
    """The exit status, which is 0 if the user's own code has already collected it."""
    try:
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    except ChildProcessError:
        return 0


def _let_go() -> None:
    """A forked worker must not keep its parent's meters alive."""
    while _lifelines:
        with suppress(OSError):
            os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_let_go)
