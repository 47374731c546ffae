"""`perwatt run` as one rank of many. It runs the command, and its node's keeper does the rest."""

import atexit
import errno
import hashlib
import json
import os
import resource
import socket
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NoReturn

from perwatt.errors import InputError
from perwatt.meter import gpu_union
from perwatt.meter.command import StartError, exit_status, launch_and_wait
from perwatt.meter.keeper import Brief, Keeper, is_own, send
from perwatt.meter.relay import Relay
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors import survey
from perwatt.runtime.places import home
from perwatt.store.meeting import next_turn
from perwatt.store.runs import warn

_FAILED_LINGER_S = 15.0  # other ranks may hang until the launcher sees this one end
_LINGER_S = 600.0
_ATTEMPTS = 500
_FIRST_FREE_DESCRIPTOR = 3


def run_rank(argv: Sequence[str], relay: Relay, brief: Brief, stdout: int | None) -> int:
    """Run the command, and give its return code. Call it before any thread has started."""
    with ExitStack() as stack:
        link = stack.enter_context(_reach_keeper(_named(brief)))
        found = survey({**brief.environ, "PERWATT_METER": ""})
        hello = {"rank": brief.rank.number, "choices": gpu_union.choices(brief.environ)}
        send(link, hello | {"gpus": gpu_union.uuids(found), "script": brief.rank.script})
        with relay.interruptible():
            answer = _receive(link)
        if "error" in answer:
            raise InputError(answer["error"])
        if not answer and brief.options.has_limits:
            raise InputError("The process that sets this node's limits has ended. Try again.")

        meter = None
        if gpus := answer.get("gpus"):
            stack.enter_context(brief.options.limits(brief.environ))
            meter = Meter(gpu_union.only(found, gpus), living_children=False)
        relay.post_witness()
        result: dict[str, Any] = {}
        window, before_s = meter and meter.open(), _children_s()
        try:
            code = launch_and_wait(argv, relay, stdout)
            result["status"] = exit_status(code)
        except StartError as error:
            result["status"] = error.status
            raise
        finally:
            result["cpu_s"] = _children_s() - before_s
            result["calm"] = result.get("status") == 0 and not relay.told_to_end
            if meter and window:
                meter.close(window)
                result["gpus"] = window.reading().to_json(traces=True)
            if not send(link, result):
                warn(
                    f"the meter of {brief.blank.host} ended before rank {brief.rank.number} did. "
                    "'perwatt runs' will list what it had measured."
                )
            link.settimeout(_LINGER_S if result["calm"] else _FAILED_LINGER_S)
            _receive(link)
        return code


def _named(brief: Brief) -> Brief:
    """With a name for the launch that is fit for a file, and is new for each run of a script."""
    rank = brief.rank
    launch = _digest(rank.launch)
    if rank.script:
        with suppress(OSError):
            launch += f"-{next_turn(home(), launch, _digest(brief.blank.host), rank.number)}"
    return replace(brief, rank=rank._replace(launch=launch))


def _reach_keeper(brief: Brief) -> socket.socket:
    """The first rank to take the address starts the keeper. It is in no file system."""
    address = f"\0perwatt-{os.geteuid()}-{brief.rank.launch}-{_digest(brief.blank.host)}"
    for _ in range(_ATTEMPTS):
        with socket.socket(socket.AF_UNIX) as door:
            try:
                door.bind(address)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return _start_keeper(door, brief)
        link = socket.socket(socket.AF_UNIX)
        if link.connect_ex(address) == 0 and is_own(link):
            return link
        link.close()
        time.sleep(0.01)
    with socket.socket(socket.AF_UNIX) as door:  # a second keeper is counted out in the record
        door.bind("")
        return _start_keeper(door, brief)


def _start_keeper(door: socket.socket, brief: Brief) -> socket.socket:
    door.listen(socket.SOMAXCONN)
    ours, theirs = socket.socketpair()
    with theirs:
        if not (child := os.fork()):
            _become_keeper(door, theirs, brief)
    os.waitpid(child, 0)
    return ours


def _become_keeper(door: socket.socket, first: socket.socket, brief: Brief) -> NoReturn:
    try:
        os.setsid()
        if not os.fork():
            # A launcher watches its descriptors, such as PMI_FD, to learn that a rank has ended.
            low, high = sorted((door.fileno(), first.fileno()))
            os.closerange(_FIRST_FREE_DESCRIPTOR, low)
            os.closerange(low + 1, high)
            os.closerange(high + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
            if low:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            with suppress(OSError):  # markers load the node, and not one rank's core
                os.sched_setaffinity(0, range(os.cpu_count() or 1))
            keeper = Keeper(door, first, brief)
            keeper.serve()
            # Sensors end their helper processes on exit, and the ranks are held until then.
            atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _receive(link: socket.socket) -> dict[str, Any]:
    """Empty once the keeper has hung up."""
    with suppress(OSError, ValueError), link.makefile("rb") as lines:
        return dict(json.loads(lines.readline()))
    return {}


def _children_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=12).hexdigest()
