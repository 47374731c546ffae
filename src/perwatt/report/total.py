"""A project's total and an import from Slurm, as plain lines and as a paragraph for a paper."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from perwatt import __version__
from perwatt.report.reading import harmless, labelled
from perwatt.store.total import SWING, Total

if TYPE_CHECKING:
    from perwatt.studies.slurm_energy import Import

_KWH = 3.6e6
_SOURCES = {
    "rapl": "the processors' RAPL counters",
    "perf": "the processors' RAPL counters, read through perf",
    "nvml": "NVIDIA's on-board sensors (NVML)",
    "amdsmi": "AMD's on-board sensors (AMD SMI)",
    "ina3221": "the Jetson's on-board sensors (INA3221)",
    "grace": "the Grace module's sensors",
    "acpi": "the node's ACPI power meter",
    "serial": "an external meter",
    "command": "a meter read through a command",
    "pm_counters": "Cray's pm_counters",
    "ipmi": "the management controller (IPMI DCMI)",
    "redfish": "the management controller (Redfish)",
    "monitor": "the sensors of a perwatt monitor",
    "slurm": "Slurm's energy accounting",
}
_MISSING = {"rest of node": "the rest of the node (such as fans, disks and supply loss)"}
_MOST_LISTED = 8


def total_text(total: Total) -> str:
    counts = total.counts
    runs = f"{total.runs:,}"
    if counts["inside"]:
        runs += f", of which {counts['inside']:,} add nothing to those that they overlap"
    rows = [("Runs", runs), ("Energy", _range(total.scaled(1 / _KWH), "kWh"))]
    rows += [
        ("  measured", f"{_percent(joules, total)} by {_source(source)}")
        for source, joules in total.sum.measured_by.items()
    ]
    if total.sum.estimated_j:
        rows.append(("  estimated", _percent(total.sum.estimated_j, total)))
    facility = carbon = "unknown: give the site's --pue"
    if total.pue is not None:
        facility = f"{_range(total.scaled(total.pue, 1 / _KWH), 'kWh')} at a PUE of {total.pue:g}"
    if total.intensity_kg_per_j is None:
        carbon = "unknown: give the grid's intensity, as in --carbon 380g/kWh"
    else:
        carbon = f"{_carbon(total)} at {_intensity(total)}"
    rows += [("Facility", facility), ("CO2", carbon)]
    if total.not_covered:
        rows.append(("Not covered", ", ".join(_not_covered(total, {}))))
    paragraph = textwrap.fill(harmless(methods(total)), 100, break_on_hyphens=False)
    return "\n".join([*labelled(rows), "", paragraph])


def total_warnings(total: Total) -> list[str]:
    doubts = {
        "incomplete": "are incomplete, so the total is too low",
        "shared": "shared their hardware, and may hold other jobs' energy",
        "scattered": "are sums of short calls that may or may not overlap others, so that the "
        "total may be anywhere in its interval",
        "unplaced": "lack a time zone or a node list, so only their job ids show overlaps with "
        "metered runs",
        "outweighed": "Slurm recorded as less than was metered in them, and that are left out",
    }
    remedies = {
        "scattered": " Meter the whole program with 'perwatt run'.",
        "outweighed": " Slurm's plugin may miss the GPUs. What was not metered in those jobs is "
        "not in the total.",
    }
    return [
        f"Runs that {text}: {count:,}.{remedies.get(mark, '')}"
        for mark, text in doubts.items()
        if (count := total.counts[mark])
    ]


def methods(total: Total) -> str:
    """Each sentence appears only if it is true of the selected runs."""
    return " ".join([*_method(total), *_scope(total), *_footprint(total)])


def _method(total: Total) -> Iterator[str]:
    counts, whole = total.counts, total.sum
    scope = _count(total.runs, "run")
    if total.hosts:
        scope += f" on {'at least ' * bool(counts['unplaced'])}{_count(total.hosts, 'node')}"
    if total.first_s and total.last_s:
        first, last = (
            f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}" for at in (total.first_s, total.last_s)
        )
        scope += f" on {first}" if first == last else f" from {first} to {last}"
    energy = _range(total.scaled(1 / _KWH), "kWh")
    yield f"The energy of {scope}, compiled with perwatt {__version__}, was {energy}."
    shares = [
        f"{_percent(joules, total)} was measured by {_source(source)}"
        for source, joules in whole.measured_by.items()
    ]
    if whole.modelled_j:
        shares.append(f"{_percent(whole.modelled_j, total)} was estimated from a power model")
    if whole.extrapolated_j:
        shares.append(
            f"{_percent(whole.extrapolated_j, total)} was estimated from sensors over spans too "
            "short for them to measure"
        )
    if whole.divided_j:
        shares.append(
            f"{_percent(whole.divided_j, total)} was estimated in dividing runs that overlapped"
        )
    if shares:
        yield f"Of this, {_listed(shares)}."
    yield (
        "The range adds the bounds of all readings in full, and is not a statistical confidence "
        "interval."
    )
    if counts["imported"]:
        yield (
            "The bounds on Slurm's figures are assumed, as its accounts do not name the sensor, "
            "and jobs for which it recorded no energy, or an impossible one, are not included."
        )
    if counts["outweighed"]:
        yield (
            f"For {_count(counts['outweighed'], 'job')}, Slurm recorded less than was metered, so "
            "the metered runs count instead, without any nodes and times that they left out."
        )
    if counts["scattered"]:
        yield (
            f"The times of the short calls in {_count(counts['scattered'], 'run')} are unknown. "
            "They were taken to run back to back, and what then overlapped was counted once, so "
            "the figure may be too low or too high. The range allows for both."
        )
    elif counts["inside"] or counts["cut"]:
        yield "Energy that several runs recorded on the same hardware was counted once."
    if counts["unplaced"]:
        yield (
            "For want of a time zone or a node list, overlaps with "
            f"{_count(counts['unplaced'], 'run')} may have gone unseen and counted twice."
        )
    if whole.divided_j:
        yield (
            "Runs that overlapped in part were divided at their mean power, with bounds that allow "
            f"for {SWING:g} times that power."
        )


def _scope(total: Total) -> Iterator[str]:
    counts = total.counts
    yield (
        "The figure is all that the covered hardware drew during the runs, including its idle "
        "power and any other use of it."
    )
    if total.not_covered:
        yield f"It does not cover {_listed(_not_covered(total, _MISSING))}."
    if counts["failed"]:
        yield f"It includes {_count(counts['failed'], 'run')} that failed or ended early."
    if counts["shared"]:
        yield f"The hardware was shared with other jobs in {_count(counts['shared'], 'run')}."
    if counts["incomplete"]:
        yield (
            f"The readings of {_count(counts['incomplete'], 'run')} are incomplete, so the true "
            "energy may lie above the range."
        )


def _footprint(total: Total) -> Iterator[str]:
    if total.pue is None:
        yield "Cooling and power distribution are not included."
        return
    yield (
        f"At an assumed power usage effectiveness (PUE) of {total.pue:g}, the facility's energy "
        f"was {_range(total.scaled(total.pue, 1 / _KWH), 'kWh')}."
    )
    if total.carbon_kg:
        yield (
            f"At an assumed constant carbon intensity of {_intensity(total)}, its CO2 emissions "
            f"were {_carbon(total)}. These ranges leave out the uncertainty of both factors, and "
            "the emissions of making the hardware are not included."
        )


def import_text(done: "Import") -> str:
    rows = [("Rows", f"{done.rows:,} from {done.source}")]
    imported = _count(len(done.ids), "job")
    if done.energy_j is not None:
        imported += f" with {_figure(done.energy_j / _KWH)} kWh (measured; uncertainty assumed)"
    rows.append(("Imported", imported))
    for at, (reason, count) in enumerate(done.left_out.items()):
        rows.append(("" if at else "Left out", f"{count:,} {reason}"))
    return "\n".join(labelled(rows))


def _figure(value: float, digits: int = 3) -> str:
    """With `digits` significant digits, and never with an exponent."""
    rounded = float(f"{value:.{digits}g}")
    if rounded <= 0:
        return "0"
    return f"{rounded:,.{max(0, digits - 1 - math.floor(math.log10(rounded)))}f}"


def _range(values: Iterable[float] | None, unit: str) -> str:
    if values is None:
        return "unknown"
    middle, low, high = map(_figure, values)
    return f"{middle} {unit} ({low} to {high})"


def _carbon(total: Total) -> str:
    small = total.carbon_kg and total.carbon_kg[0] < 1
    unit, scale = ("g", 1e3) if small else ("kg", 1.0)
    return _range(total.scaled(total.pue, total.intensity_kg_per_j, scale), unit)


def _intensity(total: Total) -> str:
    return f"{(total.intensity_kg_per_j or 0) * _KWH * 1e3:.6g} g/kWh"


def _percent(joules: float, total: Total) -> str:
    """A share that is not all or nothing never rounds to either."""
    share = joules / total.sum.energy_j if total.sum.energy_j else 0.0
    if 0.9995 <= share < 1 - 1e-9:
        return "over 99.9%"
    return "under 0.1%" if 0 < share < 0.0005 else f"{100 * share:.1f}%".replace(".0%", "%")


def _source(source: str) -> str:
    return _SOURCES.get(source, f"a meter ({source})" if source else "a sensor")


def _not_covered(total: Total, words: dict[str, str]) -> list[str]:
    counted = total.counts["counted"]
    names = [
        words.get(name, name) + ("" if runs == counted else f" in {_count(runs, 'run')}")
        for name, runs in total.not_covered.items()
    ]
    rest = len(names) - _MOST_LISTED
    return [*names[:_MOST_LISTED], _count(rest, "more part")] if rest > 0 else names


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
