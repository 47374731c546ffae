"""Saving and finding runs."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from perwatt.errors import InputError
from perwatt.reading import Reading
from perwatt.runtime.places import home
from perwatt.store import spool
from perwatt.store.database import FILE_NAME, BusyError, StoreError, connect, transaction
from perwatt.store.record import Run, SlurmJob

_SLURM = [f"slurm_{name}" for name in SlurmJob._fields]
_LISTED = ["kind", "name", "host", "command", "exit_status", *_SLURM, "details", "reading"]
_INSERT = f"INSERT INTO runs ({', '.join(_LISTED)}, traces) VALUES ({'?, ' * len(_LISTED)}?)"
_LARGEST_ID = 2**63 - 1

LAUNCHES = "launches"  # the folder in which the nodes of a launch meet

_reported: set[str] = set()


def save(
    reading: Reading, kind: str, name: str, details: Mapping[str, Any] | None = None
) -> int | None:
    """Store a reading taken here, and give its id. See `save_runs` for what happens on failure."""
    return next(iter(save_runs([Run.here(reading, kind, name, details)])), None)


def save_runs(runs: Sequence[Run], folder: Path | None = None) -> list[int]:
    """Store all of `runs` or none, and give their ids.

    This never raises. A failure gives no ids, and is logged once as a warning of `perwatt`.
    Runs that find the store locked are kept beside it, and enter it when it is next read.
    """
    try:
        try:
            return insert(runs, folder or home())
        except BusyError as error:
            spool.keep(folder or home(), [_row(run) for run in runs])
            warn(f"the run is kept, and gets its id when the runs are next read. {error}")
    except Exception as error:
        warn(f"the run was not stored. {error}")
    return []


def insert(runs: Sequence[Run], folder: Path, *, superseding: str | None = None) -> list[int]:
    """As `save_runs`, but raising. They replace the record of the launch named in `superseding`."""
    rows = [_row(run) for run in runs]
    with connect(folder, create=True) as database, transaction(database):
        if superseding:
            query = "DELETE FROM runs WHERE json_extract(details, '$.launch') = ?"
            database.execute(query, [superseding])
        return [database.execute(_INSERT, row).lastrowid or 0 for row in rows]


def warn(text: str) -> None:
    if text not in _reported:
        import logging

        _reported.add(text)
        logging.getLogger("perwatt").warning("Warning: %s", text)


def find_runs(
    *,
    kind: str | None = None,
    name: str | None = None,
    slurm_job_id: str | None = None,
    limit: int | None = None,
) -> list[Run]:
    """The matching runs without their traces, oldest first. `limit` keeps the newest."""
    wanted = {"kind": kind, "name": name, "slurm_job_id": slurm_job_id}
    given = {column: _storable(value) for column, value in wanted.items() if value is not None}
    where = " AND ".join(["1", *(f"{column} = ?" for column in given)])
    query = f"SELECT id, {', '.join(_LISTED)} FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
    catch_up()
    with connect(home(), create=False) as database:
        most = -1 if limit is None else min(limit, _LARGEST_ID)
        rows = database.execute(query, [*given.values(), most]).fetchall()
    return [_run(dict(row)) for row in reversed(rows)]


def load_run(run_id: int | str) -> Run:
    """The run with this id, or the newest for "last", with its traces."""
    catch_up()
    with connect(home(), create=False) as database:
        row = _find(database, run_id, "*")
    return _run(dict(row))


def attach(run_id: int | str, key: str, value: Any) -> None:
    """Set `details[key]` of a stored run to `value`, which may be any JSON."""
    with connect(home(), create=False) as database, transaction(database):
        row = _find(database, run_id, f"id, {', '.join(_LISTED)}")
        details = json.dumps({**_run(dict(row)).details, key: value}, allow_nan=False)
        database.execute("UPDATE runs SET details = ? WHERE id = ?", [details, row["id"]])


def catch_up() -> None:
    """Bring in the runs that wait beside the store, if it can be written."""
    if waiting := spool.files(home()):
        with suppress(StoreError), connect(home(), create=True) as database:
            with transaction(database):
                # A process that was killed here may have stored rows and left their files.
                known = set(map(tuple, database.execute("SELECT name, host, reading FROM runs")))
                places = [_LISTED.index(column) for column in ("name", "host", "reading")]
                for row in spool.rows(waiting):
                    if tuple(row[place] for place in places) not in known:
                        database.execute(_INSERT, row)
            for file in waiting:
                file.unlink(missing_ok=True)
    if os.path.isdir(home() / LAUNCHES):  # noqa: PTH112, which never raises
        from perwatt.store.meeting import collect_abandoned

        collect_abandoned(home())


def _find(database: sqlite3.Connection, run_id: int | str, columns: str) -> sqlite3.Row:
    select = f"SELECT {columns} FROM runs"
    row: sqlite3.Row | None = None
    if run_id == "last":
        row = database.execute(f"{select} ORDER BY id DESC LIMIT 1").fetchone()
    elif str(run_id).isdecimal() and len(str(run_id)) < len(str(_LARGEST_ID)):
        row = database.execute(f"{select} WHERE id = ?", [int(run_id)]).fetchone()
    if row is None:
        raise InputError(
            f"{home() / FILE_NAME} has no run {run_id!r}. 'perwatt runs' lists the ids."
        )
    return row


def _row(run: Run) -> list[object]:
    values = [
        run.kind,
        run.name,
        run.host,
        None if run.command is None else json.dumps(run.command),
        run.exit_status,
        *(run.slurm or [None] * len(_SLURM)),
        json.dumps(dict(run.details), allow_nan=False),
        json.dumps(run.reading.to_json(), allow_nan=False),
        json.dumps([part.trace.to_json() for part in run.reading.parts], allow_nan=False),
    ]
    return [_storable(value) if isinstance(value, str) else value for value in values]


def _storable(text: str) -> str:
    """Arguments and variables need not be valid UTF-8, but SQLite's text must."""
    return text.encode(errors="backslashreplace").decode()


def _run(row: Mapping[str, Any]) -> Run:
    try:
        reading = json.loads(row["reading"])
        for part, trace in zip(reading["parts"], json.loads(row.get("traces", "[]")), strict=False):
            part["trace"] = trace
        return Run(
            Reading.from_json(reading),
            row["kind"],
            row["name"],
            row["host"],
            json.loads(row["details"]),
            None if row["command"] is None else tuple(json.loads(row["command"])),
            row["exit_status"],
            SlurmJob(*(row[column] for column in _SLURM)) if row["slurm_job_id"] else None,
            row["id"],
        )
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"Run {row['id']} in {home() / FILE_NAME} is damaged. "
            "Delete that row, or move the file away to start a new store."
        ) from error
