"""This node's power and running energy, by the same accounting as a run's."""

import os
import socket
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from perwatt.meter.accounting import account
from perwatt.meter.monitor.status import NodeStatus, PartStatus, text, this_boot
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Reach
from perwatt.meter.sensors.visible import VARIABLES
from perwatt.meter.span import Snapshot, Span
from perwatt.reading import Part, Reading

_UPDATES_PER_SPAN = 2.5  # over fewer than two, a sensor's value counts as an estimate
_UPDATES_OF_OUTER = 5.1  # over fewer than five, the parts inside a meter count in its place
_SHORTEST_SPAN_S = 0.5
_FOR_RUNS = "Repeat the work"  # advice on short spans, which a monitor's user cannot take


class Books:
    """Running totals from successive snapshots, which may come faster than a sensor updates.

    Power is the mean over the latest `span_s` or so. Energy grows by the latest step alone.
    """

    def __init__(self, meter: Meter, start: Snapshot) -> None:
        self._bank = meter.bank
        self._specs = {spec.name: spec for spec in self._bank.specs}
        specs = self._bank.specs
        inmost = min((spec.reach for spec in specs if spec.reach >= Reach.PART), default=Reach.PART)
        spans_s = [
            spec.update_s * (_UPDATES_OF_OUTER if spec.reach > inmost else _UPDATES_PER_SPAN)
            for spec in specs
        ]
        self.span_s = max([_SHORTEST_SPAN_S, *spans_s])
        self._points = deque([start])
        self._parts: dict[tuple[str, str], PartStatus] = {}

    def add(self, point: Snapshot, node: NodeStatus) -> NodeStatus:
        """`node` as it stands at `point`."""
        points = self._points
        step_s = point.time_s - points[-1].time_s
        keep_s = 0.0 if step_s >= self.span_s else self.span_s
        while len(points) > 1 and points[-1].time_s - points[1].time_s >= keep_s:
            points.popleft()
        booked = self._reading().parts if len(points) > 1 else ()
        booked_j = {(part.name, part.origin): part.energy_j for part in booked}
        points.append(point)
        reading = self._reading()

        earlier = self._parts
        self._parts = {key: part.uncounted() for key, part in earlier.items()}
        for part in reading.parts:
            key = part.name, part.origin
            last = earlier.get(key) or self._new(part)
            power_w = part.energy_j / reading.time_s
            gain_j = part.energy_j - booked_j[key] if key in booked_j else power_w * step_s
            self._parts[key] = replace(
                last,
                energy_j=last.energy_j + max(gain_j, 0.0),
                power_w=power_w,
                low_w=part.low_j / reading.time_s,
                high_w=part.high_j / reading.time_s,
                gaps=last.gaps + (not reading.complete),
            )
        return replace(
            node,
            parts=tuple(self._parts.values()),
            complete=reading.complete and not self._lost(reading),
            not_covered=tuple(text(missing.name) for missing in reading.not_covered),
            warnings=tuple(text(note) for note in reading.warnings if _FOR_RUNS not in note),
        )

    def _reading(self) -> Reading:
        points = list(self._points)
        return account(self._bank, Span.between(points[0], points[-1]), points)

    def _new(self, part: Part) -> PartStatus:
        new = PartStatus(
            text(part.name), part.origin, 0.0, source=part.source, covers=text(part.covers)
        )
        if (spec := self._specs.get(part.name)) is None:
            return new
        declared = {key: getattr(spec, key) for key in ("kind", "socket", "reach", "team", "gain")}
        lag_s = spec.update_s + spec.window_s / 2
        return replace(new, **declared, lag_s=lag_s, uuid=spec.details.get("uuid"))

    def _lost(self, reading: Reading) -> bool:
        """Whether a part that used to count has dropped out, and nothing stands in for it."""
        uncovered = {missing.name for missing in reading.not_covered}
        whole = [part for part in self._parts.values() if part.kind == "platform"]
        return any(name in uncovered for name, _ in self._parts) or (
            bool(whole) and all(part.power_w is None for part in whole)
        )


class LocalNode:
    """Keeps `meter` polling until it is closed, so that no wrap falls between two updates."""

    def __init__(
        self, meter: Meter, interval_s: float, name: str | None, meters: Sequence[str] = ()
    ) -> None:
        self._meter = meter
        self._window = meter.open()
        self._books = Books(meter, self._window.points[0])
        self.span_s = self._books.span_s
        name = text(name or socket.gethostname())
        settings = [os.environ.get(key) for key in ("PERWATT_SYSFS", "PERWATT_METER", *VARIABLES)]
        self._node = NodeStatus(
            name,
            boot=this_boot(),
            identity=this_boot(name, list(meters), settings),
            instance=os.urandom(8).hex(),
            interval_s=interval_s,
        )

    def update(self) -> NodeStatus:
        ended, self._window = self._window, self._meter.open()
        self._meter.close(ended)
        return self._books.add(ended.points[-1], self._node)

    def close(self) -> None:
        self._meter.close(self._window)
