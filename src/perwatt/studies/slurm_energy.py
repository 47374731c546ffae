"""Storing the energy that Slurm's accounting recorded, as runs."""

import os
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perwatt.errors import InputError
from perwatt.facility.logs.accounts import FIELDS, Accounts, Attempt, read_accounts
from perwatt.reading import Missing, Part, Reading
from perwatt.store.database import StoreError
from perwatt.store.hostlist import expand
from perwatt.store.record import Run, SlurmJob
from perwatt.store.runs import save_runs
from perwatt.store.selection import IMPORTED, Selection, rows, without_collector
from perwatt.tables import FilePath

# Both are assumed, because the accounts name neither the sensor nor how often it was read.
GAIN = 0.10
POLL_S = 30.0

NO_ENERGY, KNOWN, UNSELECTED = "no energy recorded", "already imported", "not selected"
IMPOSSIBLE = "impossible energy"

_NODE_W = 1.0, 50e3  # far below and far above what any node draws
_MOST_NODES = 10_000  # assumed where the dump does not say

_PATIENCE_S = 600
_BATCH = 2000  # runs for each transaction, so that other runs are not locked out for long
_ZONE_STEP_S, _ZONE_REACH_S = 900, 26 * 3600  # time zones differ by multiples of a quarter hour
_UNSEEN = Missing("whatever Slurm's plugin leaves out", "the accounts do not name the sensor")
_SHARED = (
    "The job shared a node. Slurm meters whole nodes, so this figure may hold other jobs' energy."
)


@dataclass(frozen=True)
class Import:
    """`rows` is the imported jobs plus all that are left out."""

    source: str
    ids: Sequence[int]
    energy_j: float | None
    shared: int
    left_out: Mapping[str, int]
    warnings: tuple[str, ...]

    @property
    def rows(self) -> int:
        return len(self.ids) + sum(self.left_out.values())

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "rows": self.rows,
            "imported": len(self.ids),
            "energy_j": self.energy_j,
            "shared": self.shared,
            "left_out": dict(self.left_out),
            "assumed_gain": GAIN,
            "assumed_poll_s": POLL_S,
            "ids": list(self.ids),
            "warnings": list(self.warnings),
        }


@without_collector()
def import_jobs(
    path: FilePath | None = None,
    selection: Selection | None = None,
    *,
    user: str | None = None,
    timezone: str | None = None,
) -> Import:
    """Store each attempt of each job in a dump, or without one of the caller's jobs in sacct."""
    selection = selection or Selection()
    accounts = _ask_sacct(selection, user) if path is None else read_accounts(path, timezone)
    shared = _sharing(accounts.attempts)
    left_out, measured = Counter(accounts.left_out), []
    for job in accounts.attempts:
        if path is not None and not (
            selection.has_job(job.job, job.raw_job)
            and selection.has_start(job.start_s, zoned=accounts.zoned)
            and user in (None, job.user)
        ):
            left_out[UNSELECTED] += 1
        elif job.energy_j is None:
            left_out[NO_ENERGY] += 1
        elif not _possible(job):
            left_out[IMPOSSIBLE] += 1
        else:
            measured.append(job)
    fresh = _unknown(measured)
    left_out[KNOWN] += len(measured) - len(fresh)
    ids: list[int] = []
    for first in range(0, len(fresh), _BATCH):
        batch = fresh[first : first + _BATCH]
        if not (stored := save_runs([_run(job, accounts.zoned, job in shared) for job in batch])):
            raise StoreError(
                f"Only {len(ids):,} of {len(fresh):,} jobs were stored. Mend the store as the "
                "warning says and import again, which adds only the rest."
            )
        ids += stored
    sharers = sum(job in shared for job in fresh)
    return Import(
        "sacct" if path is None else str(path),
        ids,
        sum(job.energy_j or 0 for job in fresh) if fresh else None,
        sharers,
        dict((+left_out).most_common()),
        (*accounts.notes, *_warnings(fresh, accounts.zoned, sharers, left_out)),
    )


def _ask_sacct(selection: Selection, user: str | None) -> Accounts:
    argv = ["sacct", "-X", "-D", "-P", "--noconvert", "-o", FIELDS, f"--user={user or os.getuid()}"]
    if selection.jobs:
        argv.append(f"--jobs={','.join(selection.jobs)}")
    if selection.since:
        argv.append(f"--starttime={selection.since.astimezone():%Y-%m-%dT%H:%M:%S}")
    remedy = "Run this on the cluster's login node, or give a saved dump as FILE."
    with tempfile.NamedTemporaryFile() as dump:
        try:
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=dump,
                stderr=subprocess.PIPE,
                env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
                timeout=_PATIENCE_S,
                check=False,
            )
        except OSError as error:
            raise InputError(f"Cannot run sacct: {error.strerror}. {remedy}") from None
        except subprocess.TimeoutExpired:
            raise InputError("sacct did not answer in 10 min. Ask for a shorter period.") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-500:]
            raise InputError(f"sacct failed with status {done.returncode}: {said!r}. {remedy}")
        return read_accounts(dump.name, name="sacct's output")


