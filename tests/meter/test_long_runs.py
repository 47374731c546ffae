"""A week of sampling, and many regions, on a simulated clock."""

import gc
import sys

import pytest

import perwatt as pw
from perwatt.meter import ledger as ledgers
from perwatt.meter.sampler import TRACE_POINTS, Meter
from perwatt.meter.sensors.protocol import Sample, Spec, Survey
from perwatt.store.runs import find_runs

DAY_S = 86400


class Replayed(Meter):
    """A package that draws 200 W, and whose counter wraps every 22 minutes."""

    spec = Spec("psys", "platform", "replay", range_j=262143.0, update_s=1e-3)

    def __init__(self):
        self.now = 0.0
        super().__init__(Survey([self]))
        self.clock = lambda: self.now
        self._reader.sweep = lambda *_: [self.read()]

    def read(self):
        return Sample((1 + 200 * self.now) % self.spec.range_j)

    def _start_polling(self):
        return True


def blocks():
    gc.collect()
    return sys.getallocatedblocks()


def test_a_week_takes_no_more_memory_than_a_day():
    meter, held = Replayed(), []
    with pw.measure(meter=meter, store=False) as week:
        for _ in range(7):
            for _ in range(DAY_S // 10):
                meter.now += 10
                meter.poll()
            held.append(blocks())
    assert held[-1] - held[0] < 20 * TRACE_POINTS  # against 300,000 if every poll were kept
    assert week.reading.energy_j == pytest.approx(200 * 7 * DAY_S)
    assert week.reading.complete
    assert TRACE_POINTS / 2 - 1 <= len(week.reading.parts[0].trace.time_s) <= TRACE_POINTS


@pytest.mark.parametrize("names", [1, 30, 2000])
def test_short_regions_take_bounded_memory_and_lose_nothing(names, monkeypatch):
    monkeypatch.setattr(ledgers, "_MOST_NAMES", 100)
    meter, held = Replayed(), []
    for count in range(2000):
        with pw.measure(f"step {count % names}", meter=meter):
            meter.now += 0.5
        meter.now += 100
        if count % 500 == 499:
            held.append(blocks())
    assert held[-1] - held[0] < 6000  # against 25,000 if every region were kept
    ledgers.ledger.flush()
    runs = find_runs()
    assert len(runs) == names
    assert sum(run.details["calls"] for run in runs) == 2000
    assert sum(run.reading.energy_j for run in runs) == pytest.approx(2000 * 100)
