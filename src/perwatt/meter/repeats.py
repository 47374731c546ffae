"""Repeats of one command, as a mean with its spread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from perwatt.reading import mean
from perwatt.store.nodes import SPLIT
from perwatt.store.record import Run


class Spread(NamedTuple):
    stdev: float  # of the sample
    least: float
    most: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread | None":
        if len(values) < 2:
            return None
        middle = sum(values) / len(values)
        variance = sum((value - middle) ** 2 for value in values) / (len(values) - 1)
        return cls(math.sqrt(variance), min(values), max(values))


@dataclass(frozen=True)
class Repeats:
    """The runs that took place, of `asked`. Only the last can have failed."""

    runs: Sequence[Run]
    asked: int = 1

    @property
    def counted(self) -> Sequence[Run]:
        """A failed run did other work than the rest, so it counts only when it is alone.

        Where sensors came or went, the runs that cover the commonest set of parts count.
        """
        alike: dict[frozenset[str], list[Run]] = {}
        for run in [run for run in self.runs if not run.exit_status] or self.runs:
            alike.setdefault(run.reading.covered, []).append(run)
        return max(alike.values(), key=lambda runs: (len(runs), len(runs[0].reading.parts)))

    @property
    def summary(self) -> Run:
        """The mean reading, with the id and exit status of the last run."""
        reading = mean([run.reading for run in self.counted])
        if len(self.counted) < self.asked:
            unlike = len({run.reading.covered for run in self.runs}) > 1
            cause = "The repeats cover different parts" if unlike else "Stopped early"
            note = f"{cause}: the figures are from {len(self.counted)} of {self.asked} runs."
            reading = replace(reading, warnings=(note, *reading.warnings))
        details = dict(self.runs[-1].details)
        for key in SPLIT if SPLIT[0] in details else ():
            values: list[Any] = [run.details.get(key) for run in self.counted]
            details[key] = None if None in values else sum(values) / len(values)
        return replace(self.runs[-1], reading=reading, details=details)

    @property
    def energy(self) -> Spread | None:
        return Spread.of([run.reading.energy_j for run in self.counted])

    @property
    def time(self) -> Spread | None:
        return Spread.of([run.reading.time_s for run in self.counted])

    def to_json(self) -> dict[str, Any]:
        run = self.summary
        data = run.to_json(traces=self.asked == 1) | {"repeats": len(self.counted)}
        shown = [*SPLIT, "nodes"] if self.asked == 1 else SPLIT  # each repeat lists its own nodes
        data |= {key: run.details[key] for key in shown if key in run.details}
        for quantity, unit, spread in (("energy", "j", self.energy), ("time", "s", self.time)):
            for statistic, value in zip(("stdev", "min", "max"), spread or [None] * 3, strict=True):
                data[f"{quantity}_{statistic}_{unit}"] = value
        if self.asked > 1:
            data["runs"] = [run.to_json() for run in self.runs]
        return data
