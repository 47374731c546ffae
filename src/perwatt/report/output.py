"""Sending a rendered result to a file or to standard output."""

import json
import sys
from pathlib import Path
from typing import Any

from perwatt.errors import InputError
from perwatt.runtime.atomic import write_atomically

STDOUT = "-"
FORMULA = ("=", "+", "-", "@")  # a spreadsheet runs a cell that starts with one of these


def write_text(text: str, target: str) -> None:
    """Write to the file `target` atomically, or to standard output if it is "-"."""
    if target == STDOUT:
        sys.stdout.write(text)
        sys.stdout.flush()
    else:
        write_bytes(text.encode(errors="backslashreplace"), target)


def write_bytes(data: bytes, target: str) -> None:
    if target == STDOUT:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        write_atomically(Path(target), data)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Name another file.") from error


def write_json(data: Any, target: str) -> None:
    write_text(json.dumps(data, indent=2, allow_nan=False) + "\n", target)
