"""The watts that the scheduler expects of a job, from like jobs that have ended."""

import math

from perwatt.facility.engine.state import LIMIT_BANDS, NONE, ON_GPU, Habit, Job, State, Ticket
from perwatt.runtime.native import helper

# What is left of a habit's weight after one more job: a user's own, and that of all users.
_KEPT_OWN, _KEPT_COMMON = 0.8, 0.995
# Jobs that asked for another time count only once they have run for this part of a job's own.
_EVIDENCE = 0.5


@helper
def _limit_band(job: Job) -> int:
    return min(math.frexp(max(job.limit, 1.0))[1], LIMIT_BANDS) - 1


@helper
def _add(habit: Habit, watts: float, weight: float, kept: float) -> None:
    habit.weight = kept * habit.weight + weight
    share, surprise = weight / habit.weight, watts - habit.mean
    habit.mean += share * surprise
    habit.variance = (1 - share) * (habit.variance + share * surprise**2)


@helper
def learn(s: State, job: Job, pool: int) -> None:
    watts, weight = job.watts / job.units, job.units / s.pools[pool].units_per_node * job.run
    kin = job.kin + 0
    while kin != NONE:
        _add(s.habits[kin], watts, weight, _KEPT_OWN)
        kin = s.habits[kin].parent
    _add(s.habits[pool * LIMIT_BANDS + _limit_band(job)], watts, weight, _KEPT_COMMON)
    s.lessons += 1


@helper
def _predict(s: State, job: Job, pool: int, caution: float) -> float:
    """From the same user and name, else the same user, else the nearest requested time, or NaN."""
    kin = job.kin + 0
    while kin != NONE and not s.habits[kin].weight:
        kin = s.habits[kin].parent
    own, k = _limit_band(job), 0
    while kin == NONE and k < 2 * LIMIT_BANDS:
        band = own + (k + 1) // 2 * (1 if k % 2 else -1)
        enough = caution * _EVIDENCE * job.limit if k else 0.0
        if 0 <= band < LIMIT_BANDS and s.habits[pool * LIMIT_BANDS + band].weight > enough:
            kin = pool * LIMIT_BANDS + band
        k += 1
    if kin == NONE:
        return math.nan
    habit = s.habits[kin]
    cautious = job.units * (habit.mean + caution * s.margin * math.sqrt(habit.variance))
    return min(cautious, max(job.guess, job.units * habit.mean))


@helper
def price(s: State, ticket: Ticket, caution: float) -> float:
    """The watts above idle to plan the job with, in quanta.

    A `caution` of 0, rather than 1, takes the plain mean of whatever history there is.
    """
    if not s.quanta:
        return 0.0
    job, route = s.jobs[ticket.job], s.routes[ticket.route]
    pool = s.pools[route.pool]
    watts = _predict(s, job, route.pool, caution) if job.learned else job.guess
    ticket.blind = math.isnan(watts)
    if ticket.blind:
        watts = job.guess
    if route.device == ON_GPU:
        watts += s.devices[ON_GPU].watts
    extra = max(watts, ticket.units * max(pool.boot_w, pool.idle_w)) - ticket.units * pool.idle_w
    return -(-extra * s.quanta // 1.0)
