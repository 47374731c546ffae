"""One resource through time: its limit, less what running and promised jobs hold.

Each question costs the logarithm of the number of steps. Intervals are half open.
"""

from math import inf

from perwatt.facility.engine import treap
from perwatt.facility.engine.state import STAIRS, State, Step
from perwatt.runtime.native import helper
from perwatt.runtime.records import Rows


@helper
def _summarise(steps: Rows[Step], node: int) -> bool:
    step = steps[node]
    left, right = steps[step.left], steps[step.right]
    here = left.total + step.delta
    step.total = here + right.total
    step.low = min(min(left.low, here), here + right.low)
    step.high = max(max(left.high, here), here + right.high)
    return True


_refresh, _attach, _detach = treap.operations(_summarise)


@helper
def change(s: State, which: int, time: float, delta: float) -> None:
    """Make `delta` more free from `time` on."""
    ledger, steps = s.ledgers[which], s.steps
    ledger.stairs = 0
    if time <= s.now:
        ledger.level += delta
        return
    if time == inf or delta == 0:
        return
    near = treap.find(steps, ledger.head, time)
    if near != ledger.head and steps[near].key == time:
        steps[near].delta += delta
        if steps[near].delta:
            _refresh(steps, near)
        else:
            _drop(s, near)
        return
    node = s.spare_step
    if node:
        s.spare_step = steps[node].left
    else:
        node = s.step_count
        s.step_count += 1
    steps[node].key, steps[node].delta = time, delta
    _attach(steps, near, node)
    ledger.due = min(ledger.due, time)


@helper
def _drop(s: State, node: int) -> None:
    _detach(s.steps, node)
    s.steps[node].left = s.spare_step
    s.spare_step = node


@helper
def catch_up(s: State, which: int) -> None:
    """Fold the steps that have passed into the present level."""
    ledger = s.ledgers[which]
    while ledger.due <= s.now:
        node = treap.first(s.steps, ledger.head)
        ledger.due = inf if node == ledger.head else s.steps[node].key
        if ledger.due <= s.now:
            ledger.level += s.steps[node].delta
            ledger.stairs = 0
            _drop(s, node)


@helper
def crossing(s: State, which: int, since: float, need: float, short: bool) -> tuple[float, float]:
    """The first time from `since` on with less than `need` free, or if not `short` with enough.

    Also the level then. The time is infinity if there is none.
    """
    ledger, steps = s.ledgers[which], s.steps
    s.credit -= 1
    level, node = ledger.level, steps[ledger.head].left
    found, before = 0, 0.0
    while node:  # to `since`, noting the nearest later node with a crossing at or right of it
        step = steps[node]
        here = level + steps[step.left].total + step.delta
        if step.key <= since:
            level, node = here, step.right
            continue
        if (here < need) == short or _crosses(steps[step.right], here, need, short):
            found, before = node, level
        node = step.left
    if (level < need) == short:
        return since, level
    node, level = found, before
    while node:
        step = steps[node]
        if node != found and _crosses(steps[step.left], level, need, short):
            node = step.left
            continue
        level += steps[step.left].total + step.delta
        if (level < need) == short:
            return step.key, level
        node = step.right
    return inf, -inf


@helper
def _crosses(subtree: Step, level: float, need: float, short: bool) -> bool:
    return level + subtree.low < need if short else level + subtree.high >= need


@helper
def lasts(s: State, which: int, need: float, until: float) -> bool:
    """Whether `need` is free from now to `until`.

    A pass asks this of many jobs between two changes, so the coming lows are remembered.
    """
    ledger = s.ledgers[which]
    level = ledger.level
    if level < need:
        return False
    if level + s.steps[s.steps[ledger.head].left].low >= need:
        return True
    for k in range(STAIRS):
        stair = s.stairs[which * STAIRS + k]
        if k == ledger.stairs:
            stair.time, stair.level = crossing(s, which, s.now, level, True)
            ledger.stairs += 1
        if stair.time >= until:
            return True
        level = stair.level
        if level < need:
            return False
    return crossing(s, which, s.now, need, True)[0] >= until
