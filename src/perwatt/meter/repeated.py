"""`pw.measure_repeated`: the energy of one call of a function that is too short for the sensors.

The function runs in bursts. Each begins after a pause of random length, which shifts its phase
against the sensors, and is metered only once they have forgotten that pause. So the bursts are
independent, no pause is charged, and their scatter gives the precision.
"""

import functools
import inspect
import math
import os
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from scipy.special import stdtrit

from perwatt.errors import InputError
from perwatt.meter.accounting import account
from perwatt.meter.baseline import Baseline, duration_s, take
from perwatt.meter.decorator import name_of
from perwatt.meter.gpu_queue import wait_for_gpus
from perwatt.meter.sampler import FINEST_PERIOD_S, Meter, shared_meter
from perwatt.meter.sensors import survey
from perwatt.meter.span import Span
from perwatt.reading import Reading
from perwatt.store.runs import save

CONFIDENCE = 0.99
FEWEST_BURSTS = 10  # fewer could all miss a brief spike, and then agree

_SHORTEST_BURST_S = 0.1  # ten of the ticks in which the kernel counts CPU time
_UPDATES_PER_BURST = 6
_SLOW_S = 1.0
_POLLS_PER_UPDATE = 5
_BATCH_S = 0.01  # of calls between two waits for the GPU


@dataclass(frozen=True)
class Repeated:
    """What `measure_repeated` found."""

    reading: Reading  # of one call
    calls: int  # that were metered
    bursts: int
    precision: float | None  # half the 99% interval of the mean, over the mean; None if unknown
    stopped_by: Literal["precision", "time limit"]
    split: Mapping[str, Any] = field(default_factory=dict)  # of one call: see `Baseline.split`

    @property
    def energy_j(self) -> float:
        return self.reading.energy_j

    @property
    def idle_energy_j(self) -> float | None:
        return self.split.get("idle_energy_j")

    @property
    def dynamic_energy_j(self) -> float | None:
        return self.split.get("dynamic_energy_j")

    def to_json(self) -> dict[str, Any]:
        keys = ("calls", "bursts", "precision", "stopped_by")
        return {**self.reading.to_json(), **{key: getattr(self, key) for key in keys}, **self.split}


class _Burst(NamedTuple):
    span: Span
    calls: int
    reading: Reading  # of one call
    level: str | None  # the reach of the sensors that count, if beyond single parts


def measure_repeated(
    function: Callable[[], object],
    precision: float = 0.02,
    *,
    max_time: float | str = 60.0,
    baseline: Baseline | float | str | None = None,
    name: str | None = None,
    store: bool = True,
    sync: bool = True,
    meter: Meter | None = None,
) -> Repeated:
    """The energy of one call of `function`, which is repeated until `precision` or `max_time`.

    `precision` is statistical: the sensors' tolerance comes on top, in the reading's interval.
    The first call is not metered, so it may compile. The other arguments are as for `measure`.
    """
    _check(function, precision)
    limit_s = duration_s(max_time, "time limit")
    meter = meter or _quickest_meter()
    kernel = _Kernel(function, meter, sync)
    if baseline is not None and not isinstance(baseline, Baseline):
        kernel.wait()
        baseline = take(meter, baseline)
    kernel.wait(function())

    update_s = max((spec.update_s for spec in meter.bank.specs), default=0.0)
    period_s = update_s / _POLLS_PER_UPDATE
    whole = meter.open(period_s if period_s >= FINEST_PERIOD_S / 2 else None)
    try:
        bursts, met = _repeat(kernel, meter, update_s, precision, limit_s)
    finally:
        meter.close(whole)

    result = _result(meter, bursts, met, precision, whole.started_at)
    if baseline is not None:
        result = replace(result, split=baseline.split(result.reading))
    if store:  # as all that the node drew meanwhile, so that totals of stored runs stay true
        details = {"calls": kernel.calls, "one_call": result.to_json()}
        save(whole.reading(), "region", name or name_of(function), details)
    return result


def _quickest_meter() -> Meter:
    """Without a slow meter of the whole node that nobody named, if parts have quicker ones."""
    meter = shared_meter()
    slow = [spec for spec in meter.bank.specs if spec.update_s >= _SLOW_S]
    if slow and len(slow) < len(meter.bank.specs) and not os.environ.get("PERWATT_METER"):
        return Meter(survey(meters=["parts"]))
    return meter


