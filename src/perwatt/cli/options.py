"""Options that several commands share."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from perwatt.errors import InputError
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
        if not target:
            self.fail("the file name is empty.", param, ctx)
        try:
            writable = path.exists() or (path.parent.is_dir() and os.access(path.parent, os.W_OK))
        except OSError as error:
            self.fail(f"{error.strerror}.", param, ctx)
        if target != STDOUT and not writable:
            self.fail(f"the folder '{path.parent}' is missing or cannot be written.", param, ctx)
        if ctx and param:
            place = target if target == STDOUT else os.path.realpath(target)
            first = ctx.meta.setdefault(f"output {place}", param.opts[0])
            if first != param.opts[0]:
                self.fail(f"{first} names the same output. Give each its own.", param, ctx)
        return target


def protect(inputs: Iterable[object], outputs: Iterable[str | None]) -> None:
    """Refuse an output that is also an input, which may be the only copy of a log."""
    read = {os.path.realpath(each) for each in inputs if isinstance(each, str | Path)}
    for target in outputs:
        if target and target != STDOUT and os.path.realpath(target) in read:
            raise InputError(f"The output would overwrite the input {target}. Name another file.")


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
