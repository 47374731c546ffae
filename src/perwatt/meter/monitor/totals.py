"""Nodes added up, with the facility's overhead and the room under a cap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from perwatt.meter.monitor.status import FORMAT, NodeStatus, origin, total
from perwatt.meter.sensors.protocol import Reach

_FIGURES = (
    "time_s power_w low_w high_w origin complete missing facility_power_w pue pue_source "
    "cap_w cap_applies_to headroom_w most_headroom_w following interval_s warnings"
).split()


@dataclass(frozen=True)
class Totals:
    """One update of a monitor. What is unknown is None."""

    time_s: float  # Unix time
    nodes: tuple[NodeStatus, ...]
    interval_s: float
    following: bool = False
    cap_w: float | None = None
    stated_pue: float | None = None
    facility: NodeStatus | None = None  # the meter on the whole facility, if one was named
    notes: tuple[str, ...] = ()

    @cached_property
    def power_w(self) -> float | None:
        """The sum over the nodes that report. It is too low unless `complete`."""
        return total(node.power_w for node in self.nodes)

    @property
    def low_w(self) -> float | None:
        return total(node.low_w for node in self.nodes)

    @property
    def high_w(self) -> float | None:
        """None unless `complete`: nothing bounds what a missing node draws."""
        return total(node.high_w for node in self.nodes) if self.complete else None

    @cached_property
    def origin(self) -> str | None:
        return origin(part for node in self.nodes for part in node.counted)

    @cached_property
    def complete(self) -> bool:
        return all(node.complete and not node.fault for node in self.nodes)

    @property
    def missing(self) -> list[str]:
        """The names of the nodes that are down."""
        return [node.name for node in self.nodes if node.fault]

    @property
    def _metered_w(self) -> float | None:
        """A facility's meter is never an estimate, nor a sensor of the computer that reads it."""
        if self.facility is None or not self.facility.complete:
            return None
        whole = [
            part
            for part in self.facility.parts
            if not part.on_board or (part.reach == Reach.BESIDE and part.source != "monitor")
        ]
        return total(part.power_w for part in whole if part.origin == "measured")

    @property
    def pue_source(self) -> str | None:
        """Where `facility_power_w` and `pue` come from: "meter" or "stated"."""
        if self._metered_w is not None:
            return "meter"
        return None if self.stated_pue is None else "stated"

    @property
    def facility_power_w(self) -> float | None:
        if self._metered_w is not None or self.stated_pue is None or self.power_w is None:
            return self._metered_w
        return self.stated_pue * self.power_w

    @property
    def pue(self) -> float | None:
        """The facility's power over the nodes'. A missing node would pass for overhead."""
        if self._metered_w is None:
            return self.stated_pue
        return self._metered_w / self.power_w if self.complete and self.power_w else None

    @property
    def cap_applies_to(self) -> str:
        return "nodes" if self.facility is None and self.stated_pue is None else "facility"

    @property
    def most_headroom_w(self) -> float | None:
        """The cap less the power that is known, which missing nodes can only reduce."""
        drawn_w = self.power_w if self.cap_applies_to == "nodes" else self.facility_power_w
        return None if self.cap_w is None or drawn_w is None else self.cap_w - drawn_w

    @property
    def headroom_w(self) -> float | None:
        """The cap less the power, negative above the cap. None while any power is missing."""
        return self.most_headroom_w if self.complete or self.pue_source == "meter" else None

    @property
    def warnings(self) -> list[str]:
        found = list(self.notes)
        if self.facility and self._metered_w is None:
            found.append(f"The facility's meter {self.facility.fault or 'gives no measurement'}.")
        if self.pue is not None and self.pue < 1:
            found.append("The facility's meter reads less than the nodes, so it misses some.")
        partial = sum(bool(node.not_covered) and not node.fault for node in self.nodes)
        if partial and (self.cap_w is not None or self.pue_source == "meter"):
            figure = "PUE" if self.pue_source == "meter" else "headroom"
            found.append(
                f"The sensors of {partial} of {len(self.nodes)} nodes do not cover the whole "
                f"node, so the {figure} is too high."
            )
        if self.facility and self._metered_w is None:
            found += self.facility.warnings
        return found

    def to_json(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in _FIGURES}
        return {"format": FORMAT, **figures, "nodes": [node.to_json() for node in self.nodes]}
