"""The node's sensors as a table."""

from rich.table import Table

from perwatt.meter.inventory import Inventory
from perwatt.report.reading import harmless
from perwatt.report.terminal import table
from perwatt.units import show


def sensors_table(inventory: Inventory) -> Table:
    made = table("Part", "Source", "Status", "Power", "Note", right=("Power",))
    for entry in inventory.entries:
        power = "" if entry.power_w is None else show(entry.power_w, "W")
        made.add_row(harmless(entry.name), entry.source, entry.status, power, harmless(entry.note))
    listed = {entry.name for entry in inventory.entries}
    for missing in inventory.trial.not_covered:
        if missing.name not in listed:
            made.add_row(missing.name, "", "not covered", "", missing.reason)
    return made
