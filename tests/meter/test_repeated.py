"""Short kernels against a sensor that sees 25 ms in every 100 ms, on a simulated clock."""

import json
import math
import time

import pytest
from standins.simulation import IDLE_W, Board, Scaled, SimulatedMeter

import perwatt as pw
from perwatt.errors import InputError
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Reach, Sample, Spec, Survey
from perwatt.store.runs import find_runs

FLAT = [(300, 0.005)]
SPIKE = [(700, 0.001), (100, 0.004)]
UNEVEN = [(600, 0.002), (90, 0.0029)]  # its length divides neither window nor update
LOCKED = [(400, 0.02), (300, 0.03)]  # without pauses, every update would see the same piece
SENSORS = {"power": {}, "counter": {"counter": True, "power": False}, "both": {"counter": True}}


def repeated(board, stages, **options):
    meter = SimulatedMeter(board)
    meter.sleep(board.phase / 7)
    kernel, true_j = meter.kernel(*stages)
    return pw.measure_repeated(kernel, **{"meter": meter, "store": False, **options}), true_j


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("stages", [FLAT, SPIKE, UNEVEN], ids=["flat", "spike", "uneven"])
def test_a_5_ms_kernel_is_within_2_percent_at_any_phase(sensor, stages):
    for step in range(8):
        board = Board(step / 8, **SENSORS[sensor])
        board.update_s = (0.1, 0.103)[step % 2]  # real boards are not as punctual as declared
        result, true_j = repeated(board, stages)
        assert result.energy_j == pytest.approx(true_j, rel=0.02)
        assert result.reading.time_s == pytest.approx(sum(seconds for _, seconds in stages))
        assert (result.stopped_by, result.reading.origin) == ("precision", "measured")
        assert result.precision <= 0.02
        assert result.reading.warnings == ()


def test_reading_before_and_after_is_off_by_far_more():
    for step in range(40):
        board = Board(step / 40, counter=True)
        kernel, true_j = SimulatedMeter(board).kernel(*SPIKE)
        before = board.read()
        kernel()
        after = board.read()
        assert abs((after.energy_j - before.energy_j) / true_j - 1) > 0.5
        assert abs((before.power_w + after.power_w) / 2 * 0.005 / true_j - 1) > 0.5


def test_fault_12_averaged_power_blurs_a_short_kernel_unless_it_is_repeated():
    meter = SimulatedMeter(Board(0.3, window_s=1.0))
    kernel, true_j = meter.kernel(*SPIKE)
    for calls in (1, 60):
        meter.sleep(2.0)
        with pw.measure(meter=meter, store=False) as region:
            for _ in range(calls):
                kernel()
        assert region.reading.origin == "estimated"
        assert 0 < region.reading.energy_j < calls * true_j / 2
        assert "measure_repeated" in region.reading.warnings[0]
    result = pw.measure_repeated(kernel, meter=meter, store=False)
    assert (result.reading.origin, result.energy_j) == ("measured", pytest.approx(true_j, rel=1e-3))


def test_a_kernel_in_step_with_the_sensor_is_seen_at_every_phase():
    for step in range(6):
        result, true_j = repeated(Board(step / 6), LOCKED, max_time="5min")
        assert result.bursts > 10
        assert result.reading.low_j < true_j < result.reading.high_j
        assert result.reading.uncertainty_j == pytest.approx(result.precision * true_j, rel=0.05)


def test_pauses_are_not_charged_and_a_baseline_splits_one_call():
    result, true_j = repeated(Board(0.4), FLAT, baseline="2s")
    assert result.energy_j == pytest.approx(true_j)
    assert result.idle_energy_j == pytest.approx(IDLE_W * 0.005)
    assert result.dynamic_energy_j == pytest.approx((300 - IDLE_W) * 0.005)
    assert result.reading.parts[0].details["integrated_energy_j"] == pytest.approx(true_j)


@pytest.mark.parametrize(("limit_s", "known"), [(5.0, True), (1.0, False)])
def test_the_time_limit_is_kept_and_named(limit_s, known):
    board = Board(0.2)
    result, true_j = repeated(board, LOCKED, precision=1e-4, max_time=limit_s)
    assert board.now() < limit_s + 0.2
    assert (result.stopped_by, result.precision is not None) == ("time limit", known)
    assert result.reading.low_j < true_j < result.reading.high_j
    assert "Raise max_time" in result.reading.warnings[-1]


def test_bursts_with_a_gap_are_left_out():
    board = Board(0.1)
    read = board.read
    board.read = lambda: Sample() if 2 < board.now() < 5 else read()
    result, true_j = repeated(board, FLAT)
    assert result.energy_j == pytest.approx(true_j, rel=0.02)
    assert result.reading.complete
    assert "left out" in result.reading.warnings[0]


def test_a_counter_that_disagrees_widens_the_interval():
    board = Board(0.1, counter=True)
    read = board.read
    board.read = lambda: Sample(read().energy_j / 2, read().power_w)
    result, true_j = repeated(board, FLAT)
    assert result.energy_j == pytest.approx(true_j)
    assert result.reading.low_j < 0.51 * true_j
    assert "disagree" in result.reading.warnings[0]


def test_the_stored_run_holds_all_the_energy_and_that_of_one_call():
    board = Board(0.5)
    result, _ = repeated(board, FLAT, store=True, name="axpy")
    (run,) = find_runs(name="axpy")
    assert run.reading.energy_j == pytest.approx(board.joules[-1] - 10 * IDLE_W, rel=0.1)
    assert run.details["one_call"] == json.loads(json.dumps(result.to_json()))
    assert run.details["calls"] > result.calls


def test_a_failing_kernel_leaves_no_window_open():
    meter = SimulatedMeter(Board())

    def kernel():
        meter.draw(100, 0.005)
        if meter.clock() > 0.6:
            raise KeyError

    with pytest.raises(KeyError):
        pw.measure_repeated(kernel, meter=meter)
    assert not meter._windows


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 0},
        {"precision": 2},
        {"precision": math.nan},
        {"max_time": 0},
        {"max_time": "1 W"},
        {"baseline": -1},
        {"function": 3},
        {"function": lambda: (yield)},
    ],
)
def test_senseless_arguments_are_refused(options):
    with pytest.raises(InputError):
        pw.measure_repeated(**{"function": int, **options})


def test_in_real_time_with_real_threads():
    class Steady:
        spec = Spec("psys", "platform", "steady", update_s=0.02, window_s=0.005)

        def read(self):
            return Sample(power_w=200.0)

    meter = Meter(Survey([Steady()]))
    result = pw.measure_repeated(lambda: time.sleep(0.001), meter=meter, max_time=0.6, store=False)
    assert result.reading.mean_power_w == pytest.approx(200)
    assert result.reading.time_s >= 0.001


def test_a_burst_in_which_the_nodes_meter_failed_does_not_outrank_the_rest():
    board = Board(0.1)
    node = Scaled(board, 2, "node", "platform", reach=Reach.NODE)
    read = node.read
    node.read = lambda: Sample() if 2 < board.now() < 5 else read()
    meter = SimulatedMeter(board, Scaled(board, 0.5, "gpu-0", "gpu"), node)
    kernel, true_j = meter.kernel(*FLAT)
    result = pw.measure_repeated(kernel, meter=meter, store=False)
    assert (result.reading.covered, result.stopped_by) == ({"node"}, "precision")
    assert result.energy_j == pytest.approx(2 * true_j, rel=0.02)
