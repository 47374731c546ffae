"""Keeping a total and its parts from being added together."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from perwatt import tables
from perwatt.meter.logs.channel import Channel
from perwatt.meter.logs.columns import words
from perwatt.series import titled

_TOTAL = frozenset("total totals sum overall all gesamt summe".split())
_FILLERS = frozenset("power energy draw active consumption input value p pwr real".split())
_SITES = frozenset("facility site building mains main wall".split())
# These hold processors and the like, but in a log that also has a site's plant they lie beside it.
_COMPUTERS = frozenset("system node server platform psys it".split())
_BESIDE_IT = frozenset("cooling network storage switch chiller lighting nas router".split())
_NEARLY = 0.9  # a total is not much less than one of its parts
_JETSON_INPUTS = ("VDD_IN", "POM_5V_IN", "VIN")
_JETSON_INSIDE = {"VDDQ_VDD2_1V8AO": "VIN_SYS_5V0"}
_WITHIN = {"core": "package", "cores": "package", "uncore": "package", "dc": "ac"}
_SYNONYMS = {"pkg": "package"}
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
    with_siblings = _with_siblings(stems, joules)
    largest = {scopes[name]: name for name in sorted(names, key=joules.__getitem__)}
    for name, scope in scopes.items():  # "rack1_total" holds "rack1_a", and "total" holds both
        for outer in filter(None, (largest.get(scope[:k]) for k in range(len(scope) + 1))):
            twins = stems[outer] == stems[name]
            if twins or joules[outer] < _NEARLY * joules[name]:
                continue
            if outer not in with_siblings or not _is_numbered(stems[name], stems[outer]):
                inside.setdefault(name, outer)
    return inside | _known_parts(stems, joules, inside)


def _is_numbered(stem: list[str], base: list[str]) -> bool:
    return len(stem) > len(base) and stem[: len(base)] == base and stem[len(base)].isdecimal()


def _with_siblings(stems: dict[str, list[str]], joules: dict[str, float]) -> set[str]:
    """Names such as pdu beside pdu2: not called a total, and not the sum of the numbered ones."""
    numbered: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for name, stem in stems.items():
        if stem and stem[-1].isdecimal():
            numbered[tuple(stem[:-1])].append(joules[name])
    return {
        name
        for name, stem in stems.items()
        if (parts := numbered.get(tuple(stem)))
        and not (_TOTAL | _SITES).intersection(stem)
        and (len(parts) == 1 or abs(sum(parts) - joules[name]) > (1 - _NEARLY) * joules[name])
    }


def _known_parts(
    stems: dict[str, list[str]], joules: dict[str, float], inside: dict[str, str]
) -> dict[str, str]:
    """Cores within their package, DC behind AC, and one reading that is given in two units."""
    first = {tuple(stems[name]): name for name in reversed(stems) if name not in inside}
    found = {}
    for name in (name for name in stems if name not in inside):
        outer = first.get(tuple(_WITHIN.get(word, word) for word in stems[name]), name)
        if stems[outer] != stems[name]:
            if joules[outer] >= _NEARLY * joules[name]:
                found[name] = outer
        elif _unit(outer) != _unit(name) and np.isclose(joules[outer], joules[name], rtol=0.02):
            found[name] = outer
    return found


def numbers_in(name: str) -> tuple[str, ...]:
    return tuple(word for word in _stem(name) if word.isdecimal())


def _unit(name: str) -> str | None:
    return tables.split_unit(titled(name.partition("#")[0]))[1]


def _stem(name: str) -> list[str]:
    base, *place = re.split(r"#(?=\d+$)", name)  # a repeated column's name ends in its place
    found = words(tables.split_unit(titled(base))[0]) + place
    return [_SYNONYMS.get(word, word) for word in found if word not in _FILLERS]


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
