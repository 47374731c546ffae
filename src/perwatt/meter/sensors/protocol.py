"""What every sensor declares and delivers. Drivers only read: the arithmetic is done above them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol, runtime_checkable

SUPPLIES = "supplies"  # the team of the meters on a node's supplies
Kind = Literal["platform", "cpu", "memory", "gpu"]
# Counted through other parts; not this job's; present without a reading; not there at all.
Status = Literal["inside", "hidden", "unreadable", "absent"]


class Reach(IntEnum):
    """How much of the node a sensor sees. From MODULE up, each includes all that is below it."""

    BESIDE = -1  # hardware outside the node, which no other sensor includes
    PART = 0
    MODULE = 1  # processors, memory and GPUs
    NODE = 2
    WALL = 3  # the node and its supplies' loss


class Sample(NamedTuple):
    """One look at a sensor. A value that it lacks, or that could not be read, is None."""

    energy_j: float | None = None  # the raw counter, which may wrap, dip or reset
    power_w: float | None = None


@dataclass(frozen=True)
class Spec:
    """A part, and the limits of the sensor that watches it."""

    name: str
    kind: Kind
    source: str
    covers: str = ""
    socket: int | None = None  # a processor's sensor without one sees all sockets
    within: str | None = None  # the part whose sensor already includes this one
    mirror_group: str | None = None  # sensors in one group may all show the same counter
    range_j: float | None = None  # where the counter wraps
    update_s: float = 0.0  # how often the values change
    window_s: float = 0.0  # how far back a power value averages
    gain: float = 0.0  # tolerance, as a fraction of the value
    ceiling_w: float = 1000.0  # more than the part could ever draw
    rated_w: float | None = None
    shared: bool = False
    job_share: float | None = None  # None divides the energy by CPU time
    details: Mapping[str, str] = field(default_factory=dict)
    reach: Reach = Reach.PART
    team: str | None = None  # sensors of one team have their reach only when added together
    with_memory: bool = False  # a processor's sensor that also sees its main memory
    fallback: bool = False  # counts only if no other sensor of its kind does
    doubtful_counter: bool = False  # the counter counts only where the power bears it out

    @property
    def may_be_off(self) -> bool:
        """Whether 0 W is a value, as from a spare supply. A running part always draws something."""
        return self.team == SUPPLIES or self.reach == Reach.BESIDE


class Sensor(Protocol):
    """One that only reads a processor's register, and so cannot hang, sets `immediate = True`."""

    @property
    def spec(self) -> Spec: ...

    def read(self) -> Sample:
        """The present values. A sensor that fails returns None for them and does not raise."""


@runtime_checkable
class CostlySensor(Sensor, Protocol):
    """A sensor whose counter takes too long to read at every poll, and whose power does not."""

    def glance(self) -> Sample:
        """The present power alone."""


class Unused(NamedTuple):
    """Hardware that was looked for or found, but is not sampled."""

    name: str
    kind: Kind
    source: str
    status: Status
    reason: str
    remedy: str | None = None
    socket: int | None = None
    team: str | None = None
    reach: Reach = Reach.PART


@dataclass
class Survey:
    """What a search for sensors found. Sensors that are quick to read come first."""

    sensors: list[Sensor] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.sensors + other.sensors, self.unused + other.unused, self.warnings + other.warnings
        )

    @property
    def has_gpu(self) -> bool:
        """Whether the node has a GPU, be it readable and this job's or not."""
        return any(sensor.spec.kind == "gpu" for sensor in self.sensors) or any(
            unused.kind == "gpu" and unused.status != "absent" for unused in self.unused
        )
