"""What /proc says of another process."""

import functools
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STATE, _PARENT, _STARTED = 0, 1, 19  # after the name in /proc/PID/stat


class Process(NamedTuple):
    pid: int
    parent: int
    started: int  # in ticks since boot, which tells it from a later process with its id

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        """None if it has ended, or is hidden from this user."""
        fields = _read(f"{pid}/stat").rpartition(b")")[2].split()
        if not fields or fields[_STATE] == b"Z":
            return None
        return cls(pid, int(fields[_PARENT]), int(fields[_STARTED]))

    @property
    def argv(self) -> list[str]:
        return os.fsdecode(_read(f"{self.pid}/cmdline")).split("\0")[:-1]

    @property
    def environ(self) -> dict[str, str]:
        """The variables that it was started with. Those of another user's process are unknown."""
        entries = os.fsdecode(_read(f"{self.pid}/environ")).split("\0")
        return dict(entry.partition("=")[::2] for entry in entries)

    @property
    def children(self) -> set[int] | None:
        """Those that still run. None where the kernel does not list them."""
        lists = list(Path(f"/proc/{self.pid}/task").glob("*/children"))
        pids = {int(pid) for file in lists for pid in _read(str(file)).split()}
        return set(filter(Process.find, pids)) if lists else None


def signature() -> str:
    """A new file name, by which `has_ended` can tell whether this process still runs."""
    me = Process.find(os.getpid())
    return f"{id_space() if me else ''}_{os.getpid()}_{me and me.started}_{os.urandom(8).hex()}"


def has_ended(name: str) -> bool | None:
    """Whether the process with this signature has ended. None if it ran on another node."""
    match name.split("_"):
        case [space, pid, started, _] if space and space == id_space():
            process = Process.find(int(pid))
            return process is None or str(process.started) != started
    return None


@functools.cache
def id_space() -> str:
    """A name shared by exactly those processes that mean the same by a process id, or ""."""
    with suppress(OSError):
        if boot := _read("sys/kernel/random/boot_id").decode().strip():
            return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    return ""


os.register_at_fork(after_in_child=id_space.cache_clear)


def _read(name: str) -> bytes:
    try:
        return Path("/proc", name).read_bytes()
    except OSError:
        return b""
