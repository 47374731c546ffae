"""`perwatt monitor`."""

import json
import math
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import click
from rich.live import Live

from perwatt.cli.options import html_option, json_option
from perwatt.errors import InputError
from perwatt.meter.monitor.totals import Totals
from perwatt.meter.monitor.watch import Monitor
from perwatt.report import monitor as report
from perwatt.report.monitor_page import History, page, view
from perwatt.report.output import STDOUT, write_json, write_text
from perwatt.report.reading import harmless
from perwatt.report.server import Server
from perwatt.report.terminal import console
from perwatt.units import parse

Sink = Callable[[Totals], None]


@click.command()
@click.option("--interval", metavar="TIME", help="Time between updates.  [default: 1s]")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N updates.")
@click.option("--duration", metavar="TIME", help="Stop after this long, as in 10min.")
@click.option("--meter", "meters", multiple=True, metavar="SPEC", help="Also read this meter.")
@click.option("--name", metavar="NAME", help="Call this node so, in place of its host name.")
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    help="Serve a live page, JSON and Prometheus metrics, on loopback unless HOST says otherwise. "
    "Port 0 picks a free one.",
)
@click.option(
    "--follow",
    multiple=True,
    metavar="URL|FILE",
    help="Watch this monitor, or those listed in this file, in place of this node. Repeatable.",
)
@click.option("--cap", metavar="POWER", help="Show the headroom under this cap, as in 40kW.")
@click.option("--facility", metavar="SPEC", help="A meter on the whole facility, which gives PUE.")
@click.option("--pue", type=float, help="The PUE to assume while no facility meter gives one.")
@click.option("--quiet", is_flag=True, help="Print no updates.")
@json_option
@html_option
def command(
    interval: str | None,
    count: int | None,
    duration: str | None,
    meters: tuple[str, ...],
    name: str | None,
    listen: str | None,
    follow: tuple[str, ...],
    cap: str | None,
    facility: str | None,
    pue: float | None,
    quiet: bool,
    json_file: str | None,
    html_file: str | None,
) -> None:
    """Watch the power of this node or of many, and serve it as a page and as metrics.

    `--json -` prints one object on a line for each update. A file holds the latest.
    """
    interval_s = None if interval is None else parse(interval, "s")
    cap_w = None if cap is None else parse(cap, "W")
    duration_s = math.inf if duration is None else parse(duration, "s")
    if duration_s <= 0:
        raise InputError("--duration must be above zero, as in 10min.")

    history, totals = History(), None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, usual)
        server = None if listen is None else stack.enter_context(Server(listen))
        monitor = Monitor(
            follow,
            meters=meters,
            name=name,
            interval_s=interval_s,
            cap_w=cap_w,
            pue=pue,
            facility=facility,
        )
        stack.enter_context(monitor)
        ends_at = time.monotonic() + duration_s
        sinks: list[Sink] = [history.add]
        sinks += [_serving(server)] if server else []
        sinks += [_recording(json_file)] if json_file else []
        sinks += [] if quiet or STDOUT in (json_file, html_file) else [_showing(stack)]
        for number, totals in enumerate(monitor, 1):
            for sink in sinks:
                sink(totals)
            if number == count:
                break
            if monitor.due_at > ends_at:
                time.sleep(max(ends_at - time.monotonic(), 0.0))
                break
    if html_file and totals:
        write_text(page(view(totals, history.points)), html_file)


def _serving(server: Server) -> Sink:
    def serve(totals: Totals) -> None:
        first = server.latest is None
        server.publish(totals)
        if first:
            click.echo(f"Listening on {server.url}", err=True)
        if first and not server.private:
            click.echo("Warning: anyone who can reach that address can read it.", err=True)

    return serve


def _recording(target: str) -> Sink:
    if target == STDOUT:
        return lambda totals: write_text(json.dumps(totals.to_json()) + "\n", STDOUT)
    return lambda totals: write_json(totals.to_json(), target)


def _showing(stack: ExitStack) -> Sink:
    terminal = console()
    if terminal.is_terminal and not terminal.is_dumb_terminal:
        live = Live(console=terminal, auto_refresh=False, redirect_stderr=False)
        stack.callback(live.stop)

        def redraw(totals: Totals) -> None:
            live.start()
            live.update(report.screen(totals, terminal.height), refresh=True)

        return redraw

    standing: list[str] = []

    def add_line(totals: Totals) -> None:
        click.echo(report.line(totals))
        earlier, standing[:] = set(standing), report.notes(totals)
        for note in standing:
            if note not in earlier:
                click.echo(harmless(note), err=True)

    return add_line
