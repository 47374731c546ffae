"""What one node draws, from idle to full load."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perwatt.machine.description import Machine
from perwatt.machine.figures import ASSUMED
from perwatt.machine.generic import idle_and_peak, usual_peak_w

_TYPICAL_LOAD = 0.7
_USUAL_GPU_W = 300.0


@dataclass(frozen=True, kw_only=True)
class NodeDraw:
    """Watts of a whole node, in rising order."""

    idle_w: float
    busy_w: float  # allocated, at zero load
    typical_w: float
    peak_w: float
    cpus: int | None
    gpus: int  # other accelerators too
    assumed: tuple[str, ...]  # of idle_w, typical_w and peak_w: those missing, or marked assumed

    def at_load(self, load: ArrayLike) -> NDArray[np.float64]:
        """Watts of an allocated node at a load from 0 to 1. NaN is a typical job."""
        share = np.clip(np.asarray(load, np.float64), 0, 1)
        watts = self.busy_w + share * (self.peak_w - self.busy_w)
        return np.where(np.isnan(share), self.typical_w, watts)


def node_draw(machine: Machine, partition: str | None = None) -> NodeDraw:
    """One node of a partition, by default the first, with what the machine leaves out assumed."""
    node = machine.node(partition)
    part = machine.partitions[partition or next(iter(machine.partitions))]
    cpus = part.node_cpus or node.cpu_cores
    chips = [(machine.processors[name], count) for name, count in part.processors.items()]
    devices = [(chip, count) for chip, count in chips if chip.kind != "cpu"]
    devices_w = sum(count * (chip.peak_power_w or _USUAL_GPU_W) for chip, count in devices)

    busy_w, typical_w = part.node_busy_power_w, part.node_typical_power_w
    between = [watts for watts in (busy_w, typical_w) if watts is not None]
    usual_w = max([usual_peak_w(cpus) + devices_w, *between])
    idle_w, peak_w = idle_and_peak(node.idle_power_w, node.peak_power_w, usual_w)
    idle_w = min([idle_w, *between])
    busy_w = idle_w if busy_w is None else busy_w

    def is_assumed(state: str) -> bool:
        if getattr(part, f"node_{state}_power_w") is not None:
            return part.source_of(f"node_{state}_power") == ASSUMED
        return ASSUMED in node.rests_on.get(f"{state}_power_w", [ASSUMED])

    return NodeDraw(
        idle_w=idle_w,
        busy_w=busy_w,
        typical_w=busy_w + _TYPICAL_LOAD * (peak_w - busy_w) if typical_w is None else typical_w,
        peak_w=peak_w,
        cpus=cpus,
        gpus=sum(count for _, count in devices),
        assumed=tuple(f"{state}_w" for state in ("idle", "typical", "peak") if is_assumed(state)),
    )
