"""A limit as the user types it."""

import re
from typing import NamedTuple

from perwatt.errors import InputError
from perwatt.units import parse, show

_OPTIONS = {"W": "--power-limit", "Hz": "--clock"}
_DEVICES = {"W": ("cpu", "dram", "gpu"), "Hz": ("cpu", "gpu")}


class Request(NamedTuple):
    text: str
    device: str  # "cpu", "dram", "gpu", "gpu-1", or "" if none is named
    value: float
    unit: str  # "W" or "Hz"

    @classmethod
    def read(cls, text: str, unit: str) -> "Request":
        device, _, quantity = text.rpartition("=")
        request = cls(text, device.strip().lower(), 0.0, unit)
        if "=" in text and re.sub(r"^gpu-\d+$", "gpu", request.device) not in _DEVICES[unit]:
            known = ", ".join(_DEVICES[unit])
            raise request.refusal(f"{device!r} is no device. Write {known} or one such as gpu-0.")
        try:
            value = parse(quantity, unit)
        except InputError as error:
            raise request.refusal(str(error)) from None
        if value <= 0:
            raise request.refusal("a limit must be above zero.")
        return request._replace(value=value)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot apply {_OPTIONS[self.unit]} {self.text}: {reason}")

    def require(self, part: str, least: float, most: float, value: float | None = None) -> None:
        """Refuse a value, by default the one asked for, that is outside what `part` accepts."""
        if not least * (1 - 1e-9) <= (value or self.value) <= most * (1 + 1e-9):
            ends = " to ".join(show(end, self.unit, 4) for end in (least, most))
            raise self.refusal(f"{part} accepts {ends}. Choose a value in that range.")
