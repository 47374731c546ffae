"""Logs of a Jetson's `tegrastats`: a line per sample, with each rail as `NAME now/mean` in mW."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perwatt import tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.meter.logs.channel import Instrument
from perwatt.meter.logs.options import LogOptions, seconds
from perwatt.meter.logs.samples import Samples

SOURCE = "tegrastats"
_SAMPLE = r"\bRAM \d+/\d+MB"
_VALUE = r" (?P<now>\d+)(?:mW)?/\d+(?:mW)?(?:[/\s]|$)"
_STAMP = r"^(?P<time>\d\d-\d\d-\d{4} \d\d:\d\d:\d\d) "


def is_tegrastats(source: tables.Source) -> bool:
    return bool(re.search(_SAMPLE, source.head[:10_000]))


def read_tegrastats(source: tables.Source, options: LogOptions) -> list[Samples]:
    head = source.head[:100_000]
    rails = dict.fromkeys(found[1] for found in re.finditer(rf"\b([A-Z]\w*){_VALUE}", head))
    if not rails:
        raise InputError(f"{source.name} shows no power rails. Run tegrastats with sudo.")
    stamped = bool(re.search(_STAMP, head, re.MULTILINE))
    parts: dict[str, list[Floats]] = {name: [] for name in ("", *rails)}
    for block in source.blocks():
        lines = pc.split_pattern(pa.array([block], pa.large_string()), "\n").values
        lines = lines.filter(tables.matches(lines, f"{_STAMP}.*{_SAMPLE}" if stamped else _SAMPLE))
        if stamped:
            stamps = pc.utf8_slice_codeunits(lines, 0, 19)
            dates = pc.strptime(stamps, "%m-%d-%Y %H:%M:%S", "s", error_is_null=True)
            if dates.null_count:
                bad = stamps.filter(dates.is_null())[0]
                raise InputError(f"{source.name}: '{bad}' is not month-day-year. Correct it.")
            parts[""].append(tables.as_floats(dates.cast(pa.int64())))
        for rail in rails:
            milliwatts = pc.struct_field(pc.extract_regex(lines, rf"\b{rail}{_VALUE}"), "now")
            parts[rail].append(tables.as_floats(milliwatts) / 1e3)
    watts = {rail: np.concatenate(parts[rail]) for rail in rails}
    kind: tables.Kind
    if stamped:
        times_s, kind = _spread(np.concatenate(parts[""])), "wall"
        if options.timezone:
            shown = pd.DataFrame({"time": times_s.astype("datetime64[s]")})
            shown.attrs["origin"] = tables.Origin(source.name)
            times_s, kind = tables.localized(shown, "time", times_s, options.timezone), "instant"
    elif options.period is None:
        raise InputError(
            f"{source.name} has no times. Give tegrastats' interval, as in '--period 1s', which is "
            "its default."
        )
    else:
        count = len(next(iter(watts.values())))
        times_s, kind = (
            np.arange(count, dtype=np.float64) * seconds(options.period, "--period"),
            "number",
        )
    return [
        Samples(
            name=rail,
            file=source.name,
            is_energy=False,
            kind=kind,
            times_s=times_s,
            values=values,
            instrument=Instrument(SOURCE),
        )
        for rail, values in watts.items()
    ]


def _spread(stamps_s: Floats) -> Floats:
    """Stamps are whole seconds, so the samples that share one are spaced evenly over it."""
    opens = np.flatnonzero(np.diff(stamps_s, prepend=np.nan) != 0)
    counts = np.diff(opens, append=len(stamps_s))
    slots, firsts = counts.copy(), opens.copy()
    if len(counts) > 2:  # the log begins late in its first second, and ends early in its last
        slots[[0, -1]] = np.maximum(counts[[0, -1]], np.median(counts[1:-1]))
        firsts[0] -= slots[0] - counts[0]
    place = np.arange(len(stamps_s)) - np.repeat(firsts, counts)
    return np.asarray(stamps_s + place / np.repeat(slots, counts))
