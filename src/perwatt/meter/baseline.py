"""The power of a node at rest, and the split of a reading into idle and dynamic energy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perwatt.errors import InputError
from perwatt.meter.accounting import every_part
from perwatt.meter.cover import TOO_SLOW
from perwatt.meter.sampler import Meter, shared_meter
from perwatt.meter.span import Span
from perwatt.reading import Part, Reading
from perwatt.units import parse

_BUSY_CPUS = 0.5  # a node is at rest below this many busy CPUs,
_BUSY_SHARE = 0.05  # or below this share of all that it has
_FIGURES = [f"{kind}_{end}_j" for kind in ("idle", "dynamic") for end in ("energy", "low", "high")]


@dataclass(frozen=True, eq=False)
class Baseline:
    """A reading of the node at rest. Make one with `take`."""

    reading: Reading
    gains: Mapping[str, float] = field(default_factory=dict)  # each sensor's tolerance, by part
    warnings: tuple[str, ...] = ()
    # A span of another length may be counted by the sensors inside or around those of `reading`.
    spare: Sequence[Part] = ()

    def split(self, reading: Reading) -> dict[str, Any]:
        """The idle and dynamic energy of `reading`, each with its interval, as JSON.

        Idle energy is the baseline's power over the reading's time, and dynamic energy is the
        rest, even if negative. Both are None unless the baseline covers every part.
        """
        warnings = list(self.warnings)
        figures: list[float | None] = [None] * len(_FIGURES)
        known, rest = {part.name: part for part in (*self.spare, *self.reading.parts)}, self.reading
        if unmatched := sorted(reading.covered - known.keys()):
            warnings.append(
                f"The baseline has no value for {', '.join(unmatched)}, so idle and dynamic "
                "energy are unknown. Take a longer baseline with the same sensors."
            )
        elif reading.parts:
            rest = Reading(rest.time_s, tuple(known[part.name] for part in reading.parts))
            share = reading.time_s / rest.time_s
            by_part = [self._split_part(part, known[part.name], share) for part in reading.parts]
            figures = [math.fsum(column) for column in zip(*by_part, strict=True)]
        split = dict(zip(_FIGURES, figures, strict=True))
        if (split["dynamic_high_j"] or 0.0) < 0:
            warnings.append(
                "The node drew more during the baseline than during the work. "
                "Take the baseline again once the node has come to rest."
            )
        return split | {
            "baseline_power_w": rest.mean_power_w,
            "baseline_time_s": rest.time_s,
            "baseline_origin": rest.origin,
            "baseline_warnings": warnings,
        }

    def _split_part(self, part: Part, rest: Part, share: float) -> tuple[float, ...]:
        """One sensor has one gain, so its tolerance applies to the difference and not to both."""
        idle_j, low_j, high_j = rest.energy_j * share, rest.low_j * share, rest.high_j * share
        gain = self.gains.get(part.name, 0.0) if part.origin == rest.origin == "measured" else 0.0
        least_j = part.low_j / (1 - gain) - high_j / (1 + gain)
        most_j = part.high_j / (1 + gain) - low_j / (1 - gain)
        least_j, most_j = least_j - gain * abs(least_j), most_j + gain * abs(most_j)
        return idle_j, low_j, high_j, part.energy_j - idle_j, least_j, most_j


def take(meter: Meter | None, seconds: float | str) -> Baseline:
    """Meter the node for a time such as 5 or "5s", while this thread sleeps.

    A `meter` of None stands for this node's sensors.
    """
    time_s = duration_s(seconds, "baseline")
    meter = meter or shared_meter()
    window = meter.open()
    try:
        meter.sleep(time_s)
    finally:
        meter.close(window)
    reading = window.reading()
    warnings = [
        f"In the baseline: {text}"
        for text in reading.warnings
        if text not in meter.bank.survey.warnings and TOO_SLOW not in text
    ]
    span = Span.between(window.points[0], window.points[-1])
    busy = span.busy_cpu_s / reading.time_s
    if busy > max(_BUSY_CPUS, _BUSY_SHARE * meter.bank.host.cpu.threads):
        warnings.append(
            f"The node was not at rest during the baseline: {busy:.1f} CPUs were busy. "
            "The idle energy includes that work."
        )
    gains = {spec.name: spec.gain for spec in meter.bank.specs if spec.gain < 1}
    return Baseline(reading, gains, tuple(warnings), every_part(meter.bank, span))


def duration_s(time: float | str, what: str) -> float:
    """A positive time, given in seconds or as in "5s"."""
    time_s = parse(time, "s") if isinstance(time, str) else time
    if isinstance(time_s, bool) or not isinstance(time_s, int | float) or not 0 < time_s < 1e9:
        raise InputError(f"The {what} {time!r} is not a positive time. Give one such as '5s'.")
    return float(time_s)
