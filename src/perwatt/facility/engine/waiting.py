"""The queue, indexed so that a pass never walks it.

Jobs of like size and watts share a bin. A bin is a tree in the queue's order that knows the least
size, watts and length under each node, so a search skips every subtree in which nothing fits.
"""

from perwatt.facility.engine import treap
from perwatt.facility.engine.booking import fits_now
from perwatt.facility.engine.state import (
    BY_AGE,
    BY_SHARE,
    DONE,
    WAITING,
    WATT_BANDS,
    Entry,
    State,
)
from perwatt.runtime.native import helper
from perwatt.runtime.records import Rows

_ALLOWANCE = 96  # steps in one search; enough to reach any leaf


@helper
def _summarise(entries: Rows[Entry], node: int) -> bool:
    entry = entries[node]
    left, right = entries[entry.left], entries[entry.right]
    before = entry.least_units, entry.least_extra, entry.least_length
    entry.least_units = min(entry.units, min(left.least_units, right.least_units))
    entry.least_extra = min(entry.extra, min(left.least_extra, right.least_extra))
    entry.least_length = min(entry.length, min(left.least_length, right.least_length))
    return before != (entry.least_units, entry.least_extra, entry.least_length)


_, _attach, _detach = treap.operations(_summarise)


@helper
def link(s: State, t: int, newest: int) -> int:
    """Add a ticket to the list that ends at `newest`, and return the list's new end."""
    s.tickets[t].older, s.tickets[t].newer = newest, 0
    s.tickets[newest].newer = t
    return t


@helper
def unlink(s: State, t: int, newest: int) -> int:
    ticket = s.tickets[t]
    s.tickets[ticket.older].newer = ticket.newer
    s.tickets[ticket.newer].older = ticket.older
    return newest if ticket.newer else ticket.older


@helper
def _rank(s: State, t: int) -> float:
    job = s.jobs[s.tickets[t].job]
    return s.accounts[job.account].handicap + job.rank


@helper
def push(s: State, t: int) -> None:
    ticket, entry = s.tickets[t], s.entries[t]
    job, route = s.jobs[ticket.job], s.routes[ticket.route]
    pool, lane = s.pools[route.pool], s.lanes[route.lane]
    most = ticket.units * (pool.peak_w - pool.idle_w) * s.quanta + 1
    ticket.bin = job.group * WATT_BANDS + int(min(ticket.extra / most, 0.999) * WATT_BANDS)
    head = 1 + ticket.bin
    if not s.entries[head].left:
        s.places_filled[ticket.bin] = s.filled_count
        s.filled[s.filled_count] = ticket.bin
        s.filled_count += 1
    entry.key, entry.units = _rank(s, t), ticket.units
    entry.extra, entry.length = ticket.extra, ticket.length
    _attach(s.entries, treap.find(s.entries, head, entry.key), t)
    job.state = WAITING
    if s.order == BY_SHARE:
        s.accounts[job.account].newest = link(s, t, s.accounts[job.account].newest)
    lane.waiting += 1
    lane.oldest = min(lane.oldest, ticket.job)
    s.queued += 1


@helper
def remove(s: State, t: int) -> None:
    """Take a ticket out of the index. The caller gives its job a new state."""
    ticket = s.tickets[t]
    _detach(s.entries, t)
    if s.order == BY_SHARE:
        account = s.accounts[s.jobs[ticket.job].account]
        account.newest = unlink(s, t, account.newest)
    if not s.entries[1 + ticket.bin].left:
        s.filled_count -= 1
        place, last = s.places_filled[ticket.bin], s.filled[s.filled_count]
        s.filled[place], s.places_filled[last] = last, place
    s.lanes[s.routes[ticket.route].lane].waiting -= 1
    s.queued -= 1


@helper
def is_overdue(s: State, t: int) -> bool:
    return s.now - s.jobs[s.tickets[t].job].submit >= s.overdue


@helper
def ahead(s: State, one: int, other: int) -> bool:
    """Whether ticket `one` comes before `other` in the chosen order."""
    return _rank(s, one) < _rank(s, other)


@helper
def outranks(s: State, one: int, other: int) -> bool:
    """Like `ahead`, for a reservation: overdue jobs come first, by age, so that none starves."""
    if is_overdue(s, one) or is_overdue(s, other):
        return s.tickets[one].job < s.tickets[other].job
    return ahead(s, one, other)


@helper
def leader(s: State, which: int) -> int:
    """The ticket that outranks all others waiting in a lane, which must not be empty."""
    lane = s.lanes[which]
    while True:
        job = s.jobs[lane.oldest]
        if job.state == WAITING and s.routes[s.groups[job.group].route].lane == which:
            break
        if job.state == DONE:  # leap over ended jobs, and leave a longer leap for next time
            while s.jobs[job.ticket].state == DONE:
                job.ticket = s.jobs[job.ticket].ticket
            lane.oldest = job.ticket
        else:
            lane.oldest += 1
    best = job.ticket + 0
    if s.order == BY_AGE or is_overdue(s, best):
        return best
    for k in range(s.filled_count):
        if s.routes[s.groups[s.filled[k] // WATT_BANDS].route].lane == which:
            t = treap.first(s.entries, 1 + s.filled[k])
            if ahead(s, t, best):
                best = t
    return best


@helper
def may_fit(s: State, which: int) -> bool:
    """Whether the smallest job of a bin has its nodes free, which is the quickest test."""
    pool = s.routes[s.groups[which // WATT_BANDS].route].pool
    return s.entries[s.entries[1 + which].left].least_units <= s.ledgers[pool].level


@helper
def first_fit(s: State, which: int) -> int:
    """The first ticket of a bin that could start now, or 0.

    A subtree can promise more than it holds, when its least watts and least length are of
    different jobs. Where that has used up the patience, a search stops at its allowance.
    """
    entries, route = s.entries, s.groups[which // WATT_BANDS].route
    head = 1 + which
    node, came_from = entries[head].left, head
    allowance = _ALLOWANCE
    while node and node != head:
        if allowance:
            allowance -= 1
        elif s.patience > 0:
            s.patience -= 1
        else:
            break
        entry = entries[node]
        onward = entry.up
        if came_from == entry.up and not fits_now(
            s, route, entry.least_units, entry.least_extra, entry.least_length
        ):
            pass
        elif came_from == entry.up and entry.left:
            onward = entry.left
        elif came_from != entry.right:
            if fits_now(s, route, entry.units, entry.extra, entry.length):
                return node
            if entry.right:
                onward = entry.right
        came_from, node = node, onward
    return 0
