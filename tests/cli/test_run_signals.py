import fcntl
import os
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import psutil
import pytest
from standins.command import PATIENCE_S, PERWATT, perwatt
from standins.node import node as node

from perwatt.store.runs import find_runs

# Prints the name of each signal that it gets, until SIGRTMAX. That one is sent last, and is also
# the last to be relayed or received, so a second delivery of any other would show before it.
LISTENER = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGTSTP})
print("ready", flush=True)
wanted = signal.valid_signals() - {signal.SIGTSTP, signal.SIGCONT}
while (number := signal.sigwait(wanted)) != signal.SIGRTMAX:
    print(signal.Signals(number).name, flush=True)
"""


@contextmanager
def listening(*options, **popen):
    argv = [*PERWATT, "run", *options, sys.executable, "-S", "-c", LISTENER]
    popen = {"process_group": 0, "stdout": subprocess.PIPE, "text": True} | popen
    with subprocess.Popen(argv, **popen) as wrapper:
        try:
            assert wrapper.stdout.readline() == "ready\n"
            yield wrapper
        finally:
            with suppress(ProcessLookupError):
                os.killpg(wrapper.pid, signal.SIGKILL)


def the_rest(wrapper):
    wrapper.send_signal(signal.SIGRTMAX)
    assert wrapper.wait(PATIENCE_S) == 0
    return wrapper.stdout.read()


def test_fault_16_signals_for_the_wrapper_reach_the_command_once():
    with listening() as wrapper:
        for name in ("SIGTERM", "SIGUSR1", "SIGUSR1", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR2"):
            wrapper.send_signal(getattr(signal, name))
            assert wrapper.stdout.readline() == f"{name}\n"
        assert the_rest(wrapper) == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_for_the_whole_group_is_not_sent_again(number):
    with listening() as wrapper:
        os.killpg(wrapper.pid, number)
        assert wrapper.stdout.readline() == f"{number.name}\n"
        assert the_rest(wrapper) == ""


def test_ctrl_c_on_a_terminal_arrives_once_and_ends_the_repeats():
    keyboard, terminal = os.openpty()

    def attach():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    session = {"process_group": None, "start_new_session": True, "preexec_fn": attach}
    with listening("--repeat", "3", stdin=terminal, **session) as wrapper:
        os.write(keyboard, b"\x03")
        assert wrapper.stdout.readline() == "SIGINT\n"
        assert the_rest(wrapper) == ""
    os.close(keyboard)
    os.close(terminal)
    assert len(find_runs()) == 1


def test_the_job_stops_and_continues_as_one():
    with listening(preexec_fn=lambda: signal.signal(signal.SIGTSTP, signal.SIG_DFL)) as wrapper:
        os.killpg(wrapper.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(wrapper.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        os.killpg(wrapper.pid, signal.SIGCONT)
        assert the_rest(wrapper) == ""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE])
def test_fault_15_death_by_a_signal_is_reported_and_passed_on(number):
    done = perwatt("run", "sh", "-c", f"ulimit -c 0; kill -{int(number)} $$")
    assert done.returncode == -number
    assert f"{128 + number} (signal {int(number)})" in done.stderr
    assert [run.exit_status for run in find_runs()] == [128 + number]


@pytest.mark.parametrize("ignored", [[], [signal.SIGHUP, signal.SIGINT, signal.SIGCHLD]])
def test_the_command_starts_with_the_callers_signal_settings(ignored):
    def settle():
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    probe = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    bare = subprocess.check_output(probe, preexec_fn=settle, text=True)
    wrapped = perwatt("run", *probe, preexec_fn=settle)
    assert (wrapped.returncode, wrapped.stdout) == (0, bare)


def test_fault_17_runs_overlap_and_a_killed_one_blocks_none():
    with listening() as wrapper:
        assert perwatt("run", "--name", "beside", "true").returncode == 0
        (witness,) = (p for p in psutil.Process(wrapper.pid).children() if p.name() == "cat")
        wrapper.kill()
        with suppress(psutil.NoSuchProcess):
            while witness.status() != psutil.STATUS_ZOMBIE:
                os.sched_yield()
    assert perwatt("run", "--name", "after", "true").returncode == 0
    assert [run.name for run in find_runs()] == ["beside", "after"]
