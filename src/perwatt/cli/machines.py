"""`perwatt machines`."""

import click

from perwatt.cli.options import OutputFile, json_option
from perwatt.machine.load import catalogue, load_machine
from perwatt.machine.toml_file import to_toml
from perwatt.report.machines import print_catalogue, print_machine
from perwatt.report.output import STDOUT, write_json, write_text


@click.command("machines")
@click.argument("name", required=False)
@json_option
@click.option(
    "--toml",
    "toml_file",
    type=OutputFile(),
    metavar="FILE",
    help="Write the machine as a file to start your own from ('-' for standard output).",
)
def command(name: str | None, json_file: str | None, toml_file: str | None) -> None:
    """List the catalogue, or show one machine.

    NAME is a catalogue name, a TOML file, or 'this' for the host that you are on.
    """
    if toml_file and name is None:
        raise click.UsageError("--toml writes one machine. Name it, as in 'machines this'.")
    quiet = STDOUT in (json_file, toml_file)
    if name is None:
        machines = catalogue()
        if json_file:
            write_json({"machines": [machine.to_json() for machine in machines]}, json_file)
        if not quiet:
            print_catalogue(machines)
        return
    machine = load_machine(name)
    if json_file:
        write_json(machine.to_json(), json_file)
    if toml_file:
        write_text(to_toml(machine), toml_file)
    if not quiet:
        print_machine(machine)
