"""A job's life: submitted, started, perhaps late or evicted, and ended."""

from math import inf

from perwatt.facility.engine import heap, history, power, shares, tasks, waiting
from perwatt.facility.engine.booking import book, possible
from perwatt.facility.engine.state import (
    BOOTING,
    BY_SHARE,
    DONE,
    NONE,
    ON_CPU,
    RUNNING,
    State,
    Ticket,
)
from perwatt.runtime.native import helper

_SHORTEST_PLAN_S = 1e-3  # so that a booking is never lost in rounding
_PLAIN_RETRIES = 2
_LEAST_EXTENSION_S = 60.0
_OVERRUN_EXTENSION = 0.25  # of the time so far, for a job that is past its limit


@helper
def _plan(s: State, ticket: Ticket, route: int, limit: float) -> None:
    ticket.route, ticket.length = route, max(limit, _SHORTEST_PLAN_S) + ticket.boot
    ticket.extra = history.price(s, ticket, 1.0)


@helper
def admit(s: State, j: int) -> int:
    job = s.jobs[j]
    if s.order == BY_SHARE:
        shares.charge(s, job.account + 0, 0.0)
    t = s.spare_ticket
    if t:
        s.spare_ticket = s.tickets[t].older
    else:
        t = s.ticket_count
        s.ticket_count += 1
    ticket = s.tickets[t]
    job.ticket, ticket.job, ticket.units = t, j, job.units
    ticket.boot, ticket.let_down, ticket.misses = s.boot_time, 0, 0
    group = s.groups[job.group]
    if s.routes[group.route].device == ON_CPU and tasks.prefers_gpu(s, j):
        _plan(s, ticket, s.groups[group.on_gpu].route, job.limit / s.tasks[j].gpu_speedup)
        if possible(s, ticket) or not s.devices[ON_CPU].per_host:
            tasks.send_to_gpu(s, j)
    _plan(s, ticket, s.groups[job.group].route, job.limit)
    tasks.count(s, ticket, 1, 0, ticket.length)
    return t


@helper
def _hold(s: State, ticket: Ticket, sign: float) -> None:
    """Count a job's nodes as taken, or as given back."""
    nodes = sign * ticket.units / s.pools[s.routes[ticket.route].pool].units_per_node
    s.busy_nodes += nodes
    s.base_w += sign * ticket.base_w
    s.dynamic_w += sign * ticket.dynamic_w
    if s.order == BY_SHARE:
        shares.charge(s, s.jobs[ticket.job].account + 0, nodes)


@helper
def start(s: State, t: int) -> None:
    ticket = s.tickets[t]
    job, pool = s.jobs[ticket.job], s.pools[s.routes[ticket.route].pool]
    woken = power.occupy(s, pool, ticket.units)
    ticket.booked_until = s.now + (ticket.length if woken else ticket.length - ticket.boot)
    ticket.late = 0
    book(s, ticket, s.now, ticket.booked_until, 1.0)
    tasks.count(s, ticket, 0, 1, ticket.booked_until - ticket.length)
    s.newest = waiting.link(s, t, s.newest)
    s.boots += woken / pool.units_per_node
    if woken and ticket.boot:
        job.state, ticket.began = BOOTING, s.now
        ticket.base_w = woken * pool.boot_w + (ticket.units - woken) * pool.idle_w
        s.booting_w += ticket.base_w
        heap.put(s, heap.ALARMS, t, s.now + ticket.boot)
    else:
        _begin(s, t)


@helper
def _begin(s: State, t: int) -> None:
    ticket = s.tickets[t]
    job, route = s.jobs[ticket.job], s.routes[ticket.route]
    job.state, ticket.began, ticket.effort_before = RUNNING, s.now, s.effort
    ticket.base_w = min(job.watts, ticket.units * s.pools[route.pool].idle_w)
    ticket.dynamic_w = job.watts - ticket.base_w
    ticket.done, ticket.done_at, ticket.slowdown = 0.0, s.work, 1.0
    _hold(s, ticket, 1.0)
    if route.device == NONE:
        heap.put(s, heap.ENDS, t, s.work + job.run)
    else:
        tasks.move_in(s, t)
    # An alarm for any other job would be taken out before it rang.
    may_be_late = s.throttles or route.device != NONE or s.now + job.run > ticket.booked_until
    heap.put(s, heap.ALARMS, t, ticket.booked_until if may_be_late else inf)


