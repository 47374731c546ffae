"""Running the compiled loop: its settings, its memory, and the limits that it has yet to see."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, get_args

import numpy as np
from numba import int64
from numpy.typing import NDArray

from perwatt.clock import Floats
from perwatt.facility.engine import intake, loop, state
from perwatt.facility.engine.resources import Resources
from perwatt.facility.engine.state import State
from perwatt.facility.limits import Limits
from perwatt.facility.options import Options, Policy
from perwatt.facility.timetable import DAY_S
from perwatt.facility.workload import Workload
from perwatt.runtime.cache import compiled
from perwatt.runtime.records import Struct, table

_LOOK_AHEAD = 4  # longest jobs: one running, one promised, and room for their extensions
_JOBS_PER_CALL = 1 << 15
_SAMPLES_PER_CALL = 1 << 16
_TOTALS = "boot_j boots busy_node_s throttled_node_s lost_node_s lost_j requeues"

Progress = Callable[[float], None]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Arrays over jobs are in the log's order, with NaN for one that never ran."""

    start_s: Floats
    end_s: Floats
    energy_j: Floats
    run_s: Floats  # its work, at the usual clock
    planned_w: Floats | None
    requeues: NDArray[np.int8]
    on_gpu: NDArray[np.bool_] | None
    times_s: Floats  # of the changes in the nodes' power
    node_w: Floats
    closes_s: float
    totals: dict[str, float]


def schedule(
    workload: Workload,
    options: Options,
    limits: Limits,
    policy: str,
    progress: Progress | None = None,
) -> Outcome:
    """Under `recorded`, `options` and `limits` must hold nothing that a scheduler would act on."""
    limits = limits.for_scheduling()
    resources, s = Resources(workload, options, limits), Struct(State)
    order = None
    if policy == "recorded":
        fields, order = intake.recorded_tables(workload)
    else:
        fields = intake.tables(workload, options, resources)
    s.set(**fields, **_settings(options, policy, workload), quanta=resources.quanta)
    jobs = fields["jobs"]
    feed = _Feed(s, resources, limits, workload, replay=order is not None)
    _lay_out(s, resources, options, feed.ledgers)

    kernel, samples, status = compiled(loop.run, int64(int64)), [], state.PAUSED
    submit_s = workload.submit_s if order is None else np.ascontiguousarray(jobs["submit"])
    while status != state.FINISHED:
        if status == state.NEEDS_STEPS:
            feed.extend()
        _make_room(s, submit_s)
        s.allocate(samples=_SAMPLES_PER_CALL)
        s.set(sample_count=0)
        status = kernel.call(s.address)
        samples.append(s["samples"][: s["sample_count"]])
        if progress:
            progress(s["ended"] / len(jobs))

    def column(name: str) -> Any:
        if order is None:
            return jobs[name].copy()
        values = np.empty(len(jobs), jobs.dtype[name])
        values[order] = jobs[name]
        return values

    start_s, end_s = column("start"), column("end")
    if s["ended"] < len(jobs):
        never = column("state") != state.DONE
        start_s[never] = end_s[never] = np.nan
    on_gpu, run_s = None, workload.run_s
    if order is not None:
        run_s = workload.log.jobs["run_s"].to_numpy()
    elif workload.devices:
        on_gpu = s["routes"]["device"][s["groups"]["route"]][jobs["group"]] == state.ON_GPU
        run_s = run_s / np.where(on_gpu, s["tasks"]["gpu_speedup"], 1)
    times_s = np.concatenate([each["time"] for each in samples])
    kept = np.searchsorted(times_s, s["closed"], "right")  # jobs that never run add no time
    return Outcome(
        start_s=start_s,
        end_s=end_s,
        energy_j=column("energy"),
        run_s=run_s,
        planned_w=column("guess") if resources.quanta else None,
        requeues=column("requeues"),
        on_gpu=on_gpu,
        times_s=times_s[:kept],
        node_w=np.concatenate([each["watts"] for each in samples])[:kept],
        closes_s=s["closed"],
        totals={name: s[name] for name in _TOTALS.split()}
        | {name: s[f"closed_{name}"] for name in ("idle_j", "dozing_node_s")},
    )


def _settings(options: Options, policy: str, workload: Workload) -> dict[str, Any]:
    order = state.BY_AGE if workload.rank is None else state.BY_RANK
    if options.order == "fair-share":
        order = state.BY_SHARE
    return {
        "policy": get_args(Policy).index(policy),
        "order": state.BY_AGE if policy == "recorded" else order,
        "depth": options.depth if policy == "conservative" else 1,
        "overdue": options.overdue,
        "margin": float(not options.throttle) if options.margin is None else options.margin,
        "throttles": options.throttle,
        "least_effort": options.clock_floor**options.clock_exponent,
        "clock_exponent": options.clock_exponent,
        "compute_share": options.compute_share,
        "sleep_after": inf if options.sleep is None else options.sleep,
        "boot_time": 0 if options.sleep is None else options.boot_time,
        "job_count": len(workload.run_s),
        "now": workload.opens_s,
        "closed": workload.opens_s,
        "work": workload.opens_s,
        "period": -1,
        "wake": inf,
        "speed": 1,
        "effort_now": 1,
        "credit": loop.MOST_CREDIT,
        "patience": loop.MOST_PATIENCE,
        "next_ranking": -inf,
        "next_doubling": 1,
        "sample_room": _SAMPLES_PER_CALL,
    }


