"""How much of each run is energy that no other run has already counted.

A reading holds all that its parts drew, whoever used them. So two readings of one piece of hardware
at one time hold the same joules, and only one of them may count.
"""

import functools
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

WHOLE = "node"

_SOCKET = re.compile(r"(package|dram)(-\d+(-die-\d+)?)?")
_SLACK_S = 0.01  # between two runs' stamps of one moment


class Piece(NamedTuple):
    """One part of a reading."""

    hardware: str  # from `hardware_in`
    source: str
    measured: bool
    energy_j: float
    low_j: float
    high_j: float


@dataclass(slots=True)
class Claim:
    """What one run says of one host."""

    run_id: int
    host: str
    start_s: float
    end_s: float
    pieces: Sequence[Piece]
    fraction: float = 1.0  # of each piece that falls to this host
    scattered: bool = False  # a sum of calls, whose true end is some time after `end_s`
    process: int | None = None  # of a region
    apart: bool = False  # scattered calls, none of them inside another region of their process
    covered: Sequence[float] = field(default=())  # for each piece, the share counted elsewhere
    doubtful: bool = False  # `covered` rests on the times of scattered calls


def hardware_of(part: str, uuid: str | None) -> str:
    """A part's name, freed of its host. Any that may include others stands for the whole node."""
    name = part.rpartition("/")[2]
    if re.fullmatch(r"(amd-)?gpu-\d+(-of-rank-\d+)?", name):
        return f"gpu {name} {uuid or ''}"
    if _SOCKET.fullmatch(name):
        return name
    return "cpu" if re.fullmatch(r"cpu(-[\d+]+)?|psys", name) else WHOLE


@functools.lru_cache(maxsize=4096)
def hardware_in(parts: tuple[tuple[str, str | None], ...]) -> tuple[str, ...]:
    """The hardware of one reading's parts on one host, from their names and UUIDs.

    They never overlap, so one beside the processors, such as a switch, is not the whole node.
    """
    found = [hardware_of(*part) for part in parts]
    if not any(name == "cpu" or _SOCKET.fullmatch(name) for name in found):
        return tuple(found)
    return tuple(
        f"other {part.rpartition('/')[2]}" if name == WHOLE else name
        for name, (part, _) in zip(found, parts, strict=True)
    )


@functools.lru_cache(maxsize=4096)
def _meet(one: str, other: str) -> bool:
    if one == other or WHOLE in (one, other):
        return True
    if one.startswith("gpu ") and other.startswith("gpu "):
        name, _, uuid = one[4:].partition(" ")
        other_name, _, other_uuid = other[4:].partition(" ")
        if uuid and other_uuid:  # each job may see its own GPU as number 0
            return uuid == other_uuid
        return name == other_name or "-of-rank-" in name + other_name
    return "cpu" in (one, other) and bool(_SOCKET.fullmatch(one) or _SOCKET.fullmatch(other))


class _Cover:
    """A union of spans of time."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []

    def _touching(self, start: float, end: float) -> slice:
        return slice(bisect_left(self._ends, start), bisect_right(self._starts, end))

    def share_of(self, start: float, end: float) -> float:
        near = self._touching(start, end)
        if near.start == near.stop:
            return 0.0
        if self._starts[near.start] <= start and end <= self._ends[near.start]:
            return 1.0
        spans = zip(self._starts[near], self._ends[near], strict=True)
        inside = sum(min(end, b) - max(start, a) for a, b in spans)
        if inside <= 0:
            return 0.0
        rest = end - start - inside
        if min(inside, rest) < _SLACK_S:
            return float(inside > rest)
        return inside / (end - start)

    def add(self, start: float, end: float) -> None:
        near = self._touching(start, end)
        self._starts[near] = [min([start, *self._starts[near][:1]])]
        self._ends[near] = [max([end, *self._ends[near][-1:]])]


def settle(claims: Iterable[Claim]) -> None:
    """Set each claim's `covered` and `doubtful`."""
    by_host = defaultdict(list)
    for claim in claims:
        claim.covered, claim.doubtful = (), False
        by_host[claim.host].append(claim)
    for on_host in by_host.values():
        _doubt_scattered(on_host)
        for group in _overlapping(on_host):
            _settle(group)


def _doubt_scattered(claims: Sequence[Claim]) -> None:
    """Sums are stored when their program ends, so their calls may lie in any run stored before."""
    latest_s = others_s = float("-inf")  # starts: of all runs, and of those of other processes
    latest_process = None
    for claim in sorted(claims, key=lambda claim: claim.run_id):
        own = claim.apart and claim.process == latest_process
        claim.doubtful = claim.scattered and (others_s if own else latest_s) > claim.start_s
        if claim.process == latest_process:
            latest_s = max(latest_s, claim.start_s)
        elif claim.start_s > latest_s:
            latest_s, latest_process, others_s = claim.start_s, claim.process, latest_s
        else:
            others_s = max(others_s, claim.start_s)


def _overlapping(claims: Sequence[Claim]) -> Iterator[list[Claim]]:
    group: list[Claim] = []
    end_s = float("-inf")
    for claim in sorted(claims, key=lambda claim: claim.start_s):
        if claim.start_s >= end_s:
            if len(group) > 1:
                yield group
            group = []
        group.append(claim)
        end_s = max(end_s, claim.end_s)
    if len(group) > 1:
        yield group


def _precedence(claim: Claim) -> tuple[bool, bool, int, float, int]:
    """Readings with known times first, then those of whole nodes, measured ones and long ones."""
    measured = [piece.hardware for piece in claim.pieces if piece.measured]
    whole, estimates = WHOLE in measured, len(claim.pieces) - len(measured)
    return claim.scattered, not whole, estimates, claim.start_s - claim.end_s, claim.run_id


def _settle(group: list[Claim]) -> None:
    names = {piece.hardware for claim in group for piece in claim.pieces}
    covers = {name: _Cover() for name in names}
    # For a process with calls that lie apart from its other regions, what all the rest cover.
    foreign = {c.process: {name: _Cover() for name in names} for c in group if c.apart}
    rivals = {name: {other for other in names if _meet(name, other)} for name in names}
    timed, any_scattered = _Cover(), any(claim.scattered for claim in group)
    for claim in sorted(group, key=_precedence):
        span, seen = (claim.start_s, claim.end_s), foreign[claim.process] if claim.apart else covers
        claim.covered = [seen[piece.hardware].share_of(*span) for piece in claim.pieces]
        if not claim.scattered:
            if any_scattered:
                timed.add(*span)
        elif any(claim.covered):
            claim.doubtful = timed.share_of(*span) < 1
        if min(claim.covered, default=1) == 1:
            continue
        counted = (p for p, share in zip(claim.pieces, claim.covered, strict=True) if share < 1)
        others = [each for process, each in foreign.items() if process != claim.process]
        for name in {name for piece in counted for name in rivals[piece.hardware]}:
            for each in (covers, *others):
                each[name].add(*span)
