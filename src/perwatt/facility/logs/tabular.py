"""The jobs in a table's rows, whether the table came from sacct, a spreadsheet or Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perwatt import tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.facility.logs import sacct
from perwatt.facility.logs.ledger import NEVER_STARTED, STILL_RUNNING, Batch, Ledger, Mask
from perwatt.facility.logs.limits import WORDS, mark_timeouts
from perwatt.facility.logs.roles import (
    POWERS,
    SHARES,
    SPANS,
    TIMES,
    Column,
    assign,
    is_opendc,
)

_LABELS = ("user", "name", "partition", "cluster", "state", "node_list", "raw_job")
_UNIT_RATIOS = {"ms": 1e-3, "min": 60, "h": 3600, "d": 86400}


@dataclass
class _Converted:
    batch: Batch
    kinds: dict[str, tables.Kind] = field(default_factory=dict)
    dropped: Mapping[str, int] = field(default_factory=dict)


def read_rows(
    ledger: Ledger,
    form: str,
    columns: Sequence[str],
    batches: Callable[[list[str]], Iterable[pd.DataFrame]],
    chosen: Mapping[str, str],
) -> None:
    """Enter the rows that `batches` gives, when it is asked for some of `columns`."""
    roles = assign(ledger.name, columns, chosen)
    slurm = sacct.Dialect(columns, roles) if sacct.is_sacct(columns) else None
    roles = ledger.choose_roles(columns, roles, sized=bool(slurm and slurm.resources))
    _describe(ledger, roles, slurm=bool(slurm))
    ledger.format = f"sacct {form}" if slurm else "OpenDC" if is_opendc(columns) else form
    wanted = [column.name for column in roles.values()] + (slurm.columns if slurm else [])

    def enter(part: _Converted) -> None:
        ledger.leave_out(part.dropped)
        ledger.timeline.place(part.batch, part.kinds)
        ledger.add(part.batch, _unfinished(part.batch, slurm=bool(slurm)))

    waiting: list[pd.DataFrame] = []  # for later rows to show how their dates and numbers are meant
    for rows in batches(wanted):
        try:
            part = _convert(rows, roles, slurm)
        except tables.AmbiguousError:
            waiting.append(rows)
            continue
        while waiting:
            enter(_convert(waiting.pop(0), roles, slurm))
        enter(part)
    for rows in waiting:
        enter(_convert(rows, roles, slurm))


def _describe(ledger: Ledger, roles: Mapping[str, Column], *, slurm: bool) -> None:
    names = {role: column.name for role, column in roles.items()}
    cpus = names.get("cpus", "" if slurm else "req").lower()
    ledger.cpus_are_allocated = "req" not in cpus and cpus != "cnumr"
    ledger.power_is_of_nodes = (
        slurm or "power_per_node" in names or names.get("power") == "node_power_consumption"
    )
    ledger.timeline.columns = names
    if names["submit"] == names.get("start"):
        ledger.notes.append("Each job is taken as submitted when it started, so it shows no wait.")


def _convert(
    rows: pd.DataFrame, roles: Mapping[str, Column], slurm: sacct.Dialect | None
) -> _Converted:
    part = _Converted({})
    if slurm:
        rows, part.dropped = slurm.allocations(rows)
    batch = part.batch
    for role, (name, scale) in roles.items():
        if role == "job":
            batch[role] = job_ids(rows, name)
        elif role in _LABELS:
            batch[role] = _text(rows, name).dictionary_encode()
        elif role in TIMES:
            batch[role], part.kinds[role] = tables.moments(rows, name, scale=scale)
            if part.kinds[role] == "number" and not scale and not tables.split_unit(name)[1]:
                _refuse_day_numbers(rows, role, name, batch[role])
        elif role in SPANS:
            words = WORDS if role == "time_limit" else None
            batch[role] = tables.durations(rows, name, scale=scale, words=words)
        elif role in SHARES:
            batch[role] = shares(rows, role, name, scale)
        elif pa.types.is_nested((values := tables.cells(rows, name)).type):
            batch[role] = _from_lists(rows, role, name, values) * (scale or 1)
        elif slurm and role in ("nodes", "cpus", "energy"):
            batch[role] = sacct.quantities(rows, name, POWERS.get(role), scale)
        else:
            batch[role] = tables.numbers(rows, name, POWERS.get(role), scale=scale)
    if slurm:
        batch |= slurm.from_resources(rows)
        if "state" in batch and not slurm.shows_allocation:
            batch["cancelled"] = _in_state(batch, "cancel")
    if {"state", "time_limit"} <= batch.keys():
        mark_timeouts(batch["time_limit"], _in_state(batch, "timeout|to$"))
    if {"runtime", "start", "end"} <= batch.keys() and part.kinds["end"] != "number":
        _refuse_wrong_unit(rows, roles["runtime"].name, batch)
    return part


def _text(rows: pd.DataFrame, column: str) -> Any:
    values = tables.cells(rows, column)
    if pa.types.is_nested(values.type):
        return pa.nulls(len(values), pa.large_string())
    text = values.cast(pa.large_string())
    return tables.without(text, pc.equal(text, ""))


def job_ids(rows: pd.DataFrame, column: str) -> Any:
    """Ids as int64 where that loses nothing, else as text."""
    values = tables.cells(rows, column)
    if pa.types.is_signed_integer(values.type) and not values.null_count:
        return values.cast(pa.int64())
    text = _text(rows, column).fill_null("")
    whole = tables.cast(text, pa.int64())
    if whole is not None and whole.cast(text.type).equals(text):
        return whole
    floats = all(tables.matches(some, r"^[1-9]\d{0,17}\.0$").all() for some in (text[:64], text))
    return pc.replace_substring(text, ".0", "").cast(pa.int64()) if floats else text


def shares(rows: pd.DataFrame, role: str, column: str, scale: float | None = None) -> Floats:
    """A column of fractions. Meters overshoot a little, so up to 1.5 counts as 1."""
    percent = "%" in column or column.lower().endswith(("pct", "percent"))
    signed = rows[column].head(100).astype("str").str.endswith("%").any()
    values = tables.numbers(rows, column)
    values *= 1 if signed else scale or (0.01 if percent else 1)
    if (over := values > 1.5).any():
        fault = f"is not a fraction from 0 to 1. If it is in percent, name it '{role} [%]'."
        raise tables.refusal(rows, column, int(over.argmax()), fault)
    return np.where(values < 0, np.nan, np.minimum(values, 1))


def _from_lists(rows: pd.DataFrame, role: str, column: str, lists: Any) -> Floats:
    """The count of a job's nodes, or the mean of its samples."""
    if not hasattr(lists, "value_lengths"):
        raise tables.refusal(rows, column, 0, f"is not a number. Give --column {role}=NAME.")
    counts = tables.as_floats(lists.value_lengths())
    if role in ("nodes", "cpus"):
        return counts
    samples = tables.as_floats(lists.flatten())
    owners = np.repeat(np.arange(len(lists)), np.nan_to_num(counts).astype(int))[samples > 0]
    totals = np.bincount(owners, samples[samples > 0], len(lists))
    return totals / np.maximum(np.bincount(owners, minlength=len(lists)), 1)


