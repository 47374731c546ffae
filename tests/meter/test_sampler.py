import itertools
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standins.simulation import Board, SimulatedMeter

from perwatt.meter import sampler
from perwatt.meter.sampler import TRACE_POINTS, Meter, replay
from perwatt.meter.sensors.protocol import Spec, Survey
from perwatt.meter.sensors.replay import Replay
from perwatt.meter.span import Span

PACKAGE = Spec("package-0", "cpu", "replay", socket=0, range_j=5000.0)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@given(st.lists(st.floats(1, 1000), min_size=1, max_size=40), st.floats(0, 4999))
def test_any_possible_load_survives_its_wraps(watts, start_j):
    counter = [joules % 5000 for joules in itertools.accumulate(watts, initial=start_j)]
    reading = replay([Replay(PACKAGE, energy_j=counter)], range(len(counter)))
    assert reading.energy_j == pytest.approx(sum(watts))
    assert reading.parts[0].trace.power_w == pytest.approx(watts)


def test_a_long_trace_is_bounded_and_keeps_all_the_energy():
    times = range(5001)
    counter = [(100 * t + 200 * max(t - 2500, 0)) % 5000 for t in times]
    trace = replay([Replay(PACKAGE, energy_j=counter)], times).parts[0].trace
    assert TRACE_POINTS / 2 - 1 <= len(trace.time_s) <= TRACE_POINTS
    widths = [end - start for start, end in itertools.pairwise((0, *trace.time_s))]
    assert sum(w * p for w, p in zip(widths, trace.power_w, strict=True)) == pytest.approx(
        1_000_000
    )
    assert max(widths) < 4 * 5000 / TRACE_POINTS
    assert (trace.power_w[0], trace.power_w[-1]) == (100, 300)


def test_a_failed_first_read_is_not_charged_the_time_before_the_window():
    meter = Meter(Survey([Replay(PACKAGE, energy_j=[0, None, 1100])]))
    snapshots = [
        sampler.Snapshot(now, 0, 0, 0, meter.bank.add(now, [meter.bank.survey.sensors[0].read()]))
        for now in (0, 1, 1.1)
    ]
    window = sampler.Window(meter.bank, snapshots[1])
    window.points.append(snapshots[2])
    assert window.reading().energy_j == pytest.approx(100)


def test_the_background_thread_follows_wraps_and_then_ends(monkeypatch):
    monkeypatch.setattr(sampler, "_LINGER_S", 0.0)
    reads = []
    counter = (reads.append(n) or 1000.0 * n % 5000 for n in itertools.count())
    meter = Meter(Survey([Replay(PACKAGE, energy_j=counter)]))
    before = set(threading.enumerate())
    window = meter.open(period_s=0.005)
    threads = set(threading.enumerate()) - before
    wait_until(lambda: len(reads) > 12)
    meter.close(window)
    assert window.reading().energy_j == 1000 * (len(reads) - 1)
    wait_until(lambda: not any(thread.is_alive() for thread in threads))


def test_costly_sensors_are_polled_less_often_but_never_too_seldom_for_a_wrap():
    free = Meter(Survey())
    assert free._period_s(cost_s=1e-4) == 0.25
    assert free._period_s(cost_s=0.005) == pytest.approx(2)
    board = Replay(Spec("gpu-0", "gpu", "replay", update_s=0.1, window_s=0.1))
    assert Meter(Survey([board]))._period_s(cost_s=1e-4) == 0.1
    assert Meter(Survey([Replay(PACKAGE)]))._period_s(cost_s=0.005) == 1.25


@pytest.mark.parametrize(("length_s", "shares"), [(10e-6, True), (300e-6, False), (2e-3, False)])
def test_only_regions_too_short_to_measure_share_samples(length_s, shares):
    board = Board(update_s=1e-3, window_s=1e-3, counter=True, power=False)
    meter, read, reads = SimulatedMeter(board), board.read, []
    meter._reads = [lambda: reads.append(0) or read()]
    spans = []
    for _ in range(3000):
        window = meter.open()
        meter.draw(200, length_s)
        meter.close(window)
        spans.append(Span.between(*window.points[:: len(window.points) - 1]))
    assert len(reads) < 200 if shares else len(reads) >= 6000
    counted_j = sum(span.tallies[0].counted_j for span in spans)
    assert counted_j == pytest.approx(200 * 3000 * length_s, abs=0.3)
