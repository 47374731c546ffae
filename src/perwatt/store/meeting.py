"""Where the nodes of one launch leave their runs, so that the last to end can make one record.

A node keeps its latest figures in `running/` and its last in `ended/`. Removing `running/` succeeds
only when it is empty, so a node learns in one step whether it is the last, however many there are.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from perwatt.runtime.atomic import write_atomically
from perwatt.runtime.processes import signature
from perwatt.store.database import StoreError
from perwatt.store.lock import is_silent
from perwatt.store.nodes import combine, lacking, name_ranks
from perwatt.store.record import Run
from perwatt.store.runs import LAUNCHES, insert, warn

HEARTBEAT_S = 30.0
SILENT_S = 4 * HEARTBEAT_S  # a node that has written nothing for this long is taken for dead
_FORGOTTEN_S = 7 * 86400.0
_ATTEMPTS = 5
_STATES = ("running", "ended")
_TURNS = ".turns"


@dataclass(frozen=True)
class Report:
    """What one node knows of a launch."""

    run: Run
    statuses: dict[int, int | None] = field(default_factory=dict)  # None for a rank that vanished
    size: int | None = None  # of the launch, in ranks
    store: bool = True
    ended: bool = False

    def encode(self) -> bytes:
        data = asdict(replace(self, run=None))  # type: ignore[arg-type]
        return json.dumps(data | {"run": self.run.to_json(traces=True)}).encode()

    @classmethod
    def decode(cls, text: bytes) -> "Report":
        data = json.loads(text)
        statuses = {int(rank): status for rank, status in data["statuses"].items()}
        return cls(**data | {"run": Run.from_json(data["run"]), "statuses": statuses})


class Meeting:
    """One node's seat at a launch. Its methods raise `OSError` if the folder cannot be used."""

    def __init__(self, home: Path, launch: str) -> None:
        self._home, self._folder = home, home / LAUNCHES / launch
        self._running = self._folder / "running"
        self._seat = f"{signature()}.json"
        self._seated = self._given_up_on = False

    def update(self, report: Report) -> None:
        """Leave the figures so far, which stand if this node dies."""
        self._note_absence()
        self._write(self._running, report)
        self._seated = True

    def leave(self, report: Report, wait_until: float) -> list[Run]:
        """Leave the last figures. The last node to do so gets the record, already stored.

        It gives ranks that have not been heard of until the monotonic time `wait_until` to start.
        """
        self._note_absence()
        now = self._write(self._folder / "ended", report).stat().st_mtime
        (self._running / self._seat).unlink(missing_ok=True)
        if not self._is_last(now):
            return []
        heard = sum(len(one.statuses) for one in _reports(self._folder))
        while heard < (report.size or heard + 1) and time.monotonic() < wait_until:
            time.sleep(0.05)
            if not self._folder.exists() or not self._is_last(now):
                return []
        return _collect(self._home, self._folder, superseding=self._given_up_on)

    def _note_absence(self) -> None:
        """A job that was suspended for long may have been recorded as dead meanwhile."""
        self._given_up_on |= self._seated and not (self._running / self._seat).exists()

    def _is_last(self, now: float) -> bool:
        with suppress(OSError):
            self._running.rmdir()
        return _silent(self._running, now - SILENT_S)

    def _write(self, folder: Path, report: Report) -> Path:
        for _ in range(_ATTEMPTS):
            with suppress(FileNotFoundError):  # another node has just removed the folder
                _make(self._home, folder)
                write_atomically(folder / self._seat, report.encode())
                return folder / self._seat
        raise FileNotFoundError(folder)


def next_turn(home: Path, launch: str, node: str, rank: int) -> int:
    """How often this rank has asked before. A script may start several runs in one launch."""
    folder = home / LAUNCHES / f"{launch}{_TURNS}"
    _make(home, folder)
    os.utime(folder)
    with (folder / node).open("a") as file:  # on NFS, appending is safe only within one node
        file.write(f"{rank}\n")
    return (folder / node).read_text().split().count(str(rank)) - 1


def collect_abandoned(home: Path) -> None:
    """Store what is left of launches whose every node was killed before it could."""
    now = time.time()
    with suppress(OSError):
        for folder in list((home / LAUNCHES).iterdir()):
            with suppress(OSError):
                if folder.suffix == _TURNS:
                    if folder.stat().st_mtime < now - _FORGOTTEN_S:
                        shutil.rmtree(folder)
                elif _is_abandoned(folder, now - SILENT_S):
                    _collect(home, folder)


