"""Energy from successive values of power."""

from perwatt.meter.sampling_error import step_variance_j2
from perwatt.meter.sensors.protocol import Spec

LONGEST_STEP_S = 2.0  # the values at both ends of a longer step say little about its middle


class Integral:
    """The trapezoid rule, with its error. Every total runs from the first value given."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.power_w: float | None = None
        self.total_j = 0.0
        self.variance_j2 = 0.0  # from what the power did between values, and outside their windows
        self.blind_s = 0.0  # time whose energy is not in the total
        self.sparse_s = 0.0  # time in the total that lay between distant values
        self._unread_s = 0.0

    def advance(self, since_s: float, power_w: float | None) -> None:
        """Take the value read `since_s` after the last attempt."""
        if power_w is None or not 0 <= power_w <= self._spec.ceiling_w:
            self.blind_s += since_s
            self._unread_s += since_s
            return
        gap_s = since_s + self._unread_s
        if self.power_w is None or self._unread_s > LONGEST_STEP_S:
            self.blind_s += since_s
        else:
            self.blind_s -= self._unread_s
            self.total_j += (self.power_w + power_w) / 2 * gap_s
            if change_w := power_w - self.power_w:
                spec = self._spec
                self.variance_j2 += step_variance_j2(change_w, gap_s, spec.update_s, spec.window_s)
            if gap_s > LONGEST_STEP_S:
                self.sparse_s += gap_s
        self.power_w, self._unread_s = power_w, 0.0
