"""Options that several commands share."""

import os
from pathlib import Path

import click

from perwatt.report.output import STDOUT


class OutputFile(click.Path):
    """A file to write, checked before the work starts so that no result is lost to a typo."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False, allow_dash=True)

    def convert(
        self,
        value: str | os.PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> str:
        target = os.fsdecode(super().convert(value, param, ctx))
        path = Path(target)
        if target != STDOUT and not path.exists() and not os.access(path.parent, os.W_OK):
            self.fail(f"the folder '{path.parent}' is missing or cannot be written.", param, ctx)
        return target


json_option = click.option(
    "--json",
    "json_file",
    type=OutputFile(),
    metavar="FILE",
    help="Write the result as JSON ('-' for standard output).",
)
html_option = click.option(
    "--html",
    "html_file",
    type=OutputFile(),
    metavar="FILE",
    help="Write the result as a page that works offline.",
)
