"""What each job draws, and how well that is known."""

from dataclasses import dataclass

import numpy as np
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
    jobs, nodes, notes = log.jobs, layout.nodes, []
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
        runs = read_job_power(options.job_power)
        names = jobs["name"].astype("category").cat if "name" in jobs else None
        found = [runs.get(str(name)) for name in (() if names is None else names.categories)]
        if names is not None and any(found):
            rows = [
                (r.watts, r.low_w, r.high_w, r.above_idle, r.partial) if r else (np.nan,) * 5
                for r in found
            ]
            *figures, above_idle, partial = np.array([*rows, (np.nan,) * 5], np.float64).T
            named = ~np.isnan(figures[0])[names.codes]
            codes = names.codes.to_numpy()[named]
            peak_w = high_w[named] * partial[codes]
            for target, figure in zip((draw_w, low_w, high_w), figures, strict=True):
                target[named] = figure[codes] * nodes[named] + above_idle[codes] * idle_w[named]
            high_w[named] = np.maximum(high_w[named], peak_w)
            source[named] = RUNS
            if any(run and run.partial for run in found):
                notes.append(
                    f"Some readings in {options.job_power} cover only part of a node, so those "
                    "jobs' watts are too low. Their range reaches to the node's peak."
                )
        else:
            notes.append(f"No job in the log has the name of a run in {options.job_power}.")

    if "power_w" in jobs:
        logged = jobs["power_w"].to_numpy()
        usable = logged > 0
        if log.power_is_of_nodes and (void := usable & (nodes % 1 > 0)).any():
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
