"""What this node can measure, found by trying each sensor for a moment."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from perwatt.meter.accounting import appraise
from perwatt.meter.cover import TOO_SLOW
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Reach, Spec
from perwatt.meter.span import Span
from perwatt.reading import Reading

_TRIAL_UPDATES = 6
_SHORTEST_TRIAL_S = 0.15
_LONGEST_TRIAL_S = 1.0  # a slower sensor shows its latest power


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    status: str  # measured, estimated, slow, inside, hidden, unreadable or absent
    note: str
    power_w: float | None = None
    remedy: str | None = None
    update_s: float | None = None
    window_s: float | None = None
    tolerance: float | None = None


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
    needed_s = [_TRIAL_UPDATES * spec.update_s for spec in bank.specs]
    trial_s = max([_SHORTEST_TRIAL_S, *(min(one, _LONGEST_TRIAL_S) for one in needed_s)])
    window = meter.open(trial_s / 3)
    time.sleep(trial_s)
    meter.close(window)
    trial = window.reading()

    span = Span.between(window.points[0], window.points[-1])
    tried = {one.spec.name: one for one in appraise(bank, span)}
    entries = [
        Entry(part.name, part.source, part.origin, part.covers, part.energy_j / trial.time_s)
        for part in trial.parts
        if part.name not in tried
    ]
    slow = []
    for name, one in sorted(tried.items(), key=lambda item: item[0] not in trial.covered):
        spec, part = one.spec, one.part
        if part is None:
            entries.append(_entry(spec, "unreadable", one.fault))
            continue
        status: str = part.origin
        note = spec.covers
        if _TRIAL_UPDATES * spec.update_s > _LONGEST_TRIAL_S:
            slow.append(name)
            if name not in trial.covered and spec.reach > Reach.PART:
                status, note = "slow", f"{note}; counts in runs of five updates or more"
            else:
                status = "measured"
        if name not in trial.covered and status != "slow":
            status, note = "inside", "overlaps the counted parts"
        entries.append(_entry(spec, status, note, part.energy_j / span.time_s))
    specs = {spec.name: spec for spec in bank.specs}
    entries += [
        _entry(specs[copy], "inside", f"shows the same counter as {original}")
        for copy, original in bank.mirrors().items()
    ]
    entries += [
        Entry(unused.name, unused.source, unused.status, unused.reason, remedy=unused.remedy)
        for unused in bank.survey.unused
    ]
    # That the trial was too short for a slow sensor says nothing about the node.
    brief = {text for name in slow for text in tried[name].warnings}
    kept = [text for text in trial.warnings if text not in brief and TOO_SLOW not in text]
    return Inventory(tuple(entries), replace(trial, warnings=tuple(kept)))


def _entry(spec: Spec, status: str, note: str, power_w: float | None = None) -> Entry:
    limits = (spec.update_s, spec.window_s or None, spec.gain)
    return Entry(spec.name, spec.source, status, note, power_w, None, *limits)
