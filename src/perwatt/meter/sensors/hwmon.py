"""The chips of the kernel's hwmon class."""

from pathlib import Path

from perwatt.meter.sensors import files
from perwatt.runtime.places import sysfs


def chips() -> dict[str, list[Path]]:
    """The folders that hold each driver's files. Older drivers keep them under `device`."""
    found: dict[str, list[Path]] = {}
    folders = (sysfs() / "class/hwmon").glob("hwmon*")
    for folder in sorted(folders, key=lambda path: (len(path.name), path.name)):
        name = files.text(folder / "name") or files.text(folder / "device/name")
        old = name == "power_meter" and not (folder / "power1_average").exists()
        found.setdefault(name, []).append(folder / "device" if old else folder)
    return found
