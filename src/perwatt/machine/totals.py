"""What the parts of a machine add up to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from perwatt.machine.figures import Part
from perwatt.machine.parts import Network, Partition, Precision, Processor


@dataclass(frozen=True)
class Totals:
    """Sums over compute nodes. A sum with an unknown term is None."""

    nodes: int
    racks: int | None
    io_nodes: int | None
    expansion_slots: int | None
    cpu_cores: int | None
    peak_flops_per_s: Mapping[Precision, float | None]
    memory_bytes: float | None  # of the CPUs
    memory_bandwidth_bytes_per_s: float | None
    device_memory_bytes: float | None  # of the GPUs and accelerators
    interconnect_bandwidth_bytes_per_s: float | None  # every interface, both ways
    idle_power_w: float | None
    peak_power_w: float | None
    rests_on: Mapping[str, tuple[str, ...]]  # for each known sum, the sources of its terms


class _Term(NamedTuple):
    total: str
    value: float | None
    part: Part
    keys: tuple[str, ...]  # of the figures in `part` that give the value
    counted_by: str | None = None  # the source of the number of such parts in a node


def add_up(
    partitions: Iterable[Partition], processors: Mapping[str, Processor], network: Network
) -> Totals:
    values: dict[str, list[Any]] = defaultdict(list)
    sources: dict[str, set[str]] = defaultdict(set)
    for partition in partitions:
        for term in _terms(partition, processors, network):
            values[term.total].append(term.value)
            cited = [*map(term.part.source_of, term.keys), term.counted_by]
            sources[term.total].update(filter(None, [*cited, partition.source_of("nodes")]))
    sums: dict[str, Any] = {
        total: None if None in terms else sum(terms) for total, terms in values.items()
    }
    rests_on = {total: tuple(sorted(sources[total])) for total in sums if sums[total] is not None}
    peaks = {precision: sums.pop(precision) for precision in get_args(Precision)}
    return Totals(**sums, peak_flops_per_s=peaks, rests_on=rests_on)


def _times(*factors: float | None) -> float | None:
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


def _terms(
    partition: Partition, processors: Mapping[str, Processor], network: Network
) -> Iterator[_Term]:
    nodes, per_rack = partition.nodes, partition.nodes_per_rack
    racks = math.ceil(nodes / per_rack) if per_rack else None
    io_nodes = _times(racks, partition.io_nodes_per_rack)
    slots = _times(io_nodes, partition.slots_per_io_node)
    memory = _times(nodes, partition.node_memory_bytes)
    links = _times(2 * nodes, network.interfaces, network.link_bandwidth_bytes_per_s)
    yield _Term("nodes", nodes, partition, ())
    yield _Term("racks", racks, partition, ("nodes_per_rack",))
    yield _Term("io_nodes", io_nodes, partition, ("nodes_per_rack", "io_nodes_per_rack"))
    yield _Term("expansion_slots", slots, partition, ("io_nodes_per_rack", "slots_per_io_node"))
    yield _Term("memory_bytes", memory, partition, ("node_memory",))
    yield _Term(
        "interconnect_bandwidth_bytes_per_s", links, network, ("interfaces", "link_bandwidth")
    )

    chip_terms = [
        term._replace(counted_by=partition.source_of(f"processors.{name}"))
        for name, count in partition.processors.items()
        for term in _processor_terms(processors[name], nodes * count)
    ]
    if not any(processors[name].kind == "cpu" for name in partition.processors):
        chip_terms += _processor_terms(Processor(), nodes)  # a CPU is there, described or not

    for state in ("idle", "peak"):
        total = f"{state}_power_w"
        if (whole_node := getattr(partition, f"node_{total}")) is not None:
            yield _Term(total, nodes * whole_node, partition, (f"node_{state}_power",))
            chip_terms = [term for term in chip_terms if term.total != total]
        else:
            base = _times(nodes, partition.node_base_power_w)
            yield _Term(total, base, partition, ("node_base_power",))
    yield from chip_terms


def _processor_terms(chip: Processor, count: int) -> Iterator[_Term]:
    for precision in get_args(Precision):
        keys: tuple[str, ...] = (f"peak.{precision}",)
        if precision in chip.flops_per_cycle:
            keys = ("cores", "clock", f"flops_per_cycle.{precision}")
        yield _Term(precision, _times(count, chip.peak_flops_per_s.get(precision)), chip, keys)
    yield _Term("idle_power_w", _times(count, chip.idle_power_w), chip, ("idle_power",))
    yield _Term("peak_power_w", _times(count, chip.peak_power_w), chip, ("peak_power",))
    if chip.kind == "cpu":
        bandwidth = _times(count, chip.memory_bandwidth_bytes_per_s)
        yield _Term("cpu_cores", _times(count, chip.cores), chip, ("cores",))
        yield _Term("memory_bandwidth_bytes_per_s", bandwidth, chip, ("memory_bandwidth",))
        yield _Term("device_memory_bytes", 0.0, chip, ())
    else:
        yield _Term("device_memory_bytes", _times(count, chip.memory_bytes), chip, ("memory",))
