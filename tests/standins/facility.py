"""Small job logs, and a scheduler too plain to be wrong."""

import numpy as np
import pandas as pd

import perwatt as pw
from perwatt.clock import Clock
from perwatt.facility.logs import JobLog

H = 3600.0
MONDAY = Clock(pd.Timestamp("2024-01-01"))


def log_of(clock=MONDAY, header=None, **columns):
    jobs = pd.DataFrame(columns)
    jobs = jobs.astype(
        {c: "category" if c in ("user", "name", "partition") else float for c in jobs}
    )
    jobs.insert(0, "job", np.arange(len(jobs)))
    return JobLog(
        name="log", format="table", jobs=jobs, rows=len(jobs), clock=clock, **header or {}
    )


def run(jobs, nodes, **options):
    """Jobs are (submit, run, limit, nodes), on nodes that draw 100 W idle and 300 W busy."""
    columns = dict(
        zip(("submit_s", "run_s", "limit_s", "nodes"), zip(*jobs, strict=True), strict=True)
    )
    usual = {"node_idle": 100, "node_peak": 300, "missing_power": 300}
    log = log_of(**columns, **options.pop("columns", {}))
    return pw.simulate(log, nodes=nodes, **usual | options)


def starts(simulation):
    return simulation.schedule["start_s"].tolist()


def random_log(seed, jobs=120, nodes=16, *, watts=True, overrun=False):
    """Times are on a grid, so that many events coincide."""
    random = np.random.default_rng(seed)
    grid = random.choice([0.37, 60, 900])
    run_s = np.round(random.lognormal(7.5, 1.3, jobs).clip(max=8 * H) / grid) * grid
    size = np.ceil(nodes ** random.random(jobs) - 0.5)
    gap_s = (run_s * size).mean() / nodes / random.uniform(0.4, 2.5)
    stretch = random.choice([0.6 if overrun else 1, 1, 1.2, 2, 3], jobs)
    columns = {
        "submit_s": np.cumsum(np.round(random.exponential(gap_s, jobs) / grid)) * grid,
        "run_s": run_s,
        "limit_s": np.maximum(np.ceil(run_s * stretch / grid), 1) * grid,
        "nodes": size,
        "user": random.choice([*"abcd"], jobs),
        "name": random.choice([*"xyz"], jobs),
    }
    if watts:
        columns["power_w"] = size * random.uniform(80, 300, jobs)
    return log_of(**columns)


def held_at(times, start, end, amount):
    """The sum of `amount` over the jobs that run at each of `times`."""
    times, start, end = np.asarray(times)[:, None], np.asarray(start), np.asarray(end)
    return ((start <= times) & (times < end)) @ np.asarray(amount)


def plain_starts(jobs, needs, room, edges, key, backfill):
    """FCFS or EASY by brute force. `room(t)` is a vector like each of `needs`."""
    submit, run_s, limit = (jobs[name].to_numpy() for name in ("submit_s", "run_s", "limit_s"))
    start, now = np.full(len(jobs), np.nan), submit[0]

    def fits(j, at, booked):
        changes = [*edges, *(begin for begin, _, _ in booked)]
        return all(
            (needs[j] + sum(n for a, b, n in booked if a <= t < b) <= room(t)).all()
            for t in [at, *(t for t in changes if at < t < at + limit[j])]
        )

    while np.isnan(start).any():
        running = np.flatnonzero(start + run_s > now)
        booked = [(start[j], start[j] + limit[j], needs[j]) for j in running]
        promised = again = False
        for j in sorted(np.flatnonzero(np.isnan(start) & (submit <= now)), key=key):
            if fits(j, now, booked):
                start[j], again = now, again or run_s[j] == 0
                booked.append((now, now + limit[j], needs[j]))
            elif not backfill:
                break
            elif not promised:
                later = sorted(t for t in [*edges, *(end for _, end, _ in booked)] if t > now)
                at = next(t for t in later if fits(j, t, booked))
                booked.append((at, at + limit[j], needs[j]))
                promised = True
        if not again:
            now = min(t for t in [*submit, *(start + run_s), *edges, np.inf] if t > now)
    return start
