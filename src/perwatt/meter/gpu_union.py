"""Metering each GPU of a node once, whichever ranks can see it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from perwatt.meter.sensors.protocol import Survey
from perwatt.meter.sensors.visible import VARIABLES
from perwatt.reading import Reading
from perwatt.store.nodes import includes_all_gpus, lacking, with_gpus

_LISTS = [name for name in VARIABLES if not name.endswith("_ORDER")]
_NO_GPU = ("", "-1", "NoDevFiles")


def choices(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables by which a rank chooses its GPUs."""
    return {name: environ[name] for name in _LISTS if name in environ}


def united(environ: Mapping[str, str], ranks: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """`environ`, choosing every GPU that one of the ranks chose. No list means all of them."""
    wide = {name: value for name, value in environ.items() if name not in _LISTS}
    for name in _LISTS:
        if all(name in rank for rank in ranks):
            lists = (takewhile(lambda e: e not in _NO_GPU, rank[name].split(",")) for rank in ranks)
            wide[name] = ",".join(dict.fromkeys(entry for one in lists for entry in one))
    return wide


def uuids(found: Survey) -> list[str]:
    return [uuid for sensor in found.sensors if (uuid := sensor.spec.details.get("uuid"))]


def unseen(found: Survey, gpus: Collection[str]) -> list[str]:
    """Those of `gpus` without a sensor of their own in `found`. The node's may yet give way."""
    return sorted(set(gpus) - set(uuids(found)))


def only(found: Survey, gpus: Collection[str]) -> Survey:
    return Survey([s for s in found.sensors if s.spec.details.get("uuid") in gpus])


def joined(node: Reading, by_rank: Mapping[int, Reading], gpus: Collection[str]) -> Reading:
    """The node's reading with those of `gpus` that other ranks metered, and what they warn of."""
    if includes_all_gpus(node):
        return node
    others = [(rank, p) for rank, r in by_rank.items() for p in r.parts]
    reading = with_gpus(node, [other for other in others if other[1].details.get("uuid") in gpus])
    warnings = [text for one in (node, *by_rank.values()) for text in one.warnings]
    complete = all(one.complete for one in (node, *by_rank.values()))
    reading = replace(reading, warnings=tuple(dict.fromkeys(warnings)), complete=complete)
    for uuid in sorted(set(gpus) - {part.details.get("uuid") for part in reading.parts}):
        reading = lacking(reading, uuid, "the rank that could see it gave no reading")
    return reading
