"""One meter's readings, and the energy between any two times with its interval."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perwatt.clock import Floats
from perwatt.meter.logs.sums import Rows, RunningSum, running

GAP_PERIODS = 5  # a longer silence is a gap
_HEADROOM = 2  # between two readings of a counter, power may reach this times its highest mean
_STEPS_SAMPLED = 100_000

Quantity = Literal["power", "counter", "interval"]


class Instrument(NamedTuple):
    """What is known of a kind of meter."""

    source: str = "table"
    gain: float = 0.05  # its tolerance, as a share of the reading
    basis: str = "assumed"  # where `gain` comes from
    update_s: float = 0.0  # how long one value is repeated, however often it is logged
    lag_s: float = 0.0  # how much older than its time stamp a value may be


class Energies(NamedTuple):
    """One value for each span. Errors of different meters add in full."""

    energy_j: Floats
    low_j: Floats
    high_j: Floats
    sampling_j: Floats  # the part of the interval that is due to neither gain nor gaps
    estimated_j: Floats  # the part of `energy_j` that bridges gaps
    unseen_s: Floats  # in gaps, or beyond the ends of the readings

    @classmethod
    def total(cls, parts: Iterable["Energies"]) -> "Energies":
        return reduce(lambda sums, part: cls._make(map(np.add, sums, part)), parts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Channel:
    """Watts at `times_s`, joined by straight lines, or else joules since the first reading."""

    name: str
    file: str
    quantity: Quantity
    times_s: Floats  # rising, at least two
    values: Floats
    lost: NDArray[np.intp]  # the steps whose energy is a guess: gaps in power, a counter's resets
    period_s: float
    instrument: Instrument
    digit_j: float = 0.0  # a counter's last digit
    resolution_j: float = 0.0  # that, or what it holds back between updates
    dropped: int = 0  # readings that were empty or impossible
    weight: int = 1  # 2 where it also stands in for a meter that failed

    @cached_property
    def peak_w(self) -> float:
        if self.quantity == "power":
            return float(self.values.max())
        return float(np.max(np.diff(self.values) / np.diff(self.times_s)))

    @property
    def patience_s(self) -> float:
        return GAP_PERIODS * max(self.period_s, self.instrument.update_s)

    def still_s(self, first: int = 0, last: int | None = None) -> float:
        """The longest that a working counter shows one value, among these readings.

        Zero if that is only the wait for its last digit under a light load.
        """
        if self.quantity != "counter" or not self.values[-1]:
            return 0.0
        rows = slice(first, None if last is None else last + 1)
        times_s, values = self.times_s[rows], self.values[rows]
        moves = np.flatnonzero(values[1:] != values[:-1])
        longest_s = float(np.max(times_s[np.append(moves, -1)] - times_s[np.append(0, moves + 1)]))
        return longest_s if longest_s and longest_s > 3 * self._digit_s else 0.0

    @cached_property
    def _digit_s(self) -> float:
        """How long the last digit usually takes to turn, if the counter moves by single digits."""
        steps_j = np.diff(self.values)
        moves = np.flatnonzero(steps_j)
        if len(moves) < 2 or usual_step(steps_j[moves]) > 1.5 * self.digit_j:
            return 0.0
        return usual_step(np.diff(self.times_s[moves]))

    def until(self, times_s: Floats) -> Floats:
        """Joules from the first reading to each time. None are added beyond the readings."""
        step, share, length_s = self._place(times_s)
        before, change = self.values[step], self.values[step + 1] - self.values[step]
        if self.quantity != "power":
            return before + share * change
        return self._joules.before(step) + share * length_s * (before + share * change / 2)

    def between(self, start_s: Floats, end_s: Floats) -> Energies:
        energy_j = self.until(end_s) - self.until(start_s)
        if self.quantity == "power":
            sampling_j = self._scatter_j(start_s, end_s) + self._lag_j(start_s, end_s, energy_j)
        else:
            sampling_j = self._split_j(start_s) + self._split_j(end_s) + self.resolution_j
        bridged_j, bridged_s = self._bridged(start_s, end_s)
        inside_s = np.diff(np.clip([start_s, end_s], *self.times_s[[0, -1]]), axis=0)[0]
        beyond_s = end_s - start_s - inside_s
        seen_j, gain = energy_j - bridged_j, self.instrument.gain
        low_j = np.maximum(seen_j - sampling_j, 0) * (1 - gain)
        high_j = (seen_j + sampling_j + self.peak_w * (bridged_s + beyond_s)) * (1 + gain)
        # Meters that are polled in turn begin and end a little apart, and that is no gap.
        slack_s = np.minimum(2 * self.period_s, inside_s)
        unseen_s = bridged_s + np.where(beyond_s > slack_s + 1e-6, beyond_s, 0)
        joules = (energy_j, np.minimum(low_j, energy_j), high_j, sampling_j, bridged_j)
        return Energies._make([*(self.weight * each for each in joules), unseen_s])

    def _place(self, times_s: Floats) -> tuple[NDArray[np.intp], Floats, Floats]:
        """The step that holds each time, how far into it the time lies, and its length."""
        step = np.searchsorted(self.times_s[1:-1], times_s, side="right")
        length_s = self.times_s[step + 1] - self.times_s[step]
        return step, np.clip((times_s - self.times_s[step]) / length_s, 0, 1), length_s

    def _step_j(self, first: Rows, second: Rows) -> Floats:
        steps_s = self.times_s[second] - self.times_s[first]
        return (self.values[first] + self.values[second]) * steps_s / 2

    def _squared_jump(self, first: Rows, second: Rows) -> Floats:
        steps_s = self.times_s[second] - self.times_s[first]
        jumps_j = np.maximum(steps_s, self.instrument.update_s) * (
            self.values[second] - self.values[first]
        )
        return np.where(steps_s > self.patience_s, 0, jumps_j**2)

    @cached_property
    def _joules(self) -> RunningSum:
        return RunningSum(self._step_j, len(self.values) - 1)

    @cached_property
    def _squares(self) -> RunningSum:
        return RunningSum(self._squared_jump, len(self.values) - 1)

    def _scatter_j(self, start_s: Floats, end_s: Floats) -> Floats:
        """Two standard errors of a sum of samples.

        Half the squared difference of neighbours estimates a sample's variance, without taking a
        slow change of load for noise. It also exceeds the error of a step between two samples.
        """
        step, share, _ = self._place(np.array([start_s, end_s]))
        first, last = self._squares.before(step) + share * self._squared_jump(step, step + 1)
        return np.asarray(2 * np.sqrt(np.maximum(last - first, 0) / 2))

    def _lag_j(self, start_s: Floats, end_s: Floats, energy_j: Floats) -> Floats:
        """What the energy changes by if the readings describe an earlier time than they state."""
        lag_s = np.clip(self.times_s[-1] - end_s, 0, self.instrument.lag_s)
        later = [self.until(end_s + s) - self.until(start_s + s) for s in (lag_s / 2, lag_s)]
        return np.asarray(np.abs(np.array(later) - energy_j).max(axis=0))

    def _split_j(self, times_s: Floats) -> Floats:
        """A counter does not say how a step's energy divides at a time inside that step."""
        step, share, length_s = self._place(times_s)
        whole_j = self.values[step + 1] - self.values[step]
        most_j = _HEADROOM * self.peak_w * length_s
        above_j = np.minimum(whole_j, share * most_j) - share * whole_j
        below_j = np.minimum(whole_j, (1 - share) * most_j) - (1 - share) * whole_j
        return np.maximum(above_j, below_j)

    def _bridged(self, start_s: Floats, end_s: Floats) -> tuple[Floats, Floats]:
        """The joules and seconds of each span that lie in lost steps."""
        if not len(self.lost):
            return np.zeros_like(start_s), np.zeros_like(start_s)
        opens_s, closes_s = self.times_s[self.lost], self.times_s[self.lost + 1]
        opens_j = self.until(opens_s)
        before_j, before_s = running(self.until(closes_s) - opens_j), running(closes_s - opens_s)

        def so_far(times_s: Floats) -> Floats:
            gap = np.searchsorted(opens_s[1:], times_s, side="right")
            within_s = np.clip(times_s, opens_s[gap], closes_s[gap])
            joules = before_j[gap] + (self.until(within_s) - opens_j[gap])
            return np.array([joules, before_s[gap] + (within_s - opens_s[gap])])

        joules, seconds = so_far(end_s) - so_far(start_s)
        return joules, seconds


def usual_step(steps_s: Floats) -> float:
    """The lower median, so that one gap among few readings is not taken for the period."""
    return float(np.quantile(steps_s[:: len(steps_s) // _STEPS_SAMPLED | 1], 0.5, method="lower"))