class _Kernel:
    def __init__(self, function: Callable[[], object], meter: Meter, sync: bool) -> None:
        self._function, self._meter, self._sync = function, meter, sync
        self._batch = 1
        self.calls = 0

    def wait(self, result: object = None) -> None:
        if self._sync:
            if ready := getattr(result, "block_until_ready", None):  # JAX holds work on the host
                ready()
            wait_for_gpus(expected=self._meter.has_gpu)

    def run(self, time_s: float) -> int:
        """Make whole calls for at least this long, and give their number."""
        function, clock, before = self._function, self._meter.clock, self.calls
        now = clock()
        until = now + time_s
        while True:
            for _ in range(self._batch - 1):
                function()
            self.wait(function())
            self.calls += self._batch
            began, now = now, clock()
            if now - began < _BATCH_S / 2:
                self._batch *= 2
            elif now - began > 2 * _BATCH_S:
                self._batch = max(self._batch // 2, 1)
            if now >= until:
                return self.calls - before


def _repeat(
    kernel: _Kernel, meter: Meter, update_s: float, precision: float, limit_s: float
) -> tuple[list[_Burst], bool]:
    """The bursts, and whether they met the precision."""
    # A value is up to one update old and looks a window back. Power gets another update to rise.
    settle_s = max((spec.window_s + 2 * spec.update_s for spec in meter.bank.specs), default=0.0)
    burst_s = max(_UPDATES_PER_BURST * update_s, settle_s, _SHORTEST_BURST_S)
    if 2 * (update_s + settle_s + burst_s) > limit_s:  # one plain stretch is the best to be had
        return [_burst(kernel, meter, limit_s, steady=False)], False
    deadline = meter.clock() + limit_s
    pauses = random.Random(deadline)
    bursts: list[_Burst] = []
    while True:
        meter.sleep(pauses.uniform(0, update_s))
        began = meter.clock()
        kernel.run(settle_s)
        bursts.append(_burst(kernel, meter, burst_s, steady=True))
        if len(sound := _sound(bursts)) >= FEWEST_BURSTS and _precision(sound) <= precision:
            return bursts, True
        now = meter.clock()
        if now + update_s + (now - began) > deadline:
            return bursts, False


def _burst(kernel: _Kernel, meter: Meter, time_s: float, *, steady: bool) -> _Burst:
    window = meter.open()
    try:
        calls = kernel.run(time_s)
    finally:
        meter.close(window)
    start, end = window.points[0], window.points[-1]
    span = Span.between(start, end)
    if steady:
        # A counter's gain is that between its last changes before each end, whose ages are known.
        tallies = []
        for spec, tally, first in zip(meter.bank.specs, span.tallies, start.tallies, strict=True):
            if max(first.still_s, tally.still_s) <= 2 * spec.update_s:
                counted_s = span.time_s + first.still_s - tally.still_s
                tally = tally._replace(counted_j=tally.counted_j * span.time_s / counted_s)
            tallies.append(tally)
        span = span._replace(tallies=tallies, steady=True)
    whole = account(meter.bank, span)
    level = next((part.details["reach"] for part in whole.parts if "reach" in part.details), None)
    return _Burst(span, calls, whole.per(calls), level)


def _sound(bursts: Sequence[_Burst]) -> list[_Burst]:
    """The bursts that saw as much as any did, so that one with a gap spoils nothing.

    A node's meter is one part and its contents are many, so first comes the level that most used.
    """

    def seen(burst: _Burst) -> tuple[int, bool, list[str]]:
        measured = [part.name for part in burst.reading.parts if part.origin == "measured"]
        return len(measured), burst.reading.complete, sorted(burst.reading.covered)

    usual = statistics.mode(burst.level for burst in bursts)
    bursts = [burst for burst in bursts if burst.level == usual]
    best = max(map(seen, bursts))
    return [burst for burst in bursts if seen(burst) == best]


def _half_width(values: Sequence[float]) -> float:
    """Of Student's interval for the mean."""
    quantile = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    return quantile * statistics.stdev(values) / math.sqrt(len(values))


def _precision(bursts: Sequence[_Burst]) -> float:
    """Of the total or of its measured parts, if worse: a steady estimate must not dilute it."""
    readings = [burst.reading for burst in bursts]
    totals = [reading.energy_j for reading in readings]
    measured = [sum(p.energy_j for p in r.parts if p.origin == "measured") for r in readings]
    return max(_half_width(v) / statistics.fmean(v) if any(v) else 0.0 for v in (totals, measured))


def _result(
    meter: Meter, bursts: Sequence[_Burst], met: bool, wanted: float, started_at: float
) -> Repeated:
    sound = _sound(bursts)
    calls = sum(burst.calls for burst in sound)
    span = functools.reduce(Span.plus, (burst.span for burst in sound))
    # The scatter of a few bursts may be small by luck, so the derived errors then stay in.
    enough = len(sound) >= FEWEST_BURSTS
    pooled = account(meter.bank, span._replace(steady=enough), started_at=started_at)
    reading, parts = pooled.per(calls), []
    for part, whole in zip(reading.parts, pooled.parts, strict=True):
        values = [p.energy_j for b in sound for p in b.reading.parts if p.name == part.name]
        error_j = _half_width(values) if len(values) > 1 else 0.0
        details = {key: _per(key, value, calls) for key, value in whole.details.items()}
        low_j, high_j = max(part.low_j - error_j, 0.0), part.high_j + error_j
        parts.append(replace(part, low_j=low_j, high_j=high_j, details=details))

    precision = _precision(sound) if len(sound) > 1 else None
    warnings = list(reading.warnings)
    if len(sound) < len(bursts):
        warnings.append(
            f"{len(bursts) - len(sound)} of {len(bursts)} bursts were left out, "
            "because a sensor had a gap in them."
        )
    if not met:
        reached = "unknown" if precision is None else f"{precision:.2%}"
        warnings.append(
            f"The time limit came first. The precision is {reached} from {len(sound)} bursts, "
            f"short of {wanted:.2%} from {FEWEST_BURSTS} or more. Raise max_time."
        )
    reading = replace(reading, parts=tuple(parts), warnings=tuple(warnings))
    return Repeated(reading, calls, len(sound), precision, "precision" if met else "time limit")


def _per(key: str, value: Any, calls: int) -> Any:
    """A part's detail for one call. Those in joules are numbers, or tables of them."""
    if not key.endswith("_j") or value is None:
        return value
    if isinstance(value, Mapping):
        return {name: joules / calls for name, joules in value.items()}
    return value / calls


def _check(function: object, precision: object) -> None:
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if not callable(function) or any(test(function) for test in lazy):
        raise InputError(
            "measure_repeated needs a function that does its work when called with no "
            "arguments, such as `lambda: kernel(x)`."
        )
    if not isinstance(precision, int | float) or not 0 < precision < 1:
        raise InputError(f"The precision {precision!r} is not between 0 and 1. For 2%, give 0.02.")
