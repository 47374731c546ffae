"""Limits on processors and memory, through powercap (RAPL) and cpufreq.

The files are those of the kernel's sysfs-class-powercap ABI and of admin-guide/pm/cpufreq.rst.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from perwatt.meter.limits.knobs import Change, FileKnob
from perwatt.meter.limits.request import Request
from perwatt.meter.sensors import files
from perwatt.runtime.places import sysfs

_MICRO, _KILO = 1e-6, 1e3
_LEAST_W = 1.0
_REGISTER_W = 4095.0  # 15 bits of 1/8 W. The driver drops higher bits without a word


def zones(device: str) -> dict[str, Path]:
    """The zones of "cpu" or "dram" that have a power limit, by part name."""
    folders = {
        name.parent.name: name.parent
        for root in ("class/powercap", "devices/virtual/powercap")
        for above in ("", "intel-rapl*/", "intel-rapl*/intel-rapl*/")
        for name in (sysfs() / root).glob(f"{above}intel-rapl:*/name")
    }
    labels = {key: files.text(folder / "name") for key, folder in folders.items()}
    found = {}
    for key, label in sorted(labels.items()):
        if not (folders[key] / "constraint_0_power_limit_uw").exists():
            continue
        if device == "cpu" and label.startswith("package-"):
            found[label] = folders[key]
        elif device == "dram" and label == "dram":
            owner = labels.get(key.rpartition(":")[0], "")
            found[label + owner.removeprefix("package")] = folders[key]
    return found


def power_changes(request: Request) -> Iterator[Change]:
    """The limit is for each socket, and is divided among its dies."""
    found = zones(request.device)
    dies = Counter(part.partition("-die-")[0] for part in found)
    for part, zone in found.items():
        watts = request.value / dies[part.partition("-die-")[0]]
        wanted = round(watts / _MICRO)
        sustained = FileKnob(zone / "constraint_0_power_limit_uw")
        rated = files.positive(zone / "constraint_0_max_power_uw")
        most_w = max(rated, sustained.read()) * _MICRO if rated else _REGISTER_W
        least_w = (files.positive(zone / "constraint_0_min_power_uw") or 0) * _MICRO or _LEAST_W
        request.require(part, least_w, most_w, watts)
        yield Change(part, sustained, wanted, "W", request.value, _MICRO)
        for name in zone.glob("constraint_[1-9]_name"):
            if files.text(name) == "short_term":  # which would allow bursts above the limit
                burst = FileKnob(name.with_name(name.name.replace("name", "power_limit_uw")))
                yield Change(part, burst, min(burst.read(), wanted), "W", request.value)
        if (zone / "enabled").exists():
            yield Change(part, FileKnob(zone / "enabled"), 1, "W", request.value)


def policies() -> dict[str, Path]:
    """Each group of CPUs that share a clock, by part name. One that is offline cannot be read."""
    root, found = sysfs() / "devices/system/cpu", {}
    for folder in (*root.glob("cpufreq/policy[0-9]*"), *root.glob("cpu[0-9]*/cpufreq")):
        if files.positive(folder / "scaling_max_freq") is not None:
            real = folder.resolve()
            found[real] = int(re.findall(r"\d+", f"{real.parent.name}/{real.name}")[-1])
    return {f"cpu-{found[folder]}": folder for folder in sorted(found, key=found.__getitem__)}


def clock_changes(request: Request) -> Iterator[Change]:
    for part, policy in policies().items():
        ceiling = FileKnob(policy / "scaling_max_freq")
        least = files.positive(policy / "cpuinfo_min_freq") or 1
        most = files.positive(policy / "cpuinfo_max_freq") or ceiling.read()
        request.require(part, least * _KILO, most * _KILO)
        wanted = round(request.value / _KILO)
        if (table := policy / "scaling_available_frequencies").exists():
            steps = map(int, re.findall(r"\d+", table.read_text()))
            wanted = max((step for step in steps if step <= wanted), default=wanted)
        if (floor := files.positive(policy / "scaling_min_freq")) is not None:
            knob = FileKnob(policy / "scaling_min_freq")
            yield Change(part, knob, min(floor, wanted), "Hz", request.value)
        yield Change(part, ceiling, wanted, "Hz", request.value, _KILO)
