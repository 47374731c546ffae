"""Seeded workloads, for a study that has no log.

The distributions are assumptions, not fits. They are chosen to resemble the KTH, RICC and Curie
logs of the Parallel Workloads Archive in sizes, run times, time limits and burstiness.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import ndtri

from perwatt.clock import Clock, Floats, time_zone
from perwatt.errors import InputError
from perwatt.facility.logs.log import JobLog

Integers = NDArray[np.int64]

_HOUR, _DAY = 3600.0, 86400.0
_MOST_JOBS = 50_000_000
_MOST_NODES = 10_000_000
_MOST_YEARS = 100

_LIMITS_S = _HOUR * np.array([1 / 6, 1 / 2, 1, 2, 3, 4, 6, 8, 12, 24])
_HABITS_PER_USER = 12
_LONGEST_BURST = 500  # jobs
_HEAVIEST_BURST_S = _HOUR  # of the whole machine's time, unless one job needs more
_EARLY_FAILURES = 0.12  # of all jobs

# Relative rates of submission, by the hour of the day and by the day from Monday.
_BY_HOUR = np.array([4, 3, 2, 2, 2, 2, 2, 3, 5, 8, 10, 11, 9, 10, 12, 12, 12, 11, 9, 7, 6, 6, 5, 5])
_BY_WEEKDAY = np.array([1.0, 1.0, 1.0, 1.0, 0.95, 0.45, 0.4])


def synthetic_log(
    nodes: int,
    *,
    idle_w: float,
    typical_w: float,
    peak_w: float,
    days: float = 14,
    jobs: int | None = None,
    load: float = 0.85,
    seed: int = 0,
    start: str = "2011-07-01",
    timezone: str = "Asia/Tokyo",
) -> JobLog:
    """Whole-node jobs for a machine of `nodes`, submitted over `days` from `start` in `timezone`.

    `load` is the node-seconds submitted over those that the machine has, and may exceed 1.
    `jobs` fixes the count, and the span then follows from the load instead of from `days`.
    A busy node draws from `idle_w` to `peak_w`, and `typical_w` on average over node-hours.
    """
    _check_count("nodes", nodes, _MOST_NODES)
    _check_positive("load", load)
    if not (0 <= idle_w <= typical_w <= peak_w < math.inf and typical_w > 0):
        raise InputError(
            "a generated workload needs node powers with 0 <= idle <= typical <= peak and typical "
            f"above zero, not {idle_w:g}, {typical_w:g} and {peak_w:g} W."
        )
    rng, clock = _generator(seed), _clock(start, timezone)
    habits = _habits(rng, nodes)
    if jobs is None:
        _check_positive("days", days)
        span_s = _checked_span(days * _DAY)
        burst, habit, run_s = _draw_work(rng, habits, load * nodes * span_s)
    else:
        _check_count("jobs", jobs, _MOST_JOBS)
        burst, habit, run_s = _draw_jobs(rng, habits, jobs)
        span_s = _checked_span(float(habits.nodes[habit] @ run_s) / (load * nodes))

    submit_s = _submissions(rng, burst, span_s, clock)
    del burst
    order = np.argsort(submit_s, kind="stable")
    submit_s, habit, run_s = submit_s[order], habit[order], run_s[order]
    del order
    size, application = habits.nodes[habit], habits.application[habit]
    typical = (typical_w - idle_w) / (peak_w - idle_w) if peak_w > idle_w else 1.0
    power_w = size * (idle_w + (peak_w - idle_w) * _effort(rng, application, size * run_s, typical))
    columns = {
        "job": np.arange(1, len(habit) + 1),
        "submit_s": submit_s,
        "run_s": run_s,
        "limit_s": habits.limit_s[habit],
        "nodes": size,
        "power_w": power_w,
        "user": _labels("user", habits.user[habit]),
        "name": _labels("app", application),
    }
    return _log(pd.DataFrame(columns, copy=False), clock, seed, nodes=nodes)


def synthetic_tasks(
    slots: int,
    *,
    tasks: int = 2000,
    load: float = 0.9,
    seed: int = 0,
    start: str = "2011-07-01",
    timezone: str = "Asia/Tokyo",
) -> JobLog:
    """Single-process tasks that can run on a CPU core or a GPU, arriving as a Poisson stream.

    `run_s` is the time on a core, and `load` is the CPU-seconds submitted over those that `slots`
    cores have. Each task belongs to one of 24 applications, whose speed-ups run from 0.5 to 20.
    """
    _check_count("slots", slots, _MOST_NODES)
    _check_count("tasks", tasks, _MOST_JOBS)
    _check_positive("load", load)
    rng, clock = _generator(seed), _clock(start, timezone)
    speedup = np.geomspace(0.5, 20, 24)
    usual_s = rng.permutation(np.geomspace(60, 1800, len(speedup)))
    # Transfers weigh most on the applications that gain least from a GPU.
    pcie_share = rng.uniform(0.1, 0.5, len(speedup)) / np.sqrt(1 + speedup)
    memory_share = rng.uniform(0.05, 0.8, len(speedup)) * (1 - pcie_share)

    application = rng.integers(len(speedup), size=tasks)
    run_s = np.ceil(usual_s[application] * rng.lognormal(0, 0.4, tasks))
    span_s = _checked_span(float(run_s.sum()) / (load * slots))
    columns = {
        "job": np.arange(1, tasks + 1),
        "submit_s": np.floor(span_s * _poisson_arrivals(rng, tasks)),
        "run_s": run_s,
        "limit_s": np.ceil(run_s * rng.uniform(1.05, 1.3, tasks)),
        "cpus": np.ones(tasks),
        "name": _labels("app", application),
        "gpu_speedup": speedup[application],
        "memory_share": memory_share[application],
        "pcie_share": pcie_share[application],
    }
    return _log(pd.DataFrame(columns, copy=False), clock, seed, cpus=slots)


@dataclass(frozen=True)
class _Habits:
    """The kinds of job that users submit again and again. Each array has one entry a habit."""

    chance: Floats  # that a burst is of this habit
    user: NDArray[np.int32]
    application: NDArray[np.int32]
    nodes: Floats
    usual_s: Floats
    limit_s: Floats
    longest_burst: Integers


def _habits(rng: Generator, nodes: int) -> _Habits:
    users = 8 + round(8 * math.sqrt(nodes))
    user = np.repeat(np.arange(users, dtype=np.int32), _HABITS_PER_USER)
    count = len(user)
    chance = _zipf(users)[user] * rng.dirichlet(np.ones(_HABITS_PER_USER), users).ravel()

    applications = users // 2
    own = rng.choice(applications, (users, 3), p=_zipf(applications))
    application = own[user, rng.choice(3, count, p=[0.6, 0.3, 0.1])].astype(np.int32)

    # The commonest habits tend to be the small ones.
    size = _sizes(rng, _quantiles(chance, rng.normal(-np.log(chance), 2)), nodes)
    length = ndtri(_quantiles(chance, rng.random(count)))
    usual_s = np.clip(1200 * np.exp(2.2 * length), 10, 18 * _HOUR)
    wanted_s = usual_s * (1.2 + rng.lognormal(0.5, 1.3, count))
    limit_s = _LIMITS_S[np.searchsorted(_LIMITS_S[:-1], wanted_s)]
    longest = np.clip(_HEAVIEST_BURST_S * nodes / (size * usual_s), 1, _LONGEST_BURST)
    return _Habits(chance, user, application, size, usual_s, limit_s, longest.astype(np.int64))


def _zipf(count: int) -> Floats:
    """Zipf's law, flattened at the head so that nobody is a whole workload alone."""
    weights = 1 / (np.arange(count) + 3.0)
    return np.asarray(weights / weights.sum())


