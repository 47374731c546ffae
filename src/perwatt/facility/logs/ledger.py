"""Collecting a log's rows in batches, so that each is used or left out for a counted reason."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from perwatt.errors import InputError
from perwatt.facility.logs.limits import settle_limits
from perwatt.facility.logs.log import JobLog
from perwatt.facility.logs.roles import Column, require
from perwatt.facility.logs.storage import Store, duplicates, share_ids
from perwatt.facility.logs.timeline import Timeline

# By role: floats with NaN for unknown, or Arrow arrays for the ids and, encoded, for the labels.
Batch = dict[str, Any]
Mask = NDArray[np.bool_]

NEVER_STARTED, STILL_RUNNING, DAMAGED = "never started", "still running", "damaged row"

_AS_READ = "load user name partition cluster gpu_speedup memory_share pcie_share cpu_capacity"


def first_reasons(masks: Mapping[str, Mask]) -> tuple[dict[str, int], Mask]:
    """How many rows each reason is the first to apply to, and the rows to which none does."""
    counts, keep = {}, np.ones(len(next(iter(masks.values()))), np.bool_)
    for reason, mask in masks.items():
        counts[reason] = int(np.count_nonzero(keep & mask))
        keep &= ~mask
    return counts, keep


class Ledger:
    def __init__(self, name: str, zone: str | None) -> None:
        self.name = name
        self.format = ""
        self.timeline = Timeline(name, zone)
        self.notes: list[str] = []
        self.nodes: int | None = None
        self.cpus: int | None = None
        self.cpus_are_allocated = self.power_is_of_nodes = False
        self._rows = self._early = 0
        self._left_out: Counter[str] = Counter()
        self._store = Store()

    def choose_roles(
        self, columns: Sequence[str], roles: dict[str, Column], *, sized: bool
    ) -> dict[str, Column]:
        """The roles to read, of those that a table has. `sized` says that it has sizes anyway."""
        require(self.name, columns, roles, sized=sized)
        return roles

    def leave_out(self, counts: Mapping[str, int]) -> None:
        """Count rows that never reach `add`."""
        self._left_out.update(counts)
        self._rows += sum(counts.values())

    def add(self, batch: Batch, unusable: Mapping[str, Mask]) -> None:
        """Enter rows whose times are placed, with the format's own reasons to leave some out."""
        jobs = _jobs(batch)
        count = len(jobs["run_s"])
        jobs["job"] = (
            batch["job"] if "job" in batch else pa.array(np.arange(count) + self._rows + 1)
        )
        self._rows += count
        sizes = [jobs[size] for size in ("nodes", "cpus") if size in jobs]
        faults = {
            "no submit time": np.isnan(jobs["submit_s"]),
            "no run time": ~np.isfinite(jobs["run_s"]),
            "negative run time": jobs["run_s"] < 0,
            "no nodes or CPUs": np.isnan(sizes).all(axis=0),
        }
        counts, keep = first_reasons({**unusable, **faults})
        self._left_out.update(counts)
        if "start_s" in jobs:
            self._early += int(np.count_nonzero(keep & (jobs["start_s"] < jobs["submit_s"])))
            np.fmin(jobs["submit_s"], jobs["start_s"], out=jobs["submit_s"])
        self._store.append(jobs, keep)

    def close(self) -> JobLog:
        if not self._store.count:
            reasons = ", ".join(f"{n:,} {why}" for why, n in (+self._left_out).most_common())
            raise InputError(
                f"{self.name} has no usable job ({reasons or 'it has no rows'}). Export a period "
                "in which jobs finished, or choose other columns with --column."
            )
        jobs = self._store.columns()
        order = self._order(jobs)
        if order is not None:
            for name in jobs:
                jobs[name] = jobs[name].take(order)
        clock, zero = self.timeline.clock(float(jobs["submit_s"][0]))
        for name in {"submit_s", "start_s"} & jobs.keys():
            jobs[name] -= zero
        self._finish(jobs)
        known = {name: values for name, values in jobs.items() if not pd.isna(values).all()}
        return JobLog(
            name=self.name,
            format=self.format,
            jobs=pd.DataFrame({"job": known.pop("job")} | known, copy=False),
            clock=clock,
            rows=self._rows,
            left_out=dict((+self._left_out).most_common()),
            nodes=self.nodes,
            cpus=self.cpus,
            cpus_are_allocated=self.cpus_are_allocated and "cpus" in known,
            power_is_of_nodes=self.power_is_of_nodes and "power_w" in known,
            notes=(*self.notes, *self.timeline.notes()),
        )

    def _order(self, jobs: dict[str, Any]) -> NDArray[np.intp] | None:
        """The rows to keep in order of submission, or None if that is all, as they are."""
        submit, copies = jobs["submit_s"], duplicates(jobs)
        if copies.any() and share_ids(jobs, copies):
            self.notes.append(
                f"{copies.sum():,} rows repeat another. They are kept, because jobs in this log "
                "share ids, as the tasks of an array may."
            )
            copies[:] = False
        self._left_out["exact duplicate"] += int(copies.sum())
        if not copies.any() and (submit[1:] >= submit[:-1]).all():
            return None
        order = np.argsort(submit, kind="stable")
        return order[~copies[order]] if copies.any() else order

    def _finish(self, jobs: dict[str, Any]) -> None:
        if "limit_s" in jobs:
            self.notes += settle_limits(jobs["limit_s"], jobs["run_s"], jobs.get("partition"))
        if "cluster" in jobs and len(clusters := jobs.pop("cluster").categories) > 1:
            self.notes.append(f"The log mixes {len(clusters)} clusters, which are read as one.")
        if self._early:
            self.notes.append(
                f"{self._early:,} jobs started before they were submitted, and are taken as "
                "submitted when they started."
            )


def _jobs(batch: Batch) -> dict[str, Any]:
    """The columns of a `JobLog`, from whichever roles the log has."""
    submit = batch["submit"]
    unknown = np.broadcast_to(np.nan, len(submit))
    end, run = batch.get("end", unknown), batch.get("runtime", unknown)
    suspended = np.nan_to_num(batch.get("suspended", 0))
    start = batch.get("start")
    if start is None and "wait" in batch:
        start = np.where(batch["wait"] >= 0, submit + batch["wait"], np.nan)
    elif start is None and "end" in batch:
        start = end - run - suspended
    if start is not None and "end" in batch:
        run = np.where(np.isnan(run), end - start - suspended, run)
    if "eligible" in batch:
        later = batch["eligible"] > submit
        eligible = np.fmin(batch["eligible"], unknown if start is None else start)
        submit = np.where(later, np.fmax(eligible, submit), submit)
    jobs = {"submit_s": submit.copy(), "run_s": run, "start_s": start}
    jobs["limit_s"] = batch.get("time_limit")
    jobs |= {size: _positive(batch[size]) for size in ("nodes", "cpus") if size in batch}

    watts = [batch["power"]] if "power" in batch else []
    if "power_per_node" in batch:
        watts.append(batch["power_per_node"] * jobs.get("nodes", unknown))
    if "energy" in batch:
        watts.append(batch["energy"] / _positive(run))
    for value in map(_positive, watts):
        best = jobs.get("power_w", unknown)
        jobs["power_w"] = np.where(np.isnan(best), value, best)

    jobs |= {role: batch.get(role) for role in _AS_READ.split()}
    if "gpu_speedup" in batch:
        jobs["gpu_speedup"] = _positive(batch["gpu_speedup"])
    return {name: values for name, values in jobs.items() if values is not None}


def _positive(values: Any) -> Any:
    return np.where(values > 0, values, np.nan)
