"""One scheduling pass.

The policies differ only in how many jobs hold a reservation and in whether others may pass them:
one and no (FCFS), one and yes (EASY), or all (conservative).
"""

from math import inf

from perwatt.facility.engine import shares, waiting
from perwatt.facility.engine.booking import book, earliest, fits_now, possible
from perwatt.facility.engine.history import price
from perwatt.facility.engine.lifecycle import start
from perwatt.facility.engine.state import (
    BY_AGE,
    BY_SHARE,
    CONSERVATIVE,
    EASY,
    FCFS,
    FRONT,
    PARKED,
    RECORDED,
    RUNNING,
    WAITING,
    State,
    Ticket,
)
from perwatt.runtime.native import helper

_PRICE_TOLERANCE = 0.01
_HALVINGS = 8
_LOST_WINDOW_S, _FIRST_GUARD_S = 3600.0, 150.0


@helper
def can_start(s: State, ticket: Ticket) -> bool:
    return fits_now(s, ticket.route, ticket.units, ticket.extra, ticket.length)


@helper
def _promise(s: State, ticket: Ticket, time: float) -> None:
    """Move a job's reservation. One at infinity books nothing."""
    if time != ticket.reserved:
        book(s, ticket, ticket.reserved - ticket.guard, ticket.reserved + ticket.length, -1.0)
        book(s, ticket, time - ticket.guard, time + ticket.length, 1.0)
        ticket.reserved = time


@helper
def _leave_front(s: State, t: int) -> None:
    """Give up a reservation. The caller takes the ticket out of `front`."""
    _promise(s, s.tickets[t], inf)
    s.lanes[s.routes[s.tickets[t].route].lane].front -= 1
    s.queued -= 1


@helper
def _make_possible(s: State, ticket: Ticket) -> bool:
    """Plan a job with caution if it could ever run so, else without, else without a boot, else
    as it runs throttled.
    """
    ticket.extra = price(s, ticket, 1.0)
    if possible(s, ticket):
        return True
    ticket.extra = price(s, ticket, 0.0)
    if possible(s, ticket):
        return True
    if ticket.boot:  # its nodes would be woken ahead of a window that it fills
        ticket.length, ticket.boot = ticket.length - ticket.boot, 0.0
        if possible(s, ticket):
            return True
        ticket.length, ticket.boot = ticket.length + s.boot_time, s.boot_time
    pool = s.pools[s.routes[ticket.route].pool]
    booting = ticket.units * (pool.boot_w - pool.idle_w) * s.quanta  # which cannot be throttled
    too_much, enough = ticket.extra, max(ticket.extra * s.least_effort, booting) // 1.0 + 1
    ticket.extra = enough
    if not (s.throttles and possible(s, ticket)):
        ticket.extra = too_much
        return False
    for _ in range(_HALVINGS):
        ticket.extra = (too_much + enough) // 2.0
        if possible(s, ticket):
            enough = ticket.extra
        else:
            too_much = ticket.extra
    ticket.extra = enough
    return True


@helper
def _join_front(s: State, t: int) -> None:
    ticket = s.tickets[t]
    job = s.jobs[ticket.job]
    if not _make_possible(s, ticket):
        job.state = PARKED
        return
    job.state, ticket.reserved = FRONT, inf
    time = earliest(s, ticket, 0, inf, inf)
    # Where late jobs have cost it a window, others must end well before the next one.
    if ticket.let_down and time > s.now + _LOST_WINDOW_S:
        ticket.misses += 1
    ticket.let_down, ticket.guard = 0, 0.0
    if ticket.misses and waiting.is_overdue(s, t):
        ticket.guard = min(_FIRST_GUARD_S * 2.0 ** min(ticket.misses, 20), time - s.now)
    _promise(s, ticket, time)
    s.front[s.front_count] = t
    s.front_count += 1
    s.lanes[s.routes[ticket.route].lane].front += 1
    s.queued += 1
    s.wake = min(s.wake, ticket.reserved)


@helper
def _displaced(s: State, t: int) -> bool:
    """Whether another job now has a better claim to its lane's one reservation."""
    which = s.routes[s.tickets[t].route].lane
    if s.policy == CONSERVATIVE or s.order == BY_AGE or not s.lanes[which].waiting:
        return False
    return waiting.outranks(s, waiting.leader(s, which), t)


@helper
def _sort_front(s: State) -> None:
    for k in range(1, s.front_count):
        t = s.front[k]
        while k and waiting.outranks(s, t, s.front[k - 1]):
            s.front[k] = s.front[k - 1]
            k -= 1
        s.front[k] = t


@helper
def _advance_front(s: State) -> None:
    """Move reservations forward into what has come free, and start those that are due.

    Moving all of a long queue at every end would be quadratic. When the credit is spent, jobs
    keep their reservations unless they can start at once, and no new ones are made in the gaps.
    """
    s.stale |= s.loosened
    thorough = s.stale and (s.policy != CONSERVATIVE or s.credit > 0)
    if thorough and s.order != BY_AGE:
        _sort_front(s)
    kept = 0
    for k in range(s.front_count):
        t = s.front[k]
        ticket = s.tickets[t]
        if _displaced(s, t) or (ticket.reserved == inf and not possible(s, ticket)):
            _leave_front(s, t)
            waiting.push(s, t)
            continue
        time = ticket.reserved
        if (thorough or s.loosened) and time > s.now:
            length = min(ticket.length, time - s.now)
            if fits_now(s, ticket.route, ticket.units, ticket.extra, length):
                time = s.now
            elif thorough:
                time = earliest(s, ticket, 0, time, time)
        if time <= s.now:
            _leave_front(s, t)
            start(s, t)
        else:
            _promise(s, ticket, time)
            s.front[kept] = t
            kept += 1
            s.wake = min(s.wake, time)
    s.front_count = kept
    if thorough or not kept:
        s.stale = 0


