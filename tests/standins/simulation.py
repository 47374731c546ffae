"""A board whose sensor sees only part of the time, on a clock that only its load advances."""

import bisect
import math

from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Sample, Spec, Survey

IDLE_W = 60.0


class Board:
    """Its values change every `update_s`, and show the mean of the last `window_s` only.

    It stands for a whole node, so that a reading has no estimated part.
    """

    def __init__(self, phase=0.0, window_s=0.025, update_s=0.1, counter=False, power=True):
        self.spec = Spec("psys", "platform", "simulated", update_s=update_s, window_s=window_s)
        self.update_s, self.phase, self.counter, self.power = update_s, phase, counter, power
        self.times, self.joules = [-10.0, 0.0], [0.0, 10 * IDLE_W]  # the true energy so far
        self._counted_j, self._counted_to = 1000.0, -2

    def now(self):
        return self.times[-1]

    def draw(self, watts, seconds):
        self.joules.append(self.joules[-1] + watts * seconds)
        self.times.append(self.times[-1] + seconds)

    def energy_j(self, at):
        after = min(bisect.bisect_right(self.times, at), len(self.times) - 1)
        (t0, t1), (e0, e1) = self.times[after - 1 : after + 1], self.joules[after - 1 : after + 1]
        return e0 + (e1 - e0) * (at - t0) / (t1 - t0) if t1 > t0 else e1

    def shown_w(self, update):
        at, window_s = (update + self.phase) * self.update_s, self.spec.window_s
        return (self.energy_j(at) - self.energy_j(at - window_s)) / window_s

    def read(self):
        latest = math.floor(self.now() / self.update_s - self.phase)
        while self._counted_to < latest:  # the counter shares the blind spot
            self._counted_to += 1
            self._counted_j += self.shown_w(self._counted_to) * self.update_s
        power_w = self.shown_w(latest) if self.power else None
        return Sample(self._counted_j if self.counter else None, power_w)


class Scaled:
    """Another sensor on the board's clock, which shows `factor` times its power."""

    def __init__(self, board, factor, name, kind, **spec):
        self.board, self.factor = board, factor
        self.spec = Spec(name, kind, "simulated", **{"update_s": 0.1, "window_s": 0.1} | spec)

    def read(self):
        return Sample(power_w=self.board.read().power_w * self.factor)


class SimulatedMeter(Meter):
    """Polls as the real one does, but in the board's time."""

    def __init__(self, board, *others):
        super().__init__(Survey([board, *others]))
        self.board, self.clock, self._polled_at = board, board.now, 0.0
        self._reader.sweep = lambda reads, *_: [read() for read in reads]

    def _start_polling(self):
        return True

    def draw(self, watts, seconds):
        while (wait_s := self._polled_at + self._period_s(0.0) - self.clock()) <= seconds:
            self.board.draw(watts, max(wait_s, 0.0))
            seconds -= max(wait_s, 0.0)
            self._polled_at = self.clock()
            self.poll()
        self.board.draw(watts, seconds)

    def sleep(self, seconds):
        self.draw(IDLE_W, seconds)

    def kernel(self, *stages):
        """A function that draws each (watts, seconds) in turn, and its true energy."""

        def call():
            for stage in stages:
                self.draw(*stage)

        return call, sum(watts * seconds for watts, seconds in stages)
