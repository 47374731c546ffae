"""The rules of the three quality levels, and what the logs show of each.

They follow the EE HPC WG's Power Measurement Methodology, in its 3.0 working copy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from perwatt.meter.green500.phase import Phase, Share
from perwatt.meter.logs.log import MeterLog

Verdict = Literal["meets", "fails", "cannot judge"]
Finding = tuple[Verdict, str]

LEVELS = (1, 2, 3)
_SHORTEST_CORE_S = 60
_LONGEST_SHARE = 0.1  # of the core phase, between two readings
_UNCOVERED_S = 5
_FEWEST_VALUES = 10
_ACCURACY = {1: 0.05, 2: 0.02, 3: 0.01}
_POOLED_ACCURACY = 0.03
_JITTER = 1.05
_SHARES = {
    1: "All nodes, or 40 kW, or the largest of 1/10, 2 kW and 15 nodes",
    2: "All nodes, or the largest of 1/8, 10 kW and 15 nodes",
    3: "The whole system is measured",
}
_SUBSYSTEMS = {
    1: "Whole nodes measured; network measured or estimated",
    2: "Whole nodes measured; all else used measured or estimated",
    3: "Every subsystem used is measured",
}
_LOSSES = {1: "the maker's data", 2: "a test of one supply", 3: "a measurement at the same time"}


@dataclass(frozen=True)
class Rule:
    name: str
    requires: str
    verdict: Verdict
    found: str


@dataclass(frozen=True)
class Level:
    level: int
    rules: tuple[Rule, ...]

    @property
    def verdict(self) -> Verdict:
        verdicts = {rule.verdict for rule in self.rules}
        return "fails" if "fails" in verdicts else "meets" if len(verdicts) == 1 else "cannot judge"

    def named(self, verdict: Verdict) -> list[str]:
        return [rule.name for rule in self.rules if rule.verdict == verdict]


def judge(level: int, log: MeterLog, core: Phase, job: Phase | None, idle: Phase | None) -> Level:
    slack = f"{_UNCOVERED_S} s" if level == 3 else "10%"
    rules: list[tuple[str, str, Finding]] = [
        ("duration", f"A core phase of {_SHORTEST_CORE_S} s or more", _duration(core)),
        ("coverage", f"The core phase is read to within {slack} of each end", _covers(level, core)),
        (
            "meter",
            "Integrates energy without a break"
            if level == 3
            else "Samples once a second or faster",
            _meter(level, core),
        ),
    ]
    if level < 3:
        rules.append(("spacing", "Readings at most 10% of the core phase apart", _spacing(core)))
    if level > 1:
        rules += [
            ("values", f"{_FEWEST_VALUES} or more values in the core phase", _values(core)),
            (
                "full run",
                "Mean power from the job's launch to its end",
                _job(level, log, core, job),
            ),
            ("idle", "Idle power", _idle(idle)),
        ]
    unseen: Finding = ("cannot judge", "the logs do not say where the meters sit")
    rules += [
        ("accuracy", f"Meters within {_ACCURACY[level]:.0%}", _accuracy(level, core)),
        ("share", _SHARES[level], _share(level, log)),
        ("subsystems", _SUBSYSTEMS[level], _subsystems(log)),
        ("conversion", f"Metered before conversion, or its loss from {_LOSSES[level]}", unseen),
    ]
    return Level(level, tuple(Rule(name, requires, *found) for name, requires, found in rules))


def _met(met: bool, found: str) -> Finding:
    return "meets" if met else "fails", found


def _worst(phase: Phase, badness: Callable[[Share], float]) -> tuple[float, str]:
    share = max(phase.shares, key=badness)
    return badness(share), share.channel.name


def _duration(core: Phase) -> Finding:
    return _met(core.time_s >= _SHORTEST_CORE_S, f"{core.time_s:.0f} s")


def _covers(level: int, phase: Phase) -> Finding:
    uncovered_s, name = _worst(phase, lambda share: share.uncovered_s)
    most_s = _UNCOVERED_S if level == 3 else _LONGEST_SHARE * phase.time_s
    return _met(uncovered_s <= most_s, f"up to {uncovered_s:.4g} s unread ({name})")


def _meter(level: int, core: Phase) -> Finding:
    breaks, name = _worst(core, lambda share: share.lost_steps)
    if breaks:
        return "fails", f"{name} has gaps or counter resets in the core phase: {breaks}"
    sampled = [share.channel for share in core.shares if share.channel.quantity == "power"]
    still_s, name = _worst(core, lambda share: share.still_s)
    if still_s > _LONGEST_SHARE * core.time_s and not (sampled and level == 3):
        return "cannot judge", f"{name} shows one value for {still_s:.4g} s: stuck, slow or unused"
    if not sampled:
        return "meets", "every log holds energy"
    slowest = max(sampled, key=lambda channel: channel.period_s)
    found = f"{slowest.name} holds watts, every {slowest.period_s:.3g} s"
    if level == 3 or slowest.period_s <= _JITTER:
        return _met(level < 3, found)
    return "cannot judge", f"{found}, which will do only if each is a mean of faster samples"


def _spacing(core: Phase) -> Finding:
    step_s, name = _worst(core, lambda share: share.longest_step_s)
    return _met(step_s <= _LONGEST_SHARE * core.time_s, f"up to {step_s:.4g} s ({name})")


def _values(core: Phase) -> Finding:
    fewest = min(share.readings - (share.channel.quantity != "power") for share in core.shares)
    return _met(fewest >= _FEWEST_VALUES, f"{fewest} or more from each meter")


def _job(level: int, log: MeterLog, core: Phase, job: Phase | None) -> Finding:
    if job:
        breaks, name = _worst(job, lambda share: share.lost_steps)
        if breaks:
            return "fails", f"{name} has gaps or counter resets in the job: {breaks}"
        return _covers(level, job)
    for each in log.channels:
        slack_s = _UNCOVERED_S if level == 3 else _LONGEST_SHARE * core.time_s
        if each.times_s[0] > core.start_s + slack_s or each.times_s[-1] < core.end_s - slack_s:
            return "fails", f"{each.name} does not even span the core phase"
    return "cannot judge", "give the job's times with --job"


def _idle(idle: Phase | None) -> Finding:
    if idle:
        return "meets", f"read over {idle.time_s:.0f} s that were stated to be idle"
    return "cannot judge", "give an idle span with --idle"


def _accuracy(level: int, core: Phase) -> Finding:
    instrument = core.shares[0].channel.instrument
    if instrument.basis != "stated":
        return "cannot judge", "give the meters' tolerance with --accuracy"
    gain, count = instrument.gain, sum(share.power_w > 0 for share in core.shares)
    found = f"{100 * gain:g}% as stated"
    if gain > _ACCURACY[level] >= gain / count**0.5 and gain <= _POOLED_ACCURACY:
        return (
            "cannot judge",
            f"{found}, which will do only if the {count} meters have equal shares",
        )
    return _met(gain <= _ACCURACY[level], found)


def _share(level: int, log: MeterLog) -> Finding:
    if level == 3 and (doubled := [each.name for each in log.channels if each.weight > 1]):
        return "fails", f"{', '.join(doubled)} stood in for what was not measured"
    if level == 3 and log.silent:
        return "fails", f"{log.silent[0].name} has no readings"
    return "cannot judge", "the logs do not say what the meters feed"


def _subsystems(log: MeterLog) -> Finding:
    if built_in := sorted({each.instrument.source for each in log.channels} - {"table"}):
        return "fails", f"{built_in[0]} sees only a part of a node"
    return "cannot judge", "the logs do not say what the meters feed"
