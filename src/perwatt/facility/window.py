"""The stretch of a log that is simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd

from perwatt.clock import Clock
from perwatt.errors import InputError
from perwatt.facility.logs import JobLog
from perwatt.facility.options import Options
from perwatt.facility.timetable import DAY_S, date_of, moment
from perwatt.series import Steps

_HOUR_S = 3600.0
_MANY_WAITING = 10


def dated(log: JobLog, options: Options) -> JobLog:
    """A log of elapsed seconds, with the date that the user gives it."""
    if options.log_start is None:
        return log
    if (origin := date_of(options.log_start)) is None:
        raise InputError(
            f"--log-start: {options.log_start!r} is not a date. Write it as in 2024-08-30T09:00."
        )
    if log.clock.origin is not None:
        raise InputError(f"{log.name} holds its own dates. Leave out --log-start.")
    if origin.tz is None and options.timezone:
        origin = origin.tz_localize(options.timezone, ambiguous=True, nonexistent="shift_forward")
    origin = origin.tz_convert("UTC") if origin.tz else origin
    return replace(log, clock=Clock(origin, options.timezone))


def windowed(log: JobLog, options: Options) -> tuple[JobLog, float]:
    """The jobs in the window, and the time at which it opens."""
    jobs, left_out, notes = log.jobs, dict(log.left_out), list(log.notes)

    def leave_out(reason: str, mask: pd.Series) -> pd.DataFrame:
        if mask.any():
            left_out[reason] = int(mask.sum())
        return jobs[~mask]

    closes = np.inf
    if options.to is not None:
        closes = moment(options.to, log.clock, "--to")
        jobs = leave_out("submitted after the window", jobs["submit_s"] >= closes)
    if options.from_ is None:
        opens = float(log.jobs["submit_s"].iloc[0])
        notes += _cut_from_history(log)
    else:
        opens = moment(options.from_, log.clock, "--from")
        if opens >= closes:
            raise InputError("--to must be later than --from.")
        first_s, last_s = log.jobs["submit_s"].iloc[[0, -1]]
        if "start_s" not in jobs and opens > last_s + 7 * DAY_S:
            jobs = jobs[:0]
        if opens < first_s - DAY_S:
            notes.append(
                f"The window opens {(first_s - opens) / DAY_S:,.0f} days before the first "
                "submission, and the idle energy of that time counts."
            )
        if "start_s" in jobs:
            ended = (jobs["start_s"] < opens) & (jobs["start_s"] + jobs["run_s"] <= opens)
            jobs = leave_out("ended before the window", ended)
        jobs, remarks = _held(jobs, opens)
        notes += remarks
    if jobs.empty:
        raise InputError(
            f"No job of {log.name} lies in the window. Its submissions run from "
            + " to ".join(log.clock.show(at) for at in log.jobs["submit_s"].iloc[[0, -1]])
            + "; set --from and --to within that."
        )
    jobs = jobs.reset_index(drop=True)
    return replace(log, jobs=jobs, left_out=left_out, notes=tuple(notes)), opens


def _held(jobs: pd.DataFrame, opens: float) -> tuple[pd.DataFrame, list[str]]:
    """Earlier submissions wait for the opening. Those already running keep what they had left."""
    early = jobs["submit_s"] < opens
    if not early.any():
        return jobs, []
    notes = [
        f"Jobs submitted before the window: {early.sum():,}. They are held until it opens, and "
        "their waits count from then."
    ]
    jobs = jobs.assign(submit_s=jobs["submit_s"].clip(lower=opens))
    if "start_s" not in jobs:
        return jobs, [*notes, "The log has no starts to show which of them had already ended."]
    done_s = (opens - jobs["start_s"]).clip(lower=0).fillna(0)
    if (running := done_s > 0).any():
        jobs = jobs.assign(run_s=jobs["run_s"] - done_s, start_s=jobs["start_s"].clip(lower=opens))
        if "limit_s" in jobs:
            jobs["limit_s"] = (jobs["limit_s"] - done_s).clip(lower=1)
        jobs = jobs.iloc[np.argsort(~running.to_numpy(), kind="stable")]
        notes.append(f"Already running then: {running.sum():,}. They do only what was left.")
    return jobs, notes


def _cut_from_history(log: JobLog) -> list[str]:
    if not (sign := _idle_queue(log) or _late_beginning(log)):
        return []
    return [
        f"The log seems cut out of a longer history: {sign}. The simulation starts on an empty "
        "machine, so early waits come out too short. Open the window later with --from."
    ]


def _idle_queue(log: JobLog) -> str | None:
    """Jobs do not queue for long before an empty machine, so others must have been running."""
    if "start_s" not in log.jobs:
        return None
    jobs, show = log.jobs[log.jobs["start_s"].notna()], log.clock.show
    submit, start = jobs["submit_s"].to_numpy(), jobs["start_s"].to_numpy()
    first = start.min()
    queued = int(np.searchsorted(submit, first))
    if first - submit[0] >= (_HOUR_S if queued >= _MANY_WAITING else DAY_S):
        return (
            f"its first submission is at {show(submit[0])}, but nothing starts until "
            f"{show(first)}, with {queued:,} waiting"
        )
    early = jobs.iloc[: np.searchsorted(submit, first + 14 * DAY_S)]
    submit, start = submit[: len(early)], start[: len(early)]
    size = early["cpus" if "cpus" in early else "nodes"].fillna(0).to_numpy()
    busy = Steps.of_spans(start, start + early["run_s"].to_numpy(), size)
    half_full = busy.times_s[np.argmax(busy.values >= busy.values.max() / 2)]
    fitting = size <= busy.values.max() / 2
    if (
        queued := (fitting & (np.minimum(start, half_full) - submit > _HOUR_S)).sum()
    ) >= _MANY_WAITING:
        return f"until {show(half_full)}, {queued:,} jobs queue before a half-empty machine"
    return None


def _late_beginning(log: JobLog) -> str | None:
    days = log.jobs["submit_s"].iloc[0] / DAY_S
    if log.format == "SWF" and days > 7:
        return f"its first submission is {days:,.0f} days after its second 0"
    return None
