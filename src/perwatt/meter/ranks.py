"""Telling from a launcher's variables which rank of which launch this process is."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from perwatt.meter.launchers import only_passes_on
from perwatt.runtime.processes import Process

_SPECIAL_STEPS = 0xFFFFFFF0  # Slurm numbers the batch, extern and interactive steps from here
_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


class _Launcher(NamedTuple):
    rank: str
    size: str
    on_node: str
    launch: tuple[str, ...]  # the first is needed, and the rest keep launches further apart


# An MPI launcher inside a Slurm job passes on Slurm's variables too, so Slurm comes last.
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_ORTE = ("OMPI_MCA_orte_precondition_transports", "OMPI_MCA_orte_hnp_uri")
_HYDRA = _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ("MPI_LOCALNRANKS",))
_SLURM = _Launcher(
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "",
    ("SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_HOST", "SLURM_SRUN_COMM_PORT"),
)
_LAUNCHERS = (
    _Launcher(*_OPEN_MPI, ("PMIX_NAMESPACE", *_ORTE)),
    _Launcher(*_OPEN_MPI, ("OMPI_MCA_ess_base_jobid", *_ORTE)),
    _Launcher(*_HYDRA[:3], ("I_MPI_HYDRA_UUID",)),
    _HYDRA,
    _Launcher("PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_SIZE", ("PALS_APID",)),
    _SLURM,
)


class Rank(NamedTuple):
    number: int
    size: int | None  # Cray PALS may not tell
    on_node: int | None
    launch: str  # the same on every rank. Empty if this process only inherited the variables
    script: int | None = None  # the process that the launcher started, if it is not this one
    daemon: Process | None = None  # what started this node's ranks


def find_rank(environ: Mapping[str, str] = os.environ) -> Rank | None:
    """None outside a launch of several ranks."""
    for launcher in _LAUNCHERS:
        number = _number(environ.get(launcher.rank))
        if number is not None and environ.get(launcher.launch[0]):
            return _rank(launcher, number, environ)
    return None


def _rank(launcher: _Launcher, number: int, environ: Mapping[str, str]) -> Rank | None:
    size, on_node = _number(environ.get(launcher.size)), _number(environ.get(launcher.on_node))
    if launcher is _SLURM:
        step = environ["SLURM_STEP_ID"]
        if not step.isdecimal() or int(step) >= _SPECIAL_STEPS or "SLURM_PTY_PORT" in environ:
            return None
        size, on_node = size or _number(environ.get("SLURM_NTASKS")) or 1, _tasks_here(environ)
    if size is not None and (size < 2 or number >= size):
        return None

    daemon, between = _lineage(environ, [launcher.rank, launcher.size, *launcher.launch])
    names = [environ.get(name, "") for name in launcher.launch]
    if launcher is _HYDRA:
        names = _hydra_launch(daemon, one_node=on_node == size)
    if not names or not all(only_passes_on(process.argv) for process in between):
        return Rank(number, size, on_node, "")
    launch = "\n".join([*names, *(environ.get(name, "") for name in _JOBS), str(size)])
    return Rank(number, size, on_node, launch, between[-1].pid if between else None, daemon)


def _lineage(environ: Mapping[str, str], names: list[str]) -> tuple[Process | None, list[Process]]:
    """The process that set the variables, and those through which they came down to this one."""
    between: list[Process] = []
    process = Process.find(os.getppid())
    while process and not _is_hydra(process):
        theirs = process.environ
        if any(theirs.get(name) != environ.get(name) for name in names):
            break
        between.append(process)
        process = Process.find(process.parent)
    return process, between


def _is_hydra(process: Process) -> bool:
    return "".join(process.argv[:1]).endswith("pmi_proxy")


def _hydra_launch(proxy: Process | None, *, one_node: bool) -> list[str]:
    """Hydra names a launch in no variable, but tells each node's proxy where mpiexec listens."""
    if proxy is None or not _is_hydra(proxy):
        return []
    if one_node:
        return [str(proxy.pid), str(proxy.started), *proxy.argv]
    options = dict(pairwise(proxy.argv))
    port = options.get("--control-port")
    return [port, options.get("--pgid", "")] if port else []


def _tasks_here(environ: Mapping[str, str]) -> int | None:
    """From a list such as "2(x3),1", and this node's place in it."""
    place = _number(environ.get("SLURM_NODEID"))
    listed = environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        if place is not None and (place := place - int(nodes or 1)) < 0:
            return int(tasks)
    return None


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 8 else None