@helper
def ring(s: State, t: int) -> None:
    """A job's nodes have booted, or its booking has run out while it runs."""
    ticket = s.tickets[t]
    job = s.jobs[ticket.job]
    if job.state == BOOTING:
        s.booting_w -= ticket.base_w
        _begin(s, t)
        return
    done = tasks.progress(s, ticket)
    left = (job.limit - done) * ticket.slowdown if done < job.limit else _OVERRUN_EXTENSION * done
    until = s.now + max(left, _LEAST_EXTENSION_S)
    book(s, ticket, s.now, until, 1.0)
    tasks.count(s, ticket, 0, 0, until - ticket.booked_until)
    ticket.booked_until, ticket.late = until, 1
    heap.put(s, heap.ALARMS, t, until)
    s.shaken = 1


@helper
def _stop(s: State, t: int) -> float:
    """Take a job off its nodes, and return the joules of this attempt."""
    ticket = s.tickets[t]
    job, route = s.jobs[ticket.job], s.routes[ticket.route]
    joules = 0.0
    if job.state == BOOTING:
        s.booting_w -= ticket.base_w
    else:
        joules = ticket.base_w * (s.now - ticket.began)
        joules += ticket.dynamic_w * (s.effort - ticket.effort_before)
        _hold(s, ticket, -1.0)
        if route.device != NONE:
            tasks.move_out(s, t)
    job.energy += joules
    heap.put(s, heap.ENDS, t, inf)
    heap.put(s, heap.ALARMS, t, inf)
    book(s, ticket, s.now, ticket.booked_until, -1.0)
    tasks.count(s, ticket, -1, -1, -ticket.booked_until)
    power.release(s, s.pools[route.pool], ticket.units)
    s.newest = waiting.unlink(s, t, s.newest)
    if not s.newest:  # so that no rounding is left over
        s.base_w = s.dynamic_w = s.booting_w = s.busy_nodes = 0.0
    s.loosened = 1
    s.closed, s.closed_idle_j, s.closed_dozing_node_s = s.now, s.idle_j, s.dozing_node_s
    return joules


@helper
def finish(s: State, t: int) -> None:
    ticket = s.tickets[t]
    job, pool = s.jobs[ticket.job], s.routes[ticket.route].pool
    _stop(s, t)
    job.state, job.start, job.end = DONE, ticket.began, s.now
    job.ticket = ticket.job + 1
    if s.quanta:
        job.guess = ticket.units * s.pools[pool].idle_w + ticket.extra / s.quanta
        if job.teaches and job.run:
            history.learn(s, job, pool)
    ticket.older, s.spare_ticket = s.spare_ticket, t
    s.ended += 1


@helper
def evict(s: State, which: int, units: float) -> None:
    """Requeue jobs until a pool has at most `units` busy: the late ones first, newest first."""
    pool = s.pools[which]
    for any_job in range(2):
        t = s.newest
        while t and pool.busy > units:
            ticket = s.tickets[t]
            job, older = s.jobs[ticket.job], ticket.older
            if s.routes[ticket.route].pool == which and (any_job or ticket.late):
                elapsed = s.now - ticket.began if job.state == RUNNING else 0.0
                s.lost_j += _stop(s, t)
                s.lost_node_s += elapsed * ticket.units / pool.units_per_node
                s.requeues += 1
                job.requeues = min(job.requeues + 1, 127)
                if ticket.late and job.requeues > _PLAIN_RETRIES:  # the plan keeps failing
                    ticket.length = max(ticket.length, elapsed) * (1 + _OVERRUN_EXTENSION)
                tasks.count(s, ticket, 1, 0, ticket.length)
                waiting.push(s, t)
                s.shaken = 1
            t = older
