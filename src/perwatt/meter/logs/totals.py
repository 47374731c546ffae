"""Keeping a total and its parts from being added together."""

from collections.abc import Sequence

import numpy as np

from perwatt import tables
from perwatt.meter.logs.channel import Channel
from perwatt.meter.logs.columns import words
from perwatt.series import titled

_TOTAL = frozenset("total totals sum overall all gesamt summe".split())
_FILLERS = frozenset("power energy draw active consumption input value".split())
_SITES = frozenset("facility site building mains main wall".split())
# These hold processors and the like, but in a log that also has a site's plant they lie beside it.
_COMPUTERS = frozenset("system node server platform psys it".split())
_BESIDE_IT = frozenset("cooling network storage switch chiller lighting".split())
_NEARLY = 0.9  # a total is not much less than one of its parts
_JETSON_INPUTS = ("VDD_IN", "POM_5V_IN", "VIN")
_JETSON_INSIDE = {"VDDQ_VDD2_1V8AO": "VIN_SYS_5V0"}
_BINS = 50


def containers(channels: Sequence[Channel]) -> dict[str, str]:
    """For each meter of one file that lies inside another, that other's name."""
    names = [channel.name for channel in channels]
    if supply := next((name for name in _JETSON_INPUTS if name in names), None):
        return {name: supply for name in names if name != supply}
    inside = {part: whole for part, whole in _JETSON_INSIDE.items() if {part, whole} <= set(names)}
    stems = {name: _stem(name) for name in names}
    infrastructure = any(_BESIDE_IT.intersection(stem) for stem in stems.values())
    wholes = _TOTAL | _SITES | (frozenset() if infrastructure else _COMPUTERS)
    scopes = {name: tuple(w for w in stem if w not in wholes) for name, stem in stems.items()}
    joules = {c.name: float(c.until(c.times_s[-1:])[0]) for c in channels}
    largest = {scopes[name]: name for name in sorted(names, key=joules.__getitem__)}
    for name, scope in scopes.items():  # "rack1_total" holds "rack1_a", and "total" holds both
        for outer in filter(None, (largest.get(scope[:k]) for k in range(len(scope) + 1))):
            twins = stems[outer] == stems[name]
            if not twins and joules[outer] >= _NEARLY * joules[name]:
                inside.setdefault(name, outer)
    return inside


def _stem(name: str) -> list[str]:
    return [word for word in words(tables.split_unit(titled(name))[0]) if word not in _FILLERS]


def looks_like_total(channels: Sequence[Channel]) -> str | None:
    """A meter that follows the sum of two or more others, though its name does not say so."""
    if len(channels) < 3:
        return None
    start_s, end_s = max(c.times_s[0] for c in channels), min(c.times_s[-1] for c in channels)
    if start_s >= end_s:
        return None
    joules = np.diff([c.until(np.linspace(start_s, end_s, _BINS + 1)) for c in channels])
    largest = int(joules.sum(axis=1).argmax())
    rest = joules.sum(axis=0) - joules[largest]
    alike = rest.any() and np.allclose(rest, joules[largest], rtol=0.03)
    return channels[largest].name if alike else None
