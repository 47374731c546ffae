"""Numbers and spans of time, in the forms that people and spreadsheets write."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.tables.arrow import (
    AmbiguousError,
    as_floats,
    blanked,
    cast,
    cells,
    is_text,
    matches,
    origin,
    refusal,
    without,
)
from perwatt.tables.names import column_scale, unit_size

_GROUPING = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"
_CLOCK = r"^(\d+-)?\d+:\d\d?:\d\d?(\.\d+)?$"
_ENDLESS = dict.fromkeys(["unlimited", "infinite", "infinity", "inf"], np.inf)


def proves_decimal(mark: str) -> str:
    """A pattern for the numbers that can be read only with `mark` as the decimal mark."""
    point, other = re.escape(mark), re.escape("," if mark == "." else ".")
    return (
        rf"^[+-]?(\d*{point}(\d\d?|\d{{4,}})|(0?|\d{{4,}}){point}\d+|\d*{point}\d+[eE][+-]?\d+"
        rf"|\d+({other}\d{{3}})+({point}\d*|{other}\d{{3}}))$"
    )


def numbers(
    table: pd.DataFrame, column: str, unit: str | None = None, *, scale: float | None = None
) -> Floats:
    """A column's numbers, with NaN where one is missing. A percentage becomes a fraction.

    With a `unit` such as "W", they are converted to it from the unit in a cell ("1.2 kW"), else by
    `scale`, else from the unit in the column's name.
    """
    if unit and scale is None:
        scale = column_scale(table, column, unit)
    if table[column].dtype == np.float64:
        values: Floats = table[column].to_numpy() * (scale or 1.0)
    else:
        values = _numbers(table, column, cells(table, column), unit, scale or 1.0)
    if (endless := np.isinf(values)).any():
        raise refusal(table, column, int(endless.argmax()), "is not finite. Correct or empty it.")
    return values


def durations(
    table: pd.DataFrame,
    column: str,
    *,
    scale: float | None = None,
    words: Mapping[str, float] | None = None,
) -> Floats:
    """A column's spans in seconds: plain numbers, "1-02:00:00", "90 min" or "2 days 00:00:09".

    Plain numbers are times `scale`, else in the unit of the column's name, else seconds.
    UNLIMITED is infinity, and `words` gives other words, in lower case, a value.
    """
    values = cells(table, column)
    scale = scale or column_scale(table, column, "s")
    if pa.types.is_duration(values.type):
        return as_floats(values.cast(pa.int64())) * unit_size(values.type.unit, "s")
    if not is_text(values):
        return _numbers(table, column, values, "s", scale or 1.0)
    text = blanked(values)
    if (whole := cast(text, pa.int64())) is not None:
        return as_floats(whole) * (scale or 1.0)
    if _is_pointed(table) and (plain := cast(text, pa.float64())) is not None:
        return as_floats(plain) * (scale or 1.0)
    encoded = text.dictionary_encode(null_encoding="encode")
    codes = encoded.indices.to_numpy()
    known = _spelt_spans(encoded.dictionary, _ENDLESS | dict(words or {}), scale)[codes]
    rest = without(text, pa.array(~np.isnan(known)))
    if (short := matches(rest, r"^\d+:\d\d$")).any():
        fault = "may be hours:minutes or minutes:seconds. Write it as HH:MM:SS."
        raise refusal(table, column, int(short.argmax()), fault)
    return np.where(np.isnan(known), _numbers(table, column, rest, "s", scale or 1.0), known)


def _spelt_spans(text: Any, words: Mapping[str, float], scale: float | None) -> Floats:
    """The seconds in each cell that is a word or has colons, and NaN for the others."""
    seconds = np.full(len(text), np.nan)
    if not matches(text, "[:a-zA-Z]").any():
        return seconds
    clock = matches(text, _CLOCK)
    if not clock.all():
        lower = pc.utf8_lower(pc.utf8_trim_whitespace(text.filter(~clock)))
        found = pc.index_in(lower, pa.array(list(words), text.type))
        seconds[~clock] = as_floats(pa.array(list(words.values()), pa.float64()).take(found))
        forms = [(r"^(\d+) days?,? \+?", r"\1-"), (r"^(\d+)-(\d+:\d\d)$", r"\1-\2:00")]
        forms += [(r"^(\d+)-(\d\d?)$", r"\1-\2:00:00"), (r"^(\d+:\d\d\.\d+)$", r"0:\1")]
        if scale == 3600:
            forms.append((r"^(\d+:\d\d)$", r"\1:00"))
        elif scale or clock.any():  # as Slurm writes spans under an hour
            forms.append((r"^(\d+:\d\d)$", r"0:\1"))
        for pattern, form in forms:
            lower = pc.replace_substring_regex(lower, pattern, form)
        text = pc.replace_with_mask(text, pa.array(~clock), lower)
        clock[~clock] = matches(lower, _CLOCK)
    fields = pc.split_pattern(pc.replace_substring(text.filter(clock), "-", ":"), ":")
    parts, ends = as_floats(fields.values), fields.offsets.to_numpy()
    days = np.where(np.diff(ends) == 4, parts[ends[:-1]], 0)
    ends = ends[1:]
    seconds[clock] = days * 86400 + parts[ends - 3] * 3600 + parts[ends - 2] * 60 + parts[ends - 1]
    return seconds


def _numbers(
    table: pd.DataFrame, column: str, values: Any, unit: str | None, scale: float
) -> Floats:
    if not is_text(values):
        if pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
            raise refusal(table, column, 0, "is not a number. Choose another column.")
        return as_floats(values) * scale
    pointed = _is_pointed(table)
    if pointed and (plain := cast(values, pa.float64())) is not None:  # no cell is missing
        return as_floats(plain) * scale
    text = blanked(values)
    if (plain := cast(text, pa.float64() if pointed else pa.int64())) is not None:
        return as_floats(plain) * scale
    if unit and pointed and pc.all(pc.ends_with(text, f" {unit}")).as_py():
        plain = cast(pc.utf8_slice_codeunits(text, 0, -len(unit) - 1), pa.float64())
        if plain is not None:
            return as_floats(plain)
    text = blanked(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, rf"{_GROUPING}(\d\d\d)", r"\1")
    parts = pc.extract_regex(text, r"^(?P<number>[+-]?[\d.,]+(?:[eE][+-]?\d+)?)\s*(?P<unit>\D*)$")
    digits, suffix = pc.struct_field(parts, "number"), pc.struct_field(parts, "unit")
    mark = _decimal_mark(table, column, digits, pointed)
    point, other = re.escape(mark), "," if mark == "." else "."
    whole = rf"(\d+|[1-9]\d?\d?(\{other}\d{{3}})+)"
    sound = matches(digits, rf"^[+-]?({whole}({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$")
    digits = pc.replace_substring(without(digits, pa.array(~sound)), other, "")
    found = as_floats(pc.replace_substring(digits, mark, "."))
    suffixes = suffix.fill_null("").dictionary_encode()
    sizes = [_suffix_size(spelling, unit, scale) for spelling in suffixes.dictionary.to_pylist()]
    found *= np.array(sizes)[suffixes.indices.to_numpy()]
    if (bad := np.isnan(found) & matches(text, "")).any():
        example = "a span of time. Write seconds or HH:MM:SS" if unit == "s" else None
        fault = f"is not {example or f'a number. Write it as in 1234{mark}5'}, or leave it empty."
        raise refusal(table, column, int(bad.argmax()), fault)
    return found


def _is_pointed(table: pd.DataFrame) -> bool:
    habits = origin(table)
    return habits.decimal == "." or (habits.decimal is None and habits.separator != ";")


def _suffix_size(spelling: str, unit: str | None, scale: float) -> float:
    if not spelling:
        return scale
    try:
        return unit_size(spelling, unit) if unit else 0.01 if spelling == "%" else np.nan
    except InputError:
        return np.nan


def _decimal_mark(table: pd.DataFrame, column: str, digits: Any, pointed: bool) -> str:
    habits = origin(table)
    proofs = {mark: matches(digits, proves_decimal(mark)).sum() for mark in ".,"}
    if any(proofs.values()):
        mark = max(proofs, key=lambda mark: proofs[mark])
        habits.decimal = habits.decimal or mark
        return mark
    unclear = matches(digits, rf"^[+-]?\d+[{',' if pointed else '.,'}]\d{{3}}$")
    if habits.decimal is None and unclear.any():
        fault = "is ambiguous: the mark may set off decimals or thousands. Write it as in 1234.50."
        raise refusal(table, column, int(unclear.argmax()), fault, AmbiguousError)
    return habits.decimal or "."
