"""What the nodes really draw: idle and sleeping nodes, switching off, and throttling."""

from math import inf

from perwatt.facility.engine.state import Pool, Rest, State
from perwatt.runtime.native import helper

_SLACK = 1e-9  # a draw counts as over the cap beyond this part of it


@helper
def _rest(s: State, pool: Pool, k: int) -> Rest:
    return s.rests[pool.first_rest + (pool.oldest_rest + k) % pool.ring]


@helper
def release(s: State, pool: Pool, units: float) -> None:
    pool.busy -= units
    if s.sleep_after < inf:
        rest = _rest(s, pool, pool.rest_count)
        rest.since, rest.units = s.now, units
        pool.rest_count += 1


@helper
def occupy(s: State, pool: Pool, units: float) -> float:
    """Take the units that were used last. Returns how many had to be woken."""
    pool.busy += units
    if s.sleep_after == inf:
        return 0.0
    while units and pool.rest_count:
        rest = _rest(s, pool, pool.rest_count - 1)
        taken = min(units, rest.units)
        rest.units -= taken
        units -= taken
        pool.rest_count -= rest.units == 0
    pool.asleep -= units
    return units


@helper
def _put_to_sleep(s: State, pool: Pool, units: float, idle_since: float) -> None:
    """At least `units`, longest idle first, and all that have been idle since `idle_since`."""
    while pool.rest_count:
        rest = _rest(s, pool, 0)
        taken = rest.units if rest.since + s.sleep_after <= idle_since else min(units, rest.units)
        rest.units -= taken
        units = max(units - taken, 0.0)
        pool.asleep += taken
        if rest.units:
            return
        pool.oldest_rest += 1
        pool.rest_count -= 1


@helper
def set_powered(s: State, pool: Pool, units: float) -> None:
    """Switch idle units on or off. Where nodes sleep, they come back asleep."""
    if s.sleep_after < inf:
        _put_to_sleep(s, pool, max(pool.powered - units - pool.asleep, 0.0), s.now)
        pool.asleep += units - pool.powered
    pool.powered = units


@helper
def next_nap(s: State) -> float:
    time = inf
    for p in range(s.pool_count):
        if s.pools[p].rest_count:
            time = min(time, _rest(s, s.pools[p], 0).since + s.sleep_after)
    return time


@helper
def settle(s: State) -> float:
    """Bring the draw under the cap as far as may be, and return it."""
    period = s.periods[s.period]
    s.idle_w = s.dozing_nodes = 0.0
    s.effort_now = s.speed = 1.0
    for p in range(s.pool_count):
        pool = s.pools[p]
        if pool.rest_count:
            _put_to_sleep(s, pool, 0.0, s.now)
        awake = max(pool.powered - pool.busy - pool.asleep, 0.0)
        s.idle_w += awake * pool.idle_w + pool.asleep * pool.sleep_w
    jobs_w = s.base_w + s.booting_w
    over = s.idle_w + jobs_w + s.dynamic_w - period.cap_w - _SLACK * abs(period.cap_w)
    if over <= 0 and s.sleep_after == inf:
        return s.idle_w + jobs_w + s.dynamic_w
    for p in range(s.pool_count):
        pool = s.pools[p]
        if over > 0 and period.sheds and pool.idle_w > pool.sleep_w:
            node_w = (pool.idle_w - pool.sleep_w) * pool.units_per_node
            awake = pool.powered - pool.busy - pool.asleep
            units = min(-(-over // node_w) * pool.units_per_node, awake)
            over -= units * (pool.idle_w - pool.sleep_w)
            s.idle_w -= units * (pool.idle_w - pool.sleep_w)
            if s.sleep_after < inf:
                _put_to_sleep(s, pool, units, s.now)
            else:
                s.dozing_nodes += units / pool.units_per_node
        s.dozing_nodes += pool.asleep / pool.units_per_node
    if over > 0 and s.throttles and s.dynamic_w > 0:
        room = (period.cap_w - s.idle_w - jobs_w) / s.dynamic_w
        s.effort_now = max(room * (1 - 1e-13), s.least_effort)
        clock = s.effort_now ** (1 / s.clock_exponent)
        s.speed = 1 / stretch(clock, s.compute_share)
    return s.idle_w + jobs_w + s.effort_now * s.dynamic_w


@helper
def stretch(clock: float, compute_share: float) -> float:
    """Run time at a fraction `clock` of the full clock, over that at the full one."""
    return compute_share / clock + 1 - compute_share
