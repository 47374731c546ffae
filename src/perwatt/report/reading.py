"""A run's reading as plain lines. It loads no table library, so that `perwatt run` starts fast."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from perwatt.meter.repeats import Repeats, Spread
from perwatt.reading import Part, Reading
from perwatt.report.output import FORMULA
from perwatt.units import show

_LABEL = 13
_MOST_ROWS = 16
_EXTREMES = 4


def harmless(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def csv_cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = harmless(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA) else text


def origin(reading: Reading) -> str:
    """The words that go with every figure of energy."""
    words = "mixed, part estimated" if reading.origin == "mixed" else reading.origin
    return words if reading.complete else f"{words}, incomplete"


def summary(repeats: Repeats) -> str:
    """What `perwatt run` prints."""
    run = repeats.summary
    reading, count = run.reading, len(repeats.counted)
    scope = origin(reading) + (f"; mean of {count} runs" if count > 1 else "")
    rows = [("Energy", f"{_energy(reading)}  ({scope})")]
    rows += _breakdown(reading)
    rows += _split(run.details)
    rows.append(("Time", f"{show(reading.time_s, 's')} at {show(reading.mean_power_w, 'W')}"))
    if repeats.energy and repeats.time:
        rows += [("Spread", _spread(repeats.energy, "J")), ("", _spread(repeats.time, "s"))]
    if reading.job_energy_j is not None:
        rows.append(("Job's share", f"{show(reading.job_energy_j, 'J')}  (estimated)"))
    if hosts := len(reading.by_host()):
        ranks = f", with {run.details['ranks']} ranks" if "ranks" in run.details else ""
        rows.append(("Nodes", f"{hosts}{ranks}"))
    rows += [("Limit", _limit(setting)) for setting in run.details.get("limits", ())]
    if reading.not_covered:
        rows.append(("Not covered", ", ".join(missing.name for missing in reading.not_covered)))
    if run.exit_status:
        signalled = f" (signal {run.details['signal']})" if "signal" in run.details else ""
        rows.append(("Exit status", f"{run.exit_status}{signalled}"))
    if ids := [str(run.id) for run in repeats.runs if run.id is not None]:
        rows.append(("Stored as", f"run {ids[0]}" if len(ids) == 1 else f"runs {', '.join(ids)}"))
    warnings = (*reading.warnings, *run.details.get("baseline_warnings", ()))
    if len(warnings) > _MOST_ROWS:
        more = f"{len(warnings) - _MOST_ROWS} more warnings are in the JSON."
        warnings = (*warnings[:_MOST_ROWS], more)
    return "\n".join([*labelled(rows), *notes(replace(reading, warnings=warnings))])


def _breakdown(reading: Reading) -> list[tuple[str, str]]:
    """The parts of one node, or the nodes of many, or the extremes of very many."""
    nodes = reading.by_host()
    if len(nodes) < 2:
        return [(f"  {part.name}", _part(part)) for part in reading.parts]
    hosts = list(nodes)
    if len(hosts) > _MOST_ROWS:
        hosts.sort(key=lambda host: -nodes[host].energy_j)
    rows = []
    for host in hosts:
        node = nodes[host]
        names = ", ".join(part.name.removeprefix(f"{host}/") for part in node.parts)
        rows.append((f"  {host}", f"{show(node.energy_j, 'J'):9} {node.origin:9}  {names}"))
    if len(rows) > _MOST_ROWS:
        rows[_EXTREMES:-_EXTREMES] = [("  ...", f"{len(rows) - 2 * _EXTREMES} nodes in between")]
    return rows


def _split(details: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = []
    for kind in ("idle", "dynamic"):
        if details.get(f"{kind}_energy_j") is not None:
            energy, low, high = (details[f"{kind}_{end}_j"] for end in ("energy", "low", "high"))
            figures = _energy(Part(kind, "estimated", energy, low, high))
            rows.append((kind.title(), f"{figures}  ({details['baseline_origin']} baseline)"))
    return rows


def _limit(setting: Mapping[str, Any]) -> str:
    key, unit = ("clock_hz", "Hz") if "clock_hz" in setting else ("power_limit_w", "W")
    return f"{show(setting.get(key), unit)} on {', '.join(setting['parts'])}"


def labelled(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max(_LABEL, *(len(label) + 2 for label, _ in rows))
    return [harmless(label.ljust(width) + text) for label, text in rows]


def notes(reading: Reading) -> list[str]:
    """The warnings, and then how to measure more."""
    return [*map(harmless, [*(f"Warning: {text}" for text in reading.warnings), *reading.remedies])]


def _energy(value: Reading | Part) -> str:
    """With ± where the interval is narrow enough to be nearly even."""
    if value.uncertainty_j < 0.25 * value.energy_j:
        return f"{show(value.energy_j, 'J')} ± {show(value.uncertainty_j, 'J', 2)}"
    low, high = show(value.low_j, "J", 2), show(value.high_j, "J", 2)
    return f"{show(value.energy_j, 'J')}, between {low} and {high}"


def _part(part: Part) -> str:
    return f"{show(part.energy_j, 'J'):9} {part.origin:9}  {part.covers}"


def _spread(spread: Spread, unit: str) -> str:
    return (
        f"standard deviation {show(spread.stdev, unit, 2)}, "
        f"range {show(spread.least, unit)} to {show(spread.most, unit)}"
    )
