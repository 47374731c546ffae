"""AccaSim 1.1.3, with everything off or done beforehand that its schedule does not need.

The machine is one pool of cores, which gives the same starts as separate nodes and is far faster.
Jobs are parsed and built before the run. AccaSim's only socket belongs to its status daemon,
which stays off.
"""

import collections
import collections.abc
import json
import logging
import tempfile
from pathlib import Path

import numpy as np

collections.Mapping = collections.abc.Mapping  # AccaSim imports the name that Python 3.10 removed

from accasim.base.allocator_class import FirstFit  # noqa: E402
from accasim.base.event_class import Event  # noqa: E402
from accasim.base.scheduler_class import (  # noqa: E402
    EASYBackfilling,
    FirstInFirstOut,
    JobVerification,
)
from accasim.base.simulator_class import Simulator  # noqa: E402
from accasim.utils.reader_class import Reader  # noqa: E402

_LOGGER = logging.getLogger("accasim")
_LOGGER.trace = _LOGGER.debug = lambda message: None  # cheaper than checking the level

_POLICIES = {"easy": EASYBackfilling, "fcfs": FirstInFirstOut}
_FIRST_SUBMIT_S = 2  # AccaSim starts a second earlier, and takes a time of 0 for no time at all


class AccaSim:
    """One SWF log on `nodes` processors under "easy" or "fcfs". `run` can be repeated.

    Size is column 5, or else column 8, and the estimate is column 9, or else the run time. Jobs
    with no run time, no size or more than `nodes` are left out. The others are in order of
    submission, with ties in the file's order.
    """

    def __init__(self, swf: Path | str, nodes: int, policy: str = "easy") -> None:
        self._policy = _POLICIES[policy]
        rows = np.loadtxt(swf, comments=";", usecols=(1, 3, 4, 7, 8), ndmin=2, encoding="latin-1")
        submit, run, allocated, requested, limit = rows[np.argsort(rows[:, 0], kind="stable")].T
        size = np.where(allocated > 0, allocated, requested)
        table = np.column_stack([submit, run, size, np.where(limit > 0, limit, run)])
        table = np.round(table[(run >= 0) & (size > 0) & (size <= nodes)]).astype(np.int64)
        self.submit_s = table[:, 0].astype(np.float64)
        self._shift_s = _FIRST_SUBMIT_S - int(table[0, 0])
        self._jobs = []
        for number, (submit_s, run_s, cores, limit_s) in enumerate(table.tolist()):
            job = Event(number, submit_s + self._shift_s, run_s, 1, {"core": cores})
            job.expected_duration = limit_s
            self._jobs.append(job)
        self._folder = tempfile.TemporaryDirectory(prefix="accasim-")
        self._system = Path(self._folder.name, "system.json")
        pool = {"groups": {"pool": {"core": nodes}}, "resources": {"pool": 1}}
        self._system.write_text(json.dumps(pool))

    def run(self) -> None:
        # AccaSim keeps its settings in a global, so a simulator is built just before it runs.
        Simulator(
            "prepared.swf",
            str(self._system),
            self._policy(FirstFit(), job_check=JobVerification.NO_CHECK),
            reader=_Prepared(self._jobs),
            scheduling_output=False,
            statistics_output=False,
            show_statistics=False,
            RESULTS_FOLDER_PATH=self._folder.name,
            LOG_LEVEL="ERROR",
        ).start_simulation(system_status=False)

    def starts(self) -> np.ndarray:
        """The start of each job of `submit_s`, in the log's seconds."""
        return np.array([job.start_time - self._shift_s for job in self._jobs], np.float64)


class AsDocumented(AccaSim):
    """From an SWF file to a schedule file, with AccaSim's own reader and its default checks."""

    def __init__(self, swf: Path | str, nodes: int, policy: str = "easy") -> None:
        super().__init__(swf, nodes, policy)
        self._swf = Path(self._folder.name, "log.swf")
        lines = (  # its reader refuses a memory of -1
            f"{job.id} {job.queued_time} 0 {job.duration} {cores} -1 1 {cores} "
            f"{job.expected_duration} 1 1 1 1 1 1 1 -1 -1\n"
            for job in self._jobs
            for cores in job.requested_resources.values()
        )
        self._swf.write_text("".join(lines))
        pool = {"groups": {"pool": {"core": nodes, "mem": 10**9}}, "resources": {"pool": 1}}
        self._system.write_text(json.dumps(pool | {"equivalence": {"processor": {"core": 1}}}))

    def run(self) -> None:
        self._files = Simulator(
            str(self._swf),
            str(self._system),
            self._policy(FirstFit()),
            show_statistics=False,
            RESULTS_FOLDER_PATH=self._folder.name,
            LOG_LEVEL="ERROR",
        ).start_simulation(system_status=False)

    def scheduled(self) -> int:
        return len(Path(self._files["sched-"]).read_text().splitlines())


class _Prepared(Reader):
    """A reader, and its own job factory, that hands over jobs already built."""

    def __init__(self, jobs: list[Event]) -> None:
        super().__init__(self)
        self._rest = iter(jobs)

    def _read(self, current_time: int) -> dict | None:
        job = next(self._rest, None)
        if job is None:
            self.stop_submission()
            return None
        return {"queued_time": job.queued_time, "job": job}

    def factory(self, queued_time: int, job: Event) -> Event:
        return job
