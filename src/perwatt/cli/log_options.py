"""What `trace` and `green500` share: the options that describe meter logs."""

from collections.abc import Callable
from typing import Any

import click

_OPTIONS = [
    click.option("--unit", metavar="UNIT", help="W, kW, J, Wh or kWh, where the log names none."),
    click.option("--column", metavar="NAME", multiple=True, help="Read this column. Repeatable."),
    click.option(
        "--by", metavar="NAME", multiple=True, help="This column names a row's meter. Repeatable."
    ),
    click.option(
        "--only",
        metavar="METER",
        multiple=True,
        help="Count only these meters; * matches any text.",
    ),
    click.option(
        "--twice",
        metavar="METER",
        multiple=True,
        help="Count this meter twice, to stand in for a twin that failed. Repeatable.",
    ),
    click.option(
        "--energy",
        type=click.Choice(["counter", "interval"]),
        help="Whether energy adds up from row to row, or each row holds its own.",
    ),
    click.option("--accuracy", metavar="PERCENT", help="The meters' tolerance, as in 0.5%."),
    click.option(
        "--period", metavar="TIME", help="The interval of a tegrastats log without times."
    ),
]


def log_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
