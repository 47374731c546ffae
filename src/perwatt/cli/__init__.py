"""The `perwatt` command. Each subcommand is a module here that defines `command`."""

import errno
from importlib import import_module
from typing import Any

import click

from perwatt import __version__
from perwatt.errors import PerwattError

# The summaries stand here so that `--help` imports no command.
_COMMANDS = {
    "bench": "Run, verify and meter the built-in workloads.",
    "run": "Measure the energy of any command.",
    "runs": "List, show, export and compare stored runs.",
    "sensors": "Show what can be measured here, and how to measure more.",
    "trace": "Get energy from a meter's log.",
    "green500": "Rate an HPL run from its log and its meters' logs.",
    "monitor": "Watch power live, and serve it as a page and as metrics.",
    "simulate": "Schedule a job log under a power cap, and account for its energy.",
    "machines": "List the catalogue, or show one machine.",
}


class _Refusal(click.ClickException):
    exit_code = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"perwatt.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PerwattError as error:
            raise _Refusal(str(error)) from error
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise _Refusal(f"Cannot write the output: {error.strerror}.") from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="perwatt")
def main() -> None:
    """Find out what a computation costs in energy, and make it cost less."""
