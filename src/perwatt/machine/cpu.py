"""This host's processor, as the operating system describes it."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

import psutil

from perwatt.runtime.places import sysfs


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
    return HostCpu(
        name=info.get("model name") or platform.machine(),
        sockets=len({package.read_text() for package in packages}) or 1,
        cores=psutil.cpu_count(logical=False) or threads,
        threads=threads,
        caches=host_caches(),
        flags=frozenset((info.get("flags") or info.get("Features", "")).split()),
        memory_bytes=psutil.virtual_memory().total,
    )


def _first_processor() -> dict[str, str]:
    info: dict[str, str] = {}
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        with cpuinfo.open() as lines:
            for line in lines:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                info[key.strip()] = value.strip()
    return info
