"""Each job's mean load, from a second file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from perwatt import tables
from perwatt.errors import InputError
from perwatt.facility.logs.log import JobLog
from perwatt.facility.logs.roles import find_role, listing
from perwatt.facility.logs.tabular import job_ids, shares


def with_load(log: JobLog, path: tables.FilePath) -> JobLog:
    """`log` with the loads in OpenDC's fragments, or in a table of job ids and loads.

    A job may have many rows. They are averaged, weighted by their durations if they have any.
    """
    with tables.open_source(path) as source:
        means, in_mhz = _means(tables.Table(source))
    if in_mhz and "cpu_capacity" not in log.jobs:
        raise InputError(
            f"{path} gives cpu_usage in MHz, but {log.name} has no column cpu_capacity. "
            "Give OpenDC's tasks as the log, or a table of job and load."
        )
    load = means.reindex(log.jobs["job"].astype("str")).to_numpy()
    if in_mhz:
        capacity = log.jobs["cpu_capacity"]
        load = np.minimum(load / capacity.where(capacity > 0).to_numpy(), 1)
    if (unknown := np.isnan(load)).all():
        raise InputError(f"{path} has a load for no job of {log.name}. Check that their ids agree.")
    notes = [f"{unknown.sum():,} jobs have no load in {path}."] if unknown.any() else []
    jobs = log.jobs.assign(load=np.where(unknown, log.jobs.get("load", np.nan), load))
    return replace(log, jobs=jobs, notes=(*log.notes, *notes))


def _means(table: tables.Table) -> tuple["pd.Series[float]", bool]:
    """The mean by id, and whether it is in MHz."""
    job, span = (find_role(table.columns, role) for role in ("job", "runtime"))
    fraction = find_role(table.columns, "load")
    value = fraction or tables.find_column(table.columns, "cpu_usage")
    if not job or not value:
        raise InputError(
            f"{table.origin.name} has no column {'load' if job else 'job'!r}. Give a table of job "
            f"and load, or OpenDC's fragments. {listing(table.columns)}"
        )
    sums = []
    for rows in table.batches([job, value, *([span] if span else [])]):
        values = shares(rows, "load", value) if fraction else tables.numbers(rows, value)
        weights = tables.durations(rows, span) if span else np.ones(len(rows))
        known = (values >= 0) & (weights > 0)
        ids = tables.cells(rows, job).cast(pa.large_string()).fill_null("").dictionary_encode()
        codes, count = ids.indices.to_numpy()[known], len(ids.dictionary)
        names = job_ids(pd.DataFrame({job: pd.array(ids.dictionary, "str")}), job)
        totals = {"weight": weights, "work": weights * values}
        sums.append(
            pd.DataFrame(
                {key: np.bincount(codes, column[known], count) for key, column in totals.items()},
                pd.array(names.cast(pa.large_string()), "str"),
            )
        )
    total = pd.concat(sums).groupby(level=0).sum()
    return total["work"] / total["weight"], not fraction
