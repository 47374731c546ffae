"""A server's ACPI power meter, as in the kernel's drivers/hwmon/acpi_power_meter.c.

The firmware often asks the BMC for each value, so a read can block.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from perwatt.meter.sensors import files
from perwatt.meter.sensors.background import Background, SensorError, polled, started
from perwatt.meter.sensors.protocol import Reach, Sample, Spec, Survey, Unused

_GAIN = 0.05  # at least, whatever the firmware declares
_UPDATE_S = 1.0  # at least, because the driver does not show how long it keeps a value
_PATIENCE_S = 0.25  # nobody asked for this meter, so it must not hold up the job
_CEILING_W = 1e5


def find(meters: Sequence[Path]) -> Survey:
    meters = [meter for meter in meters if files.text(meter / "power1_is_battery") != "1"]
    if not meters:
        return Survey()
    if len(meters) > 1:
        reason = f"there are {len(meters)} ACPI meters, and no telling whether they overlap"
        return Survey(unused=[Unused("acpi", "platform", "acpi", "unreadable", reason)])
    (meter,) = meters
    window_s = (files.positive(meter / "power1_average_interval") or 0) * 1e-3 or _UPDATE_S
    spec = Spec(
        "acpi",
        "platform",
        "acpi",
        covers="the whole node",
        update_s=max(window_s, _UPDATE_S),
        window_s=window_s,
        gain=max(_GAIN, _tolerance(files.text(meter / "power1_accuracy"))),
        ceiling_w=_CEILING_W,
        reach=Reach.NODE,
    )

    def fetch() -> Sample:
        if (microwatts := files.number(str(meter / "power1_average"))) <= 0:
            raise SensorError("it reads 0 W")
        return Sample(power_w=microwatts * 1e-6)

    sensor = Background(spec, polled(fetch, _UPDATE_S / 2), stale_s=3 * _UPDATE_S)
    found = started(sensor, None, _PATIENCE_S)
    return Survey(found.sensors, found.unused)  # many servers have a dead one: no warning


def _tolerance(accuracy: str) -> float:
    """The driver prints an accuracy such as "90.0%", its thousandths without leading zeros."""
    stated = re.fullmatch(r"(\d+)\.(\d+)%", accuracy)
    percent = int(stated[1]) + int(stated[2]) / 1000 if stated else 0.0
    return 1 - percent / 100 if percent > 50 else 0.0
