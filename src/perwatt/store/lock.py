"""A lock that holds between the nodes of a network file system, whether or not its own locks do.

The lock is a folder with one file in it, named after its holder. Renaming a folder onto it succeeds
only while it is absent or empty, and the file server decides that. It is released, or taken from a
dead holder, by deleting that holder's file, which can never remove a later holder's.
"""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from perwatt.runtime.processes import has_ended, signature

LEASE_S = 120.0  # a holder on another node is taken for dead after this long
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.25


class FolderLock:
    def __init__(self, path: Path) -> None:
        self._path, self._name = path, signature()

    def acquire(self, patience_s: float) -> None:
        """Raises `TimeoutError` if others hold it for all that time."""
        deadline, pause_s = time.monotonic() + patience_s, _FIRST_PAUSE_S
        draft = self._path.with_name(f".{self._name}")
        draft.mkdir(mode=0o700)
        try:
            while not self._try(draft):
                if time.monotonic() > deadline:
                    raise TimeoutError(errno.ETIMEDOUT, "it is locked by another process")
                time.sleep(pause_s * (0.5 + os.urandom(1)[0] / 256))
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        finally:
            _remove(draft, self._name)

    def confirm(self) -> None:
        """Renew the lease. Raises `TimeoutError` if it ran out and the lock was taken away."""
        try:
            os.utime(self._path / self._name)
        except FileNotFoundError:
            raise TimeoutError(errno.ETIMEDOUT, "this process stalled and lost its lock") from None

    def release(self) -> None:
        _remove(self._path, self._name)

    def _try(self, draft: Path) -> bool:
        (draft / self._name).touch()
        now = (draft / self._name).stat().st_mtime  # by the server's clock, as the holder's is
        try:
            draft.rename(self._path)
        except OSError as error:
            if (self._path / self._name).exists():  # NFS did it, lost its reply, and tried again
                return True
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        else:
            return True
        with suppress(OSError):
            for holder in self._path.iterdir():
                if is_silent(holder, now - LEASE_S):
                    _remove(self._path, holder.name)
        return False


def is_silent(file: Path, since: float) -> bool:
    """Whether the process that signed a file is dead, or on another node and quiet since then."""
    ended = has_ended(file.name.removesuffix(".json").rpartition(".")[2])
    return file.stat().st_mtime < since if ended is None else ended


def _remove(folder: Path, name: str) -> None:
    with suppress(OSError):
        (folder / name).unlink()
    with suppress(OSError):
        folder.rmdir()
