"""`perwatt sensors`."""

import click

from perwatt.cli.options import json_option
from perwatt.meter.inventory import inventory
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors import survey
from perwatt.report.output import STDOUT, write_json
from perwatt.report.reading import notes
from perwatt.report.sensors import sensors_table
from perwatt.report.terminal import console


@click.command()
@click.option(
    "--meter",
    "meters",
    multiple=True,
    metavar="SPEC",
    help="Also try this meter: command:PROGRAM, serial:DEVICE, ipmi, ipmi:HOST, redfish:URL, "
    "or the URL of a 'perwatt monitor'. May be repeated.",
)
@json_option
def command(meters: tuple[str, ...], json_file: str | None) -> None:
    """Show what can be measured here, what cannot, and how to fix that."""
    found = inventory(Meter(survey(meters=meters)))
    if json_file:
        write_json(found.to_json(), json_file)
    if json_file != STDOUT:
        console().print(sensors_table(found))
        for note in notes(found.trial):
            click.echo(note)
