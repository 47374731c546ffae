"""A job log, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from perwatt.clock import Clock


@dataclass(frozen=True, kw_only=True)
class JobLog:
    """The jobs that ran, in order of submission, with ties in the file's order.

    `jobs` has a default index. Numbers are float64, with NaN for unknown. A column after `run_s`
    is absent if no job has a value, and each job has `nodes` or `cpus`.

    | Column                      | Holds                                                       |
    | job                         | The log's id, as text or int64. Attempts of a job share it  |
    | submit_s                    | When it could first start, on `clock`                       |
    | run_s                       | Time spent running, zero or more                            |
    | start_s                     | The recorded start                                          |
    | limit_s                     | The requested time. Infinity is no limit                    |
    | nodes, cpus                 | Its size, above zero                                        |
    | power_w                     | Mean draw of the whole job, above zero                      |
    | load                        | Mean use of its CPUs, from 0 to 1                           |
    | user, name, partition       | Categories of text                                          |
    | gpu_speedup                 | For a task that may use a GPU instead: CPU time / GPU time  |
    | memory_share, pcie_share    | Parts of a task's time spent on the memory bus and on PCIe  |
    """

    name: str
    format: str
    jobs: pd.DataFrame
    clock: Clock = field(default_factory=Clock)
    rows: int  # the jobs, plus all that are left out
    left_out: Mapping[str, int] = field(default_factory=dict)  # reason: rows
    nodes: int | None = None  # of the machine, if a header says
    cpus: int | None = None
    cpus_are_allocated: bool = False  # not merely requested, so they show whether nodes are shared
    power_is_of_nodes: bool = False  # metered on whole nodes, so void for a job that shares one
    notes: tuple[str, ...] = ()  # whole sentences on what the reader assumed or repaired
