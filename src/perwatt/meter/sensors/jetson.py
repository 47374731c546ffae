"""NVIDIA Jetson modules, through their INA3221 monitors.

The files are those of the kernel's Documentation/hwmon/ina3221.rst, or of the `ina3221x` driver
before JetPack 5.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perwatt.meter.sensors import files
from perwatt.meter.sensors.protocol import Kind, Reach, Spec, Survey
from perwatt.runtime.places import sysfs

_MILLI = 1e-3
_GAIN = 0.05  # assumed
_UPDATE_S = 0.1  # assumed where the driver does not say
_SHORTEST_UPDATE_S = 0.05  # a read crosses a slow bus, so faster conversions go unseen
# The rails that add up to the module. AGX Orin's VDDQ_VDD2_1V8AO lies inside VIN_SYS_5V0.
_TOTALS = (
    ("VDD_IN",),
    ("POM_5V_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),
)


class _Rail(NamedTuple):
    scale: float
    paths: Sequence[Path]
    update_s: float


def find(chips: Sequence[Path]) -> Survey:
    """The module's total and its processors' rails. Other boards' monitors are left alone."""
    rails = _old_rails() | _rails(chips)
    total = next((names for names in _TOTALS if all(name in rails for name in names)), None)
    if total is None:
        return Survey()

    def sensor(name: str, kind: Kind, covers: str, labels: Sequence[str]) -> files.Rails:
        update_s = max(rails[label].update_s for label in labels)
        spec = Spec(
            name,
            kind,
            "ina3221",
            covers=covers,
            update_s=max(update_s, _SHORTEST_UPDATE_S),
            window_s=update_s,
            gain=_GAIN,
            details={"rails": " + ".join(labels)},
            reach=Reach.MODULE if kind == "platform" else Reach.PART,
        )
        return files.Rails(spec, *(rails[label][:2] for label in labels))

    covers = "the Jetson module: processor, GPU and memory, without the carrier board"
    found = Survey([sensor("module", "platform", covers, total)])
    for label in rails:
        if "CPU" in label or "GPU" in label:
            kind: Kind = "cpu" if "CPU" in label else "gpu"
            found.sensors.append(sensor(label.lower(), kind, f"the rail {label}", [label]))
    return found


def _rails(chips: Sequence[Path]) -> dict[str, _Rail]:
    """Channels from 4 up are shunt voltages and sums."""
    return {
        files.text(chip / f"in{channel}_label"): _Rail(
            _MILLI * _MILLI,
            (chip / f"in{channel}_input", chip / f"curr{channel}_input"),
            (files.positive(chip / "update_interval") or 0) * _MILLI or _UPDATE_S,
        )
        for chip in chips
        for channel in (1, 2, 3)
    }


def _old_rails() -> dict[str, _Rail]:
    return {
        files.text(name): _Rail(
            _MILLI, (name.with_name(f"in_power{name.name[-1]}_input"),), _UPDATE_S
        )
        for name in sorted((sysfs() / "bus/i2c/drivers/ina3221x").glob("*/iio*/rail_name_[012]"))
    }
