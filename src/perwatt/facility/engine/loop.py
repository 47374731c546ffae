"""The event loop. Of simultaneous events, ends come first, then limits, then submissions."""

from math import inf

from perwatt.facility.engine import heap, ledger, lifecycle, power
from perwatt.facility.engine.policy import is_spent, schedule, submit
from perwatt.facility.engine.state import (
    FINISHED,
    NEEDS_STEPS,
    PAUSED,
    RECORDED,
    State,
)
from perwatt.runtime.native import helper
from perwatt.runtime.records import struct_at

# Each job that ends pays for so much searching, which keeps the whole linear in the jobs.
_CREDIT_PER_JOB, MOST_CREDIT, _MOST_DEBT = 100.0, 1e6, 2e4
_PATIENCE_PER_JOB, MOST_PATIENCE = 300.0, 1e7
_EVENTS_PER_CALL = 1 << 16
_ROUNDING_S = 1e-6  # between the two clocks, once throttling has parted them

_state_at = struct_at(State)


@helper
def _next_end(s: State) -> float:
    due = heap.next_time(s, heap.ENDS)
    if s.speed == 1:
        return max(due + s.lag, s.now)
    return s.now + (due - s.work) / s.speed


@helper
def _pass_time(s: State, until: float) -> None:
    elapsed = until - s.now
    s.idle_j += s.idle_w * elapsed
    s.boot_j += s.booting_w * elapsed
    s.busy_node_s += s.busy_nodes * elapsed
    s.dozing_node_s += s.dozing_nodes * elapsed
    s.effort += s.effort_now * elapsed
    if s.effort_now < 1:
        s.throttled_node_s += s.busy_nodes * elapsed
        s.lag += (1 - s.speed) * elapsed
    s.now, s.work = until, until - s.lag
    for which in range(2 * s.ledger_count):
        if s.ledgers[which].due <= until:
            ledger.catch_up(s, which)


@helper
def _meet_limits(s: State) -> None:
    """Hear what news is due, and enter a new period if one begins."""
    while s.news_heard < s.news_count and s.news[s.news_heard].heard <= s.now:
        news = s.news[s.news_heard]
        ledger.change(s, news.ledger, news.time, news.delta)
        ledger.change(s, news.ledger + s.ledger_count, news.time, news.delta)
        s.news_heard += 1
        s.shaken = 1
    if s.period + 1 == s.period_count or s.periods[s.period + 1].start > s.now:
        return
    s.period += 1
    for p in range(s.pool_count):
        units = s.powered[s.period * s.pool_count + p]
        if s.policy != RECORDED:
            lifecycle.evict(s, p, units)
        power.set_powered(s, s.pools[p], units)
    s.loosened = 1


@helper
def _sample(s: State, watts: float) -> None:
    if s.sample_count:
        last = s.samples[s.sample_count - 1]
        if last.time == s.now:
            last.watts = watts
            return
        if last.watts == watts:
            return
    sample = s.samples[s.sample_count]
    sample.time, sample.watts = s.now, watts
    s.sample_count += 1


def run(address: int) -> int:
    """Carry on until the end, or until the caller has something to do."""
    s: State = _state_at(address)
    for _ in range(_EVENTS_PER_CALL):
        if is_spent(s) and s.wake == inf:
            return FINISHED
        end = _next_end(s)
        time = min(end, heap.next_time(s, heap.ALARMS), s.wake, power.next_nap(s))
        if s.next_job < s.job_count:
            time = min(time, s.jobs[s.next_job].submit)
        if s.period + 1 < s.period_count:
            time = min(time, s.periods[s.period + 1].start)
        if s.news_heard < s.news_count:
            time = min(time, max(s.news[s.news_heard].heard, s.now))
        if time > s.pause_at:
            return NEEDS_STEPS
        if time == inf:
            return FINISHED
        if s.sample_count == s.sample_room or s.next_job == s.room_for_jobs:
            break

        _pass_time(s, time)
        reached = s.work + (_ROUNDING_S if s.lag else 0.0)
        if time == end:
            reached = max(reached, heap.next_time(s, heap.ENDS))
        while heap.next_time(s, heap.ENDS) <= reached:
            lifecycle.finish(s, heap.next_ticket(s, heap.ENDS))
            s.credit = min(max(s.credit, -_MOST_DEBT) + _CREDIT_PER_JOB, MOST_CREDIT)
            s.patience = min(s.patience + _PATIENCE_PER_JOB, MOST_PATIENCE)
        while heap.next_time(s, heap.ALARMS) <= s.now:
            lifecycle.ring(s, heap.next_ticket(s, heap.ALARMS))
        _meet_limits(s)

        # With the throttle at its floor, the meter says that there is no room.
        held = False
        if s.throttles and s.newest:
            held = power.settle(s) > s.periods[s.period].cap_w and s.effort_now == s.least_effort
        if held:
            s.shaken = 1
        while s.next_job < s.job_count and s.jobs[s.next_job].submit <= s.now:
            s.next_job += 1
            submit(s, lifecycle.admit(s, s.next_job - 1))
        if held:
            s.wake = inf
        elif s.joined or s.loosened or s.shaken or s.wake <= s.now:
            schedule(s)
        _sample(s, power.settle(s))
    return PAUSED
