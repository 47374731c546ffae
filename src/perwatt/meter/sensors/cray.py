"""HPE Cray nodes, through /sys/cray/pm_counters as described in Cray-HPE/docs-csm."""

import time
from pathlib import Path

from perwatt.meter.sensors import files
from perwatt.meter.sensors.protocol import Kind, Reach, Sample, Spec, Survey
from perwatt.runtime.places import sysfs

_SCAN_HZ = 10
_GAIN = 0.05  # assumed
_CEILING_W = 20e3
_FROZEN_S = 2.0
_COVERS: dict[Kind, str] = {
    "platform": "the whole node, accelerators included",
    "cpu": "all processors",
    "memory": "all main memory",
    "gpu": "an accelerator",
}


class Cray:
    """Lines read "VALUE UNIT TIME us". A restarted counter falls, which `Counter` notices."""

    def __init__(self, spec: Spec, energy: Path) -> None:
        self.spec = spec
        self._energy = str(energy)
        self._power = self._energy.removesuffix("energy") + "power"
        self._last_j: int | None = None
        self._moved_at = 0.0

    def read(self) -> Sample:
        energy_j, now = files.positive(self._energy), time.monotonic()
        if energy_j is None or energy_j != self._last_j:
            self._last_j, self._moved_at = energy_j, now
        if now - self._moved_at > _FROZEN_S:  # the controller has stopped, and its power is old too
            return Sample()
        return Sample(energy_j, files.positive(self._power))


def find(others: Survey) -> Survey:
    """The node's counter, and those of the parts for which `others` has no finer sensor."""
    folder = sysfs() / "cray/pm_counters"
    taken = {sensor.spec.kind for sensor in others.sensors}
    taken |= {unused.kind for unused in others.unused if unused.status == "hidden"}
    if any(sensor.spec.with_memory for sensor in others.sensors):
        taken.add("memory")
    accelerators = sorted(folder.glob("accel?*_energy")) or [folder / "accel_energy"]
    counters: list[tuple[Path, Kind]] = [
        (folder / "energy", "platform"),
        (folder / "cpu_energy", "cpu"),
        (folder / "memory_energy", "memory"),
    ]
    counters += [(path, "gpu") for path in accelerators]
    update_s = 1 / (files.positive(folder / "raw_scan_hz") or _SCAN_HZ)
    found = Survey()
    for path, kind in counters:
        node = kind == "platform"
        spec = Spec(
            "node" if node else "cray-" + path.name.removesuffix("_energy"),
            kind,
            "pm_counters",
            covers=_COVERS[kind],
            update_s=update_s,
            window_s=update_s,
            gain=_GAIN,
            ceiling_w=_CEILING_W,
            job_share=1.0 if kind == "gpu" else None,
            reach=Reach.NODE if node else Reach.PART,
            fallback=not node,
        )
        if (node or kind not in taken) and files.positive(path):  # 0 means no such hardware
            found.sensors.append(Cray(spec, path))
    return found
