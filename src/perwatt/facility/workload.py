"""A log made ready to schedule: each job with its size, time limit, watts and rank."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.facility.devices import Devices, devices_for
from perwatt.facility.layout import Layout
from perwatt.facility.logs import JobLog
from perwatt.facility.options import Options
from perwatt.facility.timetable import DAY_S
from perwatt.facility.watts import Watts, job_watts

_UNLIMITED_S = 365 * DAY_S  # as Slurm plans
_LONGEST_S, _LATEST_S = 10 * _UNLIMITED_S, 200 * _UNLIMITED_S


@dataclass(frozen=True, kw_only=True)
class Workload:
    log: JobLog
    opens_s: float
    layout: Layout
    watts: Watts
    devices: Devices | None
    limit_s: Floats  # what the scheduler plans with
    run_s: Floats  # as simulated: cut at the limit, if jobs are killed there
    rank: NDArray[np.intp] | None  # None for the order of submission
    notes: tuple[str, ...]

    @cached_property
    def submit_s(self) -> Floats:
        return self.log.jobs["submit_s"].to_numpy(np.float64)

    def codes(self, column: str) -> NDArray[np.int64]:
        """A number from 1 for each of a column's texts, and 0 where there is none."""
        if column not in self.log.jobs:
            return np.zeros(len(self.run_s), np.int64)
        return np.add(
            self.log.jobs[column].astype("category").cat.codes.to_numpy(), 1, dtype=np.int64
        )


def workload_of(log: JobLog, opens_s: float, layout: Layout, options: Options) -> Workload:
    devices, notes = devices_for(log, layout)
    task_w = np.where(devices.is_task, devices.core_w, np.nan) if devices else None
    watts = job_watts(log, options, layout, task_w)
    limit_s, run_s, remarks = _times(log, options)
    if options.order == "fair-share" and "user" not in log.jobs:
        raise InputError(
            f"Fair share needs users, and {log.name} names none. Try --column user=NAME."
        )
    scheduled = set(options.policy) != {"recorded"}
    return Workload(
        log=log,
        opens_s=opens_s,
        layout=layout,
        watts=watts,
        devices=devices,
        limit_s=limit_s,
        run_s=run_s,
        rank=_rank(log, layout, limit_s, options),
        notes=(*watts.notes, *notes, *(remarks if scheduled else ())),
    )


def _times(log: JobLog, options: Options) -> tuple[Floats, Floats, list[str]]:
    run_s, notes = log.jobs["run_s"].to_numpy(np.float64), []
    if run_s.max() > _LONGEST_S:
        job = log.jobs["job"].iloc[int(run_s.argmax())]
        raise InputError(
            f"{log.name}: job {job} runs for {run_s.max() / _UNLIMITED_S:.0f} years, and ten is "
            "the most. Check the unit of its run time, as in --column runtime=NAME:ms."
        )
    if abs(log.jobs["submit_s"]).max() > _LATEST_S:
        raise InputError(
            f"{log.name} has submissions centuries from its second 0. Check their unit, as in "
            "--column submit=NAME:ms."
        )
    asked = log.jobs["limit_s"].to_numpy() if "limit_s" in log.jobs else np.full(len(run_s), np.nan)
    limit_s = np.minimum(asked, _UNLIMITED_S)
    if (missing := ~(asked > 0)).any():
        limit_s = np.where(missing, np.maximum(options.limit_factor * run_s, 1.0), limit_s)
        notes.append(
            f"Jobs with no time limit in the log: {missing.sum():,}. Each is assumed to ask for "
            f"{options.limit_factor:g} times its run time (--limit-factor), which tells the "
            "scheduler more than real requests do."
        )
    if unlimited := int((asked > _UNLIMITED_S).sum()):
        notes.append(f"Unlimited jobs: {unlimited:,}. Each is planned as if for a year.")
    if (over := (run_s > asked) & ~missing).any():
        fate = "run on, holding up others; --overrun kill ends them there"
        if options.overrun == "kill":
            run_s = np.where(over, asked, run_s)
            fate = "are killed there; --overrun allow lets them run on"
        notes.append(f"Jobs that ran past their time limit: {over.sum():,}. Here they {fate}.")
    return limit_s, run_s, notes


def _rank(
    log: JobLog, layout: Layout, limit_s: Floats, options: Options
) -> NDArray[np.intp] | None:
    if options.order in ("age", "fair-share"):
        return None
    if callable(options.order):
        shown = [
            c for c in ("job", "submit_s", "cpus", "user", "name", "partition") if c in log.jobs
        ]
        keys = options.order(log.jobs[shown].assign(nodes=layout.nodes, limit_s=limit_s))
        keys = np.asarray(keys.sort_index() if isinstance(keys, pd.Series) else keys)
        if keys.shape != limit_s.shape or keys.dtype.kind not in "biuf" or np.isnan(keys).any():
            raise InputError("An order must return one number for each job; the lowest goes first.")
    else:
        keys = -layout.nodes if options.order == "size" else limit_s
    rank = np.empty(len(keys), np.intp)
    rank[np.argsort(keys, kind="stable")] = np.arange(len(keys))
    return rank
