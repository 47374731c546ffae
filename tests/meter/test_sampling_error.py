"""The interval of integrated power, against loads whose energy is known."""

import random

import numpy as np
import pytest
from standins.simulation import Board, SimulatedMeter

from perwatt.meter.sampling_error import step_variance_j2


def restless(seed, window_s, seconds=20, period_s=None):
    """The error of a reading of a load that changes every 10 to 40 ms, and its uncertainty."""
    chance = random.Random(seed)
    board = Board(chance.random(), window_s)
    meter = SimulatedMeter(board)
    window = meter.open(period_s)
    while meter.clock() < seconds:
        meter.draw(chance.choice([60, 700]), chance.uniform(0.01, 0.04))
    meter.close(window)
    reading = window.reading()
    return reading.energy_j - (board.joules[-1] - board.joules[1]), reading.uncertainty_j


@pytest.mark.parametrize("period_s", [None, 0.02])
@pytest.mark.parametrize("window_s", [0.001, 0.025, 0.1, 1.0])
def test_the_interval_holds_the_truth_however_little_the_sensor_sees(window_s, period_s):
    trials = [restless(seed, window_s, period_s=period_s) for seed in range(20)]
    assert sum(abs(error) <= uncertainty for error, uncertainty in trials) >= 19
    assert max(uncertainty for _, uncertainty in trials) < 0.16 * 380 * 20


def test_a_blind_spot_widens_the_interval_and_polling_faster_does_not_narrow_it():
    blind_j = restless(0, 0.025)[1]
    assert blind_j > 2 * restless(0, 0.1)[1]
    assert restless(0, 0.025, period_s=0.01)[1] == pytest.approx(blind_j, rel=0.1)


def test_the_interval_narrows_with_the_root_of_the_time():
    assert restless(0, 0.025, 320)[1] / restless(0, 0.025, 20)[1] == pytest.approx(4, rel=0.2)


def test_arrays_give_what_floats_do():
    steps = [0.01, 0.1, 0.5]
    expected = [step_variance_j2(30.0, step, 0.1, 0.025) for step in steps]
    assert step_variance_j2(30.0, np.array(steps), 0.1, 0.025) == pytest.approx(expected)
    assert step_variance_j2(30.0, 0.1, 0.1, 1.0) == pytest.approx((30 * 0.1) ** 2 / 12)
