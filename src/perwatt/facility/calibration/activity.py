"""What the machine was doing at each moment, by the job log."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt import tables
from perwatt.clock import Floats
from perwatt.facility.calibration.readings import Readings
from perwatt.facility.logs.log import JobLog
from perwatt.facility.logs.roles import find_role
from perwatt.facility.logs.tabular import job_ids
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.series import Steps, missing_column


@dataclass(frozen=True, kw_only=True)
class Activity:
    """Spans of constant draw: whole jobs, or the pieces of jobs whose load was sampled."""

    start_s: Floats
    end_s: Floats
    nodes: Floats
    partition: NDArray[np.intp]
    load: Floats  # NaN where unknown
    power_w: Floats  # NaN where not logged

    def mean(self, heights: Floats, readings: Readings) -> Floats:
        """The sum of `heights` over all that runs, averaged over each reading."""
        total = Steps.of_spans(self.start_s, self.end_s, heights)
        return total.mean(readings.start_s, readings.end_s)

    def node_power(self, machine: Machine, readings: Readings) -> Floats:
        """What a simulation of the recorded schedule on `machine` gives for each reading."""
        above_idle_w, idle_w = np.zeros(len(self.nodes)), 0.0
        for place, (name, part) in enumerate(machine.partitions.items()):
            draw = node_draw(machine, name)
            modelled_w = self.nodes * draw.at_load(self.load)
            job_w = np.where(np.isnan(self.power_w), modelled_w, self.power_w)
            above_idle_w += np.where(self.partition == place, job_w - self.nodes * draw.idle_w, 0)
            idle_w += part.nodes * draw.idle_w
        return idle_w + self.mean(above_idle_w, readings)

    def in_pieces(self, job: NDArray[np.intp], span: Floats, usage: Floats) -> "Activity":
        """With jobs cut into pieces, listed in order within each job, in any units.

        The pieces share out a job's run time and keep its mean load, and so its energy.
        """
        sound = (span > 0) & (usage >= 0)
        job, span, usage = job[sound], span[sound], usage[sound]
        spans, used = (np.bincount(job, each, len(self.nodes)) for each in (span, span * usage))
        cut = (used > 0) & ~np.isnan(self.load)
        job, span, usage = job[cut[job]], span[cut[job]], usage[cut[job]]
        stretch = (self.end_s - self.start_s)[job] / spans[job]
        until = pd.Series(span).groupby(job).cumsum().to_numpy()
        begin_s, rows = self.start_s[job], np.append(np.flatnonzero(~cut), job)
        return Activity(
            start_s=np.append(self.start_s[~cut], begin_s + (until - span) * stretch),
            end_s=np.append(self.end_s[~cut], begin_s + until * stretch),
            nodes=self.nodes[rows],
            partition=self.partition[rows],
            load=np.append(self.load[~cut], usage * self.load[job] * spans[job] / used[job]),
            power_w=self.power_w[rows],
        )


def activity_of(
    log: JobLog, machine: Machine, nodes: Floats, partition: NDArray[np.intp] | None
) -> Activity:
    jobs = log.jobs

    def column(name: str) -> Floats:
        return jobs[name].to_numpy(np.float64) if name in jobs else np.full(len(jobs), np.nan)

    if partition is None:
        largest = np.argmax([part.nodes for part in machine.partitions.values()])
        partition = np.full(len(jobs), largest)
    start_s = np.where(np.isnan(column("start_s")), column("submit_s"), column("start_s"))
    shared = log.power_is_of_nodes & (nodes % 1 != 0)
    return Activity(
        start_s=start_s,
        end_s=start_s + column("run_s"),
        nodes=nodes,
        partition=partition,
        load=column("load"),
        power_w=np.where(shared, np.nan, column("power_w")),
    )


def load_samples(path: tables.FilePath, log: JobLog) -> tuple[NDArray[np.intp], Floats, Floats]:
    """The job, length and usage of each row of the file that gave `log` its loads.

    Attempts that share an id are left out, since the rows do not say which is theirs.
    """
    table = tables.read_table(path)
    job, span, fraction = (find_role([*table.columns], role) for role in ("job", "runtime", "load"))
    usage = fraction or tables.find_column(table, "cpu_usage")
    if not (job and usage):
        raise missing_column(table, "job and load")
    ids = log.jobs["job"].astype("str").drop_duplicates(keep=False)
    found = pd.Index(ids).get_indexer(pd.Index(job_ids(table, job).to_pandas().astype("str")))
    spans = tables.durations(table, span) if span else np.ones(len(table))
    known = found >= 0
    return ids.index.to_numpy()[found[known]], spans[known], tables.numbers(table, usage)[known]
