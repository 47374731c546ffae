"""Finding a run's two markers in a log, and from them the offset and drift of the log's clock."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import scipy  # loads a subpackage on first use, so a log without markers does not wait for it

from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.meter.logs.log import MeterLog
from perwatt.meter.markers import BEAT_VARIABLE
from perwatt.units import show

_PER_BEAT = 4  # offsets tried
_REACHES_S = (600.0, 93_600.0)  # a clock that is not set, then one in any wrong zone
_MOST_DRIFT = 1e-3
_MOST_OFFSETS = 4_000_000
_CHANCE_OF_ONE = 2e-3  # that noise at one place fits one marker as well
_CHANCE_OF_BOTH = 2e-5  # that noise anywhere in the search fits both as well

Joules = Callable[[Floats], Floats]  # until each time


@dataclass(frozen=True)
class Alignment:
    """At the node's time t, the log's clock shows t + offset_s + drift * (t - at_s)."""

    offset_s: float
    at_s: float = 0.0
    drift: float = 0.0
    resolution_s: float | None = None  # the meter's period; None where the offset was stated
    drift_resolution: float | None = None
    meter: str | None = None  # in which the markers were found
    correlations: tuple[float, ...] = ()

    def corrected(self, log: MeterLog) -> MeterLog:
        """`log` on the node's clock."""
        channels = (
            replace(
                c, times_s=self.at_s + (c.times_s - self.offset_s - self.at_s) / (1 + self.drift)
            )
            for c in log.channels
        )
        clock = Clock(pd.Timestamp(0, unit="s", tz="UTC"), log.clock.zone)
        return replace(log, channels=tuple(channels), clock=clock)


class _Marker:
    def __init__(self, played: Mapping[str, Any]) -> None:
        self.marks_s = np.array([played["start_s"], *played["edges_s"], played["end_s"]], float)
        self.start_s, self.beat_s = float(self.marks_s[0]), float(played["beat_s"])
        self.middle_s = float(self.marks_s[[0, -1]].mean())
        beats = round((self.marks_s[-1] - self.start_s) / self.beat_s)
        centres_s = self.start_s + self.beat_s * (np.arange(beats) + 0.5)
        busy = np.searchsorted(self.marks_s, centres_s) % 2 == 0
        self.shape = (busy - busy.mean()) / np.linalg.norm(busy - busy.mean())

    def fit(self, until: Joules, first_s: float, count: int) -> Floats:
        """The correlation of the beats' energies with the pattern, at `count` offsets."""
        beats, step_s = len(self.shape), self.beat_s / _PER_BEAT
        running_j = until(self.start_s + first_s + step_s * np.arange(count + beats * _PER_BEAT))
        beat_j = running_j[_PER_BEAT:] - running_j[:-_PER_BEAT]
        each_j = [beat_j[k * _PER_BEAT :][:count] for k in range(beats)]
        mean_j = sum(each_j) / beats
        spread_j = np.sqrt(sum((joules - mean_j) ** 2 for joules in each_j))
        along_j = sum(weight * joules for weight, joules in zip(self.shape, each_j, strict=True))
        # A flat log has only rounding errors to correlate.
        return np.asarray(along_j / np.maximum(spread_j, 1e-4 * mean_j + 1e-9))

    def log_chance(self, correlation: Floats) -> Floats:
        """Of so high a correlation in noise, by Student's t."""
        chance, high = np.ones_like(correlation), correlation > 0.5
        unexplained = np.maximum(1 - correlation[high] ** 2, 1e-6)
        chance[high] = scipy.special.betainc(len(self.shape) / 2 - 1, 0.5, unexplained) / 2
        return np.log(chance)

    def refined(self, until: Joules, offset_s: float) -> float:
        """The offset nearby at which the busy spans, as played, most exceed the idle ones."""
        offsets_s = offset_s + self.beat_s * np.linspace(-0.5, 0.5, 1001)
        joules = np.diff(until(self.marks_s + offsets_s[:, None]))
        lengths_s = np.diff(self.marks_s)
        busy_w, idle_w = (joules[:, k::2].sum(axis=1) / lengths_s[k::2].sum() for k in (1, 0))
        return float(offsets_s[np.argmax(busy_w - idle_w)])


