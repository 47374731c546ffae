"""The RAPL counters through perf's `power` events, for users whom powercap shuts out.

The events are those of the kernel's arch/x86/events/rapl.c, which also absorbs wraps.
"""

import os
import re
import struct
import weakref
from pathlib import Path

from perwatt.meter.sensors import files, rapl
from perwatt.meter.sensors.protocol import Kind, Sample, Spec, Survey, Unused
from perwatt.runtime.places import sysfs

_SYSCALL = {"x86_64": 298}
_ATTRIBUTES = struct.Struct("=IIQ48x")  # perf_event_attr as first published: type, size, config
_CLOSE_ON_EXEC = 1 << 3
_EVENTS: dict[str, tuple[str, Kind]] = {
    "pkg": ("package", "cpu"),
    "ram": ("dram", "memory"),
    "psys": (rapl.PLATFORM, "platform"),
}
_GRANT = "To measure the CPU through perf, have an administrator set kernel.perf_event_paranoid=0."


class Perf:
    immediate = True

    def __init__(self, spec: Spec, descriptor: int, joules_per_count: float) -> None:
        self.spec = spec
        self._descriptor, self._scale = descriptor, joules_per_count
        weakref.finalize(self, os.close, descriptor).atexit = False

    def read(self) -> Sample:
        try:
            return Sample(struct.unpack("=Q", os.read(self._descriptor, 8))[0] * self._scale)
        except (OSError, struct.error):
            return Sample()


def find(*, beside_gpu: bool = False) -> Survey:
    unit = sysfs() / "bus/event_source/devices/power"
    if (unit_type := files.positive(unit / "type")) is None:
        return Survey()
    places = {cpu: _place(cpu) for cpu in _cpus(files.text(unit / "cpumask"))}
    sockets = [socket for socket, _ in places.values()]
    found = Survey()
    for event, (stem, kind) in _EVENTS.items():
        described = _event(unit / f"events/energy-{event}")
        if described is None or (kind == "platform" and beside_gpu):
            continue
        config, scale = described
        platform = kind == "platform"
        for cpu, (socket, die) in list(places.items())[: 1 if platform else None]:
            dies = sockets.count(socket) > 1 and not platform
            spec = Spec(
                stem if platform else f"{stem}-{socket}" + f"-die-{die}" * dies,
                kind,
                "perf",
                covers=rapl.COVERS[kind],
                socket=None if platform else socket,
                within=None if platform else rapl.PLATFORM,
                mirror_group=f"{kind}-{socket}" if dies else None,
                update_s=rapl.UPDATE_S,
                gain=rapl.GAIN,
            )
            try:
                found.sensors.append(Perf(spec, open_event(unit_type, config, cpu), scale))
            except OSError as error:
                if kind == "cpu":
                    reason = f"perf's power events are unreadable: {error.strerror}"
                    return Survey(unused=[Unused("perf", kind, "perf", "absent", reason, _GRANT)])
    return found


def open_event(unit_type: int, config: int, cpu: int) -> int:
    """A descriptor that counts an event for the whole system, on one processor."""
    import ctypes

    if (call := _SYSCALL.get(os.uname().machine)) is None:
        raise OSError(0, "not an x86-64 host")
    attributes = ctypes.create_string_buffer(_ATTRIBUTES.pack(unit_type, _ATTRIBUTES.size, config))
    every_process = no_group = -1
    numbers = map(ctypes.c_long, (every_process, cpu, no_group, _CLOSE_ON_EXEC))
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(call), attributes, *numbers
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


def _event(path: Path) -> tuple[int, float] | None:
    """An event's number, and its joules per count."""
    try:
        scale = float(files.text(path.with_suffix(".scale")))
        return int(files.text(path).removeprefix("event="), 16), scale
    except ValueError:
        return None


def _cpus(listed: str) -> list[int]:
    ranges = re.findall(r"(\d+)(?:-(\d+))?", listed)
    return [cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)]


def _place(cpu: int) -> tuple[int, int]:
    """A processor's socket and die."""
    topology = sysfs() / f"devices/system/cpu/cpu{cpu}/topology"
    socket, die = (files.positive(topology / name) for name in ("physical_package_id", "die_id"))
    return socket or 0, die or 0
