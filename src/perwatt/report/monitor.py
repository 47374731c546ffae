"""A monitor's totals in words and cells, which the terminal and the page share."""

import time
from typing import NamedTuple

from rich.console import Group
from rich.text import Text

from perwatt.meter.monitor.status import NodeStatus, PartStatus
from perwatt.meter.monitor.totals import Totals
from perwatt.report.reading import harmless
from perwatt.report.terminal import table
from perwatt.units import show

NUMBERS = ("Power", "Energy")
_NAMED = 5  # missing nodes in one line
_ORIGINS = {"mixed": "mixed, part estimated", None: "no node reports"}


class Figure(NamedTuple):
    label: str
    value: str
    note: str
    alarm: bool = False


class Row(NamedTuple):
    cells: list[str]
    alarm: bool = False


def figures(totals: Totals) -> list[Figure]:
    bound = "" if totals.complete or totals.power_w is None else "at least "
    origin = _ORIGINS.get(totals.origin) or str(totals.origin)
    lack = "" if totals.complete else _lack(totals)
    span = f"{show(totals.low_w, 'W')} to {show(totals.high_w, 'W')}"
    power = bound + show(totals.power_w, "W")
    found = [Figure("Power", power, f"{origin}; {lack or span}", bool(lack))]
    metered = totals.pue_source == "meter"
    if totals.cap_applies_to == "facility":
        source = {"meter": "measured", "stated": "estimated from the stated PUE"}
        note = source.get(totals.pue_source or "", "no value from its meter")
        watts = ("" if metered or not totals.pue else bound) + show(totals.facility_power_w, "W")
        found.append(Figure("Facility", watts, note, totals.facility_power_w is None))
        if totals.pue is None:
            found.append(Figure("PUE", "unknown", lack if metered else note, True))
        else:
            note = f"facility meter; nodes {origin}" if metered else "stated, not measured"
            found.append(Figure("PUE", f"{totals.pue:.2f}", note))
    if totals.cap_w is not None:
        room_w, sure = totals.most_headroom_w, totals.headroom_w is not None
        value = ("" if sure or room_w is None else "at most ") + show(room_w, "W")
        over = room_w is not None and room_w < 0
        note = (
            f"{'OVER the ' * over}cap of {show(totals.cap_w, 'W')} on the {totals.cap_applies_to}"
        )
        note += "" if metered or totals.origin in ("measured", None) else f"; power {origin}"
        note += "" if sure or not lack else f"; {lack}"
        found.append(Figure("Headroom", value, note, over or not sure))
    return found


def rows(totals: Totals) -> tuple[list[str], list[Row]]:
    """The headers, and a row for each followed node or else for each part. Trouble comes first."""
    if totals.following:
        nodes = sorted(totals.nodes, key=lambda node: node.complete)
        return ["Node", "Power", "Energy", "Origin", "Address"], [*map(_node_row, nodes)]
    return ["Part", "Power", "Energy", "Origin", "Covers"], [*map(_part_row, totals.nodes[0].parts)]


def title(totals: Totals) -> str:
    count = len(totals.nodes)
    return f"{count} node{'s' * (count != 1)}" if totals.following else totals.nodes[0].name


def notes(totals: Totals) -> list[str]:
    if totals.following:
        warned = [f"{node.name}: {text}" for node in totals.nodes for text in node.warnings]
        more = [f"Nodes have {len(warned) - _NAMED} more warnings."] * (len(warned) > _NAMED)
        return [*totals.warnings, *warned[:_NAMED], *more]
    node = totals.nodes[0]
    uncovered = [f"Not covered: {', '.join(node.not_covered)}."] * bool(node.not_covered)
    return [*totals.warnings, *node.warnings, *uncovered]


def clock(totals: Totals) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(totals.time_s))


def line(totals: Totals) -> str:
    """One update, for a pipe."""
    summary = [f"{f.label} {f.value} ({f.note})" for f in figures(totals)]
    members = [f"{row.cells[0]} {row.cells[1]}" for row in rows(totals)[1]]
    return harmless("  ".join([clock(totals), title(totals), *summary, "|", ", ".join(members)]))


def screen(totals: Totals, height: int) -> Group:
    """One update, for a terminal of `height` lines."""
    top = [Text(harmless(f"{title(totals)}  {clock(totals)}"), "bold")]
    top += [
        Text(harmless(f"{f.label:10}{f.value}  ({f.note})"), "red" if f.alarm else "")
        for f in figures(totals)
    ]
    bottom = [Text(harmless(note), "yellow") for note in notes(totals)]
    headers, body = rows(totals)
    room = max(height - len(top) - 2 * len(bottom) - 6, 3)
    made = table(*headers, right=NUMBERS)
    for row in body[:room]:
        made.add_row(*map(harmless, row.cells), style="red" if row.alarm else None)
    more = [Text(f"and {len(body) - room} more")] * (len(body) > room)
    return Group(*top, Text(), made, *more, *bottom)


def _part_row(part: PartStatus) -> Row:
    power = "not counted" if part.power_w is None else show(part.power_w, "W")
    return Row([part.name, power, show(part.energy_j, "J"), part.origin, part.covers])


def _node_row(node: NodeStatus) -> Row:
    if node.fault:
        cells = ["missing", show(node.energy_j, "J"), f"its monitor {node.fault}"]
    else:
        origin = _ORIGINS.get(node.origin) or str(node.origin)
        origin += "" if node.complete else ", incomplete"
        cells = [show(node.power_w, "W"), show(node.energy_j, "J"), origin]
    return Row([node.name, *cells, node.address], not node.complete)


def _lack(totals: Totals) -> str:
    if not (missing := totals.missing):
        return "incomplete: a sensor has a gap"
    names = ", ".join(missing[:_NAMED]) + ", ..." * (len(missing) > _NAMED)
    return f"{len(missing)} of {len(totals.nodes)} nodes missing: {names}"
