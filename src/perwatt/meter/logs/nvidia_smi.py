"""Logs of `nvidia-smi --query-gpu=timestamp,index,power.draw.instant --format=csv -lms 100`."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt import tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.meter.logs.channel import Instrument
from perwatt.meter.logs.columns import Columns, Unit, named
from perwatt.meter.logs.options import LogOptions
from perwatt.meter.sensors.nvml import GAIN

SOURCE = "nvidia-smi"
_UPDATE_S = 0.1
_FASTEST_S = 0.015  # Volta, the quickest, updates every 20 ms
# The best field first, with the longest window over which any board averages it.
_WINDOWS_S = {"power.draw.instant": 0.1, "power.draw": 1.0, "power.draw.average": 1.0}
_IDENTITIES = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id", "serial")
_NO_VALUE = r"^\[|^ERR"  # [N/A], [Not Supported], [Unknown Error], [GPU is lost]


def find_columns(head: pd.DataFrame, options: LogOptions) -> Columns | None:
    """None if this is another kind of table."""
    present = {tables.split_unit(column)[0]: column for column in head.columns}
    if not (fields := [present[field] for field in _WINDOWS_S if field in present]):
        return None
    if not (time := tables.find_column(head, "timestamp")):
        raise InputError(
            f"{tables.origin(head).name} has no times. Add timestamp to nvidia-smi's --query-gpu."
        )

    def clean(batch: pd.DataFrame) -> pd.DataFrame:
        for column in batch.columns.intersection(fields):
            if tables.is_text(cells := tables.cells(batch, column)):
                batch[column] = batch[column].mask(tables.matches(cells, _NO_VALUE))
        return batch

    filled = clean(head.copy())[fields].notna().any()
    field, *more = named(head, list(options.column)) or [str(filled.idxmax())]
    if more:
        raise InputError("nvidia-smi's fields measure the same board. Give one --column.")
    identities = [present[name] for name in _IDENTITIES if name in present]
    known = [c for c in identities if not head[c].astype("str").str.contains(_NO_VALUE).any()]
    host = tables.find_column(head, "host", "hostname", "node")
    window_s = _WINDOWS_S.get(tables.split_unit(field)[0], 1.0)
    return Columns(
        time=[time],
        values={field: Unit(is_energy=False, size=1.0)},
        keys=named(head, list(options.by)) or ([host] if host else []) + known[:1],
        labels=[],
        instrument=Instrument(SOURCE, GAIN, "NVIDIA boards", _UPDATE_S, _UPDATE_S + window_s),
        clean=clean,
    )


def boards_by_position(times_s: Floats, watts: Floats, file: str) -> NDArray[np.intp]:
    """Each row's GPU where no column names it: every poll prints a quick burst of one row each."""
    steps_s = np.diff(times_s)
    if len(steps_s):
        pause = steps_s > np.quantile(steps_s, 0.97) / 2
        opens = np.flatnonzero(np.append(True, pause))
        sizes = np.diff(opens, append=len(times_s))
        boards = int(sizes[0])
        if boards > 1 and np.mean(sizes[:-1] == boards if len(sizes) > 1 else 1) > 0.9:
            return np.arange(len(times_s)) % boards
        if np.median(steps_s) < _FASTEST_S and np.mean(np.abs(np.diff(watts)) > 0) > 0.9:
            raise InputError(
                f"{file} changes faster than one GPU's sensor can, so it holds several GPUs, and "
                "nothing tells them apart. Add index to nvidia-smi's --query-gpu."
            )
    return np.zeros(len(times_s), np.intp)
