"""The meters that are used only when the user names them, in `--meter` or PERWATT_METER."""

import importlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from perwatt.errors import InputError
from perwatt.meter.sensors.protocol import Survey
from perwatt.meter.sensors.setting import Setting

_KINDS = ("command", "serial", "ipmi", "redfish")
_HOST = "{host}"
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^;\n])+""")


def split(listed: str) -> list[str]:
    """The settings in PERWATT_METER, which semicolons or line ends outside quotes divide."""
    return [entry.strip() for entry in _ENTRY.findall(listed) if entry.strip()]


def find(texts: Sequence[str], environ: Mapping[str, str]) -> Survey:
    """Every setting is checked before any meter is contacted."""
    starts: list[Callable[[], Survey]] = []
    names: set[str] = set()
    host = os.uname().nodename.partition(".")[0]  # so that one setting serves a cluster
    for text in dict.fromkeys(text.replace(_HOST, host) for text in texts):
        if text.lower().startswith(("http://", "https://")):
            starts.append(partial(_driver("remote", "find"), text))
            continue
        setting = Setting.parse(text, environ)
        if setting.kind not in _KINDS:
            raise InputError(
                "A meter in --meter or PERWATT_METER is of no known kind. Write command:PROGRAM, "
                "serial:DEVICE, ipmi, ipmi:HOST, redfish:URL, parts, or the URL of a "
                "'perwatt monitor'."
            )
        name = setting.options.get("name", setting.kind)
        if name in names and "name" not in setting.options:
            name = f"{name}-{len(starts) + 1}"
            setting = replace(setting, options={**setting.options, "name": name})
        if name in names:
            raise setting.error("the name is another meter's too. Give each its own.")
        names.add(name)
        starts.append(_driver(setting.kind, "prepare")(setting))
    return sum((start() for start in starts), Survey())


def repeated_on_each_node(environ: Mapping[str, str], meters: Sequence[str] = ()) -> list[str]:
    """Warnings for the meters that are likely to be one device, if many nodes read them."""
    warnings = []
    for text in (*split(environ.get("PERWATT_METER", "")), *meters):
        setting = Setting.parse(text, environ)
        if _HOST in text:
            continue
        if setting.kind in ("ipmi", "redfish") and setting.target:
            what = "asks the same BMC address"
        elif setting.options.get("covers") == "extra":
            what = "reads the same meter of hardware outside it"
        else:
            continue
        warnings.append(
            f"Every node {what}. If that is one device, it counts once for each node. "
            f"Write {_HOST} in the address to give each node its own."
        )
    return list(dict.fromkeys(warnings))


def beside(built_in: Survey, named: Survey) -> Survey:
    """`named`, after checking that its names are free."""
    taken = {sensor.spec.name for sensor in built_in.sensors} | {"cpu"}
    for sensor in named.sensors:
        if sensor.spec.source in _KINDS and sensor.spec.name in taken:
            raise InputError(
                f"The meter name {sensor.spec.name!r} belongs to a part of this node. "
                "Choose another with name=."
            )
    return named


def _driver(module: str, function: str) -> Callable[..., Any]:
    """Drivers load on demand, because TLS and HTTP take long to import."""
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)  # type: ignore[no-any-return]
