"""`perwatt bench`."""

import click

from perwatt import workloads
from perwatt.cli.options import html_option, json_option
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.terminal import console
from perwatt.units import parse

_INTERRUPTED = 130


@click.command(epilog=f"Workloads: {', '.join(workloads.names())}.")
@click.argument("names", nargs=-1, metavar="[WORKLOAD]...")
@click.option("--size", type=click.Choice(workloads.SIZES), default="medium", show_default=True)
@click.option(
    "--min-time",
    default="1s",
    show_default=True,
    metavar="TIME",
    help="Repeat each workload for this long, so that slow sensors see it.",
)
@click.option("--no-store", is_flag=True, help="Do not keep the runs.")
@json_option
@html_option
def command(
    names: tuple[str, ...],
    size: str,
    min_time: str,
    no_store: bool,
    json_file: str | None,
    html_file: str | None,
) -> None:
    """Run, verify and meter each WORKLOAD, or all of them.

    Time and energy are for one solution. A wrong answer gets no figures, and exit status 1.
    """
    from perwatt.report.bench import bench_notes, bench_table
    from perwatt.report.bench_page import bench_page
    from perwatt.studies.bench import chosen, on_this_host, run_workload

    min_time_s, status, results = parse(min_time, "s"), 0, []
    try:
        with console(stderr=True).status("Starting", refresh_per_second=2) as progress:
            for name in chosen(names, size):
                progress.update(f"Running {name}")
                results.append(run_workload(name, size, min_time_s, store=not no_store))
    except KeyboardInterrupt:
        status = _INTERRUPTED
    if results:
        bench = on_this_host(results)
        if STDOUT not in (json_file, html_file):
            console().print(bench_table(bench))
        for note in bench_notes(bench):
            click.echo(note, err=True)
        if json_file:
            write_json(bench.to_json(), json_file)
        if html_file:
            write_text(bench_page(bench), html_file)
    raise SystemExit(status or int(not all(result.verified for result in results)))
