"""What one policy did with a workload."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from perwatt.clock import Floats
from perwatt.facility.engine.driver import Outcome
from perwatt.facility.limits import Limits
from perwatt.facility.power_trace import PowerTrace
from perwatt.facility.waits import SizeClass, Waits, by_size, queue_length, waits_of
from perwatt.facility.watts import LOG, SOURCES
from perwatt.facility.workload import Workload

_PLANT_PARTS = ("leakage", "network", "storage", "conversion", "cooling")
_MOST_IDS = 1000


def _not_json() -> Any:
    return field(repr=False, compare=False, metadata={"json": False})


@dataclass(frozen=True, kw_only=True)
class Result(Waits):
    """Energy is counted from the first submission, or the window's opening, to the last end."""

    policy: str
    never_ran: int
    recorded_mean_wait_s: float | None
    makespan_s: float
    utilization: float
    job_energy_j: float
    it_energy_j: float
    facility_energy_j: float
    job_energy_range_j: tuple[float, float]
    it_energy_range_j: tuple[float, float]
    facility_energy_range_j: tuple[float, float]
    energy_parts_j: dict[str, float]  # they sum to the facility's
    energy_delay_js: float  # IT energy times makespan
    peak_power_w: float  # of IT
    peak_facility_power_w: float
    pue: float | None
    time_over_cap_s: float
    energy_over_cap_j: float
    peak_overshoot_w: float
    throttled_node_s: float
    sleeping_node_s: float  # or switched off to meet a cap
    node_boots: float
    requeues: int
    lost_node_s: float
    lost_energy_j: float  # part of the jobs'
    jobs_on_gpu: int | None
    baseline: "Result | None" = _not_json()  # noqa: RUF009
    power: PowerTrace = _not_json()  # noqa: RUF009
    _workload: Workload = _not_json()  # noqa: RUF009
    _outcome: Outcome = _not_json()  # noqa: RUF009

    @cached_property
    def schedule(self) -> pd.DataFrame:
        """One row for each job that ran. A requeued job has its last start and all its energy."""
        work, outcome = self._workload, self._outcome
        columns: dict[str, Any] = {
            "job": work.log.jobs["job"],
            "submit_s": work.submit_s,
            "start_s": outcome.start_s,
            "end_s": outcome.end_s,
            "nodes": work.layout.nodes if work.layout.shared else work.layout.units,
            "energy_j": outcome.energy_j,
            "power_source": pd.Categorical.from_codes(work.watts.source, pd.Index(SOURCES)),
            "cpus": work.layout.units if work.layout.shared else None,
            "planned_w": outcome.planned_w,
            "requeues": outcome.requeues if self.requeues else None,
            "on_gpu": outcome.on_gpu,
        }
        if len(names := [*work.layout.machine.partitions]) > 1:
            columns["partition"] = pd.Categorical.from_codes(work.layout.pool, pd.Index(names))
        table = pd.DataFrame({k: v for k, v in columns.items() if v is not None}, copy=False)
        return table.dropna(subset="start_s").reset_index(drop=True) if self.never_ran else table

    @property
    def never_ran_jobs(self) -> pd.Series:
        """The ids of jobs that fit under no limit to come."""
        return self._workload.log.jobs["job"][np.isnan(self._outcome.start_s)]

    @cached_property
    def waits_by_size(self) -> list[SizeClass]:
        return by_size(self._outcome.start_s - self._workload.submit_s, self._workload.layout.nodes)

    def queue_length(self, edges_s: Floats) -> Floats:
        return queue_length(self._workload.submit_s, self._outcome.start_s, edges_s)

    def to_json(self) -> dict[str, Any]:
        names = ["policy", *(each.name for each in fields(self) if each.metadata.get("json", True))]
        return {name: getattr(self, name) for name in names} | {
            "never_ran_jobs": self.never_ran_jobs.head(_MOST_IDS).astype(str).tolist(),
            "waits_by_size": [asdict(each) for each in self.waits_by_size],
            "baseline": self.baseline and self.baseline.to_json(),
        }


def result_of(
    policy: str,
    work: Workload,
    limits: Limits,
    outcome: Outcome,
    recorded: Waits | None,
    baseline: Result | None,
) -> Result:
    submit_s, totals, nodes = work.submit_s, outcome.totals, work.layout.nodes
    waits = waits_of(outcome.start_s - submit_s, outcome.end_s - submit_s, outcome.run_s, nodes)
    power = PowerTrace(outcome.times_s, outcome.node_w, outcome.closes_s, limits)
    spans, makespan_s = power.spans(), outcome.closes_s - work.opens_s

    def joules(name: str) -> float:
        return float((spans[name] * spans["length_s"]).sum())

    job_j, it_j, facility_j = float(outcome.energy_j.sum()), joules("it_w"), joules("facility_w")
    doubt_j = np.zeros(2)
    if (work.watts.source != LOG).any():
        watts, ran_s = work.watts, np.nan_to_num(outcome.end_s - outcome.start_s)
        # At a lower clock, or throttled, only part of the doubtful watts would be drawn.
        full_j = (watts.draw_w - watts.low_w) * ran_s
        effort = np.divide(
            outcome.energy_j - watts.low_w * ran_s, full_j, np.ones(len(ran_s)), where=full_j > 0
        )
        ran_s *= effort.clip(0, 1, out=effort)
        doubt_j[:] = [
            ((bound - watts.draw_w) * ran_s).sum() for bound in (watts.low_w, watts.high_w)
        ]

    def around(total_j: float, meter: Any) -> tuple[float, float]:
        low, high = np.maximum(total_j + doubt_j * (meter(1e6) - meter(0.0)) / 1e6, 0)
        return float(low), float(high)

    capacity = makespan_s * sum(part.nodes for part in work.layout.machine.partitions.values())
    return Result(
        **asdict(waits),
        policy=policy,
        never_ran=len(submit_s) - waits.jobs,
        recorded_mean_wait_s=recorded.mean_wait_s if recorded else None,
        makespan_s=makespan_s,
        utilization=totals["busy_node_s"] / capacity if capacity else 0.0,
        job_energy_j=job_j,
        it_energy_j=it_j,
        facility_energy_j=facility_j,
        job_energy_range_j=around(job_j, float),
        it_energy_range_j=around(it_j, limits.plant.it_power),
        facility_energy_range_j=around(facility_j, limits.plant.facility_power),
        energy_parts_j={"jobs": job_j, "idle": totals["idle_j"], "boot": totals["boot_j"]}
        | {name: joules(name) for name in _PLANT_PARTS},
        energy_delay_js=it_j * makespan_s,
        peak_power_w=float(spans["peak_it_w"].max()),
        peak_facility_power_w=float(spans["peak_facility_w"].max()),
        pue=facility_j / it_j if it_j else None,
        time_over_cap_s=float(spans["over_s"].sum()),
        energy_over_cap_j=joules("excess_w"),
        peak_overshoot_w=float(spans["worst_w"].max()),
        throttled_node_s=totals["throttled_node_s"],
        sleeping_node_s=totals["dozing_node_s"],
        node_boots=totals["boots"],
        requeues=int(totals["requeues"]),
        lost_node_s=totals["lost_node_s"],
        lost_energy_j=totals["lost_j"],
        jobs_on_gpu=None if outcome.on_gpu is None else int(outcome.on_gpu.sum()),
        baseline=baseline,
        power=power,
        _workload=work,
        _outcome=outcome,
    )
