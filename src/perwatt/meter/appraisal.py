"""One sensor's totals over a span, turned into a part with an interval and warnings."""

from collections.abc import Sequence
from typing import Any

from perwatt.meter.sampling_error import edge_error_j, sampling_error_j
from perwatt.meter.sensors.protocol import Spec
from perwatt.meter.span import Snapshot, Span, steps
from perwatt.reading import Part, Trace
from perwatt.units import show

_FEW_UPDATES = 5
_NEARLY_ALL = 1 - 1e-9
_FROZEN_S = 5.0  # a counter that stands still for longer has stopped
_NOTABLE_GAP = 0.01  # of the span
_DISAGREEMENT = 0.1  # between counter and integrated power, beyond what sampling explains
_UPDATES_PER_STEP = 5  # in a trace drawn from a counter, which would otherwise be a comb


class Appraisal:
    """`part` is None when the sensor gave nothing usable, and `fault` then says why."""

    def __init__(self, spec: Spec, index: int, span: Span, points: Sequence[Snapshot]) -> None:
        self.spec, self._index, self._span, self._points = spec, index, span, points
        self._tally = tally = span.tallies[index]
        self.warnings: list[str] = []
        self.complete = True
        self.fault = ""

        self._counter_blind_s = tally.counter_blind_s
        if tally.still_s > _FROZEN_S + spec.update_s:
            self._counter_blind_s = max(tally.counter_blind_s, min(tally.still_s, span.time_s))
        self._has_counter = tally.counted_j > 0 and self._counter_blind_s < span.time_s
        answered = tally.power_blind_s < span.time_s * (1 - _NOTABLE_GAP)
        self._has_power = tally.integrated_j > 0 or (spec.may_be_off and answered)
        self._details: dict[str, Any] = dict(spec.details)
        if self._has_power:
            read = tally.counter_blind_s < span.time_s * (1 - _NOTABLE_GAP)
            self._details["counter_energy_j"] = max(tally.counted_j, 0.0) if read else None
            self._details["integrated_energy_j"] = tally.integrated_j
        self.part = self._appraise()

    def _appraise(self) -> Part | None:
        spec, span, tally = self.spec, self._span, self._tally
        stretch_s = span.time_s / span.stretches
        if stretch_s < spec.update_s * (1 if self._has_counter else 2) and self._unresolved():
            return self._too_short()
        slack_s = _NOTABLE_GAP * span.time_s
        unsound = tally.impossible_j > 0 or self._counter_blind_s > tally.power_blind_s + slack_s
        if self._has_counter and not (self._has_power and unsound):
            # Under a steady load, power is free of the counter's whole updates at each end.
            if span.steady and self._has_power and self._power_is_whole():
                return self._from_power(checked=True)
            return self._from_counter()
        if self._has_power:
            if stretch_s < spec.window_s and not span.steady:
                return self._too_short()  # the values are mostly of the time before the span
            if self._details["counter_energy_j"] is not None:
                self.warnings.append(
                    f"The energy counter of {spec.name} stopped, jumped or fell back, "
                    "so its power was integrated instead."
                )
            return self._from_power()
        if stretch_s < 2 * spec.update_s:
            self.fault = "the span is shorter than the sensor's update"
        elif tally.drops:
            self.fault = "its counter fell back"
        elif tally.counter_blind_s > slack_s:
            self.fault = "its sensor could not be read"
        else:
            self.fault = "its counter did not advance"
        return None

    @property
    def _longer(self) -> str:
        needed_s = _FEW_UPDATES * self.spec.update_s
        needed = show(needed_s, "s") if needed_s > 1 else "a second"
        return f"Repeat the work for {needed} or more, as pw.measure_repeated does."

    def _unresolved(self) -> bool:
        """Whether the latest power says as much about a short span as the counter does."""
        tally, span = self._tally, self._span
        covered_s = span.time_s + span.stretches * self.spec.update_s
        return tally.power_w > 0 and tally.counted_j <= 2 * tally.power_w * covered_s

    def _power_is_whole(self) -> bool:
        return not self._tally.sparse_s and abs(self._tally.power_blind_s) < self.spec.update_s

    def _too_short(self) -> Part:
        spec, tally, time_s = self.spec, self._tally, self._span.time_s
        averages = self._has_power and spec.window_s > spec.update_s
        window = f" and averages over {show(spec.window_s, 's')}" if averages else ""
        self.warnings.append(
            f"The span is too short for {spec.name}, which updates every "
            f"{show(spec.update_s, 's')}{window}, so it is estimated from its latest power. "
            f"{self._longer}"
        )
        if self._has_power and abs(tally.power_blind_s) < _NOTABLE_GAP * time_s:
            energy_j = tally.integrated_j
        elif self._has_counter and time_s > _FEW_UPDATES * spec.update_s:
            energy_j = tally.counted_j  # many stretches, which caught their share of the updates
        else:
            energy_j = tally.power_w * time_s
        high_j = max(2 * energy_j, (spec.rated_w or 0.0) * time_s)
        return self._part(energy_j, 0.0, high_j, Trace((time_s,), (energy_j / time_s,)), False)

    def _from_counter(self) -> Part:
        spec, tally = self.spec, self._tally
        energy_j = self._within_span(tally.counted_j, self._counter_blind_s)
        error_j = self._edge_error(energy_j)
        below, above = error_j + max(tally.impossible_j, 0.0), error_j + tally.hidden_j
        if tally.drops > 0:
            self.warnings.append(
                f"The counter of {spec.name} fell back by an amount that no wrap explains. "
                "That step was left out."
            )
        if tally.impossible_j > 0:
            self.warnings.append(
                f"The counter of {spec.name} jumped by {show(tally.impossible_j, 'J')}, "
                "faster than the part can draw. Distrust this reading."
            )
        if tally.hidden_j > 0:
            self.complete = False
            self.warnings.append(
                f"A gap in sampling was long enough to hide a wrap of the counter of {spec.name}, "
                "so its energy may be too low. Was the process stopped, or did one call hold "
                "Python's interpreter lock?"
            )
        if self._has_power and self._power_is_whole():
            excess_j = self._disagreement(energy_j, tally.integrated_j, "counter")
            below, above = max(below, -excess_j), max(above, excess_j)
        coarse = self._span.time_s >= _UPDATES_PER_STEP * spec.update_s * (len(self._points) - 1)
        trace = self._trace(by_power=self._has_power and not coarse)
        if self._has_power and None in trace.power_w:  # a costly counter is read less often
            trace = self._trace(by_power=True)
        return self._measured(energy_j, below, above, self._counter_blind_s, trace)

    def _disagreement(self, counted_j: float, integrated_j: float, used: str) -> float:
        """The excess of integrated power over the counter, or 0 if sampling explains it."""
        spec, span = self.spec, self._span
        explained_j = edge_error_j(self._power_w(counted_j), spec.update_s, span.stretches)
        explained_j += self._sampling_error(integrated_j)
        excess_j = integrated_j - counted_j
        if abs(excess_j) <= _DISAGREEMENT * max(counted_j, integrated_j) + explained_j:
            return 0.0
        self.warnings.append(
            f"The energy counter of {spec.name} ({show(counted_j, 'J')}) and its integrated "
            f"power ({show(integrated_j, 'J')}) disagree. The {used} is used, and "
            "the interval holds both."
        )
        return excess_j

    def _from_power(self, *, checked: bool = False) -> Part:
        tally = self._tally
        energy_j = self._within_span(tally.integrated_j, tally.power_blind_s)
        error_j = self._edge_error(energy_j) + self._sampling_error(energy_j)
        if tally.sparse_s:
            error_j += tally.sparse_s * self._power_w(energy_j)
            self.warnings.append(
                f"A gap in sampling left {show(tally.sparse_s, 's')} of the power of "
                f"{self.spec.name} to be interpolated."
            )
        excess_j = self._disagreement(tally.counted_j, energy_j, "power") if checked else 0.0
        below, above = max(error_j, excess_j), max(error_j, -excess_j)
        trace = self._trace(by_power=True)
        return self._measured(energy_j, below, above, tally.power_blind_s, trace)

    def _within_span(self, energy_j: float, blind_s: float) -> float:
        """Blind time is negative when the first read failed and an earlier one stood in for it."""
        return energy_j * self._span.time_s / (self._span.time_s - min(blind_s, 0.0))

    def _power_w(self, energy_j: float) -> float:
        return max(energy_j / self._span.time_s, self._tally.power_w)

    # In a steady span these two errors are random, and the scatter of its stretches shows them.

    def _edge_error(self, energy_j: float) -> float:
        if self._span.steady:
            return 0.0
        return edge_error_j(self._power_w(energy_j), self.spec.update_s, self._span.stretches)

    def _sampling_error(self, energy_j: float) -> float:
        if self._span.steady:
            return 0.0
        power_w, span = self._power_w(energy_j), self._span
        return sampling_error_j(
            self._tally.variance_j2, power_w, self.spec.window_s, span.stretches
        )

    def _measured(
        self, energy_j: float, below_j: float, above_j: float, blind_s: float, trace: Trace
    ) -> Part:
        spec, span = self.spec, self._span
        seen_w = energy_j / max(span.time_s - blind_s, spec.update_s, 1e-9)
        unseen_j = abs(blind_s) * max(seen_w, spec.rated_w or 0.0)
        if blind_s > _NOTABLE_GAP * span.time_s + spec.update_s:
            self.complete = False
            self.warnings.append(
                f"{spec.name} has a gap of {show(blind_s, 's')} without usable values. "
                "Its energy in that time is missing from the total."
            )
        if span.time_s / span.stretches < _FEW_UPDATES * spec.update_s:
            self.warnings.append(
                f"The span holds fewer than {_FEW_UPDATES} updates of {spec.name}. {self._longer}"
            )
        low_j = max(energy_j - below_j - (unseen_j if blind_s < 0 else 0.0), 0.0) * (1 - spec.gain)
        high_j = (energy_j + above_j + unseen_j) * (1 + spec.gain)
        return self._part(energy_j, low_j, high_j, trace, True)

    def _trace(self, *, by_power: bool) -> Trace:
        shortest_s = 0.0 if by_power else _UPDATES_PER_STEP * self.spec.update_s
        pieces = steps(self._points, shortest_s)
        watts = []
        for _, step in pieces:
            tally = step.tallies[self._index]
            energy_j, blind_s = (
                (tally.integrated_j, tally.power_blind_s)
                if by_power
                else (tally.counted_j, tally.counter_blind_s)
            )
            seen = (energy_j > 0 or self.spec.may_be_off) and blind_s < step.time_s * _NEARLY_ALL
            watts.append(energy_j / (step.time_s - blind_s) if seen else None)
        return Trace(tuple(end for end, _ in pieces), tuple(watts))

    def _part(self, energy: float, low: float, high: float, trace: Trace, measured: bool) -> Part:
        spec = self.spec
        share = self._span.job_share if spec.job_share is None else spec.job_share
        return Part(
            spec.name,
            "measured" if measured else "estimated",
            energy,
            low,
            high,
            job_energy_j=energy * share,
            source=spec.source,
            covers=spec.covers,
            shared=spec.shared,
            details=self._details,
            trace=trace,
        )