@helper
def _anything_fits(s: State) -> bool:
    for k in range(s.filled_count):
        if waiting.may_fit(s, s.filled[k]) and waiting.first_fit(s, s.filled[k]):
            return True
    return False


@helper
def _fill_front(s: State) -> bool:
    """Start or promise the leading jobs. Returns False on finding that no other job can start."""
    depth = 1 if s.stale else s.depth
    while True:
        best = 0
        for which in range(s.lane_count):
            if s.lanes[which].waiting and s.lanes[which].front < depth:
                t = waiting.leader(s, which)
                if not best or waiting.outranks(s, t, best):
                    best = t
        if not best:
            return True
        ready = can_start(s, s.tickets[best])
        # A lone reservation matters only to a job that could pass it.
        if not ready and s.policy == EASY and s.newest and not _anything_fits(s):
            return False
        waiting.remove(s, best)
        if ready:
            start(s, best)
        else:
            _join_front(s, best)


@helper
def _backfill(s: State) -> None:
    """Start, in order, every job that delays no reservation."""
    count = 0
    for k in range(s.filled_count):
        t = waiting.first_fit(s, s.filled[k]) if waiting.may_fit(s, s.filled[k]) else 0
        if t:
            s.candidates[count] = t
            count += 1
    while count:
        best = 0
        for k in range(1, count):
            if waiting.ahead(s, s.candidates[k], s.candidates[best]):
                best = k
        t = s.candidates[best]
        if can_start(s, s.tickets[t]):
            waiting.remove(s, t)
            start(s, t)
        s.candidates[best] = waiting.first_fit(s, s.tickets[t].bin)
        if not s.candidates[best]:
            count -= 1
            s.candidates[best] = s.candidates[count]


@helper
def _reprice(s: State) -> None:
    """Bring planned watts up to date. Those of a running job change once, if it began blind."""
    s.lessons_priced = s.lessons
    for t in range(s.first_ticket, s.ticket_count):
        ticket = s.tickets[t]
        state = s.jobs[ticket.job].state
        if not (state == WAITING or state == PARKED or (state == RUNNING and ticket.blind)):  # noqa: SIM109
            continue
        extra = price(s, ticket, 0.0 if state == PARKED else 1.0)
        if state == RUNNING and extra < ticket.extra:
            book(s, ticket, s.now, ticket.booked_until, -1.0)
            ticket.extra = extra
            book(s, ticket, s.now, ticket.booked_until, 1.0)
            s.loosened = 1
        elif state == PARKED and extra < ticket.extra:
            if _make_possible(s, ticket):
                waiting.push(s, t)
        elif state == WAITING and abs(extra - ticket.extra) > _PRICE_TOLERANCE * extra:
            waiting.remove(s, t)
            ticket.extra = extra
            waiting.push(s, t)


@helper
def submit(s: State, t: int) -> None:
    """Start or queue a new job. While the last pass still stands, that needs no other."""
    ticket = s.tickets[t]
    calm = not (s.joined or s.shaken or s.wake <= s.now or (s.loosened and s.queued))
    if s.policy == RECORDED:
        start(s, t)
    elif not calm or s.order != BY_AGE:
        s.joined = 1
        waiting.push(s, t)
    elif not can_start(s, ticket):
        promised = s.lanes[s.routes[ticket.route].lane].front == s.depth
        s.joined = not (promised or (s.policy == EASY and s.newest))
        waiting.push(s, t)
    elif not s.queued or (s.policy == EASY and _all_promised(s)):
        start(s, t)
    else:
        s.joined = 1
        waiting.push(s, t)


@helper
def _all_promised(s: State) -> bool:
    for which in range(s.lane_count):
        if s.lanes[which].waiting and not s.lanes[which].front:
            return False
    return True


@helper
def is_spent(s: State) -> bool:
    """Whether all jobs have ended, but for those that are parked."""
    return s.next_job == s.job_count and not s.newest and not s.queued


@helper
def schedule(s: State) -> None:
    if s.order == BY_SHARE:
        shares.review(s)
    doubled = s.lessons >= s.next_doubling
    if doubled:
        s.next_doubling = 2 * s.lessons
    if s.shaken or doubled:
        for k in range(s.front_count):
            ticket = s.tickets[s.front[k]]
            ticket.let_down = ticket.reserved <= s.now + _FIRST_GUARD_S
            _leave_front(s, s.front[k])
            waiting.push(s, s.front[k])
        s.front_count = 0
    fresh = s.lessons - s.lessons_priced
    if doubled or 2 * fresh > s.ticket_count - s.first_ticket or (fresh and is_spent(s)):
        _reprice(s)
    s.wake = inf
    if s.front_count:
        _advance_front(s)
    else:
        s.stale = 0
    if s.queued > s.front_count and _fill_front(s) and s.policy != FCFS:
        _backfill(s)
    s.joined = s.loosened = s.shaken = 0
    if s.lessons > s.lessons_priced and is_spent(s):  # give parked jobs a last look
        s.wake = s.now
