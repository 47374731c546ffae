"""The Standard Workload Format of the Parallel Workloads Archive.

A line holds 18 numbers, with -1 for unknown. Dialects add columns after those.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perwatt import tables
from perwatt.clock import Floats, time_zone
from perwatt.errors import InputError
from perwatt.facility.logs.ledger import DAMAGED, NEVER_STARTED, Batch, Ledger, Mask
from perwatt.facility.logs.roles import role_named

_WIDTH = 18
_SAMPLE = 200  # rows that settle the width
_PLACES = {"job": 1, "submit": 2, "wait": 3, "runtime": 4, "cpus": 5, "time_limit": 9}
_PLACES |= {"user": 12, "name": 14, "partition": 16}
_LABELS = ("user", "name", "partition")
_ALLOCATED, _CPU_TIME, _REQUESTED, _STATUS = 5, 6, 8, 11
_PARTS, _CANCELLED = (2, 3, 4), 5  # statuses. A job that ran in parts has a line of its own too

_ROW = re.compile(r"^[ \t]*(?:-?\d[\d.,eE+-]*[ \t]+){10}-?\d.*", re.MULTILINE)
# Frontier's column 5 mixes nodes and cores. Its last, as in frontier:excl:2500x112, has the nodes.
_FRONTIER, _FRONTIER_NODES = "21", r"[^:\s]+:[^:\s]+:(?P<nodes>\d+)x\d+$"
_COMMENT = re.compile(r";.*")


def is_swf(head: str) -> bool:
    """Whether the first lines that are not comments are rows of numbers, with no header above."""
    start = head[: 1 << 18]
    lines = (line for line in _COMMENT.sub("", start).splitlines() if line.strip("` \t"))
    first = next((line for line in lines if not line.startswith("#")), None)
    return start.lstrip().startswith(";") if first is None else bool(_ROW.match(first))


def read_swf(ledger: Ledger, source: tables.Source, chosen: Mapping[str, str]) -> None:
    ledger.format = "SWF"
    start = source.head[: 1 << 18]
    _read_header(ledger, start)
    rows = [row[0].split() for row in islice(_ROW.finditer(_COMMENT.sub("", start)), _SAMPLE)]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: widths[width], default=_WIDTH)
    places = _places(chosen, width)
    described = width == int(_FRONTIER) and re.match(_FRONTIER_NODES, rows[0][-1])
    if described and "nodes" not in places and places["cpus"] == _ALLOCATED:
        places["nodes"] = width
        del places["cpus"]
        ledger.notes.append("Node counts come from column 21, as in Frontier's logs.")
    ledger.cpus_are_allocated = places.get("cpus") == _ALLOCATED
    wanted = {*places.values(), _ALLOCATED, _CPU_TIME, _REQUESTED, _STATUS}
    credible: bool | None = None
    for column in _columns(ledger, source, width, wanted):
        batch: Batch = {role: column[place] for role, place in places.items()}
        run = batch["runtime"]
        if places.get("cpus") == _ALLOCATED:
            batch["cpus"] = np.where(batch["cpus"] > 0, batch["cpus"], column[_REQUESTED])
        if credible is None and (timed := (column[_CPU_TIME] > 0) & (run > 0)).any():
            credible = _credible(column[_CPU_TIME][timed], run[timed])
            if not credible:
                ledger.notes.append("The log's CPU times are not credible, so they give no load.")
        known = (column[_CPU_TIME] > 0) & (run > 0) & bool(credible)
        batch["load"] = np.minimum(column[_CPU_TIME] / np.where(known, run, np.nan), 1)
        batch["submit"] = np.where(batch["submit"] < 0, np.nan, batch["submit"])
        batch["runtime"] = np.where(run == -1, np.nan, run)
        batch["job"] = pa.array(
            np.where(abs(batch["job"]) < 2**63, batch["job"], -1).astype(np.int64)
        )
        for role in batch.keys() & _LABELS:
            batch[role] = pa.array(batch[role], mask=~(batch[role] >= 0)).dictionary_encode()
        ledger.timeline.place(batch, {"submit": "number"})
        ledger.add(batch, _unusable(column, run))


def _places(chosen: Mapping[str, str], width: int) -> dict[str, int]:
    places = {role: place for role, place in _PLACES.items() if place <= width}
    for name, text in chosen.items():
        role = role_named(name)
        if role not in (*_PLACES, "nodes", "power", "power_per_node", "energy"):
            raise InputError(f"--column {name} does not apply to SWF. Leave it out.")
        if not (text.isdecimal() and 1 <= int(text) <= width):
            raise InputError(
                f"--column {name}={text}: SWF's columns have numbers, here from 1 to {width}. "
                "Write it as in cpus=8."
            )
        places[role] = int(text)
    if places.get("nodes") in (_ALLOCATED, _REQUESTED) and places["cpus"] == _ALLOCATED:
        del places["cpus"]
    return places


def _read_header(ledger: Ledger, start: str) -> None:
    fields = re.findall(r"(?m)^[ \t]*;[ \t]*(\w+)[ \t]*:[ \t]*(\S+)", start)
    header = {key.lower(): value for key, value in reversed(fields)}

    def count(key: str) -> int | None:
        found = re.fullmatch(r"(\d{1,10})(\.0*)?", header.get(key, ""))
        return int(found[1]) or None if found else None

    ledger.nodes, ledger.cpus = count("maxnodes"), count("maxprocs")
    ledger.timeline.zero = count("unixstarttime")
    if not ledger.timeline.zone and (zone := header.get("timezonestring", "-1")) != "-1":
        try:
            ledger.timeline.zone = time_zone(zone).key
        except InputError:
            ledger.notes.append(f"The header's time zone, {zone}, is unknown. Give --timezone.")


def _credible(cpu_s: Floats, run_s: Floats) -> bool:
    """Converters fill this column with a constant, or with the sum over a job's processors."""
    constant = len(cpu_s) > 1 and cpu_s.min() == cpu_s.max() and run_s.min() < run_s.max()
    return not constant and bool(np.mean(cpu_s <= 1.05 * run_s + 1) >= 0.9)


