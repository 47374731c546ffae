"""NVIDIA Grace, whose firmware offers one ACPI power meter for each rail."""

import re
from collections.abc import Sequence
from pathlib import Path

from perwatt.meter.sensors import files
from perwatt.meter.sensors.protocol import Reach, Spec, Survey, Unused

_LABEL = re.compile(r"(\w+) Power Socket (\d+)")
_GAIN = 0.05  # assumed: the firmware declares itself exact
_INTERVAL_MS = 50
_CEILING_W = 6000.0


def owns(meter: Path) -> bool:
    return _LABEL.fullmatch(files.text(meter / "power1_oem_info")) is not None


def find(meters: Sequence[Path]) -> Survey:
    rails = {
        (label[1], int(label[2])): meter
        for meter in meters
        if (label := _LABEL.fullmatch(files.text(meter / "power1_oem_info")))
    }
    # Modules stand for the node only if there is one for every processor.
    whole = all(("Module", socket) in rails for _, socket in rails)
    found = Survey()
    for (rail, socket), meter in sorted(rails.items()):
        name, module = f"{rail.lower()}-{socket}", rail == "Module"
        if not (whole if module else rail == "Grace"):
            reason = "overlaps the sockets" if module else f"inside the totals of socket {socket}"
            found.unused.append(Unused(name, "platform", "grace", "inside", reason))
            continue
        interval_s = (files.positive(meter / "power1_average_interval") or _INTERVAL_MS) * 1e-3
        spec = Spec(
            name,
            "platform" if module else "cpu",
            "grace",
            covers="a Grace module: processor, GPUs, their memory and regulators"
            if module
            else "a Grace processor with its memory and regulators",
            socket=socket,
            update_s=interval_s,
            window_s=interval_s,
            gain=_GAIN,
            ceiling_w=_CEILING_W,
            reach=Reach.MODULE if module else Reach.PART,
            team="modules" if module else None,
            with_memory=True,
        )
        found.sensors.append(files.Rails(spec, (1e-6, [meter / "power1_average"])))
    return found
