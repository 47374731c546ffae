"""The parts of a machine. A figure that is not known is None."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from perwatt.errors import InputError
from perwatt.machine.figures import (
    Bandwidth,
    Celsius,
    Count,
    Duration,
    FlopRate,
    Frequency,
    Number,
    Part,
    Power,
    Size,
    Table,
)
from perwatt.units import spell

Precision = Literal["fp64", "fp32", "fp16", "bf16"]
CoolingKind = Literal["room-air", "water-racks", "direct-water", "immersion", "free-air"]

LEAST_EFFICIENCY = 0.5

_TOFU_RINGS = (True, False, True, False, True, False)  # X, Y, Z, a, b, c


def check_idle(idle_w: float | None, peak_w: float | None, idle_key: str, peak_key: str) -> None:
    if idle_w is not None and peak_w is not None and idle_w > peak_w:
        raise InputError(
            f"{idle_key} ({spell(idle_w, 'W')}) is above {peak_key} ({spell(peak_w, 'W')}). "
            "Check whether they are swapped, and their units."
        )


@dataclass(frozen=True, kw_only=True)
class CacheLevel(Table):
    size_bytes: Size  # of one cache
    shared_by: Count = 1  # cores


@dataclass(frozen=True, kw_only=True)
class Processor(Part):
    """One CPU socket, GPU or accelerator."""

    name: str | None = None
    kind: Literal["cpu", "gpu", "accelerator"] = "cpu"
    cores: Count | None = None
    threads_per_core: Count | None = None
    clock_hz: Frequency | None = None
    flops_per_cycle: Mapping[Precision, Annotated[float, Number(0)]] = field(default_factory=dict)
    stated_peak_flops_per_s: Mapping[Precision, FlopRate] = field(default_factory=dict)
    caches: Mapping[Literal["L1", "L2", "L3", "L4"], CacheLevel] = field(default_factory=dict)
    local_memory_bytes: Size | None = None  # of one core
    memory_bytes: Size | None = None  # on the device; a CPU's memory belongs to the node
    memory_bandwidth_bytes_per_s: Bandwidth | None = None
    idle_power_w: Power | None = None
    peak_power_w: Power | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_idle(self.idle_power_w, self.peak_power_w, "idle_power", "peak_power")
        if self.flops_per_cycle and not (self.cores and self.clock_hz):
            raise InputError("flops_per_cycle needs cores and clock. Add them, or give peak.")
        for precision in self.flops_per_cycle:
            if precision in self.stated_peak_flops_per_s:
                raise InputError(f"{precision} is in both flops_per_cycle and peak. Remove one.")
        if self.kind == "cpu" and self.memory_bytes is not None:
            raise InputError(
                "memory is for a device. Set kind to 'gpu' or 'accelerator', "
                "or give a CPU's memory as the partition's node_memory."
            )

    @property
    def peak_flops_per_s(self) -> dict[Precision, float]:
        """The peak in each precision for which it is known."""
        cycles_per_s = (self.cores or 0) * (self.clock_hz or 0)
        derived = {name: flops * cycles_per_s for name, flops in self.flops_per_cycle.items()}
        return {**derived, **self.stated_peak_flops_per_s}


@dataclass(frozen=True, kw_only=True)
class Partition(Part):
    """Identical compute nodes."""

    nodes: Count
    processors: Mapping[str, Count] = field(default_factory=dict)  # how many of each in a node
    node_cpus: Count | None = None  # that a scheduler hands out; by default the CPUs' cores
    node_memory_bytes: Size | None = None
    node_base_power_w: Power | None = None  # all but the processors
    node_idle_power_w: Power | None = None  # the whole node; replaces the sum of its parts
    node_busy_power_w: Power | None = None  # allocated, at zero load
    node_typical_power_w: Power | None = None  # under a typical job
    node_peak_power_w: Power | None = None
    nodes_per_rack: Count | None = None
    io_nodes_per_rack: Annotated[int, Number(0, whole=True)] | None = None
    slots_per_io_node: Annotated[int, Number(0, whole=True)] | None = None


@dataclass(frozen=True, kw_only=True)
class Network(Part):
    name: str | None = None
    topology: Literal["tree", "fat-tree", "dragonfly", "mesh", "torus", "tofu"] | None = None
    shape: tuple[Count, ...] = ()  # positions for compute nodes along each axis
    interfaces: Count | None = None  # in one node
    link_bandwidth_bytes_per_s: Bandwidth | None = None  # one way
    latency_s: Duration | None = None
    power_w: Power | None = None  # of all switches, unless the nodes' watts include them

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shape and self.topology not in ("mesh", "torus", "tofu"):
            raise InputError("shape needs topology 'mesh', 'torus' or 'tofu'. Set one, or drop it.")
        if self.shape and self.topology == "tofu" and len(self.shape) != len(_TOFU_RINGS):
            raise InputError("A Tofu shape has six axes. Write it as [X, Y, Z, 2, 3, 2].")

    @property
    def rings(self) -> tuple[bool, ...]:
        """For each axis of `shape`, whether its ends are joined."""
        if self.topology == "tofu":
            return _TOFU_RINGS[: len(self.shape)]
        return (self.topology == "torus",) * len(self.shape)

    @property
    def bisection_bandwidth_bytes_per_s(self) -> float | None:
        """Both ways across the narrowest cut through one axis of a mesh, torus or Tofu."""
        cuts = [
            math.prod(self.shape) // length * (2 if ring and length > 2 else 1)
            for length, ring in zip(self.shape, self.rings, strict=True)
            if length > 1
        ]
        if not cuts or self.link_bandwidth_bytes_per_s is None:
            return None
        return 2 * min(cuts) * self.link_bandwidth_bytes_per_s


@dataclass(frozen=True, kw_only=True)
class Storage(Part):
    power_w: Power | None = None


@dataclass(frozen=True, kw_only=True)
class Conversion(Part):
    """Rectifiers and supplies between the IT meter and the equipment's stated watts."""

    efficiency: Annotated[float, Number(LEAST_EFFICIENCY, 1)] | None = None


@dataclass(frozen=True, kw_only=True)
class Cooling(Part):
    kind: CoolingKind | None = None
    pue: Annotated[float, Number(1)] | None = None  # facility power over IT power, typically
    fixed_power_w: Power | None = None  # drawn whatever the load
    outdoor_c: Celsius | None = None  # the usual temperature, at which `pue` holds
    supply_c: Celsius | None = None  # of the water that the plant makes
    economiser: bool | None = None  # whether cold weather lets the chillers rest
