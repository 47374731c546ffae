"""Putting a log's dates, Unix times or elapsed seconds on one scale."""

from collections.abc import Mapping
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.tables import Kind, both_instants, second_lap, unix_seconds

_KINDS = {
    "number": "elapsed seconds",
    "wall": "dates without a zone",
    "instant": "zoned or Unix times",
}


class Timeline:
    def __init__(self, name: str, zone: str | None) -> None:
        self.name = name
        self.zone = zone
        self.columns: Mapping[str, str] = {}  # by role, for messages
        self.zero: float | None = None  # the Unix time of second 0, if a header gives it
        self._kind: Kind | None = None
        self._per_second: dict[str, float | None] = {}
        self._unsettled = self._skipped = 0

    def place(self, batch: dict[str, Any], kinds: Mapping[str, Kind]) -> None:
        """Make the times in `batch` Unix seconds, where they are dates and the zone is known."""
        local = []
        for role, kind in kinds.items():
            values = batch[role]
            values[np.isinf(values)] = np.nan
            if kind == "number":
                kind = self._numbers(role, batch)
            if kind != "number":
                values[values <= 0] = np.nan  # 1970 is how databases write "never"
            if np.isnan(values).all():
                continue
            if kind == "wall" and self.zone:
                local.append(role)
                kind = "instant"
            if (first := self._kind or kind) != kind:
                raise InputError(
                    f"{self.name}: column {self.columns.get(role, role)!r} holds {_KINDS[kind]}, "
                    f"but other times are {_KINDS[first]}. "
                    + ("Choose with --column." if "number" in (kind, first) else "Give --timezone.")
                )
            self._kind = kind
        if local and self.zone:
            self._localise(batch, local, self.zone)

    def _numbers(self, role: str, batch: dict[str, Any]) -> Kind:
        values = batch[role]
        if role not in self._per_second and (values > 0).any():
            self._per_second[role] = unix_seconds(values)
        if per_second := self._per_second.get(role):
            values /= per_second
            return "instant"
        if role != "submit":
            values[(values < 0) & ~(batch["submit"] < 0)] = np.nan
        return "number" if role in self._per_second else self._kind or "number"

    def _localise(self, batch: dict[str, Any], roles: list[str], zone: str) -> None:
        wall = np.array([batch[role] for role in roles])
        early, late = np.stack([both_instants(times, zone) for times in wall], axis=1)
        if (skipped := np.isnan(early) & ~np.isnan(wall)).any():
            self._skipped += int(skipped.any(axis=0).sum())
            early[skipped] = late[skipped] = both_instants(wall[skipped] - 7200, zone)[0] + 7200
        twice = early < late
        if len(rows := np.flatnonzero(twice.any(axis=0))):
            by_order = np.array([_laps(*pair) for pair in zip(wall, twice, strict=True)])
            span = batch.get("runtime", np.full(wall.shape[1], np.nan))
            span = span + np.nan_to_num(batch.get("suspended", 0))
            early[:, rows], unsettled = _likeliest(
                roles, early[:, rows], late[:, rows], by_order[:, rows], span[rows]
            )
            self._unsettled += unsettled
        batch |= dict(zip(roles, early, strict=True))

    def clock(self, first_submit: float) -> tuple[Clock, float]:
        """The log's clock, and what to subtract from its times to put them on it."""
        dated = self._kind != "number"
        if (zero := first_submit if dated else self.zero) is None:
            return Clock(), 0.0
        origin = pd.Timestamp(round(zero * 1e6), unit="us")
        origin = origin if self._kind == "wall" else origin.tz_localize("UTC")
        return Clock(origin, self.zone), zero if dated else 0.0

    def notes(self) -> list[str]:
        counts = {
            "have a time in the hour that autumn repeats, and nothing shows which pass is meant. "
            "The first is used.": self._unsettled,
            f"have a time that the clocks of {self.zone} skip. Check --timezone.": self._skipped,
        }
        return [f"{count:,} jobs {text}" for text, count in counts.items() if count]


def _laps(wall: Floats, twice: Any) -> Floats:
    """For rows in the order of `wall`: 0 in a repeated hour's first pass, 1 in its second."""
    laps = np.full(len(wall), np.nan)
    if np.sum(np.diff(wall) < 0) <= 1 + len(wall) // 20:
        for day in np.unique(wall[twice] // 86400):
            rows = np.flatnonzero(twice & (wall // 86400 == day))
            if (turn := second_lap(wall[rows])) is not None:
                laps[rows] = np.arange(len(rows)) >= turn
    return laps


def _likeliest(
    roles: list[str], early: Floats, late: Floats, laps: Floats, span: Floats
) -> tuple[Floats, int]:
    """Each job's best choice of early and late times, and how many jobs have several as good."""
    choices = np.array(list(product((False, True), repeat=len(roles))))[:, :, None]
    times = np.where(choices, late, early)  # choice, role, job
    faults = np.where((choices & ~(early < late)).any(axis=1), np.inf, 0)
    for before, after in combinations(range(len(roles)), 2):
        faults += 100 * (times[:, before] > times[:, after])
    if {"start", "end"} <= set(roles):
        spare = times[:, roles.index("end")] - times[:, roles.index("start")] - span
        faults += 100 * (spare < -60) + 10 * (spare > 1800)
    if {"submit", "eligible"} <= set(roles):  # they are mostly one moment, written twice
        faults += (early[0] == early[1]) & (times[:, 0] != times[:, 1])
    faults += (np.abs(choices - laps) == 1).sum(axis=1)
    tied = (faults == faults.min(axis=0)).sum(axis=0) > 1
    return times[faults.argmin(axis=0), :, np.arange(len(span))].T, int(tied.sum())
