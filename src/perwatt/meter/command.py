"""Metering a command without getting in its way."""

import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from perwatt.errors import PerwattError
from perwatt.meter.launchers import Launch, job_environment, launches, running_under
from perwatt.meter.relay import Relay
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors import survey
from perwatt.reading import Missing, Reading
from perwatt.store.record import Run

_SIGNALLED = 128  # a shell reports death by a signal as this plus its number
_FIRST_LOOK_S = 0.02
_LATER_LOOKS_S = 1.0
_LOOK_BUDGET = 0.001  # of one core, for watching what the command launches


class StartError(PerwattError):
    """The command could not be started. `status` is what a shell would exit with."""

    def __init__(self, program: str, error: OSError) -> None:
        missing = error.errno in (errno.ENOENT, errno.ENOTDIR) or not program
        super().__init__(f"Cannot run {program!r}: {'not found' if missing else error.strerror}.")
        self.status = 127 if missing else 126


def run_command(
    argv: Sequence[str],
    relay: Relay,
    *,
    repeat: int = 1,
    name: str | None = None,
    stdout: int | None = None,
) -> Iterator[Run]:
    """Run and meter `argv` up to `repeat` times, stopping at a failure or when told to end.

    `stdout` is a descriptor for the command's output, in place of this process's own.
    """
    environ = job_environment(argv, os.environ)
    meter = Meter(survey(environ), living_children=False)  # each has ended by the time it counts
    for count in range(1, repeat + 1):
        launched = launches(argv, environ)
        relay.post_witness()
        window = meter.open()
        try:
            child = _start(argv, relay, stdout)
            code = _wait(child, relay, launched, environ)
        finally:
            meter.close(window)
        reading = _with_launches(window.reading(children_only=True), launched)
        details = {"signal": -code} if code < 0 else {}
        if repeat > 1:
            details |= {"repeat": count, "repeats": repeat}
        yield replace(
            Run.here(reading, "run", name or shlex.join(argv), details),
            command=tuple(argv),
            exit_status=code if code >= 0 else _SIGNALLED - code,
        )
        if code or relay.told_to_end:
            return


def exit_like(run: Run) -> NoReturn:
    """End this process as the command ended, so that a shell loop still stops at Ctrl-C."""
    if number := run.details.get("signal"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core file is the command's
        with suppress(OSError):  # SIGKILL has no other disposition
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    raise SystemExit(run.exit_status)


def _start(argv: Sequence[str], relay: Relay, stdout: int | None) -> "subprocess.Popen[bytes]":
    def spawn(*words: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            words, stdout=stdout, close_fds=False, env=environ, preexec_fn=relay.restore
        )

    environ = _environment_as_given()
    try:
        return spawn(*argv)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise StartError(argv[0], error) from error
    return spawn("/bin/sh", shutil.which(argv[0]) or argv[0], *argv[1:])  # a script without #!


def _environment_as_given() -> dict[bytes, bytes]:
    """In the C locale Python sets LC_CTYPE for itself (PEP 538), which the command must not see."""
    environ = dict(os.environb)
    if environ.get(b"LC_CTYPE") in (b"C.UTF-8", b"C.utf8", b"UTF-8"):
        with suppress(OSError):
            entries = Path("/proc/self/environ").read_bytes().split(b"\0")
            del environ[b"LC_CTYPE"]
            environ.update((b"LC_CTYPE", e[9:]) for e in entries if e.startswith(b"LC_CTYPE="))
    return environ


def _wait(
    child: "subprocess.Popen[bytes]", relay: Relay, launched: set[Launch], environ: dict[str, str]
) -> int:
    """The child's return code. Meanwhile `launched` gains the launchers seen running under it."""
    pause_s = _FIRST_LOOK_S
    while True:
        relay.pass_on(child.pid, pause_s)
        if (code := child.poll()) is not None:
            return code
        began = time.thread_time()
        for line in running_under(child.pid):
            launched |= launches(line, environ)
        cost_s = time.thread_time() - began
        pause_s = min(2 * pause_s, max(_LATER_LOOKS_S, cost_s / _LOOK_BUDGET))


def _with_launches(reading: Reading, launched: set[Launch]) -> Reading:
    if remote := " and ".join(sorted({one.launcher for one in launched if one.remote})):
        warning = (
            f"The reading is incomplete: {remote} starts work on other nodes, and only this node "
            "was metered. Start one 'perwatt run' on each node instead."
        )
        return replace(
            reading,
            complete=False,
            not_covered=(Missing("other nodes", f"started by {remote}"), *reading.not_covered),
            warnings=(warning, *reading.warnings),
        )
    if launched:
        warning = (
            "srun hands its tasks to Slurm's daemon, so the job's share of this node is unknown. "
            "Write 'srun perwatt run -- COMMAND' to get it."
        )
        parts = tuple(replace(part, job_energy_j=None) for part in reading.parts)
        return replace(reading, parts=parts, warnings=(warning, *reading.warnings))
    return reading