def _refuse_day_numbers(rows: pd.DataFrame, role: str, column: str, values: Floats) -> None:
    given = values[values >= 0]
    if len(given) and given.min() > 32_874 and given.max() < 54_789 and (given % 1).any():
        fault = (  # those are the years 1990 to 2049
            "looks like a spreadsheet's day number. Save the column as dates, such as "
            f"2024-02-01 13:30:00, or give --column {role}={column}:s if it holds seconds."
        )
        raise tables.refusal(rows, column, int(np.argmax(values >= 0)), fault)


def _refuse_wrong_unit(rows: pd.DataFrame, column: str, batch: Batch) -> None:
    run, span = batch["runtime"][:1000], batch["end"][:1000] - batch["start"][:1000]
    both = (run > 0) & (span > 0)
    ratios = span[both] / run[both]
    for unit, ratio in _UNIT_RATIOS.items():
        if both.any() and np.mean(np.abs(ratios / ratio - 1) < 0.02) > 0.5:
            raise InputError(
                f"{tables.origin(rows).name}: column {column!r} matches the starts and ends only "
                f"if it is in {unit}. Give --column runtime={column}:{unit}."
            )


def _in_state(batch: Batch, pattern: str) -> Mask:
    if "state" not in batch:
        return np.zeros(len(batch["submit"]), np.bool_)
    state = batch["state"]
    found = np.append(tables.matches(state.dictionary, f"(?i)^({pattern})"), False)
    return np.asarray(found[state.indices.fill_null(-1).to_numpy()], np.bool_)


def _unfinished(batch: Batch, *, slurm: bool) -> dict[str, Mask]:
    unknown = np.full(len(batch["submit"]), np.nan)
    start, end, run = (batch.get(role, unknown) for role in ("start", "end", "runtime"))
    idle = ~(run > 0)
    never = _in_state(batch, "pending|pd$|queued|held")
    if "start" in batch:
        never |= np.isnan(start) & idle & ((run != 0) | ~np.isnan(start).all() | slurm)
    # A job that is cancelled while it waits may show the moment of that as its start.
    never |= batch.get("cancelled", False) & idle & ~(end > start)
    running = _in_state(batch, "running|r$|suspended|configuring")
    if "end" in batch:
        running |= np.isnan(end) & ~np.isnan(start) & (np.isnan(run) | slurm)
    return {NEVER_STARTED: never, STILL_RUNNING: running}
