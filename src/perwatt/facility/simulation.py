"""The answer to one call of `simulate`: a result for each policy, and what they rest on."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from perwatt.facility.layout import recorded_peak
from perwatt.facility.limits import Limits
from perwatt.facility.options import Options
from perwatt.facility.result import Result
from perwatt.facility.waits import SizeClass, Waits, by_size, waits_of
from perwatt.facility.watts import SOURCES
from perwatt.facility.workload import Workload
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.units import show

if TYPE_CHECKING:
    from perwatt.facility.calibration import Calibration


@dataclass(frozen=True, kw_only=True, repr=False)
class Simulation:
    """With one policy, that result's figures are attributes here too."""

    results: tuple[Result, ...]
    options: Options
    workload: Workload
    limits: Limits
    recorded: Waits | None  # the waits that the log itself shows
    calibration: "Calibration | None"
    notes: tuple[str, ...]

    def __getitem__(self, policy: str) -> Result:
        return {result.policy: result for result in self.results}[policy]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "results" or not hasattr(self.results[0], name):
            raise AttributeError(f"A simulation has no {name!r}.")
        if len(self.results) > 1:
            first = self.results[0].policy
            raise AttributeError(f"Each policy has its own {name}. Write [{first!r}].{name}.")
        return getattr(self.results[0], name)

    def __repr__(self) -> str:
        return f"Simulation(results={self.results!r})"

    @property
    def machine(self) -> Machine:
        return self.workload.layout.machine

    @property
    def recorded_waits_by_size(self) -> list[SizeClass] | None:
        work = self.workload
        if self.recorded is None:
            return None
        return by_size(work.log.jobs["start_s"].to_numpy() - work.submit_s, work.layout.nodes)

    @cached_property
    def warnings(self) -> list[str]:
        """What went wrong under some policy, each with its remedy."""
        return [*self._cramped(), *(w for result in self.results for w in self._warnings(result))]

    def _warnings(self, result: Result) -> list[str]:
        found = []
        if result.never_ran:
            ids = ", ".join(result.never_ran_jobs.head(5).astype(str))
            remedy = self._why_never(result)
            found.append(
                f"Jobs that never ran: {result.never_ran:,} "
                f"({ids}{', ...' * (result.never_ran > 5)}). {remedy}"
            )
        if result.time_over_cap_s and result.policy != "recorded":
            remedy = "Jobs drew more than was predicted; --throttle slows them instead."
            if (self.workload.run_s > self.workload.limit_s).any():
                remedy = "Jobs outran their limits or their predicted watts; try --throttle."
            if self.options.throttle:
                remedy = "Throttling reached --clock-floor."
            if (self._node_cap_w() < 0).any():
                remedy = "At times the cap is below what the plant draws with every node off."
            found.append(f"The cap was exceeded. {remedy}")
        if result.policy == "recorded" and (
            (peak := recorded_peak(self.workload.log, self.workload.layout.nodes))
            > self.machine.totals().nodes
        ):
            found.append(f"The log has {peak:,.0f} nodes in use at once, more than there are.")
        return [f"{result.policy}: {each}" for each in found]

    def _why_never(self, result: Result) -> str:
        layout, never = self.workload.layout, result.never_ran_jobs.index
        sizes = np.array([part.nodes for part in self.machine.partitions.values()])
        too_large = int((layout.nodes[never] > sizes[layout.pool[never]]).sum())
        if too_large == len(never):
            return "They are larger than their partition. Check --nodes and --cpus-per-node."
        which = (
            f"{too_large:,} are larger than their partition. The others" if too_large else "They"
        )
        words = f"{which} fit under no stretch of the limits that is as long as they ask for."
        if self.limits.capped:
            words += " That goes by predicted watts, which are --node-peak until a job has ended."
            words += " --throttle would let them run slower." * (not self.options.throttle)
        return words

    def _cramped(self) -> list[str]:
        """A cap just above idle power switches no node off, and so allows less than one below."""
        if not self.limits.capped or self.options.sleep is not None:
            return []
        draws = [(p.nodes, node_draw(self.machine, k)) for k, p in self.machine.partitions.items()]
        idle_w = sum(nodes * draw.idle_w for nodes, draw in draws)
        busy_w = sum(nodes * draw.typical_w for nodes, draw in draws)
        room_w = self._node_cap_w() - idle_w
        if not (
            tight := (room_w > 0) & (room_w < (busy_w - idle_w) * idle_w / (busy_w or 1) / 2)
        ).any():
            return []
        return [
            f"The cap leaves as little as {show(room_w[tight].min(), 'W')} above the idle nodes, "
            "which stay on. Far more would run if they were switched off: give --sleep."
        ]

    def _node_cap_w(self) -> Any:
        end_s = max(result.power.end_s for result in self.results)
        return self.limits.between(self.workload.opens_s, end_s).node_cap_w

    def to_json(self) -> dict[str, Any]:
        work, log, machine = self.workload, self.workload.log, self.machine
        sizes = self.recorded_waits_by_size or []
        counts = np.bincount(work.watts.source, minlength=len(SOURCES)).tolist()
        draws = {name: node_draw(machine, name) for name in machine.partitions}
        return {
            "results": [result.to_json() for result in self.results],
            "recorded": self.recorded
            and asdict(self.recorded) | {"waits_by_size": [*map(asdict, sizes)]},
            "log": {
                "name": log.name,
                "format": log.format,
                "rows": log.rows,
                "jobs": len(log.jobs),
                "left_out": dict(log.left_out),
                "second_zero": None if log.clock.origin is None else log.clock.show(0),
                "opens_s": work.opens_s,
                "power_sources": dict(zip(SOURCES, counts, strict=True)),
            },
            "machine": {
                "name": machine.name,
                "assumed": machine.name == "generic",
                "nodes": machine.totals().nodes,
                "shared_nodes": work.layout.shared,
                "cooling": self.limits.plant.kind,
                "partitions": {
                    name: {"nodes": machine.partitions[name].nodes} | asdict(draw)
                    for name, draw in draws.items()
                },
            },
            "calibration": self.calibration and self.calibration.to_json(),
            "notes": list(self.notes),
            "warnings": self.warnings,
        }


def recorded_waits(work: Workload) -> Waits | None:
    if "start_s" not in work.log.jobs:
        return None
    wait_s = work.log.jobs["start_s"].to_numpy() - work.submit_s
    run_s = work.log.jobs["run_s"].to_numpy()
    return waits_of(wait_s, wait_s + run_s, run_s, work.layout.nodes)
