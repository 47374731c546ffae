"""Energy to solution of the built-in workloads: run, verify, meter and store each."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perwatt import __version__, workloads
from perwatt.errors import InputError
from perwatt.machine.description import Machine
from perwatt.machine.host import this_host
from perwatt.meter.region import measure
from perwatt.reading import Reading
from perwatt.runtime.memory import require_memory
from perwatt.runtime.threads import default_threads
from perwatt.store.runs import save
from perwatt.work import Work
from perwatt.workloads import Check

MIN_TIME_S = 1.0
_SAMPLE_PERIOD_S = 0.05


@dataclass(frozen=True)
class Result:
    """One workload. Its figures are for one solution, and a wrong answer has none."""

    workload: str
    size: str
    problem: str
    work: Work
    checks: tuple[Check, ...]
    repeats: int
    span: Reading | None  # all the repeats together

    @property
    def verified(self) -> bool:
        return self.span is not None

    @property
    def reading(self) -> Reading | None:
        return self.span.per(self.repeats) if self.span else None

    def facts(self) -> dict[str, Any]:
        """Everything but the reading."""
        reading, flops = self.reading, self.work.total_flops
        return {
            "workload": self.workload,
            "size": self.size,
            "problem": self.problem,
            "verified": self.verified,
            "flops_per_s": reading and flops / reading.time_s,
            "bytes_per_s": reading and self.work.bytes_moved / reading.time_s,
            "flops_per_joule": flops / reading.energy_j if reading and reading.energy_j else None,
            "repeats": self.repeats,
            "work": self.work.to_json(),
            "checks": [
                check._asdict() | {"error": check.error if math.isfinite(check.error) else None}
                for check in self.checks
            ],
        }

    def to_json(self) -> dict[str, Any]:
        reading = self.reading
        return self.facts() | (
            reading.to_json() if reading else dict.fromkeys(Reading(0.0, ()).to_json())
        )


@dataclass(frozen=True)
class Bench:
    machine: Machine
    threads: int
    results: list[Result]

    def to_json(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "machine": self.machine.to_json(),
            "threads": self.threads,
            "results": [result.to_json() for result in self.results],
        }


def bench(
    names: str | Sequence[str] = (),
    size: str = "medium",
    *,
    min_time_s: float = MIN_TIME_S,
    store: bool = True,
) -> Bench:
    """Run the workloads `names`, or all, each for at least `min_time_s`."""
    results = [run_workload(name, size, min_time_s, store) for name in chosen(names, size)]
    return on_this_host(results)


def on_this_host(results: list[Result]) -> Bench:
    return Bench(this_host(), default_threads(), results)


def chosen(names: str | Sequence[str], size: str) -> list[str]:
    """The workloads to run, once it is known that each exists and fits in memory."""
    if size not in workloads.SIZES:
        raise InputError(f"There is no size {size!r}. Choose from {', '.join(workloads.SIZES)}.")
    names = list(dict.fromkeys([names] if isinstance(names, str) else names or workloads.names()))
    for name in names:
        workload = workloads.find(name)
        require_memory(workload.memory_bytes(workload.sizes[size]), f"The {size} {name} workload")
    return names


def run_workload(name: str, size: str, min_time_s: float, store: bool) -> Result:
    """Set-up, a first solution that compiles, and the check all lie outside the metered span."""
    workload = workloads.find(name)
    extent = workload.sizes[size]
    trial = workload.prepare(extent)
    trial.solve()
    repeats = 0
    with measure(name, period=_SAMPLE_PERIOD_S, store=False) as region:
        until = time.perf_counter() + min_time_s
        while not repeats or time.perf_counter() < until:
            answer = None  # so that its memory serves the next
            answer, repeats = trial.solve(), repeats + 1
    checks = tuple(trial.verify(answer))
    span = region.reading if all(check.passed for check in checks) else None
    result = Result(
        name, size, workload.describe(extent), workload.work(extent), checks, repeats, span
    )
    if store and result.reading:
        save(result.reading, "bench", f"{name} {size}", result.facts())
    return result
