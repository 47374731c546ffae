"""A process that outlives a killed run just long enough to undo its limits."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from perwatt.errors import InputError
from perwatt.meter.limits.journal import release, turn

_LOOK_S = 0.5  # a forked child of the run keeps the pipe open, so the parent is watched as well
_READY, _DONE = b"r", b"d"


@contextmanager
def signals_held() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Guardian:
    """It has its own session and every signal blocked, so only SIGKILL ends it early."""

    def __init__(self, journal: Path) -> None:
        program = "import sys; sys.path[:] = sys.argv[3:]; "
        program += f"from {__name__} import watch; watch(*sys.argv[1:3])"
        with signals_held():
            self._process = subprocess.Popen(
                [sys.executable, "-c", program, journal, str(os.getpid()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )

    def await_readiness(self) -> None:
        if not self._process.stdout or self._process.stdout.read(1) != _READY:
            raise InputError(
                "No limit was set, because the process that would undo it after a kill did not "
                f"start. Check that {sys.executable} can import perwatt."
            )

    def dismiss(self, *, done: bool) -> None:
        """End it. Unless the run has `done` the undoing itself, the guardian does that first."""
        with suppress(OSError):
            self._process.communicate(_DONE if done else b"?")


def watch(journal: str, parent: str) -> None:
    with suppress(OSError):
        os.write(1, _READY)
    while os.getppid() == int(parent):
        if select.select([0], [], [], _LOOK_S)[0]:
            if os.read(0, 1) == _DONE:
                return
            break
    with turn(Path(journal).parent):
        release(Path(journal))
