"""`perwatt runs`."""

from collections.abc import Callable
from typing import Any

import click

from perwatt.cli.options import OutputFile, json_option
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.runs import comparison_table, run_text, runs_csv, runs_table
from perwatt.report.terminal import console
from perwatt.store.compare import compare
from perwatt.store.runs import find_runs, load_run

_SHOWN = 20


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--limit", type=click.IntRange(min=1), metavar="N", help="The newest N runs."),
        click.option("--job", "slurm_job_id", metavar="ID", help="Only runs of this Slurm job."),
        click.option("--name", help="Only runs with this name."),
        click.option("--kind", help="Only runs of this kind: run, region or bench."),
    ):
        function = option(function)
    return function


@click.group(invoke_without_command=True)
@_filters
@json_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """List, show, export and compare stored runs. Alone, it lists them."""
    if context.invoked_subcommand is None:
        context.invoke(list_runs, **options)
    elif any(value is not None for value in options.values()):
        raise click.UsageError(f"Put the options after '{context.invoked_subcommand}'.")


@command.command("list")
@_filters
@json_option
def list_runs(json_file: str | None, limit: int | None, **filters: Any) -> None:
    """List runs, the newest last."""
    if json_file:
        write_json({"runs": [r.to_json() for r in find_runs(limit=limit, **filters)]}, json_file)
    if json_file == STDOUT:
        return
    runs = find_runs(limit=limit or _SHOWN + 1, **filters)
    if not runs:
        click.echo("No runs found. 'perwatt run -- COMMAND' stores one.")
        return
    console().print(runs_table(runs if limit else runs[-_SHOWN:]))
    if not limit and len(runs) > _SHOWN:
        click.echo(f"These are the newest {_SHOWN}. --limit shows more.", err=True)


@command.command()
@click.argument("run_id", metavar="[ID]", default="last")
@json_option
def show(run_id: str, json_file: str | None) -> None:
    """Show one run in full, by default the last."""
    run = load_run(run_id)
    if json_file:
        write_json(run.to_json(traces=True), json_file)
    if json_file != STDOUT:
        click.echo(run_text(run))


@command.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@_filters
@click.option("--csv", "csv_file", type=OutputFile(), metavar="FILE", help="Write CSV here.")
@json_option
def export(
    ids: tuple[str, ...], csv_file: str | None, json_file: str | None, **filters: Any
) -> None:
    """Export runs, by default all of them as CSV on standard output."""
    if ids and any(value is not None for value in filters.values()):
        raise click.UsageError("Give ids or filters, not both.")
    runs = [load_run(run_id) for run_id in ids] or find_runs(**filters)
    if json_file:
        write_json({"runs": [run.to_json(traces=bool(ids)) for run in runs]}, json_file)
    if csv_file or not json_file:
        write_text(runs_csv(runs), csv_file or STDOUT)


@command.command("compare")
@click.argument("baseline")
@click.argument("others", metavar="ID...", nargs=-1, required=True)
@json_option
def compare_runs(baseline: str, others: tuple[str, ...], json_file: str | None) -> None:
    """Compare runs with a baseline that covers the same parts."""
    comparison = compare([load_run(run_id) for run_id in (baseline, *others)])
    if json_file:
        write_json(comparison.to_json(), json_file)
    if json_file != STDOUT:
        console().print(comparison_table(comparison))
    for warning in comparison.warnings:
        click.echo(f"Warning: {warning}", err=True)
