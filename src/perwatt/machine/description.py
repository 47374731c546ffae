"""A machine: partitions of nodes built from processors, with a network and cooling."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

from perwatt.errors import InputError
from perwatt.machine.figures import ASSUMED, DETECTED, ESTIMATED, Part, Table, choose_from
from perwatt.machine.parts import (
    Conversion,
    Cooling,
    Network,
    Partition,
    Processor,
    Storage,
    check_idle,
)
from perwatt.machine.totals import Totals, add_up


@dataclass(frozen=True, kw_only=True)
class Machine(Table):
    """Hardware as data, in SI units. Get one from `load_machine`."""

    name: str
    description: str | None = None
    sources: Mapping[str, str] = field(default_factory=dict)  # short name: citation
    processors: Mapping[str, Processor] = field(default_factory=dict)
    partitions: Mapping[str, Partition]
    network: Network = field(default_factory=Network)
    storage: Storage = field(default_factory=Storage)
    conversion: Conversion = field(default_factory=Conversion)
    cooling: Cooling = field(default_factory=Cooling)

    def __post_init__(self) -> None:
        if not self.partitions:
            raise InputError("partitions is empty. Add [partitions.compute] with nodes = 1.")
        for name in self.partitions:
            self._check_partition(name)
        self._check_sources()
        positions, nodes = math.prod(self.network.shape), self.totals().nodes
        if self.network.shape and positions < nodes:
            raise InputError(
                f"network.shape holds {positions} nodes, but there are {nodes}. Enlarge it."
            )

    def totals(self, partition: str | None = None) -> Totals:
        """Sums over the whole machine, or over one partition."""
        chosen = self.partitions.values() if partition is None else [self._partition(partition)]
        return add_up(chosen, self.processors, self.network)

    def node(self, partition: str | None = None) -> Totals:
        """Sums over one node of a partition, by default the first."""
        one = replace(self._partition(partition), nodes=1, nodes_per_rack=None)
        return add_up([one], self.processors, self.network)

    def with_nodes(self, partition: str | None = None, **figures: Any) -> "Machine":
        """With some fields of a partition replaced, and without figures that then cannot hold."""
        name = partition or next(iter(self.partitions))
        part = self._partition(name).revised(None, **figures)
        node = add_up([replace(part, nodes=1)], self.processors, self.network)
        least_w = node.idle_power_w or 0
        most_w = math.inf if node.peak_power_w is None else node.peak_power_w
        for key in {"node_busy_power_w", "node_typical_power_w"} - figures.keys():
            if (watts := getattr(part, key)) is not None and not least_w <= watts <= most_w:
                part = part.revised(None, **{key: None})
        network = self.network
        if network.shape and part.nodes != self.partitions[name].nodes:
            network = network.revised(None, shape=())
        return replace(self, partitions={**self.partitions, name: part}, network=network)

    def parts(self) -> dict[str, Part]:
        """Every part, by the name of its table in a machine file."""
        return {
            **{f"partitions.{name}": part for name, part in self.partitions.items()},
            **{f"processors.{name}": part for name, part in self.processors.items()},
            "network": self.network,
            "storage": self.storage,
            "conversion": self.conversion,
            "cooling": self.cooling,
        }

    def to_json(self) -> dict[str, Any]:
        data = asdict(self) | {"totals": asdict(self.totals())}
        for name, processor in self.processors.items():
            data["processors"][name]["peak_flops_per_s"] = processor.peak_flops_per_s
        for name, partition in data["partitions"].items():
            partition.update(node=asdict(self.node(name)), totals=asdict(self.totals(name)))
        bisection = self.network.bisection_bandwidth_bytes_per_s
        data["network"]["bisection_bandwidth_bytes_per_s"] = bisection
        return data

    def _partition(self, name: str | None) -> Partition:
        if name is None:
            return next(iter(self.partitions.values()))
        if name not in self.partitions:
            remedy = choose_from(name, self.partitions)
            raise InputError(f"{self.name} has no partition '{name}'. {remedy}")
        return self.partitions[name]

    def _check_partition(self, name: str) -> None:
        for chip in self.partitions[name].processors:
            if chip not in self.processors:
                known = f", or use one of {', '.join(self.processors)}" if self.processors else ""
                raise InputError(
                    f"partitions.{name}.processors: '{chip}' is not described. "
                    f"Add [processors.{chip}]{known}."
                )
        node, partition = self.node(name), self.partitions[name]
        rising = {
            "node_idle_power": node.idle_power_w,
            "node_busy_power": partition.node_busy_power_w,
            "node_typical_power": partition.node_typical_power_w,
            "node_peak_power": node.peak_power_w,
        }
        for low, high in pairwise(key for key in rising if rising[key] is not None):
            check_idle(rising[low], rising[high], f"partitions.{name}: {low}", high)

    def _check_sources(self) -> None:
        for table, part in self.parts().items():
            for source in part.source:
                if source not in (*self.sources, ASSUMED, DETECTED, ESTIMATED):
                    raise InputError(
                        f"{table}.source: '{source}' is not cited. "
                        f"Add it under [sources], or write '{ASSUMED}'."
                    )
