"""Telling when a command starts work on other nodes, which this node's sensors cannot see."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from perwatt.errors import InputError
from perwatt.units import parse

# fmt: off
_ALWAYS_REMOTE = {
    "ssh", "rsh", "pdsh", "clush", "pssh", "parallel-ssh", "sbatch", "salloc", "qsub", "qrsh",
    "pbsdsh", "bsub", "blaunch", "jsrun", "aprun", "mpirun_rsh",
}
_MPI = {"mpirun", "mpiexec", "mpiexec_mpt", "orterun", "prterun", "ibrun"}
# Programs that run the rest of their arguments. A shell does so for a script that it interprets.
_WRAPPERS = {
    "env", "time", "nice", "nohup", "timeout", "stdbuf", "taskset", "numactl", "setsid", "exec",
    "command", "sudo", "sshpass", "do", "then", "else", "if",
}
_CONTAINERS = {"apptainer", "singularity", "starter", "starter-suid", "shifter", "ch-run", "enroot"}
# fmt: on
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}
_LAUNCHERS = _ALWAYS_REMOTE | _MPI | {"srun", "torchrun"}
_HOST_LISTS = {"H", "host", "hosts", "hostlist"}
_HOST_FILES = {"f", "hostfile", "machinefile", "default-hostfile"}
_RANK_PATIENCE_S = 5.0
_SAMPLER_PATIENCE_S = 10.0
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)


class Launch(NamedTuple):
    """A launcher whose work is not among the command's own processes on this node."""

    launcher: str
    remote: bool  # if not, a daemon runs it here


def launches(argv: Sequence[str], environ: Mapping[str, str]) -> set[Launch]:
    """What this command line launches, looking through wrappers and `sh -c`."""
    wrapped = False
    for place, word in enumerate(argv):
        name, rest = _program(word), argv[place + 1 :]
        if name in _LAUNCHERS:
            remote = _is_remote(name, rest, environ)
            return {Launch(name, remote)} if remote or name == "srun" else set()
        if name in _SHELLS:
            for option, script in pairwise(rest):
                if re.fullmatch(r"-[a-z]*c", option):
                    return {one for line in _commands(script) for one in launches(line, environ)}
        if name in _WRAPPERS or name in _SHELLS:
            wrapped = True
        elif not (_ASSIGNMENT.fullmatch(word) or (wrapped and re.match(r"[-\d]", word))):
            break
    return set()


def only_passes_on(argv: Sequence[str]) -> bool:
    """Whether a process is a shell, a wrapper or a container, and so not a job's own program."""
    name = _program(argv[0]).partition(" ")[0].lower() if argv else ""
    return name in _SHELLS | _WRAPPERS | _CONTAINERS


def allocated_nodes(environ: Mapping[str, str]) -> int:
    """The size of the Slurm allocation that this process is in, or 0."""
    nodes = _slurm_nodes(environ)
    return int(nodes) if environ.get("SLURM_JOB_ID") and nodes.isdecimal() else 0


def fills_allocation(launched: set[Launch]) -> bool:
    """Whether work goes to other nodes, and only through launchers that stay in an allocation."""
    remote = {one.launcher for one in launched if one.remote}
    return bool(remote) and remote <= _MPI | {"srun"}


def rank_patience_s(environ: Mapping[str, str]) -> float:
    """How long to wait for ranks that may never come."""
    return _patience_s(environ, "PERWATT_RANK_WAIT", _RANK_PATIENCE_S)


def sampler_patience_s(environ: Mapping[str, str]) -> float:
    """How long to wait for the answer of another node's sampler."""
    return _patience_s(environ, "PERWATT_SAMPLER_WAIT", _SAMPLER_PATIENCE_S)


def _patience_s(environ: Mapping[str, str], variable: str, usual_s: float) -> float:
    if not (text := environ.get(variable)):
        return usual_s
    try:
        return min(max(parse(text, "s"), 0.1), 3600.0)
    except InputError as error:
        raise InputError(f"{variable}: {error}") from None


