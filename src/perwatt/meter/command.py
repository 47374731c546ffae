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
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from perwatt.errors import InputError, PerwattError
from perwatt.meter.launchers import (
    Launch,
    allocated_nodes,
    fills_allocation,
    job_environment,
    launches,
    running_under,
)
from perwatt.meter.redaction import without_secrets
from perwatt.meter.relay import Relay
from perwatt.meter.station import Options, Station, stationed
from perwatt.reading import Missing, Reading
from perwatt.store.nodes import lacking
from perwatt.store.record import Run

if TYPE_CHECKING:
    from perwatt.meter.allocation import Samplers

_SIGNALLED = 128  # a shell reports death by a signal as this plus its number
_NO_OPTIONS = Options()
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
    options: Options = _NO_OPTIONS,
    all_nodes: bool = False,
) -> Iterator[Run]:
    """Run and meter `argv` up to `repeat` times, stopping at a failure or when told to end.

    `stdout` is a descriptor for the command's output, in place of this process's own.
    `all_nodes` meters the whole Slurm allocation even if no launcher shows in `argv`.
    """
    environ = job_environment(argv, os.environ)
    nodes = allocated_nodes(environ)
    if all_nodes and not nodes:
        raise InputError("--all-nodes needs a Slurm allocation. Use it under sbatch or salloc.")
    with ExitStack() as stack:
        samplers, note = None, None
        if nodes and (all_nodes or fills_allocation(launches(argv, environ))):
            samplers, note = _samplers(stack, relay, nodes, options, environ)
        # Beside samplers, the station only stands by in case all of them are lost.
        here = {**environ, "PERWATT_METER": ""} if samplers else environ
        station = stack.enter_context(stationed(_NO_OPTIONS if samplers else options, here))
        meters: list[Samplers | Station] = [samplers, station] if samplers else [station]
        for count in range(1, repeat + 1):
            launched = launches(argv, environ)
            with relay.interruptible() if count == 1 else nullcontext():
                meters[0].prepare()
            relay.post_witness()
            for meter in meters:
                meter.open()
            try:
                code = _wait(_start(argv, relay, stdout), relay, launched, environ)
            finally:
                for meter in reversed(meters):
                    meter.close()
            if not relay.told_to_end:
                meters[0].mark()
            if samplers and (whole := samplers.run()):
                beyond = {one for one in launched if one.remote and not fills_allocation({one})}
                reading, details = _with_launches(whole.reading, beyond), dict(whole.details)
            else:
                reading = _with_launches(station.window.reading(children_only=True), launched)
                details = station.details(reading)
                if why := "all were lost" if samplers else note:
                    reading = lacking(reading, "the allocation's samplers", why)
            details |= {"signal": -code} if code < 0 else {}
            if repeat > 1:
                details |= {"repeat": count, "repeats": repeat}
            run = blank_run(argv, name)
            yield replace(run, reading=reading, details=details, exit_status=exit_status(code))
            if code or relay.told_to_end:
                return


def blank_run(argv: Sequence[str], name: str | None) -> Run:
    """The record of a command, as yet without figures."""
    shown = without_secrets(argv)
    return replace(Run.here(Reading(0.0, ()), "run", name or shlex.join(shown)), command=shown)


def launch_and_wait(argv: Sequence[str], relay: Relay, stdout: int | None) -> int:
    """The return code of a command that something else meters."""
    child = _start(argv, relay, stdout)
    while (code := child.poll()) is None:
        relay.pass_on(child.pid, _LATER_LOOKS_S)
    return code


def exit_status(code: int) -> int:
    return code if code >= 0 else _SIGNALLED - code


def exit_like(code: int) -> NoReturn:
    """End this process as the command ended, so that a shell loop still stops at Ctrl-C."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core file is the command's
        with suppress(OSError):  # SIGKILL has no other disposition
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    raise SystemExit(exit_status(code))


def _samplers(
    stack: ExitStack, relay: Relay, nodes: int, options: Options, environ: dict[str, str]
) -> "tuple[Samplers | None, str | None]":
    """The allocation's samplers, or why there are none."""
    from perwatt.meter.allocation import sampling

    with ExitStack() as attempt, relay.interruptible():
        try:
            samplers = attempt.enter_context(sampling(nodes, options, environ))
        except OSError as error:
            why = f"srun cannot be run: {error.strerror}"
        else:
            started = samplers.start()
            if started and (samplers.everywhere or not options.has_limits):
                stack.push(attempt.pop_all())
                return samplers, None
            why = f"they did not start ({samplers.complaint})"
    if options.has_limits:
        raise InputError(f"Limits need a sampler on every node, but {why}. Nothing was run.")
    return None, why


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
            f"The reading is incomplete: {remote} starts work on nodes that were not metered. "
            "Put 'perwatt run' after the launcher, or in a Slurm allocation add --all-nodes."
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
        return replace(reading.without_share(), warnings=(warning, *reading.warnings))
    return reading