def align(log: MeterLog, played: Sequence[Mapping[str, Any]], run_name: str) -> Alignment:
    """`played` is what `markers.play` returned before and after the run."""
    try:
        before, after = map(_Marker, played)
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{run_name} lacks one of its two markers. Give the log's clock minus the node's with "
            "--offset, as in '--offset 0s'."
        ) from None
    signals: dict[str, Joules] = {each.name: each.until for each in log.channels}
    if len(signals) > 1:
        signals["the total"] = lambda at_s: reduce(np.add, (c.until(at_s) for c in log.channels))
    step_s, apart_s = before.beat_s / _PER_BEAT, after.middle_s - before.middle_s
    slack = int(np.ceil(_MOST_DRIFT * apart_s / step_s)) + 1
    best_alone = [0.0, 0.0]
    for first_s, last_s in _searches(log, before, after):
        count = min(int((last_s - first_s) / step_s) + 1, _MOST_OFFSETS)
        trials = len(signals) * count * (2 * slack + 1) / 4  # neighbours are not independent
        found = []
        for name, until in signals.items():
            fits = [marker.fit(until, first_s, count) for marker in (before, after)]
            best_alone = [max(best, fit.max()) for best, fit in zip(best_alone, fits, strict=True)]
            one, two = before.log_chance(fits[0]), after.log_chance(fits[1])
            i = int(np.argmin(one + scipy.ndimage.minimum_filter1d(two, 2 * slack + 1)))
            j = max(i - slack, 0) + int(two[max(i - slack, 0) : i + slack + 1].argmin())
            if max(one[i], two[j]) < np.log(_CHANCE_OF_ONE):
                found.append((one[i] + two[j], name, i, j, (float(fits[0][i]), float(fits[1][j]))))
        if found and min(found)[0] < np.log(_CHANCE_OF_BOTH / trials):
            _, name, i, j, correlations = min(found)
            early_s = before.refined(signals[name], first_s + i * step_s)
            late_s = after.refined(signals[name], first_s + j * step_s)
            period_s = max(c.period_s for c in log.channels if name in (c.name, "the total"))
            drift = (late_s - early_s) / apart_s
            return Alignment(
                early_s, before.middle_s, drift, period_s, period_s / apart_s, name, correlations
            )
    raise InputError(
        f"The markers of {run_name} are not in the log. {_why(log, before, best_alone)}"
    )


def _searches(log: MeterLog, before: _Marker, after: _Marker) -> Iterator[tuple[float, float]]:
    """Ranges of offsets that put the run inside the log, the likeliest first."""
    margin_s = before.beat_s + _MOST_DRIFT * (after.middle_s - before.middle_s)
    first_s = log.start_s - before.start_s - margin_s
    last_s = log.end_s - after.marks_s[-1] + margin_s
    ranges = [(max(first_s, -reach_s), min(last_s, reach_s)) for reach_s in (*_REACHES_S, np.inf)]
    return (each for each in dict.fromkeys(ranges) if each[0] <= each[1])


def _why(log: MeterLog, marker: _Marker, best: Sequence[float]) -> str:
    period_s = min(each.period_s for each in log.channels)
    if period_s > marker.beat_s:
        return (
            f"It has a reading every {show(period_s, 's')}, too few for beats of "
            f"{show(marker.beat_s, 's')}. Run again with {BEAT_VARIABLE}={1.3 * period_s:.3g}s, or "
            "state the clocks' difference with --offset."
        )
    cause = (
        f"The best correlations are {best[0]:.2f} and {best[1]:.2f}, which is no clear pair"
        if any(best)
        else "It is too short or too flat to hold both"
    )
    return (
        f"{cause}. Check that the log ({log.extent}) is of that node and covers the run with both "
        "markers, or state the clocks' difference with --offset."
    )
