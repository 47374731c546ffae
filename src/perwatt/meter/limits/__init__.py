"""Power and clock limits that last for one block, and are undone however it ends."""

from perwatt.meter.limits.journal import recover
from perwatt.meter.limits.session import applied

__all__ = ["applied", "recover"]
