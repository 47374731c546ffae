"""A job against all the ledgers that it draws on, so that nodes and watts are planned together."""

from math import inf

from perwatt.facility.engine import ledger
from perwatt.facility.engine.state import Claim, State, Ticket
from perwatt.runtime.native import helper


@helper
def _need(claim: Claim, units: float, extra: float) -> float:
    return claim.per_unit * units + claim.per_extra * extra


@helper
def book(s: State, ticket: Ticket, start: float, end: float, sign: float) -> None:
    """Take the job's share from `start` to `end`, or with a `sign` of -1 give it back."""
    route = s.routes[ticket.route]
    for k in range(route.first_claim, route.end_claim):
        need = sign * _need(s.claims[k], ticket.units, ticket.extra)
        ledger.change(s, s.claims[k].ledger, start, -need)
        ledger.change(s, s.claims[k].ledger, end, need)


@helper
def fits_now(s: State, which: int, units: float, extra: float, length: float) -> bool:
    route = s.routes[which]
    for k in range(route.first_claim, route.end_claim):
        claim = s.claims[k]
        if not ledger.lasts(s, claim.ledger, _need(claim, units, extra), s.now + length):
            return False
    return True


@helper
def earliest(s: State, ticket: Ticket, offset: int, deadline: float, held: float) -> float:
    """The job's first possible start before `deadline`, or else `deadline`.

    It already holds its share from `held` on. `offset` chooses the set of ledgers.
    """
    route = s.routes[ticket.route]
    start, k, agreed = s.now, route.first_claim, 0
    while agreed < route.end_claim - route.first_claim:
        which = s.claims[k].ledger + offset
        need = _need(s.claims[k], ticket.units, ticket.extra)
        while True:
            enough = ledger.crossing(s, which, start, need, False)[0]
            if enough >= deadline:
                return deadline
            if enough > start:
                start, agreed = enough, 0
            short = ledger.crossing(s, which, start, need, True)[0]
            if short >= min(start + ticket.length, held):
                break
            start, agreed = short, 0
        agreed += 1
        k = k + 1 if k + 1 < route.end_claim else route.first_claim
    return start


@helper
def possible(s: State, ticket: Ticket) -> bool:
    """Whether the job could ever start on an empty machine."""
    route = s.routes[ticket.route]
    for k in range(route.first_claim, route.end_claim):
        claim = s.claims[k]
        if _need(claim, ticket.units, ticket.extra) > s.ledgers[claim.ledger].least:
            deadline = max(s.now, s.settled) + s.cycle
            return earliest(s, ticket, s.ledger_count, deadline, inf) < deadline
    return True
