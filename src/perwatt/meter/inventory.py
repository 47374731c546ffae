"""What this node can measure, found by trying each sensor for a moment."""

import time
from dataclasses import asdict, dataclass
from typing import Any

from perwatt.meter.appraisal import Appraisal
from perwatt.meter.sampler import Meter
from perwatt.meter.span import Span
from perwatt.reading import Reading

_TRIAL_UPDATES = 6
_SHORTEST_TRIAL_S = 0.15


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    status: str  # measured, estimated, inside, hidden, unreadable or absent
    note: str
    power_w: float | None = None
    remedy: str | None = None


@dataclass(frozen=True)
class Inventory:
    entries: tuple[Entry, ...]
    trial: Reading

    def to_json(self) -> dict[str, Any]:
        trial = self.trial.to_json()
        shared = {key: trial[key] for key in ("origin", "not_covered", "warnings", "remedies")}
        return {"sensors": [asdict(entry) for entry in self.entries], **shared}


def inventory(meter: Meter | None = None) -> Inventory:
    meter = meter or Meter()
    bank = meter.bank
    trial_s = max([_SHORTEST_TRIAL_S, *(_TRIAL_UPDATES * spec.update_s for spec in bank.specs)])
    window = meter.open(trial_s / 3)
    time.sleep(trial_s)
    meter.close(window)
    trial = window.reading()

    entries = [
        Entry(part.name, part.source, part.origin, part.covers, part.energy_j / trial.time_s)
        for part in trial.parts
    ]
    mirrors = bank.mirrors()
    span = Span.between(window.points[0], window.points[-1])
    for index, spec in enumerate(bank.specs):
        if spec.name in trial.covered:
            continue
        if fault := Appraisal(spec, index, span, ()).fault:
            entries.append(Entry(spec.name, spec.source, "unreadable", fault))
        elif spec.name in mirrors:
            note = f"shows the same counter as {mirrors[spec.name]}"
            entries.append(Entry(spec.name, spec.source, "inside", note))
        else:
            entries.append(Entry(spec.name, spec.source, "inside", "overlaps the counted parts"))
    entries += [
        Entry(unused.name, unused.source, unused.status, unused.reason, remedy=unused.remedy)
        for unused in bank.survey.unused
    ]
    return Inventory(tuple(entries), trial)
