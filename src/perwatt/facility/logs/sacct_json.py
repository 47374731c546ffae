"""`sacct --json`, as the rows that `sacct -P` would print.

Since Slurm 23.02 a number may be {"set": ..., "infinite": ..., "number": ...} and a state a list
of flags. The field names follow Slurm's data_parser plugins.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd

from perwatt.errors import InputError
from perwatt.tables import Origin, Source

COLUMNS = (
    "JobID JobName User Partition Cluster State NodeList Submit Eligible Start End ElapsedRaw "
    "Suspended TimelimitRaw NNodes NCPUS ConsumedEnergyRaw JobIDRaw"
).split()

_BATCH_ROWS = 1 << 15
_NO_VALUE = 0xFFFFFFFE
_LIST = re.compile(r'"jobs"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_REMEDY = "Export it again with sacct --json, or give a table."


def batches(source: Source) -> Iterator[pd.DataFrame]:
    jobs, origin, count = _jobs(source), Origin(source.name), 0
    while chunk := list(islice(jobs, _BATCH_ROWS)):
        rows = pd.DataFrame(chunk, range(count + 1, count + 1 + len(chunk)), COLUMNS, object)
        rows.attrs["origin"] = origin
        count += len(chunk)
        yield rows


def _jobs(source: Source) -> Iterator[tuple[Any, ...]]:
    """One job at a time, because the dump is fifteen times the size of the text."""
    blocks, decoder = source.blocks(), json.JSONDecoder()
    text, at, count = next(blocks), 0, 0
    if not _LIST.search(text):
        raise InputError(f'{source.name} is JSON, but has no list of "jobs". {_REMEDY}')
    inside = False
    while True:
        if not inside:  # several dumps may follow each other in one file
            if found := _LIST.search(text, at):
                at, inside = found.end(), True
            elif more := next(blocks, ""):
                text, at = more, 0
            else:
                return
            continue
        at += len(gap[0]) if (gap := _GAP.match(text, at)) else 0
        if text.startswith("]", at):
            inside = False
            continue
        try:
            job, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            unfinished = getattr(error, "pos", 0) >= len(text.rstrip())
            if not unfinished or not (more := next(blocks, "")):
                fault = f"is damaged or cut short in job {count + 1:,}"
                raise InputError(f"{source.name} {fault}. {_REMEDY}") from None
            text, at = text[at:] + more, 0
            continue
        count += 1
        try:
            yield _row(job)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            fault = (
                f"has no {error}" if isinstance(error, KeyError) else "is not as sacct writes it"
            )
            raise InputError(f"{source.name}: job {count:,} {fault}. {_REMEDY}") from None


def _row(job: dict[str, Any]) -> tuple[Any, ...]:
    time, state = job["time"], job["state"]["current"]
    allocated = {item["type"]: _number(item.get("count")) for item in job["tres"]["allocated"]}
    return (
        _id(job),
        *(job.get(key) for key in ("name", "user", "partition", "cluster")),
        " ".join(state) if isinstance(state, list) else state,
        job.get("nodes"),
        _number(time["submission"]),
        *(_moment(time.get(key)) for key in ("eligible", "start", "end")),
        _number(time["elapsed"]),
        _number(time.get("suspended")),
        _limit(time.get("limit", 0)),
        allocated.get("node") or _number(job.get("allocation_nodes")),
        allocated.get("cpu"),
        allocated.get("energy"),
        str(job.get("job_id", "")),
    )


def _id(job: dict[str, Any]) -> str:
    for group, key, mark in ("array", "task_id", "_"), ("het", "job_offset", "+"):
        part = job.get(group) or {}
        leader, place = _number(part.get("job_id")), _number(part.get(key))
        if leader and place is not None and place < _NO_VALUE:
            return f"{leader:.0f}{mark}{place:.0f}"
    return str(job["job_id"])


def _number(value: Any) -> float | None:
    if isinstance(value, dict):
        value = value["number"] if value["set"] and not value.get("infinite") else None
    return None if value is None else float(value)


def _moment(value: Any) -> float | None:
    seconds = _number(value)
    return seconds if seconds and seconds < _NO_VALUE else None


def _limit(value: Any) -> str:
    if value is None or (isinstance(value, dict) and value.get("infinite")):
        return "UNLIMITED"
    minutes = _number(value)
    return "Partition_Limit" if minutes is None else f"{minutes:.0f}"