def _quantiles(chance: Floats, key: Floats) -> Floats:
    """Each habit's place from 0 to 1 among all bursts, in order of `key`.

    Independent draws would let a few busy users make each seed a different kind of site.
    """
    order = np.argsort(key)
    place = np.empty_like(chance)
    place[order] = np.cumsum(chance[order]) - chance[order] / 2
    return place


def _sizes(rng: Generator, quantiles: Floats, nodes: int) -> Floats:
    """Mostly powers of two. Each doubling is rarer, but less so on a larger machine."""
    largest = max(nodes // 4, min(nodes // 2, 16), 1)
    doublings = np.arange(int(largest).bit_length())
    odds = np.cumsum(min(0.59 + 0.0075 * math.log2(nodes), 0.72) ** doublings)
    exponent = np.searchsorted(odds[:-1] / odds[-1], quantiles)
    uneven = rng.random(len(quantiles)) < 0.25
    size = np.exp2(exponent + uneven * rng.uniform(-0.5, 0.5, len(quantiles)))
    return np.asarray(np.minimum(np.round(size), largest))


def _draw_jobs(rng: Generator, habits: _Habits, count: int) -> tuple[Integers, Integers, Floats]:
    """The burst, the habit and the run time of `count` jobs, burst after burst."""
    habit = rng.choice(len(habits.chance), count, p=habits.chance)
    length = np.minimum(rng.zipf(2.2, count), habits.longest_burst[habit])
    bursts = int(np.searchsorted(np.cumsum(length), count)) + 1
    burst = np.repeat(np.arange(bursts), length[:bursts])[:count]
    del length
    habit = habit[burst]
    run_s = rng.lognormal(0, 0.3, bursts)[burst] * rng.lognormal(0, 0.2, count)
    run_s *= habits.usual_s[habit]
    failed = np.flatnonzero(rng.random(count) < _EARLY_FAILURES)
    run_s[failed] **= rng.uniform(0.2, 0.8, len(failed))
    return burst, habit, np.minimum(np.ceil(run_s), habits.limit_s[habit])


def _draw_work(rng: Generator, habits: _Habits, work: float) -> tuple[Integers, Integers, Floats]:
    """As `_draw_jobs`, but as many as make `work` node-seconds, with the last one cut to fit."""
    count = 1000
    while True:
        burst, habit, run_s = _draw_jobs(rng, habits, count)
        total = np.cumsum(habits.nodes[habit] * run_s)
        if total[-1] >= work:
            break
        needed = count * work / total[-1]
        if needed > _MOST_JOBS and count >= 1_000_000:  # a smaller sample says too little
            raise InputError(
                f"the generated workload would have more than {_MOST_JOBS:,} jobs. "
                "Ask for fewer days or a lower demand."
            )
        count = int(min(1.2 * needed, 32 * count, _MOST_JOBS))
    last = int(np.searchsorted(total, work))
    run_s[last] -= min((total[last] - work) // habits.nodes[habit[last]], run_s[last] - 1)
    return burst[: last + 1], habit[: last + 1], run_s[: last + 1]


def _poisson_arrivals(rng: Generator, count: int) -> Floats:
    """Ascending moments from 0 to 1, the first of them at 0."""
    moments = np.sort(rng.random(count))
    moments[0] = 0
    return moments


def _submissions(rng: Generator, burst: Integers, span_s: float, clock: Clock) -> Floats:
    """Bursts begin with the site's working hours, and their jobs follow at an even pace."""
    edges_s = np.append(np.arange(0, span_s, _HOUR), span_s)
    wall = clock.wall(edges_s[:-1], "a generated workload")
    rate = _BY_HOUR[wall.hour] * _BY_WEEKDAY[wall.day_of_week]
    expected = np.append(0, np.cumsum(rate * np.diff(edges_s)))
    length = np.bincount(burst)
    begin_s = np.interp(_poisson_arrivals(rng, len(length)) * expected[-1], expected, edges_s)
    submit_s = np.arange(len(burst), dtype=np.float64)
    submit_s -= (np.cumsum(length) - length)[burst]
    submit_s *= rng.lognormal(0, 1.5, len(length))[burst]
    submit_s += begin_s[burst]
    submit_s %= span_s
    return np.floor(submit_s, out=submit_s)


def _effort(rng: Generator, application: NDArray[np.int32], work: Floats, mean: float) -> Floats:
    """Each job's draw, from 0 at idle to 1 at peak, with `mean` as its average over `work`."""
    centre = min(max(mean, 0.1), 0.9)
    effort: Floats = rng.beta(8 * centre, 8 * (1 - centre), application.max() + 1)[application]
    effort += rng.normal(0, 0.02, len(effort))
    np.clip(effort, 0.01, 0.99, out=effort)
    drawn = float(effort @ work / work.sum())
    # Shrinking towards one end moves the mean exactly and keeps every job within bounds.
    if drawn > mean:
        return effort * (mean / drawn)
    return 1 - (1 - effort) * ((1 - mean) / (1 - drawn))


def _labels(prefix: str, codes: NDArray[np.integer]) -> "pd.Categorical[str]":
    used = np.bincount(codes) > 0
    names = pd.Index([f"{prefix}{code + 1}" for code in np.flatnonzero(used)])
    return pd.Categorical.from_codes((np.cumsum(used, dtype=np.int32) - 1)[codes], names)


def _log(
    jobs: pd.DataFrame, clock: Clock, seed: int, nodes: int | None = None, cpus: int | None = None
) -> JobLog:
    return JobLog(
        name="generated workload",
        format="generated",
        jobs=jobs,
        clock=clock,
        rows=len(jobs),
        nodes=nodes,
        cpus=cpus,
        notes=(f"The workload is generated, with seed {seed}. No real machine ran it.",),
    )


def _clock(start: str, timezone: str) -> Clock:
    zone = time_zone(timezone)
    try:
        origin = pd.Timestamp(start)
    except ValueError:
        origin = None
    if origin is None or pd.isna(origin) or not 1900 <= origin.year <= 2150:
        raise InputError(f"{start!r} is not a date from 1900 to 2150. Write it as in 2011-07-01.")
    if origin.tz is None:
        origin = origin.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return Clock(origin.tz_convert("UTC"), timezone)


def _generator(seed: int) -> Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be a whole number, zero or more, not {seed!r}.")
    return np.random.default_rng(seed)


def _check_count(what: str, count: int, most: int) -> None:
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise InputError(
            f"a generated workload needs a whole number of {what} from 1 to {most:,}, "
            f"not {count!r}."
        )


def _check_positive(what: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"the {what} of a generated workload must be above zero, not {value!r}.")


def _checked_span(span_s: float) -> float:
    if span_s > _MOST_YEARS * 365.25 * _DAY:
        raise InputError(
            f"the generated workload would span more than {_MOST_YEARS} years. "
            "Ask for fewer jobs or days, or for a higher load."
        )
    return max(span_s, 1.0)
