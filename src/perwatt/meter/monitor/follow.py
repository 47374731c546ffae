"""Other nodes, through their monitors."""

import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from perwatt.errors import InputError
from perwatt.meter.monitor.client import TIMEOUT_S, Unavailable, address, fetch
from perwatt.meter.monitor.status import NodeStatus, PartStatus

_MOST_PARTS = 1024  # remembered for one node, whatever its monitor sends


class Followed:
    """One monitor, asked from a thread of its own so that a hung one delays no other."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._node = NodeStatus(url.partition("://")[2], address=url, fault="has not answered")
        self._answered_at = time.monotonic()
        self._raw_j: dict[tuple[str, str], float] = {}
        self._parts: dict[tuple[str, str], PartStatus] = {}
        self._asked, self._done = threading.Event(), threading.Event()
        self._closed = False
        self._done.set()
        threading.Thread(target=self._serve, name="perwatt-follow", daemon=True).start()

    def ask(self) -> bool:
        """Start a request, unless the last is still under way."""
        if idle := self._done.is_set():
            self._done.clear()
            self._asked.set()
        return idle

    def wait(self, until: float) -> None:
        self._done.wait(max(until - time.monotonic(), 0.0))

    def latest(self) -> NodeStatus:
        overdue = not self._done.is_set() and time.monotonic() - self._answered_at > TIMEOUT_S
        return _down(self._node, self._node.fault or "does not answer") if overdue else self._node

    def close(self) -> None:
        self._closed = True
        self._asked.set()

    def _serve(self) -> None:
        while self._asked.wait():
            self._asked.clear()
            if self._closed:
                return
            try:
                self._node = self._booked(fetch(self.url)[0])
                self._answered_at = time.monotonic()
            except Unavailable as error:
                self._node = _down(self._node, str(error))
            self._done.set()

    def _booked(self, node: NodeStatus) -> NodeStatus:
        """`node` with energy that carries on where its monitor's restart set it back to zero."""
        if node.instance != self._node.instance:
            self._raw_j.clear()
        parts = {key: part.uncounted() for key, part in self._parts.items()}
        for part in node.parts:
            key = part.name, part.origin
            gain_j = max(part.energy_j - self._raw_j.get(key, 0.0), 0.0)
            earlier_j = parts[key].energy_j if key in parts else 0.0
            parts[key] = replace(part, energy_j=earlier_j + gain_j)
        if len(parts) > _MOST_PARTS:
            raise Unavailable("names too many parts")
        self._raw_j |= {(part.name, part.origin): part.energy_j for part in node.parts}
        self._parts = parts
        node = replace(node, parts=tuple(parts.values()))
        return node if node.counted else _down(node, "reports no power")


def gather(followed: Sequence[Followed], patience_s: float) -> list[NodeStatus]:
    """Ask all at once, and wait for their answers no longer than `patience_s`."""
    until = time.monotonic() + patience_s
    for one in [one for one in followed if one.ask()]:
        one.wait(until)
    return [one.latest() for one in followed]


def distinct(nodes: Iterable[NodeStatus]) -> tuple[list[NodeStatus], list[str]]:
    """Each node once, through an address that answers if there is one, and notes on the rest."""
    by_identity: dict[str, list[NodeStatus]] = {}
    for node in nodes:
        by_identity.setdefault(node.identity or node.address, []).append(node)
    kept, notes = [], []
    for same in by_identity.values():
        kept.append(min(same, key=lambda node: node.fault is not None))
        if len(same) > 1:
            notes.append(f"{' and '.join(n.address for n in same)} are one node, counted once.")
    return kept, notes


def addresses(entries: Iterable[str]) -> list[str]:
    """The different URLs among `entries`, each a URL or a file with one on each line."""
    urls = []
    for entry in entries:
        is_url = "://" in entry or (entry.rpartition(":")[2].isdigit() and "/" not in entry)
        urls += [address(entry)] if is_url else _listed(entry)
    return list(dict.fromkeys(urls))


def _listed(file: str) -> list[str]:
    try:
        lines = Path(file).read_text("utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(
            f"Cannot read {file}: {error.strerror}. Give http://HOST:PORT, or a file of those."
        ) from error
    urls = []
    for number, line in enumerate(lines, 1):
        try:
            if entry := line.partition("#")[0].strip():
                urls.append(address(entry))
        except InputError as error:
            raise InputError(f"{file}, line {number}: {error}") from error
    if not urls:
        raise InputError(f"{file} names no monitor. Write one http://HOST:PORT on each line.")
    return urls


def _down(node: NodeStatus, fault: str) -> NodeStatus:
    parts = tuple(part.uncounted() for part in node.parts)
    return replace(node, parts=parts, complete=False, warnings=(), fault=fault)
