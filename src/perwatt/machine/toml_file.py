"""Machine files: TOML to `Machine` and back, with errors that name the key."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import TypeAdapter, ValidationError

from perwatt.errors import InputError
from perwatt.machine.description import Machine
from perwatt.machine.figures import Table, choose_from
from perwatt.machine.parts import (
    CacheLevel,
    Conversion,
    Cooling,
    Network,
    Partition,
    Processor,
    Storage,
)

FORMAT = 1
CATALOGUE = Path(__file__).with_name("catalogue")

Document = dict[str, Any]

_SINGLE: dict[str, type[Table]] = {
    "network": Network,
    "storage": Storage,
    "conversion": Conversion,
    "cooling": Cooling,
}
_NAMED: dict[str, type[Table]] = {"processors": Processor, "partitions": Partition}
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dataclass_type": "a table of keys",
    "dict_type": "a table of keys",
    "string_type": "text in quotes",
    "tuple_type": "a list in square brackets",
}
_MOST_FAULTS = 10
_NODE_WATTS = {"node_idle_power", "node_peak_power"}
_BETWEEN = {"node_busy_power", "node_typical_power"}


def catalogue_names() -> list[str]:
    return sorted(path.stem for path in CATALOGUE.glob("*.toml"))


def read_machine(path: Path) -> Machine:
    document = {"name": path.stem} | _read_document(path)
    try:
        return _schema().validate_python(document)
    except ValidationError as error:
        faults = [_explain(fault) for fault in error.errors()[:_MOST_FAULTS]]
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults)) from None


def to_document(machine: Machine) -> Document:
    """The machine's figures, by the keys and in the units of a file."""
    document: Document = _schema().dump_python(machine, mode="json", by_alias=True)
    return {"format": FORMAT} | _tidy(document)


def to_toml(machine: Machine) -> str:
    """A file that reads back as `machine`, but takes its name from the file's."""
    document = to_document(machine)
    del document["name"]
    return tomlkit.dumps(document)


@cache
def _schema() -> TypeAdapter[Machine]:
    return TypeAdapter(Machine)


def _tidy(table: Document) -> Document:
    """Without what is unknown, and with remarks after the figures that they are about."""
    items = sorted(table.items(), key=lambda item: item[0] in ("note", "source"))
    tidied = {key: _tidy(value) if isinstance(value, dict) else value for key, value in items}
    return {key: value for key, value in tidied.items() if value not in (None, {}, [])}


def read_toml(path: Path, version: int, kind: str, example: str) -> Document:
    """A user's file of some `kind`, without its `format`, which must be `version`."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a {kind} file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not TOML: {error}. Give each key once, and put text and quantities "
            f"in straight quotes, as in {example}."
        ) from None
    if (stated := document.pop("format", version)) != version:
        raise InputError(
            f"{path}: format: this perwatt reads format {version}, not {stated!r}. "
            f"Upgrade perwatt for a newer file, or write format = {version} without quotes."
        )
    return document


def _read_document(path: Path) -> Document:
    document = read_toml(path, FORMAT, "machine", 'clock = "2.9 GHz"')
    if (like := document.pop("like", None)) is None:
        return document
    if like not in catalogue_names():
        remedy = choose_from(str(like), catalogue_names())
        raise InputError(f"{path}: like: {like!r} is not in the catalogue. {remedy}")
    return _inherit(_read_document(CATALOGUE / f"{like}.toml"), document)


def _inherit(base: Document, own: Document) -> Document:
    """`base` with the figures of `own`. What is no table is left for the schema to refuse."""
    merged = {key: base[key] for key in base if key not in ("name", "description")} | own
    for key in base.keys() & own.keys():
        if not isinstance(own[key], dict):
            continue
        if key in _SINGLE:
            merged[key] = _override(base[key], own[key])
        elif key in _NAMED:
            parts = {name: _override(base[key].get(name, {}), own[key][name]) for name in own[key]}
            merged[key] = base[key] | parts
        elif key == "sources":
            merged[key] = base[key] | own[key]
    return merged


def _override(base: Document, own: Any) -> Any:
    """One part with some figures replaced. A replaced figure loses its source."""
    if not isinstance(own, dict) or not isinstance(own.get("source", {}), dict):
        return own
    if own.keys() & _NODE_WATTS:  # what lies between idle and peak would no longer fit them
        base = {key: value for key, value in base.items() if key not in _BETWEEN}
    source = dict(own.get("source", {}))
    for name, keys in base.get("source", {}).items():
        kept = [key for key in keys if key.partition(".")[0] in base.keys() - own.keys()]
        if kept and isinstance(source.setdefault(name, []), list):
            source[name] = kept + source[name]
    resized = own.keys() <= {"nodes", "shape", "source"}  # otherwise the note may have gone stale
    return base | ({} if resized else {"note": None}) | own | {"source": source}


def _explain(fault: Mapping[str, Any]) -> str:
    """One of pydantic's complaints, as a key, a cause and a remedy."""
    where = [str(step) for step in fault["loc"] if step != "[key]"]
    match fault["type"]:
        case "value_error":
            cause = str(fault["ctx"]["error"])
        case "unexpected_keyword_argument":
            cause = f"unknown key. {_remedy_for_unknown(where)}"
        case "missing":
            cause = "this is required. Add it; `perwatt machines this --toml -` prints an example."
        case "literal_error":
            cause = f"{fault['input']!r} is not known. Write {fault['ctx']['expected']}."
        case kind if kind in _EXPECTED and where[0] in _NAMED and len(where) <= 2:
            cause = f"each of the {where[0]} needs a name. Head it [{where[0]}.NAME]."
        case kind if kind in _EXPECTED:
            cause = f"{fault['input']!r} does not fit here. Write {_EXPECTED[kind]}."
        case _:
            cause = f"{fault['msg']}."
    return f"{'.'.join(where)}: {cause}" if where else cause


def _remedy_for_unknown(where: list[str]) -> str:
    *table, key = where
    if not table:
        keys = ["format", "like", *Machine.file_keys()]
    else:
        keys = (CacheLevel if len(table) > 2 else (_SINGLE | _NAMED)[table[0]]).file_keys()
    if f"node_{key}" in keys:
        return f"Did you mean 'node_{key}'?"
    return choose_from(key, keys)
