"""Machines in the terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from rich.table import Table

from perwatt.machine.description import Machine
from perwatt.machine.figures import ASSUMED, ESTIMATED, Part
from perwatt.machine.parts import Network, Precision, Processor
from perwatt.machine.toml_file import to_document
from perwatt.machine.totals import Totals
from perwatt.report.terminal import console, table
from perwatt.units import show

# The label and unit of each total. A total that few machines have is hidden where unknown.
_TOTALS = {
    "nodes": ("Nodes", ""),
    "racks": ("Racks", ""),
    "io_nodes": ("I/O nodes", ""),
    "expansion_slots": ("Expansion slots", ""),
    "cpu_cores": ("CPU cores", ""),
    **{name: (f"Peak {name}", "flop/s") for name in get_args(Precision)},
    "memory_bytes": ("Memory", "B"),
    "memory_bandwidth_bytes_per_s": ("Memory bandwidth", "B/s"),
    "device_memory_bytes": ("Device memory", "B"),
    "interconnect_bandwidth_bytes_per_s": ("Interconnect bandwidth", "B/s"),
    "idle_power_w": ("Idle power", "W"),
    "peak_power_w": ("Peak power", "W"),
}
_RARE = {"racks", "io_nodes", "expansion_slots", "fp16", "bf16", "device_memory_bytes"}
_LISTED = ("nodes", "fp64", "fp32", "peak_power_w")
_NODE = ("fp64", "fp32", "idle_power_w", "peak_power_w")
_LEGEND = "~ rests in part on assumed or estimated figures."


def print_catalogue(machines: Iterable[Machine]) -> None:
    out = console()
    out.print(_listing("Name", {each.name: each.totals() for each in machines}, _LISTED))
    out.print(_LEGEND)
    out.print("`perwatt machines NAME` shows one with its sources. NAME may be a file or 'this'.")


def print_machine(machine: Machine) -> None:
    out = console()
    out.print(": ".join(filter(None, [machine.name, machine.description])), style="bold")
    out.print()
    out.print(_totals_table(machine))
    if len(machine.partitions) > 1:
        out.print()
        out.print(_listing("One node of", {n: machine.node(n) for n in machine.partitions}, _NODE))
        out.print(_LEGEND)
    document = to_document(machine)
    for title, part in machine.parts().items():
        group, _, name = title.partition(".")
        figures = document[group][name] if name else document.get(group)
        if figures:
            out.print()
            out.print(_part_table(title, part, figures))
        if part.note:
            out.print(part.note, style="italic")
    if machine.sources:
        out.print()
    for name, citation in machine.sources.items():
        out.print(f"{name}: {citation}")


def _value(totals: Totals, name: str) -> Any:
    peaks: Mapping[Any, float | None] = totals.peak_flops_per_s
    return peaks[name] if name in peaks else getattr(totals, name)


def _shown(totals: Totals, name: str, digits: int) -> str:
    value, unit = _value(totals, name), _TOTALS[name][1]
    if value is not None and not unit:
        return f"{value:,}"
    return show(value, unit, digits, binary=unit == "B")


def _marked(totals: Totals, name: str) -> str:
    guessed = {ASSUMED, ESTIMATED}.intersection(totals.rests_on.get(name, ()))
    return ("~" if guessed else "") + _shown(totals, name, 3)


def _listing(title: str, rows: Mapping[str, Totals], names: tuple[str, ...]) -> Table:
    labels = [_TOTALS[name][0] for name in names]
    made = table(title, *labels, right=labels)
    for row, totals in rows.items():
        made.add_row(row, *(_marked(totals, name) for name in names))
    return made


def _totals_table(machine: Machine) -> Table:
    whole = machine.totals()
    columns = {"Total": whole}
    if whole.nodes > 1 and len(machine.partitions) == 1:
        columns["One node"] = machine.node()
    made = table("", *columns, "Rests on", right=columns)
    for name, (label, _) in _TOTALS.items():
        if name in _RARE and not _value(whole, name):
            continue
        cells = [_shown(totals, name, 4) for totals in columns.values()]
        if name in ("nodes", "racks", "io_nodes", "expansion_slots"):
            cells[1:] = [""] * (len(cells) - 1)
        made.add_row(label, *cells, ", ".join(whole.rests_on.get(name, ())))
    return made


def _part_table(title: str, part: Part, figures: dict[str, Any]) -> Table:
    made = table(f"[{title}]", "Value", "Source")
    for key, value in _rows(figures):
        made.add_row(key, value, part.source_of(key))
    if isinstance(part, Processor):
        for precision in part.flops_per_cycle:
            peak = show(part.peak_flops_per_s[precision], "flop/s", 4)
            made.add_row(f"peak.{precision}", peak, "derived")
    if isinstance(part, Network) and (bisection := part.bisection_bandwidth_bytes_per_s):
        made.add_row("bisection bandwidth", show(bisection, "B/s", 4), "derived")
    return made


def _rows(figures: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in figures.items():
        if key == "caches":
            for level, cache in value.items():
                sharers = "core" if cache["shared_by"] == 1 else f"{cache['shared_by']} cores"
                yield f"caches.{level}", f"{cache['size']} per {sharers}"
        elif key in ("note", "source"):
            continue
        elif isinstance(value, dict):
            yield from ((f"{key}.{name}", str(each)) for name, each in value.items())
        else:
            yield key, " × ".join(map(str, value)) if isinstance(value, list) else str(value)
