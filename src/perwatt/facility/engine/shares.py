"""Fair share: users who have lately had fewer node-hours go first."""

import math

from perwatt.facility.engine import waiting
from perwatt.facility.engine.state import State
from perwatt.runtime.native import helper

_FADING_S = 7 * 86400 / math.log(2)  # a half-life of a week, and...
_PERIOD_S = 300.0  # ...a look at every user this often, are Slurm's defaults
# A user's jobs are ranked again when their usage has changed by this part. The coarse one applies
# while a very long queue has used up the rerankings, which come with each job that ends.
_FINE, _COARSE = 0.01, 0.5
_RERANKINGS, _RERANKINGS_PER_JOB = 1_000_000, 10
_RANKS_PER_LEVEL = 2.0**32


@helper
def charge(s: State, which: int, nodes: float) -> None:
    """Bring an account up to date, and change the nodes that it is using."""
    account = s.accounts[which]
    if account.usage or account.nodes:
        faded = -math.expm1((account.updated - s.now) / _FADING_S)
        account.usage += faded * (account.nodes * _FADING_S - account.usage)
    account.updated = s.now
    account.nodes = max(account.nodes + nodes, 0.0)
    tolerance = _FINE if s.rerankings < _RERANKINGS + _RERANKINGS_PER_JOB * s.ended else _COARSE
    if abs(account.usage - account.ranked_usage) > tolerance * (1 + account.ranked_usage):
        account.ranked_usage = account.usage
        account.handicap = math.floor(1000 * math.log1p(account.usage)) * _RANKS_PER_LEVEL
        t = account.newest
        while t:
            older = s.tickets[t].older
            waiting.remove(s, t)
            waiting.push(s, t)
            s.rerankings += 1
            t = older


@helper
def review(s: State) -> None:
    if s.now >= s.next_ranking:
        s.next_ranking = s.now + _PERIOD_S
        for which in range(s.account_count):
            if s.accounts[which].newest:
                charge(s, which, 0.0)
