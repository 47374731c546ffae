"""A calibrated machine, and how far it is from the meter."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from perwatt.clock import Floats
from perwatt.facility.calibration.readings import Readings
from perwatt.facility.timetable import DAY_S
from perwatt.machine.description import Machine


@dataclass(frozen=True, kw_only=True)
class Error:
    """Over the readings of one period, each weighted by its length. Both are fractions."""

    from_s: float
    to_s: float
    readings: int
    mape: float  # the mean of |predicted - measured| / measured
    bias: float  # predicted energy over measured, less one


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """One column of the meter log beside its prediction."""

    metered: Literal["it", "facility"]
    fitted: Error
    held_out: Error
    days: tuple[Error, ...]  # each 24 hours of the held-out time that has readings
    times_s: Floats  # the middle of each reading
    measured_w: Floats
    predicted_w: Floats

    def to_json(self) -> dict[str, Any]:
        return {
            "metered": self.metered,
            "fitted": asdict(self.fitted),
            "held_out": asdict(self.held_out),
            "days": [asdict(day) for day in self.days],
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration(Comparison):
    machine: Machine
    facility: Comparison | None  # where the meter log has facility power beside IT power
    held_out_at_mean_load: Error | None  # with sampled load: the error that a simulation has
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        at_mean_load = self.held_out_at_mean_load
        return super().to_json() | {
            "held_out_at_mean_load": asdict(at_mean_load) if at_mean_load else None,
            "facility": self.facility.to_json() if self.facility else None,
            "machine": self.machine.to_json(),
            "notes": list(self.notes),
        }


def compare(
    metered: Literal["it", "facility"], readings: Readings, predicted_w: Floats, split_s: float
) -> Comparison:
    """Readings that end by `split_s` were fitted. None may lie across it."""

    def error(kept: Any) -> Error:
        part, guess_w = readings.where(kept), predicted_w[kept]
        seconds = part.end_s - part.start_s
        return Error(
            from_s=float(part.start_s[0]),
            to_s=float(part.end_s[-1]),
            readings=len(seconds),
            mape=float(np.average(np.abs(guess_w / part.power_w - 1), weights=seconds)),
            bias=float(guess_w @ seconds / (part.power_w @ seconds) - 1),
        )

    times_s = (readings.start_s + readings.end_s) / 2
    day = (times_s - split_s) // DAY_S
    return Comparison(
        metered=metered,
        fitted=error(day < 0),
        held_out=error(day >= 0),
        days=tuple(error(day == each) for each in np.unique(day[day >= 0])),
        times_s=times_s,
        measured_w=readings.power_w,
        predicted_w=predicted_w,
    )
