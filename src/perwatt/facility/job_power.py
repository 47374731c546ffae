"""Watts a node by job name, from exported runs or from a plain table.

A reading's `energy_j` is all that the covered parts of one node drew, their idle draw included.
Its `job_energy_j` is a share of that same total, not the part above idle. So a node's idle power is
never added to a reading: that would count the processors' and GPUs' idle draw twice. A reading that
misses fans, disks and supply loss is too low by those alone, and is marked `partial`.

The watts come from `energy_j`, because they stand for a whole node and a job that holds part of one
gets its part of them. What others used of the metered node only lowers `low_w`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perwatt import tables
from perwatt.errors import InputError

_NAMES = ("name", "job_name", "job", "application", "app")
_ABOVE_IDLE = ("watts_above_idle", "power_above_idle", "above_idle", "dynamic_power")
_WITH_IDLE = ("watts_per_node", "power_per_node", "node_power", "watts", "power", "mean_power")
_NUMBERS = ("time_s", "energy_j", "low_j", "high_j", "job_energy_j", "exit_status", "slurm_nodes")
_TEXTS = ("name", "kind", "origin", "complete", "not_covered", "slurm_job_name")
_REMEDY = "Write it with 'perwatt runs export', or give a table of name and watts."


@dataclass(frozen=True)
class JobPower:
    """The mean draw of one node that runs a job."""

    watts: float
    above_idle: bool  # True if the node's idle power is still to be added
    low_w: float
    high_w: float
    origin: str  # "measured", "mixed" or "estimated", or "given" by a plain table
    partial: bool = False  # the readings miss the rest of the node, so it draws more


class _Run(NamedTuple):
    time_s: float
    energy_j: float
    low_j: float
    high_j: float
    origin: str
    partial: bool


def read_job_power(path: tables.FilePath) -> dict[str, JobPower]:
    """Read what `perwatt runs export` or `perwatt run --json` wrote, or a table of name and watts.

    Runs are found by their names and by their Slurm job names, and are weighted by time. A run that
    failed, or has no complete reading, is passed over.
    """
    with tables.open_source(path) as source:
        table = _json_table(source) if source.is_json else tables.Table(source).read()
    exported = all(tables.find_column(table, name) for name in ("name", "energy_j", "time_s"))
    if powers := _from_runs(table) if exported else _from_watts(table):
        return powers
    wanted = "run that succeeded and has a complete reading" if exported else "name with watts"
    raise InputError(f"{path} has no {wanted}. {_REMEDY}")


def _json_table(source: tables.Source) -> pd.DataFrame:
    """The runs in the columns that their CSV export has."""
    try:
        data = json.loads("".join(source.blocks()))
        runs = data.get("runs", [data]) if isinstance(data, dict) else data
        table = pd.DataFrame(map(_flat, runs), columns=[*_NUMBERS, *_TEXTS], dtype=object)
    except json.JSONDecodeError as error:
        raise InputError(f"{source.name}, line {error.lineno}: {error.msg}. {_REMEDY}") from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise InputError(f"{source.name} does not hold perwatt's runs. {_REMEDY}") from None
    table.index += 1
    table.attrs["origin"] = tables.Origin(source.name)
    return table


def _flat(run: Mapping[str, Any]) -> dict[str, Any]:
    slurm = {f"slurm_{key}": value for key, value in (run.get("slurm") or {}).items()}
    missing = "; ".join(part["name"] for part in run.get("not_covered") or ())
    return {**run, **slurm, "not_covered": missing}


def _text(table: pd.DataFrame, column: str | None) -> list[str]:
    if column is None:
        return [""] * len(table)
    # The CSV export puts an apostrophe before what a spreadsheet would run as a formula.
    text = table[column].astype("str").fillna("").str.replace(r"^'(\s*[=+@-])", r"\1", regex=True)
    return list(text.str.normalize("NFC"))


def _runs(table: pd.DataFrame) -> Iterator[tuple[dict[str, Any], _Run]]:
    """Each usable row, and its reading."""
    columns: dict[str, Any] = {key: _text(table, tables.find_column(table, key)) for key in _TEXTS}
    for key in _NUMBERS:
        name, unit = tables.find_column(table, key), {"_j": "J", "_s": "s"}.get(key[-2:])
        columns[key] = tables.numbers(table, name, unit) if name else np.full(len(table), np.nan)
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        energy_j = row["energy_j"]
        # The first node of a Slurm job is metered in full, though the job's other nodes are not.
        one_of_many = "other nodes" in row["not_covered"] and row["slurm_nodes"] > 1
        complete = row["complete"].lower() not in ("false", "0") or one_of_many
        if complete and energy_j > 0 and row["time_s"] > 0 and not abs(row["exit_status"]) > 0:
            low_j = np.fmin(row["low_j"], energy_j) * np.fmin(row["job_energy_j"] / energy_j, 1)
            high_j, origin = np.fmax(row["high_j"], energy_j), row["origin"].lower() or "given"
            partial = "rest of node" in row["not_covered"]
            yield row, _Run(row["time_s"], energy_j, low_j, high_j, origin, partial)


def _from_runs(table: pd.DataFrame) -> dict[str, JobPower]:
    # A region is only part of its Slurm job, so it stands for the job only if no command does.
    by_region, by_job, by_name = (defaultdict[str, list[_Run]](list) for _ in range(3))
    for row, run in _runs(table):
        by_name[row["name"]].append(run)
        (by_region if row["kind"] == "region" else by_job)[row["slurm_job_name"]].append(run)
    return {name: _mean(runs) for name, runs in (by_region | by_job | by_name).items() if name}


def _mean(runs: list[_Run]) -> JobPower:
    time_s, *joules = (float(total) for total in np.sum([run[:4] for run in runs], axis=0))
    watts, low_w, high_w = (energy_j / time_s for energy_j in joules)
    origins = {run.origin for run in runs}
    origin = origins.pop() if len(origins) == 1 else "mixed"
    return JobPower(watts, False, low_w, high_w, origin, any(run.partial for run in runs))


def _from_watts(table: pd.DataFrame) -> dict[str, JobPower]:
    name, above = tables.find_column(table, *_NAMES), tables.find_column(table, *_ABOVE_IDLE)
    column = above or tables.find_column(table, *_WITH_IDLE)
    if not name or not column:
        raise InputError(
            f"{tables.origin(table).name} has no column {'watts' if name else 'name'!r}. {_REMEDY}"
        )
    watts = tables.numbers(table, column, "W")
    if (negative := watts < 0).any():
        raise tables.refusal(table, column, int(negative.argmax()), "is negative. Correct it.")
    given = defaultdict(list)
    for job, value in zip(_text(table, name), watts.tolist(), strict=True):
        if job and (value >= 0 if above else value > 0):
            given[job].append(value)
    return {
        job: JobPower(sum(values) / len(values), bool(above), min(values), max(values), "given")
        for job, values in given.items()
    }
