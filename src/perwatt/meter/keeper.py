"""The one process on a node that meters it for all the ranks there.

It is in a session of its own, so it outlives ranks that their launcher kills, and it sees a rank
end when that rank's connection closes. The messages are lines of JSON:

    rank: its number and GPUs         keeper: the GPUs that the rank must meter itself, or an error
    rank: its status and CPU time     keeper: hangs up
"""

import json
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from perwatt.errors import PerwattError
from perwatt.meter import gpu_union
from perwatt.meter.ranks import Rank
from perwatt.meter.sampler import Window
from perwatt.meter.station import Options, Station, reading_for, stationed
from perwatt.reading import Reading
from perwatt.runtime.places import home
from perwatt.store import meeting
from perwatt.store.nodes import lacking, thinned
from perwatt.store.record import Run
from perwatt.store.runs import save_runs, warn

_LOOK_S = 0.25
_FIRST_BEAT_S = 0.5


@dataclass(frozen=True)
class Brief:
    """What a keeper takes over from the rank that starts it."""

    rank: Rank
    blank: Run  # the record, but for its figures
    options: Options
    environ: Mapping[str, str]
    store: bool
    patience_s: float  # for ranks that have not started
    announce: Callable[[Run], None]


@dataclass
class _Guest:
    link: socket.socket
    unread: bytes = b""
    hello: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] = field(default_factory=dict)
    own_gpus: list[str] | None = None  # None until it has been told to start
    ended: bool = False


def send(link: socket.socket, message: Mapping[str, Any]) -> bool:
    """False if the other end has been killed."""
    try:
        link.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)
    except OSError:
        return False
    return True


def is_own(link: socket.socket) -> bool:
    """Whether this user is at the other end. Anyone on the node can reach such a socket."""
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


