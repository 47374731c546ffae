"""The types in which a long log's columns can be parsed at once, as its first rows show them."""

from typing import Any

import pandas as pd
import pyarrow as pa

from perwatt import tables
from perwatt.meter.logs import nvidia_smi
from perwatt.meter.logs.columns import Columns
from perwatt.tables.table import Shortcut

_DATE = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
_NUMBER = r"^\d+(\.\d+)?$"
_TIMES = {
    _DATE + r"(\.\d{1,6})?$": pa.timestamp("us"),
    _DATE + r"(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)$": pa.timestamp("ns", "UTC"),
    _NUMBER: pa.float64(),
}
_WITHOUT_W = {"index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id"}
_DASHES = bytes.maketrans(b"/", b"-")


def find_shortcut(head: pd.DataFrame, layout: Columns) -> Shortcut | None:
    habits = tables.origin(head)
    if (habits.decimal or ("," if habits.separator == ";" else ".")) != ".":
        return None
    texts = [*layout.time, *layout.keys, *layout.labels, *filter(None, [layout.unit])]
    types: dict[str, Any] = dict.fromkeys(texts, pa.large_string())
    # The rewriting must not change a meter's name.
    if layout.instrument.source == nvidia_smi.SOURCE and set(layout.keys) <= _WITHOUT_W:
        types |= dict.fromkeys(layout.values, pa.float64())
        if _all_match(head, layout.time[0], r"^\d{4}/\d\d/\d\d [\d:.]+$"):
            types[layout.time[0]] = pa.timestamp("us")
            return Shortcut(types, lambda data: data.translate(_DASHES, b"W"))
    for column in layout.values:
        plain = _all_match(head, column, f"{_NUMBER}|^$")
        types[column] = pa.float64() if plain else pa.large_string()
    for pattern, kind in _TIMES.items():
        if len(layout.time) == 1 and _all_match(head, layout.time[0], pattern):
            types[layout.time[0]] = kind
    return None if set(types.values()) == {pa.large_string()} else Shortcut(types)


def _all_match(head: pd.DataFrame, column: str, pattern: str) -> bool:
    return bool(tables.matches(tables.cells(head, column), pattern).all())
