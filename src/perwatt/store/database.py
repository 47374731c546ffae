"""The SQLite file: opening it safely, and bringing its schema up to date."""

import errno
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from perwatt.errors import PerwattError
from perwatt.store.lock import LEASE_S, FolderLock

FILE_NAME = "runs.sqlite"
LOCK_NAME = "runs.lock"
BUSY_S = 10.0  # how long to wait for other processes
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT)

# Entry N holds the statements that take version N to N + 1. Released entries never change.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            host TEXT NOT NULL,
            command TEXT,
            exit_status INTEGER,
            slurm_job_id TEXT,
            slurm_job_name TEXT,
            slurm_nodes INTEGER,
            slurm_tasks INTEGER,
            slurm_cpus_on_node INTEGER,
            details TEXT NOT NULL,
            reading TEXT NOT NULL,
            traces TEXT NOT NULL
        )""",
    ),
]


class StoreError(PerwattError):
    """The store cannot be used. The message names the file and the remedy."""


class BusyError(StoreError):
    """Others hold the store for now."""


class _Connection(sqlite3.Connection):
    lock: FolderLock | None = None


@contextmanager
def connect(folder: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """The store in `folder`, at the present version. One that is absent reads as empty.

    On a network file system SQLite's locks may be local to each node, or absent. So the file is
    open only under a lock of our own, which also makes NFS show each node the last one's writes.
    Readers take it too: one that saw a writer's journal would roll it back as a dead one's.
    There is no write-ahead log, which needs memory shared between all writers.
    """
    path = folder / FILE_NAME
    try:
        if create:
            _create_privately(path)
        with ExitStack() as stack:
            name, lock = ":memory:", None
            if path.exists():
                if lock := _locked(folder, reading=not create):
                    stack.callback(lock.release)
                name = f"{path.absolute().as_uri()}?mode={'rw' if lock else 'ro'}"
                name += "" if _has_locks(path) else "&nolock=1"
            database = sqlite3.connect(
                name, timeout=BUSY_S, isolation_level=None, uri=True, factory=_Connection
            )
            stack.callback(database.close)
            database.lock, database.row_factory = lock, sqlite3.Row
            _migrate(database, path)
            yield database
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        busy = isinstance(error, TimeoutError) or "is locked" in str(error)
        if type(error) is sqlite3.DatabaseError:
            remedy = "It is damaged: move it away to start a new one"
        elif busy:
            remedy = f"Try again: a dead node's lock lapses after {LEASE_S:.0f} s"
        else:
            remedy = "Set PERWATT_HOME to a folder that you can write"
        kind = BusyError if busy else StoreError
        raise kind(f"Cannot use the store {path}: {reason}. {remedy}.") from error


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at once, because waiting for it later could deadlock."""
    confirm = lock.confirm if (lock := getattr(database, "lock", None)) else lambda: None
    confirm()
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield
        confirm()


def _locked(folder: Path, *, reading: bool) -> FolderLock | None:
    """None for a reader of a folder that is full or cannot be written."""
    lock = FolderLock(folder / LOCK_NAME)
    try:
        lock.acquire(BUSY_S)
    except OSError as error:
        if reading and error.errno in _UNWRITABLE:
            return None
        raise
    return lock


def _has_locks(path: Path) -> bool:
    """SQLite's own locks are kept where they exist, for other programs that open the file."""
    with path.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
    return True


def _create_privately(path: Path) -> None:
    """Command lines can hold secrets. SQLite gives its journal the file's permissions."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Closing any descriptor of an existing store would drop this process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    if _version(database, path) == len(MIGRATIONS):
        return
    with transaction(database):
        # Another process may have migrated while this one waited for the lock.
        for statements in MIGRATIONS[_version(database, path) :]:
            for statement in statements:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if not 0 <= version <= len(MIGRATIONS):
        raise StoreError(
            f"The store {path} has schema version {version}, from a newer perwatt; this one knows "
            f"up to {len(MIGRATIONS)}. Upgrade perwatt, or set PERWATT_HOME to another folder."
        )
    return version
