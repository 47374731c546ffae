"""Caps, operating modes and outages as step functions of time."""

import os
import re
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.facility.options import Options, quantity
from perwatt.facility.timetable import (
    ALWAYS,
    DAY_S,
    Daily,
    Intervals,
    Once,
    When,
    once,
    split_rule,
    when,
)
from perwatt.facility.weather import Weather
from perwatt.machine.plant import Plant
from perwatt.series import Steps, read_power_series

_NIGHT = "21:00-09:00"
_WEEK_S, _YEAR_S = 8 * DAY_S, 375 * DAY_S  # each with a margin for clock changes and leap days

Rules = tuple[tuple[float, When], ...]


@dataclass(frozen=True)
class Conditions:
    """Each array holds from one of `times_s` to the next."""

    times_s: Floats
    cap_w: Floats  # infinite where there is none
    outdoor_c: Floats | None
    node_cap_w: Floats  # what the cap leaves for the nodes
    nodes_off: Floats
    most_nodes: Floats
    dark: Floats  # 1 in a blackout


@dataclass(frozen=True, kw_only=True)
class Limits:
    clock: Clock
    plant: Plant
    weather: Weather | None = None
    caps: Rules = ()
    cap_series: tuple[Steps, ...] = ()
    on_facility: bool = False
    node_limits: Rules = ()
    peak_shifts: Rules = ()  # nodes, and when they are on
    blackouts: tuple[Once, ...] = ()

    @property
    def capped(self) -> bool:
        return bool(self.caps or self.cap_series)

    @property
    def _follows_weather(self) -> bool:
        leaks = self.plant.curve != self.plant.own_curve
        return bool(self.weather and self.capped and (self.on_facility or leaks))

    def for_scheduling(self) -> "Limits":
        """Without weather that changes no limit."""
        return self if self._follows_weather else replace(self, weather=None)

    @property
    def settled_s(self) -> float:
        """From here on the limits repeat."""
        ends = [each.end_s for each in self._whens() if isinstance(each, Once) and each != ALWAYS]
        return max([*ends, *(series.times_s[-1] for series in self.cap_series)], default=-inf)

    @property
    def cycle_s(self) -> float:
        """A time within which they do, or 0 if they are then constant."""
        if self._follows_weather:
            return _YEAR_S
        return _WEEK_S if any(isinstance(each, Daily) for each in self._whens()) else 0.0

    def notes(self, start_s: float, end_s: float) -> list[str]:
        """On limits that do not meet the submissions, which lie between these times."""
        notes, show = [], self.clock.show
        for series in self.cap_series:
            first_s, last_s = series.times_s[[0, -1]]
            if first_s > start_s:
                notes.append(f"A cap series begins only at {show(first_s)}, and sets none before.")
            if last_s < end_s:
                notes.append(f"A cap series ends at {show(last_s)}, and its last value holds on.")
        whens = self._whens()
        if early := [each for each in whens if isinstance(each, Once) and each.end_s <= start_s]:
            notes.append(f"A limit ends at {show(early[0].end_s)}, before the first submission.")
        if late := [each for each in self.blackouts if each.start_s > end_s]:
            notes.append(
                f"A blackout begins at {show(late[0].start_s)}, after the last submission."
            )
        if any(isinstance(each, Daily) for each in whens):
            notes.append(f"Daily schedules follow {self.clock.zone or 'the times in the log'}.")
        return notes

    def _whens(self) -> list[When]:
        rules = (*self.caps, *self.node_limits, *self.peak_shifts)
        return [*(times for _, times in rules), *self.blackouts]

    def between(self, start_s: float, end_s: float) -> Conditions:
        spans = {each: each.within(start_s, end_s) for each in self._whens()}
        outdoor = self.weather.outdoor(self.clock, start_s, end_s) if self.weather else None
        series = [*self.cap_series, *([] if outdoor is None else [outdoor])]
        edges = [*map(Intervals.edges, spans.values()), *(each.times_s for each in series)]
        times = np.unique(np.concatenate([[start_s], *edges]))
        times = times[(times == start_s) | ((times > start_s) & (times < end_s))]

        def amounts(rules: Rules, otherwise: float) -> list[Floats]:
            each = (np.where(spans[at].hold_at(times), size, otherwise) for size, at in rules)
            return [np.full(len(times), otherwise), *each]

        from_files = [np.where(times < s.times_s[0], inf, s.at(times)) for s in self.cap_series]
        cap_w = np.min([*amounts(self.caps, inf), *from_files], axis=0)
        outdoor_c = None if outdoor is None else outdoor.at(times)
        shifted = sum(size for size, _ in self.peak_shifts)
        return Conditions(
            times_s=times,
            cap_w=cap_w,
            outdoor_c=outdoor_c,
            node_cap_w=self.plant.node_limit(cap_w, outdoor_c, self.on_facility),
            nodes_off=shifted - np.sum(amounts(self.peak_shifts, 0.0), axis=0),
            most_nodes=np.min(amounts(self.node_limits, inf), axis=0),
            dark=np.max(amounts(tuple((1.0, each) for each in self.blackouts), 0.0), axis=0),
        )


def limits_of(options: Options, clock: Clock, plant: Plant, weather: Weather | None) -> Limits:
    caps = [each for each in options.cap if str(each).lower() != "none"]
    files = [str(each) for each in caps if is_cap_file(each)]
    return Limits(
        clock=clock,
        plant=plant,
        weather=weather,
        caps=tuple(_rule(each, clock, "--cap", "W") for each in caps if each not in files),
        cap_series=tuple(read_power_series(file, clock, missing=inf) for file in files),
        on_facility=options.cap_on == "facility",
        node_limits=tuple(_rule(each, clock, "--node-limit") for each in options.node_limit),
        peak_shifts=tuple(
            _rule(each, clock, "--peak-shift", usual=_NIGHT) for each in options.peak_shift
        ),
        blackouts=tuple(once(str(each), clock, "--blackout") for each in options.blackout),
    )


def is_cap_file(cap: str | float) -> bool:
    named = re.search(r"\.[a-zA-Z]\w+$|^[./~]+[^\d]", str(cap))
    return isinstance(cap, str) and (bool(named) or os.access(cap, os.F_OK))


def _rule(
    rule: str | float, clock: Clock, what: str, unit: str | None = None, usual: str | None = None
) -> tuple[float, When]:
    amount, times = split_rule(rule) if isinstance(rule, str) else (rule, None)
    try:
        size = float(quantity(amount, unit) if unit else int(amount))
    except InputError as error:
        raise InputError(f"{what}: {error} Put any hours after an @.") from None
    except (ValueError, OverflowError):
        raise InputError(
            f"{what}: {amount!r} is not a number of nodes. Write it as in 420@21:00-09:00."
        ) from None
    if not size >= 0:
        raise InputError(f"{what}: {amount} must be zero or more.")
    times = usual if times is None else times
    return size, ALWAYS if times is None else when(times, clock, what)
