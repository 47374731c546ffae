"""Where an efficiency would stand in a Green500 list, as downloaded from top500.org."""

from dataclasses import dataclass

import numpy as np

from perwatt import series, tables
from perwatt.errors import InputError


@dataclass(frozen=True)
class Entry:
    rank: int
    name: str
    flops_per_joule: float


@dataclass(frozen=True)
class Ranking:
    rank: int
    rated: int  # the systems that have a power figure
    above: Entry | None
    below: Entry | None
    least_rmax_flops_per_s: float | None  # only systems in the TOP500 are listed


def rank(path: tables.FilePath, flops_per_joule: float) -> Ranking:
    table = tables.read_table(path)
    columns = list(table.columns)
    column = next((c for c in columns if "flopswatt" in tables.name_key(c)), None)
    if column is None:
        raise series.missing_column(table, "efficiency, such as Energy Efficiency [GFlops/Watts]")
    listed = tables.numbers(table, column) * _size(column)
    order = np.argsort(-listed, kind="stable")[: np.sum(listed > 0)]
    if not len(order):
        raise InputError(f"{path} rates no system in {column!r}. Download the list again.")
    titles = [
        c for name in ("name", "computer", "site") if (c := tables.find_column(columns, name))
    ]

    def entry(place: int) -> Entry | None:
        if not 0 <= place < len(order):
            return None
        names = (table[title].iloc[order[place]] for title in titles)
        name = next((each for each in names if isinstance(each, str) and each), "")
        return Entry(place + 1, name, float(listed[order[place]]))

    better = int(np.sum(listed > flops_per_joule))
    rmax = tables.find_column(columns, "rmax")
    least = None
    if rmax and "flop" in rmax.lower():
        least = float(np.nanmin(tables.numbers(table, rmax))) * _size(rmax)
    return Ranking(better + 1, len(order), entry(better - 1), entry(better), least)


def _size(column: str) -> float:
    """Older lists are in Mflops per watt."""
    prefix = tables.name_key(column).partition("flop")[0][-1:]
    return {"m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}.get(prefix, 1.0)
