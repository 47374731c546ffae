"""A stored run's details as labelled rows, beyond those in the summary of `perwatt run`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from perwatt.store.claims import node_entries
from perwatt.store.record import Run
from perwatt.units import show, spell

Rows = Iterator[tuple[str, str]]

_IN_SUMMARY = ("idle_", "dynamic_", "baseline_", "limits", "ranks", "signal", "wall_start_s")
_LONGEST_VALUE = 80
_MOST_PARTS = 64


def detail_rows(run: Run) -> Rows:
    """What has no row of its own is listed by its key. The JSON holds all of it in full."""
    rest = {key: value for key, value in run.details.items() if not key.startswith(_IN_SUMMARY)}
    if node_entries(rest):
        del rest["nodes"]
    for key, rows in _SECTIONS.items():
        try:
            made = list(rows(rest[key], run))
        except (KeyError, TypeError, AttributeError):  # absent, or a user's own use of the key
            continue
        del rest[key]
        yield from made
    if run.details.get("baseline_power_w") and (time_s := run.details.get("baseline_time_s")):
        yield "Baseline", f"{show(run.details['baseline_power_w'], 'W')} over {show(time_s, 's')}"
    if len(run.reading.by_host()) > 1 and len(run.reading.parts) <= _MOST_PARTS:
        for at, part in enumerate(run.reading.parts):
            yield "" if at else "Parts", f"{part.name}: {show(part.energy_j, 'J')} {part.origin}"
    if listed := pairs(rest):
        yield "Details", listed


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {_brief(value)}" for key, value in values.items() if value is not None)


def _brief(value: Any) -> str:
    if not isinstance(value, dict | list):
        return str(value)
    text = json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"({len(value)} entries, in --json)"


def _markers(markers: Any, run: Run) -> Rows:
    lengths = " and ".join(show(marker["end_s"] - marker["start_s"], "s") for marker in markers)
    use = "" if "meter_log" in run.details else "; 'perwatt trace' finds them in a meter's log"
    yield "Markers", f"{lengths}, outside the metered time{use}"


def _meter_log(log: Any, _: Run) -> Rows:
    names = ", ".join(meter["name"] for meter in log["meters"][:4])
    names += ", ..." * (len(log["meters"]) > 4)
    yield "Meter log", f"{_energy(log)} from {names}"
    if alignment := log["alignment"]:
        how = "as stated" if alignment["resolution_s"] is None else "from the markers"
        offset, drift = alignment["offset_s"], alignment["drift"] * 1e6
        yield "", f"its clock is {offset:+.2f} s off and drifts {drift:+.0f} ppm, {how}"
    for warning in log["warnings"]:
        yield "", f"Warning: {warning}"


def _one_call(call: Any, _: Run) -> Rows:
    yield "One call", f"{_energy(call)} in {show(call['time_s'], 's')}"


def _energy(reading: Mapping[str, Any]) -> str:
    scope = reading["origin"] + ("" if reading["complete"] else ", incomplete")
    return f"{show(reading['energy_j'], 'J')} ± {show(reading['uncertainty_j'], 'J', 2)} ({scope})"


_SECTIONS = {"markers": _markers, "meter_log": _meter_log, "one_call": _one_call}


def detail_cells(run: Run) -> dict[str, Any]:
    """The details that get columns of their own in an export."""
    log, limits = run.details.get("meter_log"), run.details.get("limits")
    return {
        "nodes": len(run.reading.by_host()) or None,
        "idle_energy_j": run.details.get("idle_energy_j"),
        "dynamic_energy_j": run.details.get("dynamic_energy_j"),
        "meter_log_energy_j": log.get("energy_j") if isinstance(log, dict) else None,
        "limits": "; ".join(map(_limit, limits)) if isinstance(limits, list) else None,
    }


def _limit(setting: Any) -> str:
    try:
        key, unit = ("clock_hz", "Hz") if "clock_hz" in setting else ("power_limit_w", "W")
        return f"{' '.join(setting['parts'])}: {spell(setting[key], unit)}"
    except (KeyError, TypeError):
        return str(setting)
