"""The energy in meters' logs, for a terminal and as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perwatt.meter.logs.analysis import LogEnergy, Row
from perwatt.meter.logs.log import MeterLog
from perwatt.report.reading import csv_cell, harmless, labelled, origin
from perwatt.report.terminal import console, table
from perwatt.units import show

_MOST_ROWS = 200
_MOST_NAMES = 12
_FIGURES = ("Energy", "Low", "High", "Mean power")
_CSV = "name start_s end_s time_s energy_j low_j high_j mean_power_w origin complete".split()
_BASES = {
    "assumed": "assumed; state yours with --accuracy",
    "stated": "as stated",
    "NVIDIA boards": "for NVIDIA boards",
}


class Listing(NamedTuple):
    """A table as text, for the terminal and the page alike."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Sequence[str] = ()  # the headers that are aligned to the right
    note: str = ""


def facts(result: LogEnergy) -> list[tuple[str, str]]:
    reading, log = result.reading, result.log
    low, high = show(reading.low_j, "J", 4), show(reading.high_j, "J", 4)
    energy = f"{show(reading.energy_j, 'J', 4)} = {show(reading.energy_j / 3600, 'Wh', 4)}"
    rows = [
        ("Energy", f"{energy}  ({origin(reading)})"),
        ("Interval", f"{low} to {high}"),
        ("Time", f"{show(reading.time_s, 's')} at {show(reading.mean_power_w, 'W', 4)}"),
        ("Span", " to ".join(dates(log, [result.start_s, result.end_s]))),
    ]
    if (found := result.alignment) and found.resolution_s and found.drift_resolution:
        offset = f"{abs(found.offset_s):.2f} s {'ahead' if found.offset_s > 0 else 'behind'}"
        drift = f"{1e6 * found.drift:+.0f} ppm ± {1e6 * found.drift_resolution:.0f} ppm"
        fits = " and ".join(f"{r:.2f}" for r in found.correlations)
        rows.append(
            ("Log's clock", f"{offset} ± {show(found.resolution_s, 's', 2)}, drift {drift}")
        )
        rows.append(("Markers", f"found in {found.meter}, with correlations of {fits}"))
    if result.run:
        own = result.run.reading
        rows.append(
            (f"Run {result.run.id}", f"{show(own.energy_j, 'J')} on the node  ({origin(own)})")
        )
    return rows + log_facts(log)


def log_facts(log: MeterLog) -> list[tuple[str, str]]:
    """What the interval assumes, and which meters are not counted once."""
    instruments = dict.fromkeys(each.instrument for each in log.channels)
    rows = [("Tolerance", f"{100 * i.gain:g}%, {_BASES[i.basis]}") for i in instruments]
    if doubled := [each.name for each in log.channels if each.weight > 1]:
        rows.append(("Counted twice", _some(doubled)))
    for label, meters in ("Left out", log.left_out), ("Not covered", log.silent):
        for reason in dict.fromkeys(each.reason for each in meters):
            rows.append(
                (label, f"{_some([m.name for m in meters if m.reason == reason])} ({reason})")
            )
    return list(dict.fromkeys(rows))


def dates(log: MeterLog, times_s: Sequence[float]) -> list[str]:
    if log.clock.origin is None:
        return [f"{time_s:.9g} s" for time_s in times_s]
    instants = log.clock.instants(np.array(times_s), "")
    fine = instants.microsecond.any()
    return [each.isoformat(" ", "milliseconds" if fine else "seconds") for each in instants]


def listings(result: LogEnergy) -> list[Listing]:
    def listing(title: str, first: str, rows: list[Row], names: Sequence[str]) -> Listing:
        cells = [
            [name, *_figures(row), _state(row)] for name, row in zip(names, rows, strict=False)
        ]
        left = len(rows) - _MOST_ROWS
        note = f"{left} more are in --csv and --json." if left > 0 else ""
        return Listing(title, (first, *_FIGURES, "Readings"), cells[:_MOST_ROWS], _FIGURES, note)

    starts = dates(result.log, [row["start_s"] for row in result.intervals[:_MOST_ROWS]])
    found = [
        listing("Regions", "Region", result.regions, [row["name"] for row in result.regions]),
        listing("Intervals", "From", result.intervals, starts),
        listing("Meters", "Meter", result.meters, [row["name"] for row in result.meters]),
    ]
    return [each for each in found if each.rows]


def print_trace(result: LogEnergy, *, tables: bool, attached: bool) -> None:
    rows = facts(result)
    if result.run and attached:
        rows.append(("Attached to", f"run {result.run.id}"))
    print_report(
        rows if tables else [], listings(result) if tables else [], result.reading.warnings
    )


def print_report(
    rows: Sequence[tuple[str, str]], found: Sequence[Listing], warnings: Sequence[str]
) -> None:
    out = console()
    if rows:
        out.print("\n".join(labelled(rows)))
    for listing in found:
        made = table(*listing.headers, right=listing.numbers)
        for cells in listing.rows:
            made.add_row(*map(harmless, cells))
        out.print()
        out.print(made)
        if listing.note:
            out.print(listing.note)
    for warning in warnings:
        console(stderr=True).print(harmless(f"Warning: {warning}"))


def trace_csv(result: LogEnergy) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in [*result.regions, *result.intervals] or result.meters:
        writer.writerow(row | {"name": csv_cell(row["name"])})
    return text.getvalue()


def _figures(row: Row) -> list[str]:
    joules = (show(row[key], "J", 4) for key in ("energy_j", "low_j", "high_j"))
    return [*joules, show(row["mean_power_w"], "W", 4)]


def _state(row: Row) -> str:
    said = [row["origin"] or "none"]
    if "period_s" in row:
        quantity = "power" if row["quantity"] == "power" else "energy"
        said.append(f"{quantity} every {show(row['period_s'], 's', 2)}")
    if not row["complete"]:
        said.append(f"{show(row['unseen_s'], 's')} missing")
    return ", ".join(said)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)
