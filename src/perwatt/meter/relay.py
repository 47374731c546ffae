"""Passing signals on to a command, exactly once.

A signal for a process group (Ctrl-C, `kill %1`, `timeout`) or a whole Slurm step reaches the
command by itself, and one for perwatt alone does not. The receiver cannot tell which it got. So an
idle witness process sits in the same group with every signal blocked: what is pending there went
to all.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAMES = "HUP INT QUIT TERM USR1 USR2 ALRM ABRT URG XCPU VTALRM PROF PWR WINCH"
# Stop and continue are left alone, so that job control acts on both processes, as under `time`.
RELAYED = frozenset(
    {getattr(signal, f"SIG{name}") for name in _NAMES.split()}
    | set(range(signal.SIGRTMIN, signal.SIGRTMAX + 1))
)
_ENDING = frozenset({signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM})
_SPREAD_S = 0.05  # how long a sender may take to get round to every process of a job


class Relay:
    """Make one with `relaying`."""

    def __init__(self, mask: set[int | signal.Signals]) -> None:
        self._mask = mask
        self._on_child = signal.getsignal(signal.SIGCHLD)
        self._witness: subprocess.Popen[bytes] | None = None
        self._went_to_all: set[int] = set()
        self._ending = False

    def restore(self) -> None:
        """Put back the signal settings that perwatt was started with."""
        if self._on_child == signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    @property
    def told_to_end(self) -> bool:
        """Whether someone has asked the job to end, even if the command ignored it."""
        return self._ending or any(map(self._ends, signal.sigpending()))

    def _ends(self, number: int) -> bool:
        return number in _ENDING and signal.getsignal(number) != signal.SIG_IGN

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let a request to end act on perwatt itself, while there is no command to take it."""
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING - self._mask)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def post_witness(self) -> None:
        """Replace the witness with one that has seen nothing. It ends when its pipe closes."""
        old, self._witness = self._witness, None
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with suppress(OSError):
                quiet = subprocess.DEVNULL
                self._witness = subprocess.Popen(
                    ["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._went_to_all = (self._went_to_all | _dismiss(old)) & signal.sigpending()

    def pass_on(self, pid: int, timeout_s: float) -> None:
        """Wait for a child to change state, or for a signal, and relay it to `pid` if need be."""
        received = signal.sigtimedwait(RELAYED | {signal.SIGCHLD}, timeout_s)
        if received is None or received.si_signo not in RELAYED:
            return
        number = received.si_signo
        self._ending |= self._ends(number)
        if number not in self._went_to_all | _pending(self._witness):
            time.sleep(_SPREAD_S)
        to_all = number in self._went_to_all | _pending(self._witness)
        if self._witness is None:
            to_all = received.si_pid == 0 and number != signal.SIGHUP  # from the terminal
        elif to_all:
            signal.sigtimedwait({number}, 0)  # `timeout` signals its child and then the group
            self.post_witness()
        with suppress(OSError):
            if not to_all or os.getpgid(pid) != os.getpgrp():
                os.kill(pid, number)


@contextmanager
def relaying() -> Iterator[Relay]:
    """Hold signals for relaying. Enter it in the main thread, before any other has started.

    Signals that come when there is no command to take them are dropped at the end.
    """
    held = RELAYED | {signal.SIGCHLD}
    relay = Relay(signal.pthread_sigmask(signal.SIG_BLOCK, held))
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # which would discard exit statuses
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield relay
    finally:
        _dismiss(relay._witness)
        while signal.sigtimedwait(held, 0):
            pass
        relay.restore()


def _pending(witness: "subprocess.Popen[bytes] | None") -> set[int]:
    if witness is None:
        return set()
    try:
        status = Path(f"/proc/{witness.pid}/status").read_bytes()
    except OSError:
        return set()
    masks = [int(mask, 16) for mask in re.findall(rb"^S(?:hd|ig)Pnd:\s*(\w+)", status, re.M)]
    return {number for number in RELAYED for mask in masks if mask >> (number - 1) & 1}


def _dismiss(witness: "subprocess.Popen[bytes] | None") -> set[int]:
    """End a witness, and give the signals that it had seen."""
    seen = _pending(witness)
    if witness is not None:
        with witness:
            witness.kill()
    return seen
