"""`perwatt runs`."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from perwatt.cli.options import OutputFile, json_option
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.reading import harmless
from perwatt.report.runs import comparison_table, run_text, runs_csv, runs_table
from perwatt.report.terminal import console
from perwatt.report.total import import_text, methods, total_text, total_warnings
from perwatt.store.compare import compare
from perwatt.store.runs import find_runs, load_run
from perwatt.store.selection import Selection, moment
from perwatt.store.total import total

_SHOWN = 20


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--limit", type=click.IntRange(min=1), metavar="N", help="The newest N runs."),
        click.option("--job", "slurm_job_id", metavar="ID", help="Only runs of this Slurm job."),
        click.option("--name", help="Only runs with this name."),
        click.option("--kind", help="Only runs of this kind: run, region, bench or slurm."),
    ):
        function = option(function)
    return function


@click.group(invoke_without_command=True)
@_filters
@json_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """List, show, export, compare, import and total stored runs. Alone, it lists them."""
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
    _warn(comparison.warnings)


_jobs = click.option(
    "--job",
    "jobs",
    multiple=True,
    metavar="ID",
    callback=lambda _, __, values: [job for value in values for job in value.split(",") if job],
    help="Only this Slurm job or array. Repeatable.",
)
_since = click.option("--since", metavar="DATE", help="Only from this date on, as in 2026-03-01.")


@command.command("import")
@click.argument("file", required=False)
@_jobs
@_since
@click.option("--user", metavar="NAME", help="Only this user's jobs. Without FILE: your own.")
@click.option("--timezone", metavar="ZONE", help="The zone of the times in FILE and of --since.")
@json_option
def import_runs(
    file: str | None,
    jobs: list[str],
    since: str | None,
    user: str | None,
    timezone: str | None,
    json_file: str | None,
) -> None:
    """Store the energy that Slurm's accounting recorded.

    FILE is saved output of sacct. Without it, sacct is run for your jobs: those of today, unless
    --job or --since is given. A job that is already stored is not stored again.
    """
    from perwatt.studies.slurm_energy import import_jobs

    selection = Selection(jobs=jobs, since=moment(since, timezone))
    path = "/dev/stdin" if file == "-" else file
    done = import_jobs(path, selection, user=user, timezone=timezone)
    if json_file:
        write_json(done.to_json(), json_file)
    if json_file != STDOUT:
        click.echo(import_text(done))
    _warn(done.warnings)


@command.command("total")
@click.option("--name", "names", multiple=True, help="A name, or a pattern as 'cfd-*'. Repeatable.")
@click.option("--kind", "kinds", multiple=True, help="run, region, bench or slurm. Repeatable.")
@_jobs
@_since
@click.option("--until", metavar="DATE", help="Only up to the end of this date.")
@click.option("--timezone", metavar="ZONE", help="The zone of the dates, if not this machine's.")
@click.option("--pue", type=float, help="The facility's energy over its computers', as in 1.2.")
@click.option("--carbon", metavar="INTENSITY", help="CO2 for each unit of energy, as in 380g/kWh.")
@json_option
def total_runs(
    since: str | None,
    until: str | None,
    timezone: str | None,
    pue: float | None,
    carbon: str | None,
    json_file: str | None,
    **filters: Any,
) -> None:
    """Add up runs to kWh and CO2, with a methods paragraph.

    Energy that several runs hold is counted once. --pue and --carbon have no defaults.
    """
    first, last = moment(since, timezone), moment(until, timezone, end=True)
    result = total(Selection(since=first, until=last, **filters), pue=pue, carbon=carbon)
    warnings = total_warnings(result)
    if json_file:
        write_json(result.to_json() | {"methods": methods(result), "warnings": warnings}, json_file)
    if json_file != STDOUT:
        click.echo(total_text(result))
    _warn(warnings)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {harmless(warning)}", err=True)
