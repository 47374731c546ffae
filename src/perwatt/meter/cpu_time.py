"""The CPU time that the node and this process have used."""

import os
import resource
import time
from contextlib import suppress

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_TIMES = slice(11, 15)  # utime, stime, cutime and cstime, after the name in /proc/PID/stat
_REUSE_S = _TICK_S / 10


class CpuClock:
    """The kernel adds up only the children that have ended. With `living`, the others count too."""

    def __init__(self, *, living: bool) -> None:
        self._living = living
        self._node_s = self._children_s = self._expires_at = 0.0

    def read(self) -> tuple[float, float, float]:
        """Busy seconds of the whole node, of this process, and of its children."""
        # What is counted in ticks is slow to read, and serves again for a tenth of one. Without
        # `living`, all of a child's time arrives at once, so it cannot wait.
        if time.monotonic() >= self._expires_at:
            ended = resource.getrusage(resource.RUSAGE_CHILDREN)
            self._children_s = ended.ru_utime + ended.ru_stime
            self._node_s = _node_seconds()
            if self._living:
                if _has_children():
                    self._children_s += _ticks_below(str(os.getpid())) * _TICK_S
                self._expires_at = time.monotonic() + _REUSE_S
        return self._node_s, time.process_time(), self._children_s


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # only looks
    except (ChildProcessError, AttributeError):
        return False
    return True


def _ticks_below(process: str) -> int:
    ticks, threads = 0, []
    with suppress(OSError):  # any process or thread may end meanwhile
        threads = os.listdir(f"/proc/{process}/task")  # noqa: PTH208
    for thread in threads:
        for child in _read(f"/proc/{process}/task/{thread}/children").decode().split():
            fields = _read(f"/proc/{child}/stat").rpartition(b")")[2].split()
            ticks += sum(map(int, fields[_TIMES])) + _ticks_below(child)
    return ticks


def _node_seconds() -> float:
    """Without /proc this stays at 0, and the job's own CPU time stands for the node's."""
    if not (line := _read("/proc/stat", 256)):
        return 0.0
    _, user, nice, system, _, _, irq, softirq, _ = line.split(None, 8)
    return (int(user) + int(nice) + int(system) + int(irq) + int(softirq)) * _TICK_S


def _read(path: str, size: int = 1 << 14) -> bytes:
    """Empty if the file has gone."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    return b""
