"""Sending a rendered result to a file or to standard output."""

import json
import sys
from pathlib import Path
from typing import Any

from perwatt.errors import InputError
from perwatt.runtime.atomic import write_atomically

STDOUT = "-"


def write_text(text: str, target: str) -> None:
    """Write to the file `target` atomically, or to standard output if it is "-"."""
    if target == STDOUT:
        sys.stdout.write(text)
        sys.stdout.flush()
        return
    try:
        write_atomically(Path(target), text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Name another file.") from error


def write_json(data: Any, target: str) -> None:
    write_text(json.dumps(data, indent=2, allow_nan=False) + "\n", target)
