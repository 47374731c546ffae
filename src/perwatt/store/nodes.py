"""The runs of several nodes as one run, in which nothing counts twice."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from perwatt.reading import Missing, Part, Reading
from perwatt.store.record import Run

SPLIT = [f"{kind}_{end}_j" for kind in ("idle", "dynamic") for end in ("energy", "low", "high")]
_ALL_TRACES = 200_000  # points in one record, however many nodes it has
_FEWEST_POINTS = 8
_NAMED = 4  # hosts or ranges of ranks that a message spells out
_SKEW_S = 1.0


def thinned(reading: Reading, nodes: int) -> Reading:
    """One node's reading, with traces short enough for a record of that many nodes."""
    points = max(_ALL_TRACES // (nodes * len(reading.parts) or 1), _FEWEST_POINTS)
    parts = tuple(replace(part, trace=part.trace.coarsened(points)) for part in reading.parts)
    return replace(reading, parts=parts)


def lacking(reading: Reading, what: str, reason: str, remedy: str = "") -> Reading:
    """`reading`, marked as incomplete for want of `what`."""
    warning = f"The reading is incomplete without {what}: {reason}. {remedy}".strip()
    return replace(
        reading,
        complete=False,
        not_covered=(Missing(what, reason), *reading.not_covered),
        warnings=(warning, *reading.warnings),
    )


def name_ranks(ranks: Iterable[int]) -> str:
    """As in "rank 3" and "ranks 0-3, 8"."""
    ordered = sorted(ranks)
    rows = [[n for _, n in row] for _, row in groupby(enumerate(ordered), lambda p: p[1] - p[0])]
    spans = [f"{row[0]}-{row[-1]}" if row[1:] else str(row[0]) for row in rows]
    return f"rank{'s' * (len(ordered) > 1)} {some(spans)}"


def some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more} more" if more > 0 else "")


def combine(runs: Sequence[Run]) -> Run:
    """One run from those of its nodes, named as the first is. Parts become "HOST/part".

    Each node counts for as long as it was metered, and the time is that of the longest.
    """
    by_host: dict[str, list[Run]] = {}
    for run in runs:
        by_host.setdefault(run.host, []).append(run)
    nodes = [_once(same) for same in by_host.values()]
    readings = {node.host: node.reading for node in nodes}
    starts = [r.started_at for r in readings.values() if r.started_at is not None]
    reading = Reading(
        time_s=max(r.time_s for r in readings.values()),
        parts=tuple(_parts(readings)),
        not_covered=tuple(
            Missing(f"{missing.name} on {hosts}" if hosts else missing.name, missing.reason)
            for missing, hosts in _where({h: r.not_covered for h, r in readings.items()})
        ),
        warnings=_messages({host: r.warnings for host, r in readings.items()}),
        remedies=_messages({host: r.remedies for host, r in readings.items()}),
        complete=all(r.complete for r in readings.values()),
        started_at=min(starts, default=None),
    )
    failed = next((run for run in runs if run.exit_status), None)
    details = {**nodes[0].details, **_split(nodes), "nodes": [_entry(node) for node in nodes]}
    details.pop("ranks", None)
    status = failed.exit_status if failed else runs[0].exit_status
    return replace(runs[0], reading=reading, details=details, exit_status=status)


def includes_all_gpus(reading: Reading) -> bool:
    """Whether a node's total comes from a sensor of its modules, of the node, or at the wall."""
    return any("reach" in part.details for part in reading.parts)


def with_gpus(reading: Reading, others: Iterable[tuple[int, Part]]) -> Reading:
    """A node's reading, and the GPUs that only other ranks there could meter, each once."""
    if includes_all_gpus(reading):
        return reading
    names = set(reading.covered)
    known = {part.details.get("uuid") for part in reading.parts}
    added = []
    for rank, part in sorted(others, key=lambda other: (-other[1].energy_j, other[0])):
        if part.details["uuid"] not in known:
            known.add(part.details["uuid"])
            added.append((rank, part))
    parts = list(reading.parts)
    for rank, part in sorted(added, key=lambda other: (other[0], other[1].name)):
        # Where each rank is confined to its own GPU, every one of them is called gpu-0.
        name = f"{part.name}-of-rank-{rank}" if part.name in names else part.name
        names.add(name)
        parts.append(replace(part, name=name))
    return replace(reading, parts=tuple(parts))


def _once(runs: Sequence[Run]) -> Run:
    """Ranks that could not reach each other have each metered the same host. The longest counts."""
    longest = max(runs, key=lambda run: run.reading.time_s)
    if len(runs) == 1:
        return longest
    others = [
        (min(run.details.get("ranks") or [0]), part)
        for run in runs
        for part in run.reading.parts
        if part.details.get("uuid")
    ]
    reading = with_gpus(longest.reading, others).without_share()
    starts = [run.reading.started_at or 0.0 for run in runs]
    end = max(start + run.reading.time_s for start, run in zip(starts, runs, strict=True))
    if end - min(starts) > reading.time_s + _SKEW_S:
        reading = lacking(reading, "some of the time", "the ranks did not run together")
    ranks = sorted(rank for run in runs for rank in run.details.get("ranks", ()))
    return replace(longest, reading=reading, details={**longest.details, "ranks": ranks})


def _parts(readings: Mapping[str, Reading]) -> Iterable[Part]:
    """A monitor that several nodes asked counts for the first of them."""
    asked: Counter[tuple[str, str]] = Counter()
    for host, reading in readings.items():
        for part in reading.parts:
            asked[part.name, part.covers] += "monitor" in part.details
            if asked[part.name, part.covers] <= 1:
                details = {**part.details, "host": host}
                yield replace(part, name=f"{host}/{part.name}", details=details)


def _where(by_host: Mapping[str, Sequence[Any]]) -> list[tuple[Any, str]]:
    """Each distinct item with the hosts that have it, or with "" if all do."""
    hosts: dict[Any, list[str]] = {}
    for host, items in by_host.items():
        for item in dict.fromkeys(items):
            hosts.setdefault(item, []).append(host)
    return [(item, some(on) if len(on) < len(by_host) else "") for item, on in hosts.items()]


def _messages(by_host: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    return tuple(f"On {hosts}: {text}" if hosts else text for text, hosts in _where(by_host))


def _split(nodes: Sequence[Run]) -> dict[str, Any]:
    """Idle and dynamic energy are known in total only if they are known on every node."""
    if not any(SPLIT[0] in node.details for node in nodes):
        return {}
    total: dict[str, Any] = {}
    for key in (*SPLIT, "baseline_power_w"):
        values: list[Any] = [node.details.get(key) for node in nodes]
        total[key] = None if None in values else sum(values)
    origins = {node.details.get("baseline_origin") for node in nodes}
    warnings = _messages({n.host: n.details.get("baseline_warnings", ()) for n in nodes})
    origin = origins.pop() if len(origins) == 1 else "mixed"
    return total | {"baseline_origin": origin, "baseline_warnings": list(warnings)}


def _entry(node: Run) -> dict[str, Any]:
    whole = node.reading.to_json()
    totals = {key: value for key, value in whole.items() if not isinstance(value, list)}
    return {"host": node.host, **totals, **node.details}
