"""The two heaps of coming events. A ticket is in each at most once, and can be moved."""

from math import inf

from perwatt.facility.engine.state import Due, State
from perwatt.runtime.native import helper

ENDS = 0  # on the clock of work
ALARMS = 1  # boots that finish and bookings that run out, in real time


@helper
def next_time(s: State, which: int) -> float:
    return s.dues[2 + which].time if s.heap_sizes[which] else inf


@helper
def next_ticket(s: State, which: int) -> int:
    return s.dues[2 + which].ticket


@helper
def put(s: State, which: int, ticket: int, time: float) -> None:
    """Enter or move `ticket`. A time of infinity takes it out."""
    hole, job, size = s.places[2 * ticket + which], s.tickets[ticket].job, s.heap_sizes[which]
    if time == inf:
        if not hole:
            return
        s.places[2 * ticket + which] = 0
        last = s.dues[2 * size + which]
        size = s.heap_sizes[which] = size - 1
        if hole > size:
            return
        time, job, ticket = last.time, last.job, last.ticket
    elif not hole:
        hole = size = s.heap_sizes[which] = size + 1
    while True:
        other = hole >> 1
        if not (other and _after(s.dues[2 * other + which], time, job)):
            other = 2 * hole
            if other < size:
                sibling = s.dues[2 * other + 2 + which]
                other += _after(s.dues[2 * other + which], sibling.time, sibling.job)
            if other > size or _after(s.dues[2 * other + which], time, job):
                break
        s.dues[2 * hole + which] = s.dues[2 * other + which]
        s.places[2 * s.dues[2 * hole + which].ticket + which] = hole
        hole = other
    due = s.dues[2 * hole + which]
    due.time, due.job, due.ticket = time, job, ticket
    s.places[2 * ticket + which] = hole


@helper
def _after(due: Due, time: float, job: int) -> bool:
    """Ties go by job, so that the order of two ends never depends on a third."""
    return (due.time > time) | ((due.time == time) & (due.job > job))