def record(reports: Sequence[Report]) -> Run:
    """The run of a launch, which says what it lacks."""
    reports = sorted(reports, key=lambda report: min(report.statuses, default=0))
    run = combine([_node(report) for report in reports])
    statuses = {rank: status for report in reports for rank, status in report.statuses.items()}
    size, reading = reports[0].size, run.reading
    if absent := set(range(size or max(statuses, default=0))) - statuses.keys():
        reading = lacking(
            reading,
            name_ranks(absent),
            "nothing was heard from there",
            "Start every rank with 'perwatt run', and set PERWATT_HOME to a folder that all nodes "
            "share.",
        )
    notes = []
    if size is None:
        notes.append("The launcher does not tell the number of ranks, so check that of the nodes.")
    failed = {rank: status for rank, status in sorted(statuses.items()) if status}
    if failed:
        notes.append(f"The command failed on {name_ranks(failed)}.")
    lost = sorted(rank for rank, status in statuses.items() if status is None)
    details = {"ranks": size or len(statuses), "failed_ranks": list(failed)}
    return replace(
        run,
        reading=replace(reading, warnings=(*notes, *reading.warnings)),
        details={**run.details, **details, "missing_ranks": sorted([*absent, *lost])},
        exit_status=next(iter(failed.values()), None if lost else 0),
    )


def _node(report: Report) -> Run:
    run, reading = report.run, report.run.reading
    if not report.ended:
        reading = lacking(reading, "the end of the run", "the node stopped reporting")
    elif lost := [rank for rank, status in report.statuses.items() if status is None]:
        reading = lacking(reading, f"the end of {name_ranks(lost)}", "killed before reporting")
    return replace(run, reading=reading, details={**run.details, "ranks": sorted(report.statuses)})


def _collect(home: Path, folder: Path, *, superseding: bool = False) -> list[Run]:
    """Whoever renames the folder makes its record. It is kept until that is in the store."""
    launch = folder.name.partition(".")[0]
    mine = folder.with_name(f"{launch}.{signature()}")
    try:
        os.utime(folder)
        folder.rename(mine)
    except FileNotFoundError:
        return []
    launches = _apart(list(_reports(mine)))
    runs = [record(reports) for reports in launches]
    runs = [replace(run, details={**run.details, "launch": launch}) for run in runs]
    if runs and launches[0][0].store:
        try:
            ids = insert(runs, home, superseding=launch if superseding else None)
        except StoreError as error:
            warn(f"the run is kept in {mine}, to be stored when the runs are read later. {error}")
            return runs[:1]
        runs[0] = replace(runs[0], id=ids[0])
    shutil.rmtree(mine, ignore_errors=True)
    return runs[:1]


def _apart(reports: list[Report]) -> list[list[Report]]:
    """The reports by launch, newest first. A launcher may reuse the name of one that was killed."""
    launches: list[list[Report]] = []
    seen: set[int] = set()
    for report in sorted(reports, key=lambda report: -(report.run.reading.started_at or 0.0)):
        if not launches or seen & report.statuses.keys() or report.size != launches[-1][0].size:
            launches.append([])
            seen = set()
        launches[-1].append(report)
        seen |= report.statuses.keys()
    return launches


def _reports(folder: Path) -> Iterator[Report]:
    files = {f.name: f for state in _STATES for f in (folder / state).glob("*.json")}
    for file in files.values():
        with suppress(OSError, ValueError, KeyError, TypeError):  # its ranks count as unheard of
            yield Report.decode(file.read_bytes())


def _is_abandoned(folder: Path, since: float) -> bool:
    if folder.suffix:  # someone has begun to collect it
        return is_silent(folder, since)
    return all(_silent(folder / state, since) for state in _STATES)


def _silent(folder: Path, since: float) -> bool:
    """Whether no node that has a file in `folder` is alive."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                # A draft is followed by its file, and NFS keeps deleted files under such names.
                if not entry.name.startswith(".") and not is_silent(Path(entry), since):
                    return False
    return True


def _make(home: Path, folder: Path) -> None:
    """Command lines can hold secrets."""
    for private in (home, home / LAUNCHES):
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
