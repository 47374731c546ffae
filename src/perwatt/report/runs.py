"""Stored runs as tables and as CSV."""

import csv
import io
import json
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from rich.table import Table

from perwatt.meter.repeats import Repeats
from perwatt.report.reading import csv_cell, harmless, labelled, origin, summary
from perwatt.report.run_details import detail_cells, detail_rows, pairs
from perwatt.report.terminal import table
from perwatt.store.compare import Comparison
from perwatt.store.record import Run, SlurmJob
from perwatt.units import show

_LONGEST_NAME = 60
# fmt: off
_COLUMNS = (
    "id", "kind", "name", "started_at", "time_s", "energy_j", "uncertainty_j", "low_j", "high_j",
    "origin", "job_energy_j", "mean_power_w", "complete", "parts", "not_covered", "exit_status",
    "command", "host", *(f"slurm_{name}" for name in SlurmJob._fields), "warnings", "details",
    "nodes", "idle_energy_j", "dynamic_energy_j", "meter_log_energy_j", "limits",
)
# fmt: on


def runs_table(runs: Sequence[Run]) -> Table:
    in_slurm = any(run.slurm for run in runs)
    made = table(
        *("Id", "Started", "Kind", "Time", "Energy", "Origin", "Exit"),
        *(["Job"] if in_slurm else []),
        "Name",
        right=("Id", "Time", "Energy", "Exit"),
    )
    for run in runs:
        made.add_row(
            str(run.id),
            _started(run, "%Y-%m-%d %H:%M"),
            harmless(run.kind),
            show(run.reading.time_s, "s"),
            show(run.reading.energy_j, "J"),
            origin(run.reading),
            "" if run.exit_status is None else str(run.exit_status),
            *([harmless(run.slurm.job_id) if run.slurm else ""] if in_slurm else []),
            _short_name(run),
        )
    return made


def run_text(run: Run) -> str:
    rows = [("Name", run.name), ("Kind", run.kind)]
    if run.command and shlex.join(run.command) != run.name:
        rows.append(("Command", shlex.join(run.command)))
    rows += [("Started", _started(run, "%Y-%m-%d %H:%M:%S %z")), ("Host", run.host)]
    if run.slurm:
        rows.append(("Slurm", pairs(run.slurm._asdict())))
    rows += detail_rows(run)
    return "\n".join([*labelled(rows), summary(Repeats([run]))])


def comparison_table(comparison: Comparison) -> Table:
    headers = ("Id", "Energy", "Uncertainty", "Energy ratio", "Time", "Time ratio")
    made = table(*headers, "Intervals", "Origin", "Name", right=headers)
    for place, contrast in enumerate(comparison.contrasts):
        reading = contrast.run.reading
        made.add_row(
            str(contrast.run.id),
            show(reading.energy_j, "J"),
            show(reading.uncertainty_j, "J", 2),
            _ratio(contrast.energy_ratio),
            show(reading.time_s, "s"),
            _ratio(contrast.time_ratio),
            "baseline" if place == 0 else "apart" if contrast.distinct else "overlap",
            origin(reading),
            _short_name(contrast.run),
        )
    return made


def runs_csv(runs: Sequence[Run]) -> str:
    """One row for each run. An unknown value is an empty cell."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for run in runs:
        reading = run.reading
        row = run.to_json() | detail_cells(run)
        row |= {f"slurm_{name}": value for name, value in (row["slurm"] or {}).items()}
        row |= {
            "started_at": reading.started_at
            and datetime.fromtimestamp(reading.started_at, UTC).isoformat(timespec="milliseconds"),
            "complete": json.dumps(reading.complete),
            "parts": "; ".join(f"{part.name} ({part.origin})" for part in reading.parts),
            "not_covered": "; ".join(missing.name for missing in reading.not_covered),
            "command": run.command and shlex.join(run.command),
            "warnings": " ".join(reading.warnings),
            "details": json.dumps(row["details"]) if run.details else None,
        }
        writer.writerow({key: csv_cell(value) for key, value in row.items()})
    return text.getvalue()


def _started(run: Run, form: str) -> str:
    at = run.reading.started_at
    if at is None and "wall_start_s" in run.details:  # as the dump had it, in no known zone
        return datetime.fromtimestamp(run.details["wall_start_s"], UTC).strftime(
            form.removesuffix(" %z")
        )
    return "unknown" if at is None else datetime.fromtimestamp(at).astimezone().strftime(form)


def _short_name(run: Run) -> str:
    name = harmless(run.name[: _LONGEST_NAME + 1])
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _ratio(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.3f}"