def _unusable(column: Mapping[int, Floats], run: Floats) -> dict[str, Mask]:
    cancelled, unplaced = column[_STATUS] == _CANCELLED, ~(column[_ALLOCATED] > 0)
    no_processors = unplaced & (cancelled | ~unplaced.all())
    return {
        "part of a job": np.isin(column[_STATUS], _PARTS),
        NEVER_STARTED: (no_processors & (run <= 0)) | (cancelled & (run < 0)),
    }


def _columns(
    ledger: Ledger, source: tables.Source, width: int, wanted: set[int]
) -> Iterator[dict[int, Floats]]:
    names = [str(place + 1) for place in range(width)]
    layout = tables.Layout(names, names, 0, False, tables.Origin(source.name, " "))
    read, line = [str(place) for place in sorted(wanted)], 1
    for block in source.blocks():
        data = _single_spaced(block)
        part, lines, odd = _parsed(data, layout, read, line)
        if odd:
            rows = {at: text.split(" ") for at, text in odd if not text.startswith(("#", "`"))}
            whole = {at: row for at, row in rows.items() if len(row) >= min(width, _WIDTH)}
            ledger.leave_out({DAMAGED: len(rows) - len(whole)})
            mended = data.split(b"\n")
            for at, _ in odd:
                row = whole.get(at)
                mended[at - line] = (
                    " ".join((row + ["-1"] * width)[:width]).encode() if row else b""
                )
            part, lines, _ = _parsed(b"\n".join(mended), layout, read, line)
        line += len(lines)
        blank = np.isnan(part[read[0]])
        yield {
            int(name): values[~blank] if blank.any() else values for name, values in part.items()
        }


def _parsed(
    data: bytes, layout: tables.Layout, read: list[str], line: int
) -> tuple[dict[str, Floats], Any, list[tuple[int, str]]]:
    try:
        numeric = [name for name in read if name != _FRONTIER]
        part, lines, odd = tables.parse_block(data, layout, read, line, numeric)
        values = {name: tables.as_floats(part[name]) for name in numeric}
        if _FRONTIER in read:
            count = pc.replace_substring_regex(part[_FRONTIER], _FRONTIER_NODES, r"\1")
            values[_FRONTIER] = tables.as_floats(tables.blanked(count))
        if not any(np.isinf(column).any() for column in values.values()):
            return values, lines, odd
    except pa.ArrowInvalid:
        pass
    # Reading it as text finds the cell at fault, or a decimal comma.
    part, lines, odd = tables.parse_block(data, layout, read, line)
    frame = part.to_pandas().set_axis(lines).rename_axis("line")
    frame = frame.replace(_FRONTIER_NODES, r"\1", regex=True) if _FRONTIER in read else frame
    frame.attrs["origin"] = layout.origin
    return {name: tables.numbers(frame, name) for name in read}, lines, odd


def _single_spaced(block: str) -> bytes:
    """The same lines without comments, and with one space between numbers and none around."""
    block = _COMMENT.sub("", block) if ";" in block else block
    text = np.frombuffer(f"\n{block}\n".replace("\t", " ").encode(), np.uint8)
    text = text[:-1][(text[:-1] != 32) | (text[1:] > 32)]
    leading = np.flatnonzero(text[:-1] == 10) + 1
    leading = leading[text[leading] == 32]
    return (np.delete(text, leading) if len(leading) else text)[1:].tobytes()
