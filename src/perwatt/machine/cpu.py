"""This host's processor, as the operating system describes it."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from perwatt.runtime.places import sysfs

CPUINFO = Path("/proc/cpuinfo")

# Arm processors give numbers for a name: an implementer, then a part.
_ARM_NAMES = {
    "0x41 0xd03": "Arm Cortex-A53",
    "0x41 0xd05": "Arm Cortex-A55",
    "0x41 0xd07": "Arm Cortex-A57",
    "0x41 0xd08": "Arm Cortex-A72",
    "0x41 0xd0b": "Arm Cortex-A76",
    "0x41 0xd42": "Arm Cortex-A78AE",
    "0x41 0xd0c": "Arm Neoverse-N1",
    "0x41 0xd49": "Arm Neoverse-N2",
    "0x41 0xd8e": "Arm Neoverse-N3",
    "0x41 0xd40": "Arm Neoverse-V1",
    "0x41 0xd4f": "Arm Neoverse-V2",
    "0x41 0xd84": "Arm Neoverse-V3",
    "0x46 0x001": "Fujitsu A64FX",
    "0xc0 0xac": "Ampere-1",
    "0x61": "Apple silicon",
}
_GUEST_FIRMWARE = r"QEMU|KVM|Virtual|VMware|Parallels|OpenStack|Amazon EC2|Google Compute"


@dataclass(frozen=True)
class Cache:
    level: int
    size_bytes: int
    shared_by: int  # hardware threads


@dataclass(frozen=True)
class HostCpu:
    """What this operating system sees, which in a virtual machine is a slice of the server."""

    name: str
    sockets: int
    cores: int
    threads: int
    caches: tuple[Cache, ...]  # data and unified caches, innermost first
    flags: frozenset[str]
    memory_bytes: int

    @property
    def virtual(self) -> bool:
        return "hypervisor" in self.flags

    @property
    def arm(self) -> bool:
        return "asimd" in self.flags


def host_caches() -> tuple[Cache, ...]:
    """The first processor's data caches, innermost first; empty where sysfs lists none."""
    caches = []
    for index in sorted(sysfs().glob("devices/system/cpu/cpu0/cache/index*")):
        try:
            level, kind, size, sharers = (
                (index / name).read_text().strip()
                for name in ("level", "type", "size", "shared_cpu_map")
            )
        except OSError:
            continue
        if kind != "Instruction":
            shared_by = int(sharers.replace(",", ""), 16).bit_count()
            caches.append(Cache(int(level), int(size.removesuffix("K")) * 1024, shared_by))
    return tuple(caches)


def host_cpu() -> HostCpu:
    info = _first_processor()
    packages = sysfs().glob("devices/system/cpu/cpu*/topology/physical_package_id")
    threads = os.cpu_count() or 1
    flags = set((info.get("flags") or info.get("Features", "")).split())
    if "flags" not in info and _firmware_is_virtual():
        flags.add("hypervisor")  # only x86 has this flag of its own
    return HostCpu(
        name=_name(info),
        sockets=len({package.read_text() for package in packages}) or 1,
        cores=psutil.cpu_count(logical=False) or threads,
        threads=threads,
        caches=host_caches(),
        flags=frozenset(flags),
        memory_bytes=psutil.virtual_memory().total,
    )


def host_clock_hz(cpu: HostCpu) -> float | None:
    """The rated clock; where the host does not tell it, the highest or the present one."""
    if rated := re.search(r"(\d+\.\d+) ?GHz", cpu.name):
        return round(float(rated[1]) * 1e3) * 1e6
    for file, unit_hz in (
        ("cpufreq/base_frequency", 1e3),
        ("acpi_cppc/nominal_freq", 1e6),
        ("cpufreq/cpuinfo_max_freq", 1e3),
    ):
        text = _sysfs_text(f"devices/system/cpu/cpu0/{file}")
        if text.isdigit() and int(text):
            return int(text) * unit_hz
    info = _first_processor()
    mhz = re.match(r"\d+", info.get("cpu MHz") or info.get("clock", ""))
    return (int(mhz[0]) * 1e6 or None) if mhz else None


def _name(info: dict[str, str]) -> str:
    part = f"{info.get('CPU implementer')} {info.get('CPU part')}"
    arm = next((name for known, name in _ARM_NAMES.items() if part.startswith(known)), None)
    return arm or info.get("model name") or info.get("cpu") or platform.machine()


def _firmware_is_virtual() -> bool:
    names = " ".join(_sysfs_text(f"class/dmi/id/{key}") for key in ("sys_vendor", "product_name"))
    return re.search(_GUEST_FIRMWARE, names) is not None and "metal" not in names


def _sysfs_text(name: str) -> str:
    try:
        return (sysfs() / name).read_text(errors="replace").strip()
    except OSError:
        return ""


def _first_processor() -> dict[str, str]:
    info: dict[str, str] = {}
    if CPUINFO.exists():
        with CPUINFO.open() as lines:
            for line in lines:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                info[key.strip()] = value.strip()
    return info
