"""The node's sensors as a table."""

from rich.table import Table

from perwatt.meter.inventory import Inventory
from perwatt.report.reading import harmless
from perwatt.report.terminal import table
from perwatt.units import show


def sensors_table(inventory: Inventory) -> Table:
    figures = ("Power", "Update")
    made = table("Part", "Source", "Status", *figures, "Note", right=figures)
    for entry in inventory.entries:
        power = "" if entry.power_w is None else show(entry.power_w, "W")
        power += f" ±{entry.tolerance * 100:.3g}%" if power and entry.tolerance else ""
        update = show(entry.update_s, "s", 2) if entry.update_s else ""
        name, note = harmless(entry.name), harmless(entry.note)
        made.add_row(name, entry.source, entry.status, power, update, note)
    listed = {entry.name for entry in inventory.entries}
    for missing in inventory.trial.not_covered:
        if missing.name not in listed:
            made.add_row(missing.name, "", "not covered", "", "", missing.reason)
    return made
