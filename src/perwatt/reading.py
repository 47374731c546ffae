"""Energy with its provenance: what it covers, what it misses, and how far to trust it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

Origin = Literal["measured", "mixed", "estimated"]

_IDENTITY = ("uuid", "host", "sensor", "monitor", "reach")  # details that hold for a mean too


@dataclass(frozen=True)
class Trace:
    """Power over time. `power_w[i]` is the mean up to `time_s[i]`, from the time before or 0.

    It is None where the sensor could not be read.
    """

    time_s: tuple[float, ...] = ()
    power_w: tuple[float | None, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"time_s": list(self.time_s), "power_w": list(self.power_w)}

    def coarsened(self, points: int) -> "Trace":
        """The same energy in at most `points` steps. A step that holds a gap is unknown."""
        if len(self.time_s) <= points:
            return self
        edges, stride = (0.0, *self.time_s), -(-len(self.time_s) // points)
        times, watts = [], []
        for first in range(0, len(self.time_s), stride):
            last = min(first + stride, len(self.time_s))
            steps = [(self.power_w[i], edges[i + 1] - edges[i]) for i in range(first, last)]
            joules = [power_w * time_s for power_w, time_s in steps if power_w is not None]
            known = len(joules) == len(steps) and edges[last] > edges[first]
            times.append(edges[last])
            watts.append(sum(joules) / (edges[last] - edges[first]) if known else None)
        return Trace(tuple(times), tuple(watts))


@dataclass(frozen=True)
class Part:
    """The energy of one piece of hardware. The parts of a reading never overlap."""

    name: str  # "package-0", "dram-0", "gpu-1", "cpu"
    origin: Literal["measured", "estimated"]
    energy_j: float
    low_j: float
    high_j: float
    job_energy_j: float | None = None  # the job's share, which is always an estimate
    source: str = ""  # "rapl", "nvml", "model"
    covers: str = ""
    shared: bool = False  # a board whose other slices belong to other jobs
    details: Mapping[str, Any] = field(default_factory=dict)
    trace: Trace = field(default=Trace(), repr=False)

    @property
    def uncertainty_j(self) -> float:
        """The distance to the farther end of the interval."""
        return max(self.high_j - self.energy_j, self.energy_j - self.low_j)

    def to_json(self, *, trace: bool = False) -> dict[str, Any]:
        data = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "trace"}
        data |= {"details": dict(self.details), "uncertainty_j": self.uncertainty_j}
        return data | {"trace": self.trace.to_json()} if trace else data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Part":
        known = {f.name: data[f.name] for f in fields(cls) if f.name in data}
        known["trace"] = Trace(**{k: tuple(v) for k, v in data.get("trace", {}).items()})
        return cls(**known)


@dataclass(frozen=True)
class Missing:
    """Hardware that drew energy which is not in the total."""

    name: str
    reason: str


@dataclass(frozen=True)
class Reading:
    """What a node's covered parts drew over one span of time, whoever was using them."""

    time_s: float
    parts: tuple[Part, ...]
    not_covered: tuple[Missing, ...] = ()
    warnings: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()  # how to measure what was estimated or not covered
    complete: bool = True  # False when a sensor had a gap, or work ran on other nodes
    started_at: float | None = None  # Unix time

    @property
    def energy_j(self) -> float:
        return sum(part.energy_j for part in self.parts)

    @property
    def low_j(self) -> float:
        return sum(part.low_j for part in self.parts)

    @property
    def high_j(self) -> float:
        return sum(part.high_j for part in self.parts)

    @property
    def uncertainty_j(self) -> float:
        """The distance to the farther end of the interval.

        The parts' errors add in full, because most are biases that need not cancel.
        """
        return max(self.high_j - self.energy_j, self.energy_j - self.low_j)

    @property
    def job_energy_j(self) -> float | None:
        """The job's estimated share of `energy_j`, or None where it cannot be told."""
        shares = [part.job_energy_j for part in self.parts if part.job_energy_j is not None]
        return sum(shares) if len(shares) == len(self.parts) else None

    @property
    def mean_power_w(self) -> float | None:
        return self.energy_j / self.time_s if self.time_s else None

    @property
    def origin(self) -> Origin:
        origins = {part.origin for part in self.parts}
        return origins.pop() if len(origins) == 1 else "mixed"

    @property
    def covered(self) -> frozenset[str]:
        return frozenset(part.name for part in self.parts)

    def per(self, count: int) -> "Reading":
        """The share of one of `count` equal repeats that filled this span."""
        parts = tuple(_mean_part([part], count) for part in self.parts)
        return replace(self, time_s=self.time_s / count, parts=parts)

    def without_share(self) -> "Reading":
        """For a job whose use of the processors is unknown."""
        return replace(self, parts=tuple(replace(part, job_energy_j=None) for part in self.parts))

    def by_host(self) -> dict[str, "Reading"]:
        """The parts of each node, if this is the reading of a launch on many. Otherwise empty."""
        parts: dict[str, list[Part]] = {}
        for part in self.parts:
            if (host := part.details.get("host")) and part.name.startswith(f"{host}/"):
                parts.setdefault(host, []).append(part)
        return {host: Reading(self.time_s, tuple(own)) for host, own in parts.items()}

    def part(self, name: str) -> Part:
        return {part.name: part for part in self.parts}[name]

    def to_json(self, *, traces: bool = False) -> dict[str, Any]:
        return {
            "energy_j": self.energy_j,
            "uncertainty_j": self.uncertainty_j,
            "low_j": self.low_j,
            "high_j": self.high_j,
            "origin": self.origin,
            "job_energy_j": self.job_energy_j,
            "job_energy_origin": "estimated",
            "time_s": self.time_s,
            "mean_power_w": self.mean_power_w,
            "started_at_s": self.started_at,
            "complete": self.complete,
            "parts": [part.to_json(trace=traces) for part in self.parts],
            "not_covered": [asdict(missing) for missing in self.not_covered],
            "warnings": list(self.warnings),
            "remedies": list(self.remedies),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Reading":
        return cls(
            time_s=data["time_s"],
            parts=tuple(map(Part.from_json, data["parts"])),
            not_covered=tuple(Missing(**missing) for missing in data["not_covered"]),
            warnings=tuple(data["warnings"]),
            remedies=tuple(data["remedies"]),
            complete=data["complete"],
            started_at=data["started_at_s"],
        )


def mean(readings: Sequence[Reading]) -> Reading:
    """The mean of repeats that cover the same parts.

    Its interval does not narrow, because a sensor's bias repeats too.
    """
    return readings[0] if len(readings) == 1 else total(readings).per(len(readings))


def total(readings: Sequence[Reading]) -> Reading:
    """The sum of readings that cover the same parts at different times."""
    by_name: dict[str, list[Part]] = {}
    for reading in readings:
        for part in reading.parts:
            by_name.setdefault(part.name, []).append(part)
    warnings = [text for reading in readings for text in reading.warnings]
    if len({reading.covered for reading in readings}) > 1:
        raise ValueError("readings that cover different parts have no mean")
    return Reading(
        time_s=sum(reading.time_s for reading in readings),
        parts=tuple(_mean_part(parts, 1) for parts in by_name.values()),
        not_covered=tuple(dict.fromkeys(m for reading in readings for m in reading.not_covered)),
        warnings=tuple(dict.fromkeys(warnings)),
        remedies=tuple(dict.fromkeys(text for reading in readings for text in reading.remedies)),
        complete=all(reading.complete for reading in readings),
        started_at=readings[0].started_at,
    )


def _mean_part(parts: Sequence[Part], count: int) -> Part:
    together = Reading(0.0, tuple(parts))
    return replace(
        parts[0],
        origin="measured" if together.origin == "measured" else "estimated",
        energy_j=together.energy_j / count,
        low_j=together.low_j / count,
        high_j=together.high_j / count,
        job_energy_j=None if together.job_energy_j is None else together.job_energy_j / count,
        details={key: value for key, value in parts[0].details.items() if key in _IDENTITY},
        trace=Trace(),
    )
