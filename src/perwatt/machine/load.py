"""Finding a machine by what the user calls it."""

import os
from pathlib import Path

from perwatt.errors import InputError
from perwatt.machine.description import Machine
from perwatt.machine.figures import choose_from
from perwatt.machine.host import THIS, this_host
from perwatt.machine.toml_file import CATALOGUE, catalogue_names, read_machine


def load_machine(name_or_path: str | os.PathLike[str] | Machine) -> Machine:
    """A machine from the catalogue, from a TOML file, or "this" for the detected host.

    A name wins over a file of the same name; write "./k" for the file.
    """
    if isinstance(name_or_path, Machine):
        return name_or_path
    path = Path(name_or_path)
    if isinstance(name_or_path, str):
        name, names = name_or_path.lower(), catalogue_names()
        if name == THIS:
            return this_host()
        if name in names:
            return read_machine(CATALOGUE / f"{name}.toml")
        if os.sep not in name and not name.endswith(".toml") and not os.access(path, os.F_OK):
            raise InputError(
                f"'{name_or_path}' is neither a catalogue machine nor a file. "
                + choose_from(name, [*names, THIS])
            )
    return read_machine(path)


def catalogue() -> list[Machine]:
    return [load_machine(name) for name in catalogue_names()]
