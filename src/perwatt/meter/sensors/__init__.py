"""Power sensors, one file each, behind the protocol in `protocol.py`.

A driver that few nodes need is imported only where its hardware shows.
"""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from queue import Empty, SimpleQueue

from perwatt.meter.sensors import hwmon, nvml, pci, rapl
from perwatt.meter.sensors.protocol import Reach, Survey, Unused
from perwatt.runtime.places import sysfs

_PARTS = "parts"
_LONGEST_SEARCH_S = 30.0  # waking many boards takes several seconds


def survey(environ: Mapping[str, str] = os.environ, meters: Sequence[str] = ()) -> Survey:
    """This node's sensors, for a job whose environment is `environ`.

    `meters` are settings as for `--meter`. They add to those in PERWATT_METER.
    """
    if not (meters or environ.get("PERWATT_METER")):
        return _built_in(environ)
    from perwatt.meter.sensors import configured

    settings = [*configured.split(environ.get("PERWATT_METER", "")), *meters]
    named = configured.find([text for text in settings if text != _PARTS], environ)
    found = _built_in(environ)
    found = _only_parts(found) if _PARTS in settings else found
    return found + configured.beside(found, named)


def _built_in(environ: Mapping[str, str]) -> Survey:
    gpus, boards = _gpus(environ), _boards()
    if any(sensor.spec.kind == "cpu" for sensor in boards.sensors):
        found = boards + gpus
    else:
        found = _processors(beside_gpu=gpus.has_gpu) + boards + gpus
    if (sysfs() / "cray").is_dir():
        from perwatt.meter.sensors import cray

        found += cray.find(found)
    return found


def _gpus(environ: Mapping[str, str]) -> Survey:
    found = _in_time("nvml", lambda: nvml.find(environ))
    if sys.modules.get("amdsmi") or importlib.util.find_spec("amdsmi") or pci.bound_to("amdgpu"):
        from perwatt.meter.sensors import amd

        prefix = "amd-gpu" if found.has_gpu else "gpu"
        found += _in_time("amdsmi", lambda: amd.find(environ, prefix))
    return found + pci.find()


def _in_time(source: str, find: Callable[[], Survey]) -> Survey:
    """A GPU's driver that has hung must not keep the job from starting."""
    from perwatt.meter.reader import start_thread  # which imports this package

    outcome: SimpleQueue[Survey | Exception] = SimpleQueue()

    def search() -> None:
        try:
            outcome.put(find())
        except Exception as error:
            outcome.put(error)

    if not start_thread(search):
        return find()
    try:
        found = outcome.get(timeout=_LONGEST_SEARCH_S)
    except Empty:
        reason = f"its driver did not answer in {_LONGEST_SEARCH_S:g} s"
        unused = Unused("gpu", "gpu", source, "unreadable", reason)
        return Survey(unused=[unused], warnings=[f"A GPU is not metered: {reason}."])
    if isinstance(found, Exception):
        raise found
    return found


def _boards() -> Survey:
    chips, found = hwmon.chips(), Survey()
    if "ina3221" in chips or (sysfs() / "bus/i2c/drivers/ina3221x").is_dir():
        from perwatt.meter.sensors import jetson

        found += jetson.find(chips.get("ina3221", []))
    if meters := chips.get("power_meter"):
        from perwatt.meter.sensors import acpi, grace

        found += grace.find(meters) + acpi.find([one for one in meters if not grace.owns(one)])
    return found


def _processors(*, beside_gpu: bool) -> Survey:
    powercap = rapl.find(beside_gpu=beside_gpu)
    readable = any(sensor.spec.kind != "memory" for sensor in powercap.sensors)
    if readable or not (sysfs() / "bus/event_source/devices/power").is_dir():
        return powercap
    from perwatt.meter.sensors import perf

    events = perf.find(beside_gpu=beside_gpu)
    return events if events.sensors else powercap + events


def _only_parts(found: Survey) -> Survey:
    kept = Survey(unused=found.unused, warnings=found.warnings)
    for sensor in found.sensors:
        spec = sensor.spec
        if spec.kind == "platform" and spec.reach > Reach.PART:
            reason = f"set aside by the meter setting '{_PARTS}'"
            kept.unused.append(Unused(spec.name, spec.kind, spec.source, "hidden", reason))
        else:
            kept.sensors.append(sensor)
    return kept
