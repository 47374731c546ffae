"""GPUs on the PCI bus for which perwatt has no sensor, so that readings can own up to them."""

from perwatt.meter.sensors.protocol import Survey, Unused
from perwatt.runtime.places import sysfs

_UNREAD_DRIVERS = ("nouveau",)


def bound_to(*drivers: str) -> list[str]:
    """The PCI addresses of the devices that these kernel drivers run."""
    root = sysfs() / "bus/pci/drivers"
    return sorted(device.name for driver in drivers for device in (root / driver).glob("*:*:*"))


def find() -> Survey:
    return Survey(
        unused=[
            Unused(f"gpu at {address}", "gpu", driver, "unreadable", f"no sensor for {driver}")
            for driver in _UNREAD_DRIVERS
            for address in bound_to(driver)
        ]
    )
