"""What each job draws, and how well that is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.clock import Floats
from perwatt.facility.job_power import read_job_power
from perwatt.facility.layout import Layout
from perwatt.facility.logs import JobLog
from perwatt.facility.options import Options
from perwatt.machine.draw import node_draw
from perwatt.units import show

SOURCES = ("log", "job-power", "missing-power", "machine")
LOG, RUNS, GIVEN, MACHINE = range(4)
_NO_RUN = (np.nan,) * 5


@dataclass(frozen=True, kw_only=True)
class Watts:
    """For each job. `low_w` and `high_w` bound a draw that is not measured."""

    draw_w: Floats
    low_w: Floats
    high_w: Floats
    source: NDArray[np.int8]
    notes: tuple[str, ...]


def job_watts(log: JobLog, options: Options, layout: Layout, task_w: Floats | None) -> Watts:
    """`task_w` is what the machine gives a task on one core, and NaN for other jobs."""
    jobs, nodes, notes = log.jobs, layout.nodes, list[str]()
    draws = [node_draw(layout.machine, name) for name in layout.machine.partitions]
    idle_w = np.array([draw.idle_w for draw in draws])[layout.pool] * nodes
    low_w, high_w = idle_w.copy(), np.array([draw.peak_w for draw in draws])[layout.pool] * nodes
    source = np.full(len(jobs), MACHINE if options.missing_power is None else GIVEN, np.int8)

    if options.missing_power is not None:
        draw_w = options.missing_power * nodes
    else:
        draw_w = np.array([draw.typical_w for draw in draws])[layout.pool] * nodes
        for index, draw in enumerate(draws if "load" in jobs else ()):
            here = layout.pool == index
            draw_w[here] = draw.at_load(jobs["load"].to_numpy()[here]) * nodes[here]
        if task_w is not None:
            draw_w = np.where(np.isnan(task_w), draw_w, task_w)
    np.minimum(low_w, draw_w, out=low_w)
    np.maximum(high_w, draw_w, out=high_w)

    if options.job_power is not None:
        source[_from_runs(log, options, layout, (draw_w, low_w, high_w), idle_w, notes)] = RUNS

    if "power_w" in jobs:
        logged = jobs["power_w"].to_numpy()
        usable = logged > 0
        if log.power_is_of_nodes and (void := usable & layout.partial).any():
            usable &= ~void
            notes.append(
                f"Jobs whose logged power is not used: {void.sum():,}. They held part of a node, "
                "and it was metered on whole nodes."
            )
        for target in (draw_w, low_w, high_w):
            np.copyto(target, logged, where=usable)
        source[usable] = LOG

    counts = np.bincount(source, minlength=len(SOURCES))
    words = (
        "generated" if log.format == "generated" else "from the log",
        f"from {options.job_power}",
        f"assumed at {show(options.missing_power, 'W')} a node",
        "assumed from the machine",
    )
    said = [f"{n:,} {word}" for n, word in zip(counts, words, strict=True) if n]
    notes.append(f"The watts of jobs: {', '.join(said)}.")
    return Watts(draw_w=draw_w, low_w=low_w, high_w=high_w, source=source, notes=tuple(notes))


def _from_runs(
    log: JobLog,
    options: Options,
    layout: Layout,
    watts: tuple[Floats, Floats, Floats],
    idle_w: Floats,
    notes: list[str],
) -> NDArray[np.bool_]:
    """Set the draw and its bounds for the jobs that `--job-power` names, and say which."""
    assert options.job_power
    runs = read_job_power(options.job_power)
    names = log.jobs.get("name", pd.Series(np.nan, log.jobs.index)).astype("category").cat
    found = [runs.get(str(name)) for name in names.categories]
    rows = [(r.watts, r.low_w, r.high_w, r.above_idle, r.partial) if r else _NO_RUN for r in found]
    *figures, above_idle, partial = np.array([*rows, _NO_RUN], np.float64).T
    named = np.asarray(~np.isnan(figures[0])[names.codes])
    codes, idle_w = names.codes.to_numpy()[named], idle_w[named]
    peak_w = watts[2][named] * partial[codes]
    draws = [node_draw(layout.machine, name) for name in layout.machine.partitions]
    idle_is_known = options.node_idle is not None or not any("idle_w" in d.assumed for d in draws)
    below_idle = (figures[0][codes] * layout.nodes[named] < idle_w) & (above_idle[codes] == 0)
    for target, figure in zip(watts, figures, strict=True):
        job_w = figure[codes] * layout.nodes[named] + above_idle[codes] * idle_w
        target[named] = np.maximum(job_w, idle_w) if idle_is_known else job_w
    watts[2][named] = np.maximum(watts[2][named], peak_w)

    used = [run for run in found if run]
    remarks = {
        "no run has the name of a job in the log.": not used,
        "some readings are estimates, not measurements.": any(
            run.origin in ("estimated", "mixed") for run in used
        ),
        "some readings cover only part of a node, so they are too low, and their range reaches to "
        "the node's peak.": any(run.partial for run in used),
        "some watts are below an idle node's, and "
        + ("are raised to that." if idle_is_known else "that is only assumed. Set --node-idle."): (
            below_idle.any()
        ),
    }
    notes += [f"In {options.job_power}, {remark}" for remark, holds in remarks.items() if holds]
    return named
