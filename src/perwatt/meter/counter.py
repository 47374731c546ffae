"""Energy from successive values of a counter that wraps, dips, jumps and resets."""

from typing import NamedTuple

from perwatt.meter.sensors.protocol import Spec

_LAG_S = 2.0  # how much earlier energy a counter may deliver at once
_GLITCH_S = 10.0  # how long a counter may stray and still be recognised when it returns
_SHORTEST_STALL_S = 0.5  # anything shorter is ordinary scheduling
_SHORTEST_FREEZE_S = 1.5  # beyond one update
_STEPS_FOR_A_PACE = 4


class _Trusted(NamedTuple):
    """The state before a step that made no sense."""

    at: float
    raw: float
    total_j: float
    blind_s: float
    impossible_j: float
    drops: int


class Counter:
    """Adds up the differences. Every public total runs from the first value given."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.raw: float | None = None
        self.total_j = 0.0
        self.blind_s = 0.0  # time whose energy is not in the total
        self.hidden_j = 0.0  # the most that unseen wraps could add
        self.impossible_j = 0.0  # the part of the total that came faster than the part can draw
        self.drops = 0
        self.power_w: float | None = None  # over the latest ordinary step
        self.changed_at = 0.0
        self._unread_s = 0.0
        self._largest_j = 0.0
        self._steps = 0
        self._trusted: _Trusted | None = None
        self._dropped = False

    def advance(self, now: float, since_s: float, raw: float | None) -> None:
        """Take the value read at `now`, `since_s` after the last attempt."""
        if raw == self.raw and since_s < _SHORTEST_STALL_S and raw and not self._unread_s:
            return  # the usual case in a row of short regions
        if raw is None or self.raw is None:
            self.blind_s += since_s
            self._unread_s += since_s
            if raw is not None:
                self.raw, self.changed_at, self._unread_s = raw, now, 0.0
            return
        # The difference bridges failed reads.
        gap_s = since_s + self._unread_s
        self.blind_s -= self._unread_s
        self._unread_s = 0.0
        if raw != self.raw:
            self._move(now, gap_s, self.raw, raw)
            self.raw, self.changed_at = raw, now
        spec = self._spec
        if spec.range_j and gap_s > _SHORTEST_STALL_S and gap_s * spec.ceiling_w >= spec.range_j:
            self.hidden_j += gap_s * spec.ceiling_w // spec.range_j * spec.range_j
            self.power_w = None

    def _move(self, now: float, gap_s: float, old: float, new: float) -> None:
        elapsed_s = now - self.changed_at
        step = new - old
        ordinary = self._possible(step, elapsed_s)
        just_dropped, self._dropped = self._dropped, False
        if (just_dropped or not ordinary) and self._recover(now, new):
            return
        if step < 0 and self._spec.range_j and self._wrapped(step, self._spec.range_j, elapsed_s):
            step, ordinary = step + self._spec.range_j, True
        if ordinary:
            if elapsed_s - gap_s > _SHORTEST_FREEZE_S + self._spec.update_s:
                self.blind_s += self._lost_s(step, elapsed_s)
            self._steps += 1
            self.power_w = step / max(elapsed_s, self._spec.update_s, 1e-9)
        else:
            self._trusted = _Trusted(
                self.changed_at, old, self.total_j, self.blind_s, self.impossible_j, self.drops
            )
        if step < 0:
            self._dropped = True
            self.drops += 1
            self.blind_s += gap_s
            return
        self.total_j += step
        self._largest_j = max(self._largest_j, step)
        if not ordinary:
            self.impossible_j += step

    def _lost_s(self, step_j: float, elapsed_s: float) -> float:
        """The time lost by a counter that was seen to stand still, unless it has now caught up."""
        if self._steps < _STEPS_FOR_A_PACE or not self.power_w:
            return 0.0
        counted_s = step_j / self.power_w
        return elapsed_s - counted_s if counted_s < elapsed_s / 2 else 0.0

    def _possible(self, step_j: float, elapsed_s: float) -> bool:
        return 0 <= step_j <= self._spec.ceiling_w * (elapsed_s + _LAG_S)

    def _wrapped(self, fall_j: float, range_j: float, elapsed_s: float) -> bool:
        """Whether a fall is a wrap. Polls are frequent, so a wrap seldom covers half the range."""
        step_j = fall_j + range_j
        if step_j >= range_j / 2:
            return step_j <= self._spec.ceiling_w * elapsed_s
        return self._possible(step_j, elapsed_s) or 0 <= step_j <= 2 * self._largest_j

    def _recover(self, now: float, raw: float) -> bool:
        """If the counter is back on its old track, forget the detour."""
        last = self._trusted
        if last is None or now - last.at > _GLITCH_S:
            return False
        if not self._possible(raw - last.raw, now - last.at):
            return False
        self.total_j = last.total_j + raw - last.raw
        self.blind_s, self.impossible_j, self.drops = last.blind_s, last.impossible_j, last.drops
        self._trusted, self._largest_j = None, 0.0
        return True
