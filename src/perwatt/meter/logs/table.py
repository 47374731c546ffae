"""Meters from a table: one in each column (wide), one in each row (long), or both."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt import series, tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.meter.logs import nvidia_smi
from perwatt.meter.logs.channel import usual_step
from perwatt.meter.logs.columns import Columns, as_unit, find_columns
from perwatt.meter.logs.options import LogOptions
from perwatt.meter.logs.samples import Samples
from perwatt.meter.logs.shortcut import find_shortcut

_HEAD_ROWS = 2000
_MOST_METERS = 100_000
_HALF_DAY_S = 43_200

Rows = NDArray[np.intp] | slice
Groups = dict[tuple[tuple[str, str], ...], Rows]  # by (column, cell) of each key


@dataclass
class _Cells:
    """Whole columns as numbers. Those of text hold places in `spellings`."""

    kind: tables.Kind
    times_s: Floats
    columns: dict[str, NDArray[Any]]
    spellings: dict[str, list[str]]


def read_table_log(source: tables.Source, options: LogOptions) -> list[Samples]:
    table = tables.Table(source)
    # A logger that is killed leaves half a line, and nvidia-smi prints its errors among the rows.
    from_nvidia = any(column.startswith("power.draw") for column in table.columns)
    batches = table.batches(table.columns, (lambda _: []) if from_nvidia else None)
    if (first := next(batches)).empty:
        raise InputError(f"{source.name} has no rows. Give a log with two readings or more.")
    head = first.head(_HEAD_ROWS)
    layout = nvidia_smi.find_columns(head, options) or find_columns(head, options)
    if table.layout:
        table.shortcut = find_shortcut(head, layout)
    cells = _gathered(chain([first], _read_ahead(batches)), layout)
    found = []
    groups = _meters(cells, layout, source.name)
    for key, rows in groups.items():
        times_s, kind = _times(cells, rows, layout.time[0], source.name, options.timezone)
        for column, unit in layout.values.items():
            values = cells.columns[column][rows]
            if unit is None:
                if (unit := as_unit(dict(key)[layout.unit or ""])) is None:
                    continue  # volts or degrees
                values = values * unit.size
            found.append(
                Samples(
                    name=_name(key, column, layout),
                    file=source.name,
                    is_energy=unit.is_energy,
                    kind=kind,
                    times_s=times_s,
                    values=values,
                    unit=unit.size,
                    instrument=layout.instrument,
                )
            )
    return found


def _read_ahead(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Parse the next batch while this one is converted."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _gathered(batches: Iterator[pd.DataFrame], layout: Columns) -> _Cells:
    texts = [*layout.keys, *layout.labels, *filter(None, [layout.unit])]
    known: dict[str, dict[str, int]] = {column: {} for column in texts}
    parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
    times, kinds = [], set()
    for batch in (layout.clean(batch) for batch in batches if len(batch)):
        times_s, kind = series.read_moments(batch, layout.time)
        times.append(times_s)
        kinds.add(kind)
        if len(kinds) > 1:
            fault = "is another kind of time than those above. Write them all alike."
            raise tables.refusal(batch, layout.time[0], 0, fault)
        for column, unit in layout.values.items():
            si = None if unit is None else "J" if unit.is_energy else "W"
            scale = unit.size if unit else None
            parts[column].append(tables.numbers(batch, column, si, scale=scale))
        for column, places in known.items():
            codes, distinct = pd.factorize(batch[column], use_na_sentinel=False)
            place = [places.setdefault(str(cell), len(places)) for cell in distinct]
            parts[column].append(np.array(place, np.int32)[codes])
    columns = {column: np.concatenate(parts.pop(column)) for column in list(parts)}
    spellings = {column: list(places) for column, places in known.items()}
    return _Cells(kinds.pop(), np.concatenate(times), columns, spellings)


def _meters(cells: _Cells, layout: Columns, file: str) -> Groups:
    keys = [*layout.keys, *filter(None, [layout.unit])]
    if not keys and layout.instrument.source == nvidia_smi.SOURCE:
        watts = cells.columns[next(iter(layout.values))]
        cells.columns["index"] = boards = nvidia_smi.boards_by_position(cells.times_s, watts, file)
        cells.spellings["index"], keys = list(map(str, range(boards.max() + 1))), ["index"]
    groups = _grouped(cells, keys, file)
    for label in layout.labels:
        # Meters run side by side, so they multiply the time covered. States only divide it.
        if 1 < len(cells.spellings[label]) <= min(len(cells.times_s) / 2, _MOST_METERS):
            finer = _grouped(cells, [*keys, label], file)
            if _side_by_side(cells, finer) > 1.5 * _side_by_side(cells, groups):
                keys, groups = [*keys, label], finer
    return groups


def _grouped(cells: _Cells, keys: list[str], file: str) -> Groups:
    if not keys:
        return {(): slice(None)}
    codes = cells.columns[keys[0]]
    for key in keys[1:]:
        codes = pd.factorize(codes * np.int64(len(cells.spellings[key])) + cells.columns[key])[0]
    if (count := int(codes.max()) + 1) > _MOST_METERS:
        raise InputError(
            f"{file}: {' and '.join(keys)} would name {count} meters. Say which columns name the "
            "meters with --by."
        )
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return {
        tuple((key, cells.spellings[key][cells.columns[key][rows[0]]]) for key in keys): rows
        for rows in np.split(order, np.cumsum(np.bincount(codes))[:-1])
    }


def _side_by_side(cells: _Cells, groups: Groups) -> float:
    """The seconds that the groups cover at their usual rates, added up."""
    steps = (np.diff(np.unique(cells.times_s[rows])) for rows in groups.values())
    return sum(float(np.minimum(each, usual_step(each)).sum()) for each in steps if len(each))


def _times(
    cells: _Cells, rows: Rows, column: str, file: str, zone: str | None
) -> tuple[Floats, tables.Kind]:
    times_s = cells.times_s[rows]
    if cells.kind == "number" and times_s.max() < 2 * _HALF_DAY_S:
        steps_s = np.diff(times_s)
        if (steps_s < -_HALF_DAY_S).any() and np.median(steps_s) > 0:
            raise InputError(f"{file}: {column!r} starts again, as at midnight. Add the date.")
    if cells.kind != "wall" or not zone:
        return times_s, cells.kind
    shown = pd.DataFrame({column: times_s.astype("datetime64[s]")})
    shown.index = pd.RangeIndex(1, len(cells.times_s) + 1)[rows]
    shown.attrs["origin"] = tables.Origin(file)
    return tables.localized(shown, column, times_s, zone), "instant"


def _name(key: tuple[tuple[str, str], ...], column: str, layout: Columns) -> str:
    if layout.instrument.source == nvidia_smi.SOURCE:
        return "/".join(f"gpu-{cell}" if name == "index" else cell for name, cell in key)
    cells = [f"{n}_{cell}" if cell.isdecimal() else cell for n, cell in key if n != layout.unit]
    return "_".join(cells + [column] * (not cells or len(layout.values) > 1))
