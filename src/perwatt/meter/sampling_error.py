"""What integrating a sensor's power values may get wrong, given its update period and window."""

import math
from typing import Any


def step_variance_j2(change_w: Any, step_s: Any, update_s: float, window_s: float) -> Any:
    """The variance [J²] that one step of the trapezoid rule adds. Takes floats or arrays.

    A value stands for the step, or for a whole update if it is polled faster than that. The power
    changed at an unknown moment in that time, which gives a twelfth of the square. The value also
    saw only `window_s` of it. Half the squared difference of neighbours estimates the variance of
    what it missed, as in systematic sampling. A load locked to the sensor's rhythm escapes both.
    """
    stands_s = _larger(step_s, update_s)
    unseen_s = _larger(stands_s - window_s, 0.0)
    return change_w * change_w * stands_s * (stands_s / 12 + unseen_s / 2)


def edge_error_j(power_w: float, lag_s: float, stretches: int = 1) -> float:
    """The error [J] from values that are up to `lag_s` old at both ends of each stretch."""
    return power_w * lag_s * math.sqrt(stretches)


def sampling_error_j(
    variance_j2: float, power_w: float, window_s: float, stretches: int = 1
) -> float:
    """Two standard errors [J] of the summed steps, and the lag of an averaged power."""
    if variance_j2 <= 0:
        return 0.0  # neither costs anything while the power is steady
    return 2 * math.sqrt(variance_j2) + edge_error_j(power_w, window_s / 2, stretches)


def _larger(a: Any, b: float) -> Any:
    return (a + b + abs(a - b)) / 2
