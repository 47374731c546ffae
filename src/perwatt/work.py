"""What a computation does, whatever it runs on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Work:
    """Flops by precision, bytes moved to and from memory, and messages sent.

    `Work` adds, and multiplies by a number of repetitions.
    """

    flops: Mapping[str, float] = field(default_factory=dict)  # "fp64", "fp32", ...
    bytes_moved: float = 0.0
    messages: float = 0.0

    @property
    def total_flops(self) -> float:
        return sum(self.flops.values())

    @property
    def intensity(self) -> float | None:
        """Arithmetic intensity [flop/B], or None when nothing moves."""
        return self.total_flops / self.bytes_moved if self.bytes_moved else None

    def __add__(self, other: "Work") -> "Work":
        flops = Counter(self.flops)
        flops.update(other.flops)
        return Work(
            dict(flops), self.bytes_moved + other.bytes_moved, self.messages + other.messages
        )

    def __mul__(self, times: float) -> "Work":
        flops = {precision: count * times for precision, count in self.flops.items()}
        return Work(flops, self.bytes_moved * times, self.messages * times)

    __rmul__ = __mul__

    def to_json(self) -> dict[str, Any]:
        return {
            "flops": dict(self.flops),
            "bytes_moved": self.bytes_moved,
            "messages": self.messages,
        }
