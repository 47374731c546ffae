"""A workload as the scheduler's tables of jobs, groups, habits and tasks."""

from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.facility.devices import CONFLICTS
from perwatt.facility.engine import state
from perwatt.facility.engine.power import stretch
from perwatt.facility.engine.resources import CPU_TASK, GPU_TASK, KINDS, Resources
from perwatt.facility.engine.state import LIMIT_BANDS, NONE
from perwatt.facility.options import Options, Placement
from perwatt.facility.watts import LOG, RUNS
from perwatt.facility.workload import Workload
from perwatt.runtime.records import table

_SIZE_BANDS = 256


def tables(workload: Workload, options: Options, resources: Resources) -> dict[str, Any]:
    """Fields of the state, for a policy that schedules."""
    layout, watts, jobs = workload.layout, workload.watts, _jobs(workload)
    jobs["submit"], jobs["run"], jobs["limit"] = workload.submit_s, workload.run_s, workload.limit_s
    jobs["rank"] = np.arange(len(jobs)) if workload.rank is None else workload.rank
    # Watts that are assumed or come from stored runs are known beforehand. Logged ones are not.
    learned = (watts.source != RUNS) & (watts.source == LOG).any()
    jobs["learned"], jobs["teaches"] = learned, watts.source == LOG
    peak_w = resources.pools["peak_w"][layout.pool] * layout.units if learned.any() else 0
    jobs["guess"] = np.where(learned, peak_w, watts.draw_w)
    if options.clock < 1:
        idle_w = resources.pools["idle_w"][layout.pool] * layout.units
        for name in ("watts", "guess"):
            saved = 1 - options.clock**options.clock_exponent
            jobs[name] -= saved * np.maximum(jobs[name] - idle_w, 0)
        for name in ("run", "limit"):
            jobs[name] *= stretch(options.clock, options.compute_share)

    route = layout.pool * np.int64(KINDS)
    if options.short_nodes:
        route += workload.limit_s > options.short_limit
    if workload.devices:
        route += CPU_TASK * workload.devices.is_task
    accounts = 1
    if options.order == "fair-share":
        jobs["account"] = workload.codes("user")
        accounts += int(jobs["account"].max())
    return {
        "jobs": jobs,
        "groups": _groups(jobs, route),
        "accounts": table(state.Account, accounts),
        "account_count": accounts,
        "habits": _habits(jobs, workload, learned.any() and resources.quanta > 0),
        **_tasks(workload, options),
    }


def recorded_tables(workload: Workload) -> tuple[dict[str, Any], NDArray[np.intp]]:
    """Fields for a replay, in which each job is submitted as it starts, and the jobs' order."""
    jobs, logged = _jobs(workload), workload.log.jobs
    jobs["submit"] = logged["start_s"].fillna(logged["submit_s"]).clip(lower=workload.opens_s)
    jobs["run"], jobs["limit"] = logged["run_s"], np.inf
    groups = _groups(jobs, workload.layout.pool * np.int64(KINDS))
    order = np.argsort(jobs["submit"], kind="stable")
    return {"jobs": jobs[order], "groups": groups}, order


def _jobs(workload: Workload) -> Any:
    jobs = table(state.Job, len(workload.run_s))
    jobs["watts"], jobs["units"] = workload.watts.draw_w, workload.layout.units
    return jobs


def _groups(jobs: Any, route: NDArray[np.int64]) -> Any:
    """Sizes fall in four bands to each doubling, which keeps the smallest ones apart."""
    band = jobs["units"].astype(np.float32).view(np.int32) >> 21 & (_SIZE_BANDS - 1)
    jobs["group"], keys = pd.factorize(route * _SIZE_BANDS + band)
    routes = keys // _SIZE_BANDS
    on_cpu = np.flatnonzero(routes % KINDS // 2 == CPU_TASK // 2)
    groups = table(state.Group, len(keys) + len(on_cpu))
    groups["route"] = np.append(routes, routes[on_cpu] + GPU_TASK - CPU_TASK)
    groups["on_gpu"][on_cpu] = np.arange(len(keys), len(groups))
    return groups


def _habits(jobs: Any, workload: Workload, learns: bool) -> Any:
    """For each pool and band of time limits, then for each user, then for each of their names."""
    parents = [np.full(len(workload.layout.units_per_node) * LIMIT_BANDS, NONE)]
    key, kin = workload.layout.pool.astype(np.int64), np.full(len(jobs), NONE)
    for column in ("user", "name"):
        if learns and column in workload.log.jobs:
            codes = workload.codes(column)
            key, distinct = pd.factorize(key * (codes.max() + 1) + codes)
            parent = np.empty(len(distinct), np.int64)
            parent[key] = kin
            kin = np.where(codes > 0, key + sum(map(len, parents)), kin)
            parents.append(parent)
    jobs["kin"] = kin
    habits = table(state.Habit, sum(map(len, parents)))
    habits["parent"] = np.concatenate(parents)
    return habits


def _tasks(workload: Workload, options: Options) -> dict[str, Any]:
    if not (found := workload.devices):
        return {}
    tasks, devices = table(state.Task, len(found.is_task)), table(state.Device, 2)
    for name in tasks.dtype.names:
        if name in workload.log.jobs:
            tasks[name] = workload.log.jobs[name].fillna(0)
    devices["per_host"] = found.cores - found.gpus, found.gpus
    devices["watts"] = 0, found.gpu_w
    return {
        "tasks": tasks,
        "devices": devices,
        "hosts": table(state.Host, found.hosts),
        "host_count": found.hosts,
        "placement": get_args(Placement).index(options.placement),
        "avoids_contention": not options.ignore_contention,
        **{name: size / max(found.cores - 1, 1) for name, size in CONFLICTS.items()},
    }
