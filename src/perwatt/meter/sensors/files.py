"""Reading the small files of sysfs."""

import os
from collections.abc import Sequence
from pathlib import Path

from perwatt.meter.sensors.protocol import Sample, Spec


def number(path: str, flags: int = 0) -> int:
    """The integer that a file starts with. Raises OSError or ValueError."""
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        return int(os.read(descriptor, 64).partition(b" ")[0])
    finally:
        os.close(descriptor)


def positive(path: str | Path) -> int | None:
    """The file's integer, or None if it is unreadable or not above 0."""
    try:
        return max(number(str(path)), 0) or None
    except (OSError, ValueError):
        return None


def text(path: Path) -> str:
    """Empty if the file cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


class Rails:
    """The summed power of some rails. Each is the product of a scale and its files' numbers."""

    def __init__(self, spec: Spec, *rails: tuple[float, Sequence[Path]]) -> None:
        self.spec = spec
        self._rails = [(scale, [str(path) for path in paths]) for scale, paths in rails]

    def read(self) -> Sample:
        total_w = 0.0
        try:
            for watts, paths in self._rails:
                for path in paths:
                    watts *= number(path)
                total_w += watts
        except (OSError, ValueError):
            return Sample()
        return Sample(power_w=total_w if total_w > 0 else None)  # nothing runs on no power
