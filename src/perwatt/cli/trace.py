"""`perwatt trace`."""

from typing import Any

import click

from perwatt.cli.log_options import log_options
from perwatt.cli.options import OutputFile, html_option, json_option, protect
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.terminal import console


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option("--timezone", metavar="ZONE", help="The zone of dates that state none.")
@click.option("--from", "start", metavar="TIME", help="A date, Unix seconds, or as in 90s.")
@click.option("--to", "end", metavar="TIME", help="The end, in the same forms.")
@click.option("--every", metavar="TIME", help="Give the energy of each interval of this length.")
@click.option("--regions", metavar="FILE", help="A table of regions: name, start and end.")
@click.option("--stored", is_flag=True, help="Take the stored runs within the span as regions.")
@click.option("--run", metavar="ID", help="Find this run by its markers, and attach the result.")
@click.option("--offset", metavar="TIME", help="The log's clock minus the node's, without markers.")
@click.option("--no-store", is_flag=True, help="Do not attach the result to the run.")
@log_options
@click.option(
    "--csv",
    "csv_file",
    type=OutputFile(),
    metavar="FILE",
    help="Write the intervals and regions, or else the meters, as CSV.",
)
@json_option
@html_option
def command(
    logs: tuple[str, ...],
    no_store: bool,
    csv_file: str | None,
    json_file: str | None,
    html_file: str | None,
    **options: Any,
) -> None:
    """Get the energy in meters' logs, with its interval.

    LOG is a table of watts or cumulative energy (CSV, Parquet or xlsx; wide or long), or the
    output of nvidia-smi or tegrastats.
    """
    from perwatt.meter.logs.analysis import trace
    from perwatt.report.trace import print_trace, trace_csv

    outputs = (csv_file, json_file, html_file)
    protect([*logs, options["regions"]], outputs)
    with console(stderr=True).status("Reading", refresh_per_second=4):
        result = trace(logs, store=not no_store, **options)
    print_trace(result, tables=STDOUT not in outputs, attached=not no_store)
    if json_file:
        write_json(result.to_json(), json_file)
    if csv_file:
        write_text(trace_csv(result), csv_file)
    if html_file:
        from perwatt.report.trace_page import trace_page

        write_text(trace_page(result), html_file)
