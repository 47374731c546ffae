"""What a user can say about logs that they do not say themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from perwatt import units
from perwatt.clock import time_zone
from perwatt.errors import InputError


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """Each field is the command's option of the same name."""

    timezone: str | None = None
    unit: str | None = None
    column: Sequence[str] = ()
    by: Sequence[str] = ()
    only: Sequence[str] = ()
    twice: Sequence[str] = ()
    energy: Literal["counter", "interval"] | None = None
    accuracy: str | float | None = None
    period: str | float | None = None

    def __post_init__(self) -> None:
        if self.timezone is not None:
            time_zone(self.timezone)
        if self.energy not in (None, "counter", "interval"):
            raise InputError(f"--energy is {self.energy!r}. Write counter or interval.")
        for name in ("column", "by", "only", "twice"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))

    @property
    def gain(self) -> float | None:
        """`accuracy` as a share. Text must be in per cent, since "1" could mean either."""
        if (stated := self.accuracy) is None:
            return None
        try:
            if isinstance(stated, str):
                stated = float(stated[:-1]) / 100 if stated.endswith("%") else -1
        except ValueError:
            stated = -1
        if not 0 <= float(stated) < 1:
            raise InputError(f"--accuracy is {self.accuracy!r}. Write it as in 0.5%.")
        return float(stated)


def seconds(value: str | float, option: str, *, positive: bool = True) -> float:
    """A span of time, as typed or in seconds."""
    try:
        span_s = units.parse(value, "s") if isinstance(value, str) else float(value)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    if positive and not span_s > 0:
        raise InputError(f"{option} is {value!r}. Give a time above zero, as in 10s.")
    return span_s
