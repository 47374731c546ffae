"""`perwatt run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TextIO

import click

from perwatt.cli.options import json_option
from perwatt.errors import InputError
from perwatt.meter.command import StartError, blank_run, exit_like, run_command
from perwatt.meter.launchers import job_environment, rank_patience_s
from perwatt.meter.ranks import Rank, find_rank
from perwatt.meter.relay import relaying
from perwatt.meter.repeats import Repeats
from perwatt.meter.station import Options
from perwatt.report.output import STDOUT, write_json
from perwatt.report.reading import harmless, summary
from perwatt.store.record import Run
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
@click.option(
    "--meter",
    "meters",
    multiple=True,
    metavar="SPEC",
    help="Also read this meter: command:PROGRAM, serial:DEVICE, ipmi, redfish:URL, or the URL of "
    "a 'perwatt monitor'. {host} stands for each node's name.",
)
@click.option(
    "--baseline",
    metavar="TIME",
    help="First meter the node at rest for TIME, such as 5s, to tell idle from dynamic energy.",
)
@click.option(
    "--markers",
    is_flag=True,
    help="Play a heartbeat load before and after, for 'perwatt trace' to find in a meter's log.",
)
@click.option(
    "--power-limit",
    multiple=True,
    metavar="LIMIT",
    help="Hold a power limit, such as gpu=200W, while the command runs.",
)
@click.option(
    "--clock",
    multiple=True,
    metavar="LIMIT",
    help="Hold a clock limit, such as cpu=1.2GHz, while the command runs.",
)
@click.option(
    "--all-nodes",
    is_flag=True,
    help="Meter every node of the Slurm allocation, for a script that calls srun or mpiexec.",
)
@json_option
@click.argument("argv", nargs=-1, required=True, type=click.UNPROCESSED, metavar="COMMAND...")
def command(
    argv: tuple[str, ...],
    repeat: int,
    name: str | None,
    no_store: bool,
    baseline: str | None,
    all_nodes: bool,
    json_file: str | None,
    **on_node: Any,
) -> None:
    """Measure the energy of COMMAND.

    Input, output, signals and the exit status pass through, and the summary goes to standard
    error. With '--json -' the command's output goes there too.

    'mpiexec -n N perwatt run -- COMMAND' and the same under srun give one record for all nodes,
    as does 'perwatt run -- srun COMMAND' in a Slurm allocation.
    """
    if json_file == STDOUT and sys.stdout is None:
        raise InputError("Standard output is closed, so name a file for --json.")
    stdout = _STDERR if json_file == STDOUT else None
    options = Options(baseline_s=_baseline_s(baseline), **on_node)
    rank = find_rank()
    if rank and rank.launch:
        if repeat > 1 or all_nodes:
            raise InputError(
                f"{'--all-nodes' if all_nodes else '--repeat'} cannot act from inside one rank. "
                "Put 'perwatt run' before the launcher."
            )
        exit_like(_as_rank(argv, rank, name, options, not no_store, json_file))

    runs, start_status = [], 0
    with relaying() as relay:
        try:
            for run in run_command(
                argv,
                relay,
                repeat=repeat,
                name=name,
                stdout=stdout,
                options=options,
                all_nodes=all_nodes,
            ):
                run = _noting_inheritance(run) if rank else run
                ids = [] if no_store else save_runs([run])
                runs.append(replace(run, id=ids[0]) if ids else run)
        except StartError as error:
            _say(f"Error: {harmless(str(error))}")
            start_status = error.status
            if not runs:
                raise SystemExit(start_status) from error
        _announce(Repeats(runs, repeat), json_file, must_write=not runs[-1].exit_status)
    exit_like(start_status or -runs[-1].details.get("signal", 0) or runs[-1].exit_status or 0)


def _as_rank(
    argv: tuple[str, ...],
    rank: Rank,
    name: str | None,
    options: Options,
    store: bool,
    json_file: str | None,
) -> int:
    from perwatt.meter.keeper import Brief
    from perwatt.meter.member import run_rank

    brief = Brief(
        rank,
        blank_run(argv, name),
        options,
        job_environment(argv, os.environ),
        store,
        rank_patience_s(os.environ),
        announce=lambda run: _announce(Repeats([run]), json_file, must_write=False),
    )
    with relaying() as relay:
        try:
            return run_rank(argv, relay, brief, _STDERR if json_file == STDOUT else None)
        except StartError as error:
            _say(f"Error: {harmless(str(error))}")
            return error.status


def _baseline_s(text: str | None) -> float | None:
    if text is None:
        return None
    from perwatt.meter.baseline import duration_s

    return duration_s(text, "baseline")


def _noting_inheritance(run: Run) -> Run:
    note = (
        "This process has the variables of a rank, but no launcher started it directly or through "
        "a shell. It metered this node by itself, so do not add up such runs from one node."
    )
    return replace(run, reading=replace(run.reading, warnings=(*run.reading.warnings, note)))


def _announce(repeats: Repeats, json_file: str | None, *, must_write: bool) -> None:
    _say(summary(repeats))
    if json_file:
        try:
            with _may_be_gone(sys.stdout):
                write_json(repeats.to_json(), json_file)
        except InputError as error:
            if must_write:
                raise
            _say(f"Error: {error}")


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
