"""Mean power over a phase as the methodology takes it: from the readings that lie inside."""

from dataclasses import dataclass

import numpy as np

from perwatt.errors import InputError
from perwatt.meter.logs.channel import Channel
from perwatt.meter.logs.log import MeterLog


@dataclass(frozen=True)
class Share:
    """One meter in a phase."""

    channel: Channel
    power_w: float  # from its first reading inside to its last, times its weight
    low_w: float
    high_w: float
    readings: int
    uncovered_s: float  # at the worse end
    longest_step_s: float
    lost_steps: int
    still_s: float  # the longest that a counter shows one value


@dataclass(frozen=True)
class Phase:
    start_s: float
    end_s: float
    shares: tuple[Share, ...]

    @property
    def time_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def power_w(self) -> float:
        return sum(share.power_w for share in self.shares)

    @property
    def low_w(self) -> float:
        return sum(share.low_w for share in self.shares)

    @property
    def high_w(self) -> float:
        return sum(share.high_w for share in self.shares)


def phase(log: MeterLog, name: str, start_s: float, end_s: float) -> Phase:
    shares = []
    for channel in log.channels:
        first = int(np.searchsorted(channel.times_s, start_s, side="left"))
        last = int(np.searchsorted(channel.times_s, end_s, side="right")) - 1
        if last <= first:
            show = log.clock.show
            raise InputError(
                f"{channel.file}: {channel.name!r} has under two readings in the {name}, "
                f"{show(start_s)} to {show(end_s)}. It runs from {show(channel.times_s[0])} to "
                f"{show(channel.times_s[-1])}. Check --timezone, and that the log is of this run."
            )
        inside_s = channel.times_s[first : last + 1]
        read = channel.between(inside_s[:1], inside_s[-1:])
        whole = channel.between(np.array([start_s]), np.array([end_s]))
        power_w = float(read.energy_j[0] / (inside_s[-1] - inside_s[0]))
        shares.append(
            Share(
                channel=channel,
                power_w=power_w,
                low_w=min(power_w, float(whole.low_j[0]) / (end_s - start_s)),
                high_w=max(power_w, float(whole.high_j[0]) / (end_s - start_s)),
                readings=len(inside_s),
                uncovered_s=float(max(inside_s[0] - start_s, end_s - inside_s[-1])),
                longest_step_s=float(np.diff(inside_s).max()),
                still_s=channel.still_s(first, last),
                lost_steps=int(np.sum((channel.lost >= first) & (channel.lost < last))),
            )
        )
    return Phase(start_s, end_s, tuple(shares))
