"""Scenario files: the options of `perwatt simulate`, in TOML."""

from datetime import date
from pathlib import Path
from typing import Any

from perwatt.errors import InputError
from perwatt.facility.limits import is_cap_file
from perwatt.facility.options import checked
from perwatt.machine.toml_file import read_toml

FORMAT = 1
OUTPUTS = ("json", "html", "schedule", "machine_out")
FILES = ("log", *OUTPUTS)  # keys that are no options of a simulation
_INPUTS = ("load", "job_power", "weather", "calibrate")


def read_scenario(path: Path) -> dict[str, Any]:
    """Options as they would be typed, with paths taken from the file's own folder."""
    document = read_toml(path, FORMAT, "scenario", 'cap = "787 kW"')
    if not document:
        raise InputError(f'{path} gives no option. Add one, as in log = "jobs.sacct".')
    values = {key.replace("-", "_"): _typed(value) for key, value in document.items()}
    if len(values) < len(document):
        raise InputError(f"{path} gives one key twice, with - and with _. Remove one.")
    values = {"from_" if key == "from" else key: value for key, value in values.items()}
    for key in values.keys() & {*FILES, *_INPUTS}:
        if not isinstance(values[key], str):
            raise InputError(f"{path}: {key}: write one file name, in quotes.")
        if values[key] != "-":
            values[key] = _beside(path, values[key])
    if isinstance(machine := values.get("machine"), str) and machine.endswith(".toml"):
        values["machine"] = _beside(path, machine)
    if "cap" in values:
        caps = values["cap"] if isinstance(values["cap"], list) else [values["cap"]]
        values["cap"] = [_beside(path, cap) if is_cap_file(cap) else cap for cap in caps]
    checked({key: value for key, value in values.items() if key not in FILES}, where=f"{path}: ")
    return values


def _beside(scenario: Path, name: str) -> str:
    return str(scenario.parent / (Path.home() / name[2:] if name.startswith("~/") else name))


def _typed(value: Any) -> Any:
    """Numbers become text, so that a quantity without its unit is refused."""
    if isinstance(value, list):
        return [*map(_typed, value)]
    if isinstance(value, dict):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date) else str(value)
