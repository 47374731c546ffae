"""Rows that found the store locked. Each save waits in a file of its own for the next to get in."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from perwatt.runtime.atomic import write_atomically

Row = Sequence[object]
_FOLDER = "waiting"


def keep(home: Path, rows: Sequence[Row]) -> None:
    (home / _FOLDER).mkdir(mode=0o700, exist_ok=True)
    name = f"{time.time_ns()}-{os.urandom(8).hex()}.json"
    write_atomically(home / _FOLDER / name, json.dumps(rows).encode())


def files(home: Path) -> list[Path]:
    """Oldest first."""
    with suppress(OSError):
        return sorted((home / _FOLDER).glob("*.json"))
    return []


def rows(waiting: Sequence[Path]) -> Iterator[Row]:
    for file in waiting:
        with suppress(FileNotFoundError, ValueError):
            yield from json.loads(file.read_bytes())
