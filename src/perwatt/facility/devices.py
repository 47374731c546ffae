"""The cores and GPUs on which single-process tasks can be placed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perwatt.facility.layout import Layout
from perwatt.facility.logs import JobLog
from perwatt.machine.draw import node_draw

# The slowdown of one activity while every other core of the node does the second. With shares of
# a third each, a GPU task loses about a tenth beside memory-bound neighbours, as the talk reports.
CONFLICTS = {
    "memory_by_memory": 0.75,
    "memory_by_pcie": 0.3,
    "pcie_by_memory": 0.3,
    "pcie_by_pcie": 1.0,
}


@dataclass(frozen=True, kw_only=True)
class Devices:
    pool: int
    hosts: int
    cores: int  # of a host; each GPU keeps one to drive it
    gpus: int
    core_w: float  # a busy core, with its share of the idle node
    gpu_w: float  # a busy GPU, above idle
    is_task: NDArray[np.bool_]  # for each job


def devices_for(log: JobLog, layout: Layout) -> tuple[Devices | None, list[str]]:
    """Those of the first partition with GPUs and tasks, and a note on jobs that are not placed."""
    if "gpu_speedup" not in log.jobs:
        return None, []
    flexible, machine, devices = log.jobs["gpu_speedup"].to_numpy() > 0, layout.machine, None
    for pool, (name, part) in enumerate(machine.partitions.items()):
        draw, cores = node_draw(machine, name), int(layout.units_per_node[pool])
        is_task = flexible & (layout.pool == pool) & (layout.units == 1)
        if devices or not (0 < draw.gpus <= cores and is_task.any()):
            continue
        swings = {"cpu": 0.0, "gpu": 0.0}
        for chip, count in ((machine.processors[key], n) for key, n in part.processors.items()):
            swing = (chip.peak_power_w or 0) - (chip.idle_power_w or 0)
            swings["cpu" if chip.kind == "cpu" else "gpu"] += count * max(swing, 0)
        # What the machine does not attribute to one kind of chip is shared among the unknown.
        rest = max(draw.peak_w - draw.idle_w - sum(swings.values()), 0)
        rest /= max(sum(not swing for swing in swings.values()), 1)
        devices = Devices(
            pool=pool,
            hosts=part.nodes,
            cores=cores,
            gpus=draw.gpus,
            core_w=(draw.idle_w + (swings["cpu"] or rest)) / cores,
            gpu_w=(swings["gpu"] or rest) / draw.gpus,
            is_task=is_task,
        )
    others = int(flexible.sum() - (devices.is_task.sum() if devices else 0))
    note = (
        f"Jobs with a gpu_speedup that run as logged: {others:,}. Only jobs of one CPU are placed, "
        "on shared nodes that have GPUs."
    )
    return devices, [note] if others else []
