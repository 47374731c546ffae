"""`perwatt sensors`."""

import click

from perwatt.cli.options import json_option
from perwatt.meter.inventory import inventory
from perwatt.report.output import STDOUT, write_json
from perwatt.report.reading import notes
from perwatt.report.sensors import sensors_table
from perwatt.report.terminal import console


@click.command()
@json_option
def command(json_file: str | None) -> None:
    """Show what can be measured here, what cannot, and how to fix that."""
    found = inventory()
    if json_file:
        write_json(found.to_json(), json_file)
    if json_file != STDOUT:
        console().print(sensors_table(found))
        for note in notes(found.trial):
            click.echo(note)
