"""`perwatt green500`."""

from typing import Any

import click

from perwatt.cli.log_options import log_options
from perwatt.cli.options import html_option, json_option, protect
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.terminal import console


@click.command()
@click.argument("hpl_log")
@click.argument("meter_logs", nargs=-1, required=True, metavar="METER_LOG...")
@click.option(
    "--timezone",
    required=True,
    metavar="ZONE",
    help="The zone of HPL's times, and of other dates that state none.",
)
@click.option("--list", "list_file", metavar="FILE", help="A Green500 list, as xlsx or CSV.")
@click.option("--job", nargs=2, metavar="FROM TO", help="The job's launch and end.")
@click.option("--idle", nargs=2, metavar="FROM TO", help="A span in which the system was idle.")
@click.option("--test", type=int, metavar="N", help="Rate the log's Nth test, not its fastest.")
@log_options
@json_option
@html_option
def command(
    hpl_log: str,
    meter_logs: tuple[str, ...],
    json_file: str | None,
    html_file: str | None,
    **options: Any,
) -> None:
    """Rate an HPL run in flops per joule, and check it against the Green500's quality levels.

    METER_LOG is any log that 'perwatt trace' reads.
    """
    from perwatt.meter.green500.rating import green500
    from perwatt.report.green500 import print_rating

    protect([hpl_log, *meter_logs, options["list_file"]], (json_file, html_file))
    with console(stderr=True).status("Reading", refresh_per_second=4):
        rating = green500(hpl_log, meter_logs, **options)
    print_rating(rating, tables=STDOUT not in (json_file, html_file))
    if json_file:
        write_json(rating.to_json(), json_file)
    if html_file:
        from perwatt.report.trace_page import rating_page

        write_text(rating_page(rating), html_file)
