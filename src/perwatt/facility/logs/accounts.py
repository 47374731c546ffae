"""Slurm's accounting as it was recorded: each attempt's energy, nodes and times."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from perwatt.clock import time_zone
from perwatt.errors import InputError
from perwatt.facility.logs import sacct, swf
from perwatt.facility.logs.ledger import Batch, Ledger, Mask, first_reasons
from perwatt.facility.logs.read import read_file
from perwatt.facility.logs.roles import Column, listing
from perwatt.tables import FilePath, find_column, open_source

FIELDS = (
    "JobID,JobIDRaw,Cluster,User,Partition,State,Submit,Start,End,ElapsedRaw,Suspended,NNodes,"
    "NCPUS,ConsumedEnergyRaw,NodeList,JobName"
)
_REMEDY = f"Export it with: SLURM_TIME_FORMAT=%s sacct -X -D -P --noconvert -o {FIELDS}"
_NUMBERS = ("nodes", "cpus", "energy")
_LABELS = ("raw_job", "name", "user", "partition", "cluster", "state", "node_list")
_TIMES = ("submit", "start", "end", "runtime", "suspended")


class Attempt(NamedTuple):
    """One stay of a job on its nodes. What the dump does not tell is None."""

    job: str  # "17", "19_1", "22+0"
    start_s: float
    end_s: float
    run_s: float  # without the time that it was suspended
    nodes: float | None
    cpus: float | None
    energy_j: float | None
    raw_job: str | None  # what the job saw in SLURM_JOB_ID
    name: str | None
    user: str | None
    partition: str | None
    cluster: str | None
    state: str | None
    node_list: str | None


@dataclass(frozen=True)
class Accounts:
    attempts: Sequence[Attempt]
    zoned: bool  # whether times are Unix times. If not, they are wall-clock times read as UTC
    left_out: Mapping[str, int]  # reason: rows
    notes: tuple[str, ...]


class _Book(Ledger):
    def __init__(self, name: str, zone: str | None) -> None:
        super().__init__(name, zone)
        self.attempts: list[Attempt] = []

    def choose_roles(
        self, columns: Sequence[str], roles: dict[str, Column], *, sized: bool
    ) -> dict[str, Column]:
        needed = {
            "JobID": "job" in roles and sacct.is_sacct(columns),
            "Start": "start" in roles or {"end", "runtime"} <= roles.keys(),
            "End": bool(roles.keys() & {"end", "runtime"}),
            "ConsumedEnergyRaw": "energy" in roles or bool(find_column(columns, "AllocTRES")),
        }
        if lacking := [name for name, present in needed.items() if not present]:
            raise InputError(
                f"{self.name} lacks sacct's {' and '.join(lacking)}. {listing(columns)} {_REMEDY}"
            )
        roles.setdefault("submit", roles.get("start") or roles["end"])
        for role, spelling in ("node_list", "NodeList"), ("raw_job", "JobIDRaw"):
            if name := find_column(columns, spelling):
                roles[role] = Column(name)
        wanted = {"job", "time_limit", *_TIMES, *_NUMBERS, *_LABELS}
        return {role: column for role, column in roles.items() if role in wanted}

    def add(self, batch: Batch, unusable: Mapping[str, Mask]) -> None:
        unknown = np.full(len(batch["submit"]), np.nan)
        start, end, run = (batch.get(role, unknown) for role in ("start", "end", "runtime"))
        paused = np.nan_to_num(batch.get("suspended", 0))
        run = np.where(np.isnan(run), end - start - paused, run)
        start = np.where(np.isnan(start), end - run - paused, start)
        end = np.fmax(end, start + run)
        faults = {"no start or run time": ~(np.isfinite(start) & np.isfinite(run) & (run >= 0))}
        counts, keep = first_reasons({**unusable, **faults})
        self.leave_out(counts)
        columns: list[Any] = [map(str, batch["job"].filter(keep).to_pylist())]
        columns += [values[keep].tolist() for values in (start, end, run)]
        for role in _NUMBERS:
            columns.append([v if v > 0 else None for v in batch.get(role, unknown)[keep].tolist()])
        for role in _LABELS:
            known = role in batch
            texts = batch[role].filter(keep).dictionary_decode().to_pylist() if known else None
            columns.append(texts or [None] * int(keep.sum()))
        self.attempts += map(Attempt._make, zip(*columns, strict=True))

    def accounts(self) -> Accounts:
        origin = self.timeline.clock(0.0)[0].origin
        if origin is None and self.attempts:
            raise InputError(f"{self.name} holds no dates or Unix times. {_REMEDY}")
        # Overlapping exports repeat a row.
        latest = {(a.cluster, a.job, a.start_s, a.run_s): a for a in self.attempts}
        left_out = self._left_out + Counter({"exact duplicate": len(self.attempts) - len(latest)})
        zoned = origin is None or origin.tz is not None
        return Accounts(list(latest.values()), zoned, left_out, tuple(self.timeline.notes()))


def read_accounts(path: FilePath, timezone: str | None = None, name: str | None = None) -> Accounts:
    """Read any form of sacct's output. Every row is an attempt, or is left out for a reason."""
    if timezone is not None:
        time_zone(timezone)
    with open_source(path) as file:
        file.name = name or file.name
        if not file.is_json and swf.is_swf(file.head):
            raise InputError(f"{file.name} is not from sacct, and holds no energy. {_REMEDY}")
        book = _Book(file.name, timezone)
        read_file(book, file, {})
    return book.accounts()
