"""Spans of a log: as typed, at equal intervals, from a file of regions, or from stored runs."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from perwatt import series, tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.meter.logs.log import MeterLog
from perwatt.meter.logs.options import seconds
from perwatt.store.record import Run
from perwatt.store.runs import find_runs

Moment = str | float | datetime

_MOST_INTERVALS = 1_000_000


@dataclass(frozen=True)
class Spans:
    names: list[str]
    start_s: Floats
    end_s: Floats


def moment(log: MeterLog, value: Moment, option: str) -> float:
    """A date, a Unix time, or a time since the log began such as "90s", on the log's clock."""
    text = value.isoformat() if isinstance(value, datetime) else str(value).strip()
    if re.fullmatch(r"[+-]?[\d.]+\s*[a-zµ]+", text):
        return _opening_s(log) + seconds(text, option, positive=False)
    table = pd.DataFrame({"time": [text]})
    try:
        if re.fullmatch(r"\d+:[\d:.]+", text) and log.clock.origin is not None:
            raise InputError("a time of day needs its date")
        series.read_moments(table, ["time"])
    except InputError:
        raise InputError(
            f"{option} is {text!r}, which is not a time. Write a date as in 2024-02-01T13:30:00, "
            "Unix seconds, or a time since the log began, as in 90s."
        ) from None
    return float(_on_clock(log, table, "time", option)[0])


def every(start_s: float, end_s: float, length: str | float) -> Spans:
    length_s = seconds(length, "--every")
    if (count := np.ceil((end_s - start_s) / length_s - 1e-6)) > _MOST_INTERVALS:
        raise InputError(f"--every {length} makes {count:.0f} intervals. Give a longer one.")
    edges_s = np.append(start_s + length_s * np.arange(max(count, 1)), end_s)
    return Spans([""] * (len(edges_s) - 1), edges_s[:-1], edges_s[1:])


def read_regions(log: MeterLog, path: tables.FilePath) -> Spans:
    """From a table with a start, an end or a duration, and perhaps a name."""
    table = tables.read_table(path)
    start = tables.find_column(table, "start", "start time", "from", "begin", "started at")
    end = tables.find_column(table, "end", "end time", "to", "stop", "finish")
    length = tables.find_column(table, "duration", "elapsed", "time")
    if not start:
        raise series.missing_column(table, "the regions' start, such as start")
    start_s = _on_clock(log, table, start, f"The start in {path}")
    if end:
        end_s = _on_clock(log, table, end, f"The end in {path}")
    elif end := length:
        end_s = start_s + tables.durations(table, length)
    else:
        raise series.missing_column(table, "the regions' end, such as end or duration")
    if (backward := ~np.isfinite(end_s) | (end_s < start_s)).any():
        fault = "does not end the region after its start. Correct it."
        raise tables.refusal(table, end, int(backward.argmax()), fault)
    name = tables.find_column(table, "name", "region", "label", "phase", "kernel", "job")
    names = table[name] if name else (f"region {k + 1}" for k in range(len(table)))
    return Spans(list(map(str, names)), start_s, end_s)


def run_span(run: Run) -> tuple[float, float]:
    if (started_at := run.reading.started_at) is None:
        raise InputError(f"Run {run.id} does not say when it began. Give --from and --to instead.")
    return started_at, started_at + run.reading.time_s


def stored_runs(log: MeterLog, start_s: float, end_s: float, host: str | None) -> Spans:
    """The stored runs and regions that lie within a span, perhaps of one host only."""
    need_instants(log, "A stored run")
    dated = [run for run in find_runs() if run.reading.started_at and host in (None, run.host)]
    runs = [run for run in dated if start_s <= run_span(run)[0] <= run_span(run)[1] <= end_s]
    starts_s, ends_s = np.array([run_span(run) for run in runs]).reshape(-1, 2).T
    return Spans([f"{run.id}: {run.name}" for run in runs], starts_s, ends_s)


def need_instants(log: MeterLog, what: str) -> None:
    if log.clock.origin is None:
        raise InputError(f"{what} has a date, but the log holds only elapsed time. Log dates too.")
    log.clock.seconds(pd.DatetimeIndex([], tz="UTC"), what)


def _opening_s(log: MeterLog) -> float:
    return 0.0 if log.clock.origin is None else log.start_s


def _on_clock(log: MeterLog, table: pd.DataFrame, column: str, what: str) -> Floats:
    times_s, kind = series.read_moments(table, [column])
    if kind == "number":
        return times_s + _opening_s(log)
    if kind == "instant" or log.clock.origin is None:
        need_instants(log, what)
        return times_s
    if log.clock.zone:
        return tables.localized(table, column, times_s, log.clock.zone)
    return log.clock.seconds(pd.DatetimeIndex((times_s * 1e6).astype("datetime64[us]")), what)
