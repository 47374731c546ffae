"""A column's cells as Arrow arrays, and the refusal that names one of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from perwatt.clock import Floats
from perwatt.errors import InputError

MISSING = frozenset(
    ["", "-", "--", "\N{EN DASH}", "n/a", "#n/a", "n/e", "na", "<na>", "nan", "nat", "null", "none"]
) | {"unknown"}


class AmbiguousError(InputError):
    """A value has two readings, and nothing read so far tells which is meant."""


@dataclass
class Origin:
    """The file behind a frame, and its habits, which all its columns and batches share."""

    name: str = "the table"
    separator: str = ","
    decimal: str | None = None
    day_first: bool | None = None

    def __deepcopy__(self, memo: object) -> "Origin":
        return self  # pandas copies `attrs` into every derived frame


def origin(table: pd.DataFrame) -> Origin:
    found = table.attrs.get("origin")
    return found if isinstance(found, Origin) else Origin()


def refusal(
    table: pd.DataFrame, column: str, row: int, fault: str, kind: type[InputError] = InputError
) -> InputError:
    """An error for the cell at position `row`. `fault` goes on from its value, with the remedy."""
    place = f"{'line' if table.index.name == 'line' else 'row'} {table.index[row]}"
    value = str(table[column].iloc[row])
    return kind(f"{origin(table).name}, {place}: {value[:60]!r} in column {column!r} {fault}")


def cells(table: pd.DataFrame, column: str) -> Any:
    """A column as one Arrow array, with null for a missing value."""
    try:
        values = pa.array(table[column], from_pandas=True)
    except pa.ArrowException:
        values = pa.array(table[column].astype("str"), from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_text(values: Any) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def as_floats(values: Any) -> Floats:
    floats = pc.cast(values, pa.float64(), safe=False)
    return np.array(floats.to_numpy(zero_copy_only=False), np.float64)


def matches(text: Any, pattern: str) -> NDArray[np.bool_]:
    found = pc.match_substring_regex(text, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False), np.bool_)


def blanked(text: Any) -> Any:
    """`text` with null in place of the usual words for a missing value."""
    least, most = pc.min_max(text).as_py().values()
    if least is None or "0" <= least <= most < ":":  # every cell begins with a digit
        return text
    spelt = [case(word) for word in MISSING for case in (str.lower, str.upper, str.title)]
    return without(text, pc.is_in(text, pa.array([*spelt, "NaN", "NaT"], text.type)))


def without(text: Any, mask: Any) -> Any:
    return pc.if_else(mask, pa.scalar(None, text.type), text) if pc.any(mask).as_py() else text


def cast(text: Any, kind: Any) -> Any:
    """`text` as `kind`, or None. Arrow fails slowly, so a few cells are tried first."""
    try:
        pc.cast(text[:64], kind)
        return pc.cast(text, kind)
    except pa.ArrowInvalid:
        return None
