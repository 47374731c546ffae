"""A set of sensors and their running totals."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

from perwatt.meter.counter import Counter
from perwatt.meter.estimate import HostModel
from perwatt.meter.integral import LONGEST_STEP_S, Integral
from perwatt.meter.sensors.protocol import Sample, Survey
from perwatt.meter.span import Tally

_POLLS_PER_WRAP = 4
_MIRROR_SKEW_S = 5e-3  # two reads of one counter differ by the energy of no more than this
_new = tuple.__new__


class Bank:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.specs = [sensor.spec for sensor in survey.sensors]
        self._channels = [(Counter(spec), Integral(spec)) for spec in self.specs]
        self._looked_at: float | None = None
        self._answered_at = [0.0] * len(self.specs)
        # For each pair that may share one counter: times they agreed, less times they did not.
        self._votes = {
            (first, second): 0
            for (first, a), (second, b) in combinations(enumerate(self.specs), 2)
            if a.mirror_group and a.mirror_group == b.mirror_group
        }

    @cached_property
    def host(self) -> HostModel:
        return HostModel()

    def add(self, now: float, samples: Sequence[Sample]) -> list[Tally]:
        """Take one sample from each sensor, and give the totals so far."""
        since_s = 0.0 if self._looked_at is None else now - self._looked_at
        self._looked_at = now
        tallies = []
        # This runs at both ends of every region, hence the shortcuts.
        for place, (counter, integral) in enumerate(self._channels):
            energy_j, power_w = samples[place]
            counter.advance(now, since_s, energy_j)
            if power_w is None and integral.power_w is None:
                integral.blind_s += since_s
            else:
                integral.advance(since_s, power_w)
            latest_w = integral.power_w or counter.power_w or 0.0
            if energy_j is None and power_w is None:
                if now - self._answered_at[place] > LONGEST_STEP_S:
                    latest_w = 0.0  # too old to stand for a short span
            else:
                self._answered_at[place] = now
            totals = (
                counter.total_j,
                counter.blind_s,
                counter.hidden_j,
                counter.impossible_j,
                counter.drops,
                integral.total_j,
                integral.variance_j2,
                integral.blind_s,
                integral.sparse_s,
                latest_w,
                now - counter.changed_at,
            )
            tallies.append(_new(Tally, totals))
        for first, second in self._votes:
            moved, a, b = self._channels[first][0], samples[first][0], samples[second][0]
            if moved.changed_at == now and moved.total_j and a is not None and b is not None:
                agree = abs(a - b) <= (moved.power_w or 0.0) * _MIRROR_SKEW_S
                self._votes[first, second] += 1 if agree else -1
        return tallies

    def mirrors(self) -> dict[str, str]:
        """Each sensor that has proved to show an earlier one's counter, with that one's name."""
        return {
            self.specs[second].name: self.specs[first].name
            for (first, second), votes in reversed(self._votes.items())
            if votes > 0
        }

    def longest_period_s(self) -> float:
        """The slowest polling that loses no wrap, and follows the sensors that have no counter."""
        limits = [float("inf")]
        for spec, (counter, _) in zip(self.specs, self._channels, strict=True):
            if spec.range_j:
                limits.append(spec.range_j / spec.ceiling_w / _POLLS_PER_WRAP)
            elif counter.raw is None:
                limits.append(LONGEST_STEP_S / 2)
        return min(limits)
