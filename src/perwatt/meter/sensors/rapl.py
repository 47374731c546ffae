"""Intel and AMD energy counters (RAPL), through the kernel's powercap folders."""

import os
import re
from pathlib import Path

from perwatt.meter.sensors import files
from perwatt.meter.sensors.protocol import Kind, Sample, Spec, Survey, Unused
from perwatt.runtime.places import sysfs

_MICRO = 1e-6
UPDATE_S = 1e-3
GAIN = 0.05  # assumed: neither maker states a tolerance
_PACKAGE = re.compile(r"package-(\d+)(-die-\d+)?")
PLATFORM = "psys"
COVERS: dict[Kind, str] = {
    "platform": "the platform: processors, memory and what else the board's maker meters",
    "cpu": "a processor's cores, caches and integrated graphics",
    "memory": "a processor's main memory",
}

_GRANT = (
    "To measure the CPU, have an administrator run "
    "'chmod a+r /sys/class/powercap/intel-rapl*/energy_uj' at each boot."
)
_PROVIDE = (
    "To measure the CPU, use a physical Intel or AMD host with RAPL ('modprobe intel_rapl_msr'); "
    "in a container, mount the host's /sys and name it in PERWATT_SYSFS."
)


class Rapl:
    immediate = True

    def __init__(self, spec: Spec, zone: Path) -> None:
        self.spec = spec
        self._path = str(zone / "energy_uj")

    def joules(self) -> float:
        return files.number(self._path, os.O_NONBLOCK) * _MICRO

    def read(self) -> Sample:
        try:
            return Sample(self.joules())
        except (OSError, ValueError):
            return Sample()


def find(*, beside_gpu: bool = False) -> Survey:
    """The zones to sample. A platform zone may include GPUs, so `beside_gpu` sets it aside."""
    found = Survey()
    sampled: dict[str, Rapl] = {}
    failed: dict[str, Unused] = {}
    for zone in _zones():
        spec = _spec(zone)
        if spec is None:
            continue
        sensor = Rapl(spec, zone)
        if spec.kind == "cpu" and spec.within != PLATFORM:
            found.unused.append(_aside(spec, f"inside {spec.within}"))
        elif spec.name in sampled:
            found.unused.append(_aside(spec, f"{zone.name} repeats it"))
        elif spec.kind == "platform" and beside_gpu:
            found.unused.append(_aside(spec, "may include the GPUs, so its parts are used instead"))
        elif fault := _fault(sensor):
            failed.setdefault(spec.name, fault)
        else:
            sampled[spec.name] = sensor
            failed.pop(spec.name, None)
    found.sensors += sampled.values()
    found.unused += failed.values()
    if PLATFORM not in sampled and not any(map(_PACKAGE.fullmatch, [*sampled, *failed])):
        reason = "no RAPL package zone in sysfs, as is usual in a virtual machine"
        found.unused.append(Unused("cpu", "cpu", "rapl", "absent", reason, _PROVIDE))
    return found


def _zones() -> list[Path]:
    """Each zone once, those of the MSR driver before their MMIO copies.

    The class folder links to every zone, and a zone's folder also holds its subzones.
    """
    for root in ("class/powercap", "devices/virtual/powercap"):
        zones = {
            name.parent.name: name.parent
            for above in ("", "intel-rapl*/", "intel-rapl*/intel-rapl*/")
            for name in (sysfs() / root).glob(f"{above}intel-rapl*:*/name")
        }
        if zones:
            break
    return [
        zones[name]
        for name in sorted(zones, key=lambda n: ("mmio" in n, [*map(int, re.findall(r"\d+", n))]))
    ]


def _spec(zone: Path) -> Spec | None:
    """Zones go by their names: the folder `intel-rapl:1` need not be the second socket."""
    label = files.text(zone / "name")
    owner = label
    if zone.name.count(":") == 2:
        parent = zone.name.rpartition(":")[0]
        owner = files.text(zone.parent / parent / "name") or files.text(zone.parent / "name")
    package = _PACKAGE.fullmatch(owner)
    place = owner.removeprefix("package") if package else ""
    kind: Kind
    within: str | None = PLATFORM
    if label.startswith(PLATFORM):
        kind, name, within = "platform", PLATFORM, None
    elif label == "dram":
        kind, name = "memory", f"dram{place}"
    elif package is None:
        return None
    elif label == owner:
        kind, name = "cpu", label
    else:
        kind, name, within = "cpu", f"{label}{place}", owner
    range_uj = files.text(zone / "max_energy_range_uj")
    return Spec(
        name,
        kind,
        "rapl",
        covers=COVERS[kind],
        socket=int(package[1]) if package else None,
        within=within,
        mirror_group=f"{kind}-{package[1]}" if package and package[2] else None,
        range_j=(int(range_uj) * _MICRO or None) if range_uj.isdigit() else None,
        update_s=UPDATE_S,
        gain=GAIN,
    )


def _fault(sensor: Rapl) -> Unused | None:
    """Why the counter cannot be read, if it cannot. One that is garbled just now may recover."""
    try:
        sensor.joules()
    except OSError as error:
        spec = sensor.spec
        reason = f"RAPL counter unreadable: {error.strerror}"
        return Unused(spec.name, spec.kind, "rapl", "unreadable", reason, _GRANT, spec.socket)
    except ValueError:
        pass
    return None


def _aside(spec: Spec, reason: str) -> Unused:
    return Unused(spec.name, spec.kind, "rapl", "inside", reason)
