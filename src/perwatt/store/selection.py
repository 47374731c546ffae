"""Choosing many runs at once, as plain values: building each `Run` would take most of the time."""

import gc
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from perwatt.errors import InputError
from perwatt.runtime.places import home
from perwatt.store.database import FILE_NAME, StoreError, connect
from perwatt.store.runs import catch_up

IMPORTED = "slurm"  # the kind of a run that came from Slurm's accounting

_PAGE = 5000  # rows for each query, so that runs that end meanwhile can be stored
_QUERY = (
    "SELECT id, kind, name, host, exit_status, slurm_job_id, details, reading FROM runs "
    f"WHERE id > ? AND {{}} ORDER BY id LIMIT {_PAGE}"
)


class Row(NamedTuple):
    id: int
    kind: str
    name: str
    host: str
    exit_status: int | None
    job: str | None
    details: dict[str, Any]
    reading: dict[str, Any]  # as `Reading.to_json` gives it

    @property
    def start_s(self) -> float | None:
        """Unix time, or for a job imported without a zone its wall-clock time read as UTC."""
        started: float | None = self.reading["started_at_s"]
        return self.details.get("wall_start_s") if started is None else started


@dataclass(frozen=True)
class Selection:
    """Empty filters keep everything. A run must match one value of each of the others."""

    names: Sequence[str] = ()  # exact, or patterns such as "climate-*"
    kinds: Sequence[str] = ()
    jobs: Sequence[str] = ()
    since: datetime | None = None  # with a zone. A run belongs to the moment of its start
    until: datetime | None = None  # not included

    def has_name(self, name: str) -> bool:
        return not self.names or any(name == n or fnmatchcase(name, n) for n in self.names)

    def has_job(self, *ids: str | None) -> bool:
        """The id of an array or of a heterogeneous job stands for all its members."""
        return not self.jobs or any(
            job in self.jobs or job.replace("+", "_").partition("_")[0] in self.jobs
            for job in ids
            if job
        )

    def has_start(self, start_s: float | None, *, zoned: bool) -> bool:
        if start_s is None or not (self.since or self.until):
            return not (self.since or self.until)
        first = _seconds(self.since, zoned) if self.since else -math.inf
        return first <= start_s < (_seconds(self.until, zoned) if self.until else math.inf)

    def to_json(self) -> dict[str, Any]:
        return {
            "names": list(self.names),
            "kinds": list(self.kinds),
            "jobs": list(self.jobs),
            "since": self.since and self.since.isoformat(),
            "until": self.until and self.until.isoformat(),
        }


def _seconds(when: datetime, zoned: bool) -> float:
    return when.timestamp() + (0 if zoned else (when.utcoffset() or timedelta()).total_seconds())


def moment(text: str | None, timezone: str | None, *, end: bool = False) -> datetime | None:
    """An ISO date or time. Without an offset it is in `timezone`, or else in this machine's.

    A date stands for the start of that day, or for its `end`.
    """
    zone: tzinfo | None = None
    try:
        zone = None if timezone is None else ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"{timezone!r} is not a time zone. Write a name such as Europe/Berlin or UTC."
        ) from None
    if text is None:
        return None
    try:
        when = datetime.fromisoformat(text)
        if end and len(text) <= len(date.min.isoformat()):
            when += timedelta(days=1)
        return when if when.tzinfo else when.replace(tzinfo=zone) if zone else when.astimezone()
    except (ValueError, OverflowError):
        raise InputError(
            f"{text!r} is not a date. Write it as in 2026-03-01 or 2026-03-01T14:30+01:00."
        ) from None


def rows(selection: Selection) -> Iterator[Row]:
    """The selected runs, in the order in which they were stored."""
    from pydantic_core import from_json

    def parsed(text: str) -> Any:
        try:
            return from_json(text)  # in a third of the time
        except ValueError:  # such as for the stray bytes of an argument
            return json.loads(text)

    for run_id, kind, name, host, status, job, details, reading in _stored(selection.kinds):
        if not selection.has_name(name):
            continue
        try:
            facts = parsed(details)
            if not selection.has_job(job, facts.get("raw_job_id")):
                continue
            row = Row(run_id, kind, name, host, status, job, facts, parsed(reading))
            zoned = row.reading["started_at_s"] is not None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(run_id) from error
        if selection.has_start(row.start_s, zoned=zoned):
            yield row


def _stored(kinds: Sequence[str]) -> Iterator[Any]:
    catch_up()
    kinds = [kind.encode(errors="backslashreplace").decode() for kind in kinds]
    query = _QUERY.format(f"kind IN ({', '.join('?' * len(kinds))})" if kinds else "1")
    last = 0
    while True:
        with connect(home(), create=False) as database:
            page = database.execute(query, [last, *kinds]).fetchall()
        yield from page
        if len(page) < _PAGE:
            return
        last = page[-1]["id"]


@contextmanager
def without_collector() -> Iterator[None]:
    """While many small objects pile up, Python's search for cycles would take half the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def damaged(run_id: int) -> StoreError:
    return StoreError(
        f"Run {run_id} in {home() / FILE_NAME} is damaged. "
        "Delete that row, or move the file away to start a new store."
    )
