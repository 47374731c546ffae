"""What each stored run says of which hardware, on which host and when."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from perwatt.store.hostlist import expand
from perwatt.store.overlap import Claim, Piece, hardware_in
from perwatt.store.selection import IMPORTED, Row, Selection, damaged, rows

UNZONED = "unzoned "  # before a host's name, so that wall-clock times meet only their like

_ENDED_WELL = (None, "COMPLETED")
_OF_A_NODE = {"host", "started_at_s", "time_s"}


class Record(NamedTuple):
    id: int
    imported: bool
    jobs: tuple[str, ...]  # Slurm's id, and then its raw id if that differs
    cluster: str | None
    zoned: bool
    claims: list[Claim]  # one whose host has a space in its name is on no known host
    missing: tuple[str, ...]
    marks: tuple[str, ...]


def read_records(selection: Selection) -> list[Record]:
    records = []
    for row in rows(selection):
        try:
            records.append(_record(row))
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(row.id) from error
    if len({record.cluster for record in records} - {None}) > 1:  # each may have a node "n1"
        for record in records:
            for claim in record.claims if record.cluster else ():
                claim.host += f"@{record.cluster}"
    return records


def _record(row: Row) -> Record:
    reading, imported = row.reading, row.kind == IMPORTED
    zoned, claims = reading["started_at_s"] is not None, list(_claims(row))
    marks = {
        "imported": imported,
        "incomplete": not (reading["complete"] and claims),
        "failed": row.exit_status or (imported and row.details.get("state") not in _ENDED_WELL),
        "shared": True in [part["shared"] for part in reading["parts"]],
        "unplaced": True in [" " in claim.host for claim in claims],
    }
    return Record(
        row.id,
        imported,
        tuple(filter(None, (row.job, row.details.get("raw_job_id")))),
        row.details.get("cluster") if imported else None,
        zoned,
        claims,
        tuple([missing["name"].partition(" on ")[0] for missing in reading["not_covered"]]),
        tuple(compress(marks, marks.values())),
    )


def _claims(row: Row) -> Iterator[Claim]:
    facts = row.details
    times = facts.get("repeats", 1) if row.kind == "bench" else 1  # which is stored as their mean
    by_host = defaultdict(list)
    for part in row.reading["parts"]:
        by_host[_host_of(part) or row.host].append(part)
    # `measure_repeated` stores one whole span, and the figures for one call beside it.
    scattered = row.kind == "region" and facts.get("calls", 1) > 1 and "one_call" not in facts
    process = facts.get("process") if row.kind == "region" else None
    process = process if isinstance(process, int) else None
    apart = bool(scattered and process and facts.get("outermost"))
    own_times = {node["host"]: node for node in node_entries(facts)}
    prefix = UNZONED * (row.reading["started_at_s"] is None)
    for host, parts in by_host.items():
        pieces = _pieces(parts, times)
        span = own_times.get(host, row.reading)
        start_s = span["started_at_s"] or row.start_s or 0.0
        end_s = start_s + span["time_s"] * times + facts.get("suspended_s", 0)
        nodes = () if not start_s else expand(host) if row.kind == IMPORTED else (host,)
        names = [prefix + _short(node) for node in nodes] or [f"run {row.id} {host}"]
        for name in names:
            yield Claim(
                row.id, name, start_s, end_s, pieces, 1 / len(names), scattered, process, apart
            )


def _pieces(parts: Sequence[Mapping[str, Any]], times: int) -> list[Piece]:
    names = hardware_in(tuple([(part["name"], part["details"].get("uuid")) for part in parts]))
    return [
        Piece(
            hardware,
            part["details"].get("sensor") or part["source"],  # the one behind a monitor
            part["origin"] == "measured",
            part["energy_j"] * times,
            part["low_j"] * times,
            part["high_j"] * times,
        )
        for hardware, part in zip(names, parts, strict=True)
    ]


def node_entries(details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The totals and details of each node of a launch. Users may store anything under the key."""
    nodes = details.get("nodes")
    if not isinstance(nodes, list):
        return []
    return [node for node in nodes if isinstance(node, dict) and node.keys() >= _OF_A_NODE]


def _host_of(part: Mapping[str, Any]) -> str | None:
    """A part from another node's monitor is named after that node, as "NODE/part"."""
    host: str | None = part["details"].get("host")
    if part["source"] == "monitor":
        return part["name"].removeprefix(f"{host}/").rpartition("/")[0] or host
    return host


@functools.cache
def _short(host: str) -> str:
    """Slurm names a node without its domain."""
    return host if host[:1].isdigit() else host.partition(".")[0]