def _possible(job: Attempt) -> bool:
    """A counter that wrapped or was reset can leave any number in the accounts."""
    nodes = job.nodes or len(expand(job.node_list or ""))
    least_j = _NODE_W[0] * (nodes or 1) * (job.run_s - 2 * POLL_S)
    most_j = _NODE_W[1] * (nodes or _MOST_NODES) * (job.end_s - job.start_s + 2 * POLL_S)
    return least_j <= (job.energy_j or 0.0) <= most_j


def _sharing(attempts: Sequence[Attempt]) -> set[Attempt]:
    """The jobs that met another on a node, or held fewer of its CPUs than another job did."""
    visits: defaultdict[tuple[str | None, str], list[Attempt]] = defaultdict(list)
    for job in sorted(attempts, key=lambda job: job.start_s):
        for node in expand(job.node_list or ""):
            visits[job.cluster, node].append(job)
    shared = set()
    for jobs in visits.values():
        most_cpus = max((job.cpus or 0 for job in jobs if job.nodes == 1), default=0)
        longest = None
        for job in jobs:
            if job.nodes == 1 and job.cpus and job.cpus < most_cpus:
                shared.add(job)
            if longest and job.start_s < min(longest.end_s, job.end_s):
                shared |= {job, longest}
            if not longest or job.end_s > longest.end_s:
                longest = job
    return shared


def _unknown(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Those not yet stored, even from a dump in another form or another time zone."""
    stored = defaultdict(list)
    for row in rows(Selection(kinds=[IMPORTED])):
        for job_id in {row.job, row.details.get("raw_job_id")} - {None}:
            stored[job_id, row.reading["time_s"]].append(
                (row.id, row.start_s or 0.0, row.details.get("cluster"), row.reading["energy_j"])
            )
    matched: set[int] = set()

    def known(job: Attempt, *, shifted: bool) -> bool:
        for job_id in (job.job, job.raw_job):
            for run_id, start_s, cluster, energy_j in stored.get((job_id, job.run_s), ()):
                if run_id in matched or len({cluster, job.cluster} - {None}) > 1:
                    continue
                apart_s = round(abs(start_s - job.start_s))
                # ConsumedEnergy may have only three digits.
                alike = abs(energy_j / (job.energy_j or 1) - 1) < 0.01
                by_zone = alike and apart_s <= _ZONE_REACH_S and not apart_s % _ZONE_STEP_S
                if by_zone if shifted else not apart_s:
                    matched.add(run_id)
                    return True
        return False

    unmatched = [job for job in attempts if not known(job, shifted=False)]
    return [job for job in unmatched if not known(job, shifted=True)]


def _run(job: Attempt, zoned: bool, shared: bool) -> Run:
    energy_j = job.energy_j or 0.0
    doubt = GAIN + POLL_S / max(job.run_s, POLL_S)
    part = Part(
        "nodes",
        "measured",
        energy_j,
        low_j=energy_j * max(1 - doubt, 0.0),
        high_j=energy_j * (1 + doubt),
        source="slurm",
        covers="the job's nodes, as Slurm's accounting recorded them; the uncertainty is assumed",
        shared=shared,
        details={"assumed_gain": GAIN, "assumed_poll_s": POLL_S},
    )
    reading = Reading(
        job.run_s,
        (part,),
        not_covered=(_UNSEEN,),
        warnings=(_SHARED,) if shared else (),
        started_at=job.start_s if zoned else None,
    )
    details = {
        "state": job.state,
        "user": job.user,
        "partition": job.partition,
        "cluster": job.cluster,
        "raw_job_id": None if job.raw_job == job.job else job.raw_job,
        "cpus": job.cpus and round(job.cpus),
        "suspended_s": job.end_s - job.start_s - job.run_s or None,
        "wall_start_s": None if zoned else job.start_s,
    }
    return Run(
        reading,
        IMPORTED,
        job.name or f"job {job.job}",
        job.node_list or "",
        {key: value for key, value in details.items() if value is not None},
        slurm=SlurmJob(job.job, job.name, round(job.nodes) if job.nodes else None),
    )


def _warnings(
    fresh: Sequence[Attempt], zoned: bool, sharers: int, left_out: Mapping[str, int]
) -> Iterator[str]:
    if unmeasured := left_out[NO_ENERGY]:
        yield (
            f"Jobs for which Slurm recorded no energy, and that no total includes: {unmeasured:,}. "
            "'scontrol show config' shows whether the site has an AcctGatherEnergyType."
        )
    if impossible := left_out[IMPOSSIBLE]:
        yield (
            f"Jobs recorded at under {_NODE_W[0]:g} W or over {_NODE_W[1] / 1e3:g} kW a node, and "
            f"that no total includes: {impossible:,}. Ask the site to check Slurm's energy plugin."
        )
    if sharers:
        yield (
            f"Jobs that shared a node, and may hold other jobs' energy: {sharers:,}. "
            "Submit with --exclusive for figures that are a job's own."
        )
    if blind := sum(not expand(job.node_list or "") for job in fresh):
        yield f"Jobs without a NodeList, which may have shared a node unseen: {blind:,}."
    if len(users := {job.user for job in fresh} - {None}) > 1:
        yield f"The jobs are those of {len(users):,} users. --user takes only one's."
    if fresh and not zoned:
        yield (
            "The dump's times have no zone, so these jobs are matched with metered runs by job id "
            "alone. Give --timezone, or export with SLURM_TIME_FORMAT=%s."
        )