class _Feed:
    """Limits that repeat for ever are written out only as far as the scheduler can look."""

    def __init__(
        self, s: Struct[State], resources: Resources, limits: Limits, work: Workload, replay: bool
    ) -> None:
        self._s, self._resources, self._opens_s = s, resources, work.opens_s
        self._cycle_s, self._end_s = limits.cycle_s, -inf
        settled_s = max(limits.settled_s, work.opens_s)
        s.set(settled=settled_s, cycle=limits.cycle_s or 1)
        self._span_s = 1.25 * (max(settled_s, work.submit_s[-1]) - work.opens_s) + DAY_S
        outlook = self._look()
        self.ledgers = {} if replay else resources.ledgers(outlook)
        self._tell(outlook, -inf, -inf)

    def extend(self) -> None:
        self._span_s *= 2
        since_s = self._end_s
        self._tell(self._look(), since_s, self._s["now"])

    def _look(self) -> Any:
        self._end_s = pause_s = inf
        if self._cycle_s:
            s, pause_s = self._s, self._opens_s + self._span_s
            longest_s = s["jobs"]["limit"].max() + s["boot_time"]
            self._end_s = pause_s + self._cycle_s + _LOOK_AHEAD * longest_s
        self._s.set(pause_at=pause_s)
        return self._resources.outlook(self._opens_s, self._end_s)

    def _tell(self, outlook: Any, since_s: float, now_s: float) -> None:
        news = self._resources.news(outlook, [*self.ledgers], since_s, now_s)
        self._s.set(periods=outlook.periods, period_count=len(outlook.periods))
        self._s.set(powered=outlook.powered, news=news, news_count=len(news), news_heard=0)


def _lay_out(
    s: Struct[State], resources: Resources, options: Options, least: dict[str, float]
) -> None:
    """Empty tables. Row 0 of each tree is the summary of nothing, and its heads come next."""
    routes, claims = resources.routes([*least])
    ledgers, pools = table(state.Ledger, 2 * len(least)), resources.pools
    ledgers["due"], ledgers["least"] = inf, [*least.values()] * 2
    ledgers["head"] = 1 + np.arange(len(ledgers))
    bins, lanes = len(s["groups"]) * state.WATT_BANDS, len(pools) + 1
    s.set(routes=routes, claims=claims, pools=pools, pool_count=len(pools), lane_count=lanes)
    s.set(ledgers=ledgers, ledger_count=len(least), step_count=1 + len(ledgers))
    s.set(first_ticket=1 + bins, ticket_count=1 + bins)
    s.allocate(filled=bins, places_filled=bins, candidates=bins, heap_sizes=2)
    s.allocate(lanes=lanes, front=lanes * s["depth"], stairs=len(ledgers) * state.STAIRS)
    s.allocate(steps=1, entries=1, tickets=1, dues=1, places=1)
    s["steps"][["low", "high"]] = inf, -inf
    s["entries"][["least_units", "least_extra", "least_length"]] = inf
    pools["powered"] = s["powered"][: len(pools)]
    if options.sleep is not None:
        pools["ring"] = resources.units + 1
        pools["first_rest"] = pools["ring"].cumsum() - pools["ring"]
        s.allocate(rests=int(pools["ring"].sum()))
        pools["rest_count"] = pools["powered"] > 0
        s["rests"]["since"][pools["first_rest"]] = s["now"]
        s["rests"]["units"][pools["first_rest"]] = pools["powered"]


def _make_room(s: Struct[State], submit_s: Floats) -> None:
    """For the next submissions, and for every booking that they and those before could make."""
    last = s["next_job"] + _JOBS_PER_CALL
    until = len(submit_s) + 1
    if last < len(submit_s):
        until = int(np.searchsorted(submit_s, submit_s[last], "right"))
    tickets = s["ticket_count"] + min(until, len(submit_s)) - s["next_job"]
    live = tickets - s["first_ticket"]
    bookings = min(live, int(s["powered"].max()) * s["pool_count"]) + 2 * len(s["front"])
    steps = s["step_count"] + 2 * s["news_count"] + s["ledger_count"] * (bookings + 2)
    s.grow(tickets=tickets, entries=tickets, places=2 * tickets, dues=2 * live + 4, steps=steps)
    s.set(room_for_jobs=until if until < len(submit_s) else -1)
