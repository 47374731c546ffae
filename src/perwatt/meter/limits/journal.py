"""What each run has changed on this node, so that any other process can undo it.

A run notes each change in a file of its own before it makes it, and holds a lock on that file. The
kernel drops the lock when the run dies, so a file without one is what a killed run left. Runs that
want the same limit share it, and the last to leave puts back what the first one found.
"""

import fcntl
import hashlib
import json
import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from perwatt.errors import InputError
from perwatt.meter.limits.knobs import agrees, knob_at
from perwatt.runtime.places import sysfs

_FOLDER = "perwatt-limits-"
_FOR_ROOT, _FOR_USERS = Path("/run"), Path("/tmp")
_LARGEST = 1 << 22  # bytes, many times the journal of the largest node

_log = logging.getLogger("perwatt")


class Entry(NamedTuple):
    address: str
    part: str
    earlier: int
    value: int
    asked: float
    pid: int


def folder() -> Path:
    """This user's journals. Their entries are carried out, so nobody else may write there."""
    bases = _bases()
    base = next((one for one in bases if os.access(one, os.W_OK)), bases[-1])
    path = base / f"{_FOLDER}{os.geteuid()}"
    try:
        with suppress(FileExistsError):
            path.mkdir(mode=0o755, parents=True)
        for above in path.parents:
            if above.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
                raise OSError(f"anyone may replace it, as {above} lacks the sticky bit")
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise OSError("it is not a folder of yours")
        if status.st_mode & 0o022:
            raise OSError("others may write to it")
        path.chmod(0o755)  # whatever the umask: other users' runs must see what is held
    except OSError as error:
        raise InputError(
            f"Cannot keep the journal of limits in {path}: {error.strerror or error}. "
            "Set PERWATT_JOURNAL to another folder on this node."
        ) from error
    return path


def _bases() -> list[Path]:
    """Not TMPDIR or PERWATT_HOME, which differ between runs that share the hardware.

    In /run no other user can take the name first, and Slurm gives no job a private one.
    """
    chosen = os.environ.get("PERWATT_JOURNAL")
    return [Path(os.path.realpath(chosen))] if chosen else [_FOR_ROOT, _FOR_USERS]


def _node() -> str:
    """Names the hardware. A restart resets all limits, so older journals do not count."""
    boot = os.uname().nodename
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(os.fsencode(f"{boot}{sysfs().resolve()}")).hexdigest()[:16]


@contextmanager
def turn(place: Path) -> Iterator[None]:
    """One process at a time changes settings. The lock ends with the block or the process."""
    descriptor = os.open(place / "turn", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Journal:
    """This run's file. Make it, write to it and `release` it during a `turn`."""

    def __init__(self, place: Path) -> None:
        self.path = place / f"{_node()}-{os.urandom(8).hex()}.jsonl"
        self._descriptor = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        os.fchmod(self._descriptor, 0o644)

    @contextmanager
    def noting(self, entry: Entry) -> Iterator[None]:
        """Note a change, and strike it out if the driver refuses it."""
        size = os.fstat(self._descriptor).st_size
        line = f"{json.dumps(entry)}\n".encode()
        try:
            if os.pwrite(self._descriptor, line, size) < len(line):
                raise OSError(f"{self.path} cannot grow")
            yield
        except OSError:
            os.ftruncate(self._descriptor, size)
            raise

    def close(self) -> None:
        os.close(self._descriptor)


def _read(path: Path) -> tuple[list[Entry], bool]:
    """A journal's entries, and whether its run is alive."""
    entries, alive = [], False
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), os.fdopen(os.open(path, flags), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            alive = True
        for line in (file.read(_LARGEST) or b"").splitlines():
            with suppress(ValueError, TypeError, RecursionError):  # cut short, so never made
                entries.append(Entry(*json.loads(line)))
    return entries, alive


def held(place: Path, but: Path | None = None) -> dict[str, Entry]:
    """The settings that living runs rely on, by address."""
    journals = (_read(path) for path in place.glob(f"{_node()}-*") if path != but)
    return {str(e.address): e for entries, alive in journals if alive for e in entries}


def held_by_others(place: Path) -> dict[str, Entry]:
    """The same for other users' runs, whose entries are only ever a reason to refuse.

    Anyone can write a journal, so an entry counts only if its owner could have made that change.
    """
    found: dict[str, Entry] = {}
    for other in {other for base in _bases() for other in base.glob(f"{_FOLDER}*")} - {place}:
        with suppress(OSError):
            status = other.lstat()
            if stat.S_ISDIR(status.st_mode):
                found |= {at: e for at, e in held(other).items() if _may_set(status.st_uid, at)}
    return found


def _may_set(user: int, address: str) -> bool:
    """Write permission by an access list shows among the group's bits."""
    kind, _, file = address.partition(":")
    if user in (0, os.geteuid()):
        return True
    if kind != "file":  # NVML serves root alone, or all where this user is let in as well
        return os.geteuid() != 0
    with suppress(OSError, ValueError):
        status = Path(file).stat()
        return status.st_uid == user or bool(status.st_mode & 0o022)
    return False


def release(path: Path, *, abandoned: bool = False) -> bool:
    """Undo a journal, last change first. One that cannot all be undone stays for a later try.

    Of an `abandoned` one, settings that somebody has changed since are left as they are.
    """
    in_use, whole = held(path.parent, but=path), True
    for entry in reversed(_read(path)[0]):
        if entry.address in in_use or entry.earlier == entry.value:
            continue
        knob = knob_at(entry.address)
        try:
            now = knob.read() if abandoned else None
            if now is None or (now != entry.earlier and agrees(now, entry.value)):
                knob.write(entry.earlier)
                if abandoned:
                    _log.warning("Restored %s, which an earlier run left limited.", entry.part)
        except OSError as error:
            whole = False
            _log.warning(
                "Warning: %s is still limited, because %s could not be set back to %s (%s). "
                "'python -m perwatt.meter.limits' tries again.",
                *(entry.part, entry.address, entry.earlier, error),
            )
    if whole:
        path.unlink(missing_ok=True)
    return whole


def release_abandoned(place: Path) -> bool:
    left = [path for path in place.glob(f"{_node()}-*") if not _read(path)[1]]
    left.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    outcomes = [release(path, abandoned=True) for path in left]
    return all(outcomes)


def recover() -> bool:
    """Undo what this user's killed runs left on this node. False if some of it remains."""
    place = folder()
    with turn(place):
        return release_abandoned(place)
