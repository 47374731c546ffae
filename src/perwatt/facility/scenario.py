"""Scenario files: the options of `perwatt simulate`, in TOML."""

from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any

from perwatt.errors import InputError
from perwatt.facility.limits import is_cap_file
from perwatt.facility.options import checked
from perwatt.machine.toml_file import read_toml

FORMAT = 1
_INPUTS = ("load", "job_power", "weather", "calibrate")


def read_scenario(path: Path, files: Collection[str]) -> dict[str, Any]:
    """Options as they would be typed, with paths taken from the file's own folder.

    `files` are further keys, each of which names a file.
    """
    document = read_toml(path, FORMAT, "scenario", 'cap = "787 kW"')
    values = {key.replace("-", "_"): _typed(value) for key, value in document.items()}
    if len(values) < len(document):
        raise InputError(f"{path} gives one key twice, with - and with _. Remove one.")
    values = {"from_" if key == "from" else key: value for key, value in values.items()}
    for key in values.keys() & {*files, *_INPUTS}:
        if not isinstance(values[key], str):
            raise InputError(f"{path}: {key}: write one file name, in quotes.")
        if values[key] != "-":
            values[key] = _beside(path, values[key])
    if isinstance(machine := values.get("machine"), str) and machine.endswith(".toml"):
        values["machine"] = _beside(path, machine)
    if "cap" in values:
        caps = values["cap"] if isinstance(values["cap"], list) else [values["cap"]]
        values["cap"] = [_beside(path, cap) if is_cap_file(cap) else cap for cap in caps]
    checked({key: value for key, value in values.items() if key not in files}, where=f"{path}: ")
    return values


def _beside(scenario: Path, name: str) -> str:
    return str(scenario.parent / (Path.home() / name[2:] if name.startswith("~/") else name))


def _typed(value: Any) -> Any:
    """Numbers become text, so that a quantity without its unit is refused."""
    if isinstance(value, list):
        return [*map(_typed, value)]
    if isinstance(value, bool | dict):
        return value
    return value.isoformat() if isinstance(value, date) else str(value)