class Keeper:
    def __init__(self, door: socket.socket, first: socket.socket, brief: Brief) -> None:
        self._door, self._brief = door, brief
        self._selector = selectors.DefaultSelector()
        self._selector.register(door, selectors.EVENT_READ)
        self._links: list[_Guest] = []
        self._admit(first)
        self._meeting = meeting.Meeting(home(), brief.rank.launch)

    def serve(self) -> None:
        brief = self._brief
        # A script need not start perwatt on every rank, so nothing is held up for the others.
        while self._awaited_s() and not (self._guests and brief.rank.script):
            self._listen(self._awaited_s())
        if not self._guests:
            return
        environ = gpu_union.united(brief.environ, [g.hello["choices"] for g in self._guests])
        report = None
        try:
            with stationed(
                brief.options, environ, among_others=brief.rank.on_node != brief.rank.size
            ) as station:
                station.prepare()
                self._listen(0.0)
                if not all(guest.ended for guest in self._links):  # as by Ctrl-C in the baseline
                    report = self._meter(station)
        except PerwattError as error:
            if report:
                warn(str(error))
            else:
                self._refuse(str(error))
        for run in self._hand_in(report) if report else ():
            brief.announce(run)

    @property
    def _guests(self) -> list[_Guest]:
        return [guest for guest in self._links if guest.hello]

    def _awaited_s(self) -> float:
        """How long to listen for ranks of this node that have not come. 0 if none is expected."""
        rank = self._brief.rank
        if len(self._guests) >= (rank.on_node or rank.size or len(self._guests) + 1):
            return 0.0
        left_s = max(self._arrived_at + self._brief.patience_s - time.monotonic(), 0.0)
        return 0.0 if self._rest_have_ended() else min(left_s, _LOOK_S)

    def _rest_have_ended(self) -> bool:
        """Whether the scripts of the other ranks here have ended without starting perwatt."""
        rank = self._brief.rank
        if not (rank.script and rank.daemon and self._guests):
            return False
        running = rank.daemon.children
        return running is not None and running <= {g.hello["script"] for g in self._guests}

    def _admit(self, link: socket.socket) -> None:
        self._links.append(_Guest(link))
        self._selector.register(link, selectors.EVENT_READ, self._links[-1])
        self._arrived_at = time.monotonic()

    def _listen(self, timeout_s: float) -> None:
        for key, _ in self._selector.select(timeout_s):
            if key.data:
                self._hear(key.data)
            elif is_own(link := self._door.accept()[0]):
                self._admit(link)
            else:
                link.close()

    def _hear(self, guest: _Guest) -> None:
        data = b""
        with suppress(OSError):
            data = guest.link.recv(1 << 20)
        *lines, guest.unread = (guest.unread + data).split(b"\n")
        for line in lines:
            (guest.result if guest.hello else guest.hello).update(json.loads(line))
            self._arrived_at = self._arrived_at if guest.result else time.monotonic()
        if guest.result or not data:
            guest.ended = True
            self._selector.unregister(guest.link)

    def _meter(self, station: Station) -> meeting.Report:
        """The last rank to end is kept until the record is made, or its launcher would end this."""
        self._opened_at, due_at = time.monotonic(), 0.0
        station.open()
        ended: Window | None = None
        while not ended or self._awaited_s() or not all(g.ended for g in self._links):
            for guest in self._guests:
                if guest.own_gpus is None:
                    ended, found = None, station.meter.bank.survey
                    guest.own_gpus = gpu_union.unseen(found, guest.hello["gpus"])
                    send(guest.link, {"gpus": guest.own_gpus})
            if time.monotonic() >= due_at:
                age_s = time.monotonic() - self._opened_at
                due_at = time.monotonic() + min(max(age_s / 2, _FIRST_BEAT_S), meeting.HEARTBEAT_S)
                self._update(station)
            if running := not all(guest.ended for guest in self._links):
                for guest in self._links:
                    if guest.ended:
                        guest.link.close()
            if not ended and all(guest.ended for guest in self._guests):
                ended = _so_far(station)
            wait_s = due_at - time.monotonic()
            self._listen(wait_s if running else min(wait_s, self._awaited_s()))
            if any(guest.own_gpus is None for guest in self._guests):
                ended = None
        self._door.close()
        station.close()
        if all(guest.result.get("calm") for guest in self._guests):
            station.mark()
        return replace(self._report(station, ended), ended=True)

    @property
    def _is_alone(self) -> bool:
        """Whether the folder would serve neither to meet other nodes nor to save a killed run."""
        return not self._brief.store and self._brief.rank.on_node == self._brief.rank.size

    def _update(self, station: Station) -> None:
        if not self._is_alone:
            with suppress(OSError):  # said at the end, if it lasts
                self._meeting.update(self._report(station, _so_far(station)))

    def _report(self, station: Station, window: Window) -> meeting.Report:
        brief, guests = self._brief, {guest.hello["rank"]: guest for guest in self._guests}
        times_s = [guest.result.get("cpu_s") for guest in guests.values()]
        reading = reading_for(window, None if None in times_s else sum(filter(None, times_s)))
        handed = {uuid for guest in guests.values() for uuid in guest.own_gpus or ()}
        metered = {
            number: Reading.from_json(guest.result["gpus"])
            for number, guest in guests.items()
            if guest.result.get("gpus")
        }
        reading = gpu_union.joined(reading, metered, handed)
        reading = thinned(reading, (brief.rank.size or 1) // len(guests) or 1)
        run = replace(brief.blank, reading=reading, details=station.details(reading))
        statuses = {number: guest.result.get("status") for number, guest in guests.items()}
        return meeting.Report(run, statuses, brief.rank.size, brief.store)

    def _hand_in(self, report: meeting.Report) -> list[Run]:
        reading = report.run.reading
        if not self._is_alone:
            try:
                return self._meeting.leave(report, self._opened_at + self._late_s)
            except OSError as error:
                if len(report.statuses) != report.size:
                    reason = f"{home()} cannot be used to meet them: {error.strerror}"
                    reading = lacking(reading, "other nodes", reason)
        run = meeting.record([replace(report, run=replace(report.run, reading=reading))])
        ids = save_runs([run]) if report.store else []
        return [replace(run, id=ids[0] if ids else None)]

    @property
    def _late_s(self) -> float:
        """How much later than this node another may start."""
        rank = self._brief.rank
        if rank.on_node != rank.size:
            return self._brief.patience_s
        if len(self._guests) == rank.size or self._rest_have_ended():
            return 0.0
        return self._brief.patience_s / 5  # containers may give ranks on one node other names

    def _refuse(self, message: str) -> None:
        while True:
            for guest in self._guests:
                if guest.own_gpus is None:
                    guest.own_gpus = []
                    send(guest.link, {"error": message})
            if not self._awaited_s():
                return
            self._listen(self._awaited_s())


def _so_far(station: Station) -> Window:
    """A closed copy of the station's open window."""
    now = station.meter.open()
    station.meter.close(now)
    copy = Window(station.window.bank, station.window.points[0])
    end = now.points[-1]
    copy.points = [*(point for point in station.window.points if point.time_s < end.time_s), end]
    copy.started_at = station.window.started_at
    return copy
