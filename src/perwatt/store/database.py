"""The SQLite file: opening it safely, and bringing its schema up to date."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from perwatt.errors import PerwattError

FILE_NAME = "runs.sqlite"
BUSY_S = 10.0  # how long to wait for other processes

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


@contextmanager
def connect(folder: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """The store in `folder`, at the present version. One that is absent reads as empty.

    It keeps SQLite's rollback journal: a write-ahead log needs memory shared between all writers,
    which the nodes that mount one network file system do not have.
    """
    path = folder / FILE_NAME
    try:
        if create:
            _create_privately(path)
        name = path if path.exists() else ":memory:"
        with closing(sqlite3.connect(name, timeout=BUSY_S, isolation_level=None)) as database:
            database.row_factory = sqlite3.Row
            _migrate(database, path)
            yield database
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        if type(error) is sqlite3.DatabaseError:
            remedy = "It is damaged: move it away to start a new one"
        else:
            remedy = "Set PERWATT_HOME to a folder that you can write and that supports file locks"
        raise StoreError(f"Cannot use the store {path}: {reason}. {remedy}.") from error


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at once, because waiting for it later could deadlock."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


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
