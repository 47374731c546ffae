"""The look of every terminal table."""

from collections.abc import Container

from rich import box
from rich.console import Console
from rich.table import Table

_PIPE_WIDTH = 10_000


def console(*, stderr: bool = False) -> Console:
    """A console on which users' text stays text, and which folds no line in a pipe."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _PIPE_WIDTH
    return made


def table(*headers: str, right: Container[str] = ()) -> Table:
    """An empty table. The columns named in `right` are aligned as numbers."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return made
