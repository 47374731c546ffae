"""What a monitor says about one node, and how that travels as JSON."""

import hashlib
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, get_args

from perwatt.meter.sensors.protocol import Kind, Reach

FORMAT = 1  # of the JSON that monitors exchange
_LARGEST = 1e30  # so that sums stay finite
_KINDS = get_args(Kind)
_BUILT_IN = ("acpi", "pm_counters")  # the meters of a whole node that are found in its sysfs


@dataclass(frozen=True)
class PartStatus:
    """One part under one origin. While it is not in the node's total, its power is None."""

    name: str
    origin: str  # "measured" or "estimated"
    energy_j: float  # since the monitor started; it never falls
    power_w: float | None = None
    low_w: float | None = None
    high_w: float | None = None
    gaps: float = 0  # updates so far in which `energy_j` may have missed something
    kind: Kind = "cpu"
    source: str = ""
    covers: str = ""
    socket: int | None = None
    reach: Reach = Reach.PART
    team: str | None = None
    gain: float = 0.0  # the sensor's tolerance, as a fraction of the value
    lag_s: float = 0.0  # how old the sensor's value may be when the monitor reads it
    uuid: str | None = None  # of a GPU

    @property
    def on_board(self) -> bool:
        """Whether it can only be of the monitor's own computer, unlike a meter plugged in there."""
        return self.reach < Reach.NODE or self.source in _BUILT_IN

    def uncounted(self) -> "PartStatus":
        return replace(self, power_w=None, low_w=None, high_w=None, gaps=self.gaps + 1)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "PartStatus":
        if data["origin"] not in ("measured", "estimated") or data["kind"] not in _KINDS:
            raise ValueError("unknown origin or kind")
        watts = [] if data["power_w"] is None else ["power_w", "low_w", "high_w"]
        values: dict[str, Any] = {
            **{key: text(data[key]) for key in ("name", "origin", "kind", "source", "covers")},
            **{key: amount(data[key]) for key in ("energy_j", "gaps", "gain", "lag_s", *watts)},
        }
        socket = None if data["socket"] is None else int(amount(data["socket"]))
        team = None if data["team"] is None else text(data["team"])
        uuid = None if data.get("uuid") is None else text(data["uuid"])
        return cls(**values, socket=socket, reach=Reach(data["reach"]), team=team, uuid=uuid)


@dataclass(frozen=True)
class NodeStatus:
    """A node at its latest update. One that is down has a `fault`, and no power."""

    name: str
    parts: tuple[PartStatus, ...] = ()
    complete: bool = True  # False while a sensor has a gap, so that the power is too low
    not_covered: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    boot: str = ""  # see `this_boot`
    identity: str = ""  # shared by monitors that read the same sensors under the same name
    instance: str = ""  # new each time its monitor starts
    interval_s: float = 0.0
    address: str = ""  # where it is followed; empty for this node
    fault: str | None = None

    @property
    def counted(self) -> list[PartStatus]:
        return [part for part in self.parts if part.power_w is not None]

    @property
    def power_w(self) -> float | None:
        return total(part.power_w for part in self.parts)

    @property
    def low_w(self) -> float | None:
        return total(part.low_w for part in self.parts)

    @property
    def high_w(self) -> float | None:
        return total(part.high_w for part in self.parts)

    @property
    def energy_j(self) -> float | None:
        return total(part.energy_j for part in self.parts)

    @property
    def origin(self) -> str | None:
        return origin(self.counted)

    def to_json(self) -> dict[str, Any]:
        derived = ["power_w", "low_w", "high_w", "energy_j", "origin"]
        data = {key: getattr(self, key) for key in [f.name for f in fields(self)] + derived}
        return data | {"parts": [dict(vars(part)) for part in self.parts]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "NodeStatus":
        return cls(
            text(data["name"]),
            tuple(map(PartStatus.from_json, data["parts"])),
            complete=data["complete"] is True,
            not_covered=tuple(map(text, data["not_covered"])),
            warnings=tuple(map(text, data["warnings"])),
            boot=text(data["boot"]),
            identity=text(data["identity"]),
            instance=text(data["instance"]),
            interval_s=amount(data["interval_s"]),
        )


def this_boot(*settings: object) -> str:
    """A mark that only processes of this computer share, until it restarts.

    The kernel's random number tells like-named hosts apart, and hides what `settings` hold.
    """
    try:
        secret = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        secret = socket.gethostname()
    return hashlib.sha256(ascii([secret, settings]).encode()).hexdigest()[:16]


def total(values: Iterable[float | None]) -> float | None:
    """The sum of the known values, or None if there is none."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def origin(parts: Iterable[PartStatus]) -> str | None:
    origins = {part.origin for part in parts}
    return "mixed" if len(origins) > 1 else next(iter(origins), None)


def text(value: str) -> str:
    """`value` with what UTF-8 cannot hold spelt out, such as stray bytes in an argument."""
    return str.encode(value, errors="backslashreplace").decode()


def amount(value: float) -> float:
    if not 0 <= value < _LARGEST:
        raise ValueError(f"{value} is no amount")
    return round(value, 9)
