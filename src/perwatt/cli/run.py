"""`perwatt run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TextIO

import click

from perwatt.cli.options import json_option
from perwatt.errors import InputError
from perwatt.meter.command import StartError, exit_like, run_command
from perwatt.meter.relay import relaying
from perwatt.meter.repeats import Repeats
from perwatt.report.output import STDOUT, write_json
from perwatt.report.reading import harmless, summary
from perwatt.store.runs import save_runs

_STDERR = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Run N times and show the spread. Stops at the first failure.",
)
@click.option("--name", help="A name for the stored run, in place of the command line.")
@click.option("--no-store", is_flag=True, help="Do not keep the run.")
@json_option
@click.argument("argv", nargs=-1, required=True, type=click.UNPROCESSED, metavar="COMMAND...")
def command(
    argv: tuple[str, ...], repeat: int, name: str | None, no_store: bool, json_file: str | None
) -> None:
    """Measure the energy of COMMAND.

    Input, output, signals and the exit status pass through, and the summary goes to standard
    error. With '--json -' the command's output goes there too.
    """
    if json_file == STDOUT and sys.stdout is None:
        raise InputError("Standard output is closed, so name a file for --json.")
    stdout = _STDERR if json_file == STDOUT else None
    runs, start_status = [], 0
    with relaying() as relay:
        try:
            for run in run_command(argv, relay, repeat=repeat, name=name, stdout=stdout):
                ids = [] if no_store else save_runs([run])
                runs.append(replace(run, id=ids[0]) if ids else run)
        except StartError as error:
            _say(f"Error: {harmless(str(error))}")
            start_status = error.status
            if not runs:
                raise SystemExit(start_status) from error
        repeats = Repeats(runs, repeat)
        _say(summary(repeats))
        if json_file:
            try:
                with _may_be_gone(sys.stdout):
                    write_json(repeats.to_json(), json_file)
            except InputError as error:
                if not runs[-1].exit_status:
                    raise
                _say(f"Error: {error}")
    if start_status:
        raise SystemExit(start_status)
    exit_like(runs[-1])


def _say(text: str) -> None:
    with _may_be_gone(sys.stderr):
        click.echo(text, err=True)


@contextmanager
def _may_be_gone(stream: TextIO | None) -> Iterator[None]:
    """A closed pipe or a lost terminal must not change the exit status, now or at exit."""
    try:
        yield
        if stream:
            stream.flush()
    except OSError:
        if stream:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
