"""A `perwatt monitor` as a meter. Its running energy for each measured part is a counter."""

import os
import time

from perwatt.meter import sensors
from perwatt.meter.monitor.client import TIMEOUT_S, Unavailable, address, fetch
from perwatt.meter.monitor.status import NodeStatus, PartStatus, this_boot
from perwatt.meter.sensors.background import Background, SensorError, polled
from perwatt.meter.sensors.protocol import Reach, Sample, Spec, Survey, Unused
from perwatt.meter.sensors.visible import VARIABLES

_SOURCE = "monitor"
_LONGEST_POLL_S = 0.25
_SLACK_S = 0.3  # for the network, and for a monitor that updates late
_CEILING_W = 1e8  # the monitor has already checked each value against its own sensor's limit
# A break in the monitor's energy is passed on as a fall that no later value can make up, so that
# it is booked as a gap however soon the new count overtakes the old.
_FALL_J = 1e10


class _Link:
    """The latest answer of one monitor, and when the monitor took those values."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.latest: tuple[NodeStatus, float] | None = None

    def ask(self) -> Sample:
        asked_at = time.monotonic()
        try:
            node, age_s = fetch(self.url)
        except Unavailable as error:
            raise SensorError(f"it {error}") from None
        self.latest = node, asked_at - age_s
        return Sample(node.energy_j, node.power_w)


class RemotePart:
    """Gives no value older than `fresh_s`, so that its declared update bounds the error."""

    def __init__(
        self, spec: Spec, part: str, link: _Link, pump: Background, fresh_s: float
    ) -> None:
        self.spec = spec
        self._part, self._link, self._pump, self._fresh_s = part, link, pump, fresh_s
        self._run: tuple[str, float] | None = None  # unbroken while these stay the same
        self._offset_j = self._shown_j = 0.0
        self._resume_at: float | None = None

    @property
    def fault(self) -> str:
        return "" if self._pump.read() != Sample() else self._pump.fault

    def read(self) -> Sample:
        self._pump.read()
        now = time.monotonic()
        if self._link.latest is None or now - self._link.latest[1] > self._fresh_s:
            return Sample()
        node = self._link.latest[0]
        part = next((p for p in _measured(node) if p.name == self._part), None)
        if part is None:
            return Sample()
        run, self._run = self._run, (node.instance, part.gaps)
        if run and run != self._run:
            self._shown_j -= _FALL_J if self._resume_at is None else 0.0
            self._offset_j = self._shown_j - part.energy_j
            # The last value before the break was served for this long, and hid as much of the gap.
            self._resume_at = now + self._fresh_s
        if self._resume_at is None:
            self._shown_j = part.energy_j + self._offset_j
        elif now < self._resume_at:
            return Sample()
        self._resume_at = None
        return Sample(self._shown_j)


def find(url: str) -> Survey:
    """The parts that the monitor at `url` measures. What it only estimates is left out."""
    link = _Link(address(url))
    # The first answer says how often to ask, and comes from a thread so that it cannot stall.
    greeting = Background(Spec(link.url, "platform", _SOURCE), polled(link.ask, TIMEOUT_S))
    greeting.wait(TIMEOUT_S + _SLACK_S)
    greeting.close()
    if link.latest is None:
        return _left_out(link.url, greeting.fault, "Start 'perwatt monitor --listen' there.")
    node = link.latest[0]
    if not (parts := _measured(node)):
        return _left_out(link.url, "it only estimates", "Run 'perwatt sensors' there.")
    guessed = [part.name for part in node.counted if part not in parts]
    if not (parts := _without_gpus_in_reach(node, parts)):
        return _left_out(link.url, "it measures only GPUs that the run can read itself", None)

    poll_s = min(max(node.interval_s, 0.1) / 2, _LONGEST_POLL_S)
    fresh_s = node.interval_s + poll_s + _SLACK_S
    pump = Background(greeting.spec, polled(link.ask, poll_s))
    pump.read()
    found = Survey(
        [RemotePart(_spec(node, part, fresh_s), part.name, link, pump, fresh_s) for part in parts]
    )
    if guessed:
        found.warnings.append(
            f"The monitor at {link.url} only estimates {', '.join(guessed)}, so that is not taken."
        )
    return found


def _measured(node: NodeStatus) -> list[PartStatus]:
    return [part for part in node.counted if part.origin == "measured"]


def _without_gpus_in_reach(node: NodeStatus, parts: list[PartStatus]) -> list[PartStatus]:
    """A job that can read GPUs knows which are its own, and may number them unlike the monitor."""
    if node.boot != this_boot() or all(part.kind != "gpu" for part in parts):
        return parts
    unset = ("PERWATT_METER", *VARIABLES)
    here = sensors.survey({key: value for key, value in os.environ.items() if key not in unset})
    sources = {sensor.spec.source for sensor in here.sensors if sensor.spec.kind == "gpu"}
    return [part for part in parts if part.kind != "gpu" or part.source not in sources]


def _spec(node: NodeStatus, part: PartStatus, fresh_s: float) -> Spec:
    """Another computer's own parts are added to this one's. A meter on this one replaces them."""
    beside = node.boot != this_boot() and part.on_board
    uuid = {"uuid": part.uuid} if part.uuid and not beside else {}
    return Spec(
        f"{node.name}/{part.name}" if beside else part.name,
        "platform" if beside else part.kind,
        _SOURCE,
        covers=f"{part.covers or part.name}, from the monitor of {node.name}",
        socket=None if beside else part.socket,
        update_s=fresh_s + part.lag_s,
        gain=min(part.gain, 1.0),
        ceiling_w=_CEILING_W,
        job_share=1.0 if beside or part.kind == "gpu" else None,
        details={"monitor": node.address, "sensor": part.source} | uuid,
        reach=Reach.BESIDE if beside else part.reach,
        team=None if beside else part.team,
    )


def _left_out(url: str, reason: str, remedy: str | None) -> Survey:
    unused = Unused(url, "platform", _SOURCE, "unreadable", reason, remedy)
    return Survey(unused=[unused], warnings=[f"The monitor at {url} is left out: {reason}."])