def running_under(pid: int) -> Iterator[list[str]]:
    """The command lines of a process and its descendants, which show what scripts launch."""
    waiting = [str(pid)]
    while waiting:
        process = waiting.pop()
        try:
            line = Path(f"/proc/{process}/cmdline").read_bytes()
            waiting += Path(f"/proc/{process}/task/{process}/children").read_text().split()
        except OSError:
            continue
        yield os.fsdecode(line).split("\0")[:-1]


def job_environment(argv: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The environment with the settings of a leading `env NAME=VALUE`, which may choose GPUs."""
    settings = dict(environ)
    for word in argv[1:] if _program(argv[0]) == "env" else ():
        if not _ASSIGNMENT.fullmatch(word):
            break
        name, _, settings[name] = word.partition("=")
    return settings


def _program(word: str) -> str:
    name = word.rpartition("/")[2]
    family = name.partition(".")[0]  # as in mpiexec.hydra and mpirun.openmpi
    return family if family in _MPI else name


def _commands(script: str) -> list[list[str]]:
    lexer = shlex.shlex(script.replace("\n", "\n;"), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    try:
        groups = groupby(lexer, lambda word: bool(word) and not word.strip(";&|()"))
        return [list(words) for separator, words in groups if not separator]
    except ValueError:
        return []


def _is_remote(name: str, arguments: Sequence[str], environ: Mapping[str, str]) -> bool:
    options = _options(arguments)
    if name == "torchrun":
        return options.get("nnodes", "1") not in ("1", "1:1")
    if name == "srun":
        here = "SLURMD_NODENAME" in environ or _is_here(environ.get("SLURM_JOB_NODELIST", ""))
        one_node = options.get("N", options.get("nodes", "1")) in ("1", "1-1")
        return not (_slurm_nodes(environ) == "1" and here and one_node)
    if name not in _MPI:
        return True
    hosts = [host for key in _HOST_LISTS & options.keys() for host in options[key].split(",")]
    hosts += [host for key in _HOST_FILES & options.keys() for host in _hosts_in(options[key])]
    if hosts:
        return not all(map(_is_here, hosts))
    hosts = environ.get("LSB_MCPU_HOSTS", "").split()[::2]
    for variable in ("PBS_NODEFILE", "PE_HOSTFILE", "HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"):
        if environ.get(variable):
            hosts += _hosts_in(environ[variable])
    return _slurm_nodes(environ) not in ("", "1") or not all(map(_is_here, hosts))


def _options(arguments: Sequence[str]) -> dict[str, str]:
    """A launcher's options, each with the word after it, up to the program that it starts."""
    options, key = {}, ""
    for word in arguments:
        if glued := re.fullmatch(r"-(N)(\d.*)|--?([\w-]+)=(.*)", word):
            options[glued[1] or glued[3]], key = glued[2] or glued[4], ""
        elif word.startswith("-"):
            key = word.lstrip("-")
        elif key in _HOST_LISTS | _HOST_FILES or key.endswith(("-by", "-to")):
            options[key], key = word, ""
        elif shutil.which(word):
            break
        else:
            options[key], key = word, ""
    return options


def _slurm_nodes(environ: Mapping[str, str]) -> str:
    return environ.get("SLURM_JOB_NUM_NODES") or environ.get("SLURM_NNODES") or ""


def _hosts_in(file: str) -> list[str]:
    """The first word of each line. What cannot be read without using it up may name any host."""
    try:
        text = Path(file).read_text(errors="replace") if Path(file).is_file() else "unknown"
    except OSError:
        text = "unknown"
    return [words[0] for line in text.splitlines() if (words := line.partition("#")[0].split())]


def _is_here(host: str) -> bool:
    name = host.partition(":")[0]
    short = name.partition(".")[0]
    return name in ("", "127.0.0.1") or short in ("localhost", os.uname()[1].partition(".")[0])
