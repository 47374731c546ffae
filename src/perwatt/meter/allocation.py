"""One sampler on every node of a Slurm allocation, as a step that overlaps the job's own."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from perwatt.errors import InputError
from perwatt.meter.agent import TAG
from perwatt.meter.launchers import sampler_patience_s
from perwatt.meter.station import Options
from perwatt.store.nodes import combine, lacking, some
from perwatt.store.record import Run
from perwatt.units import parse

_START = 6  # times the patience: Python loads slowly from a file system that all nodes ask at once
_END_S = 5.0
# srun reads its options from variables too, and the job's would reshape or redirect this step.
# fmt: off
_NOT_INHERITED = (
    "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_PER_", "SRUN_CPUS_PER_", "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_GPU_FREQ", "SLURM_TRES_BIND", "SLURM_CPU_BIND",
    "SLURM_CPU_FREQ", "SLURM_MEM_", "SLURM_DISTRIBUTION", "SLURM_DIST_", "SLURM_EXCLUSIVE",
    "SLURM_EXACT", "SLURM_HINT", "SLURM_HOSTFILE", "SLURM_LABELIO", "SLURM_STD", "SLURM_UNBUFFERED",
    "SLURM_BCAST", "SLURM_THREADS_PER_CORE", "SRUN_CONTAINER",
)
_STEP = (
    "--overlap", "--ntasks-per-node=1", "--mem=0", "--mpi=none", "--cpu-bind=none", "--input=all",
    "--export=ALL", "--kill-on-bad-exit=0", "--wait=0", "--no-kill", "--job-name=perwatt",
)
# fmt: on


class Samplers:
    """Make them with `sampling`. They are driven as a `Station` is."""

    def __init__(self, step: "subprocess.Popen[bytes]", nodes: int, options: Options) -> None:
        assert step.stdin
        assert step.stdout
        self._orders, self._answers = step.stdin, step.stdout
        self._nodes, self._options = nodes, options
        self._patience_s = sampler_patience_s(os.environ)
        self._unread = b""
        self._pieces: dict[str, list[str]] = {}
        self._hosts: dict[str, str] = {}  # of the samplers that have answered every order
        self._lost: list[str] = []
        self.complaint = "none answered"  # the last thing that srun or Python said

    def start(self) -> bool:
        """Whether any sampler is ready."""
        brief = json.dumps({"options": self._options, "nodes": self._nodes})
        greetings = self._ask(brief, _START * self._patience_s, self._nodes)
        self._hosts = {name: answer["host"] for name, answer in greetings.items()}
        return bool(self._order("start", _START * self._patience_s))

    @property
    def everywhere(self) -> bool:
        return len(self._hosts) == self._nodes

    def prepare(self) -> None:
        self._order(
            "prepare", (self._options.baseline_s or 0.0) + self._marker_s + self._patience_s
        )

    def open(self) -> None:
        self._order("open", self._patience_s)

    def close(self) -> None:
        self._order("close", self._patience_s)

    def mark(self) -> None:
        self._order("mark", self._marker_s + self._patience_s)

    def run(self) -> Run | None:
        """What the nodes drew between `open` and `close`, unless no sampler is left."""
        nodes = [Run.from_json(data) for data in self._order("report", self._patience_s).values()]
        if not nodes:
            return None
        run = combine(sorted(nodes, key=lambda node: node.host))
        reading = run.reading
        if self._lost:
            reading = lacking(reading, some(sorted(self._lost)), "the sampler stopped answering")
        if silent := self._nodes - len(self._hosts) - len(self._lost):
            what = f"{silent} of {self._nodes} nodes"
            reading = lacking(reading, what, f"no sampler started there ({self.complaint})")
        return replace(run, reading=reading)

    @property
    def _marker_s(self) -> float:
        """More than a marker takes."""
        if not self._options.markers:
            return 0.0
        from perwatt.meter import markers

        return 30 * parse(os.environ.get(markers.BEAT_VARIABLE) or f"{markers.BEAT_S}s", "s")

    def _order(self, order: str, patience_s: float) -> dict[str, Any]:
        answers = self._ask(order, patience_s, len(self._hosts))
        for name, answer in answers.items():
            if "error" in answer:
                raise InputError(f"On {self._hosts[name]}: {answer['error']}")
        self._lost += [self._hosts.pop(name) for name in self._hosts.keys() - answers.keys()]
        return answers

    def _ask(self, order: str, patience_s: float, expected: int) -> dict[str, Any]:
        with suppress(OSError):
            self._orders.write(f"{order}\n".encode())
        answers: dict[str, Any] = {}
        deadline = time.monotonic() + patience_s
        while len(answers) < expected and (left_s := deadline - time.monotonic()) > 0:
            if not select.select([self._answers], [], [], left_s)[0]:
                break
            if not (data := self._answers.read(1 << 16)):
                break
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                answers |= self._hear(line.decode(errors="replace"))
        return answers

    def _hear(self, line: str) -> dict[str, Any]:
        match line.split(" ", 2):
            case [tag, name, piece] if tag == TAG:
                self._pieces.setdefault(name, []).append(piece[1:])
                if piece[:1] == ".":
                    text = "".join(self._pieces.pop(name))
                    with suppress(ValueError):
                        if name in self._hosts or not self._hosts:
                            return {name: json.loads(text)}
            case _ if line.strip():
                self.complaint = line.strip()
        return {}


@contextmanager
def sampling(nodes: int, options: Options, environ: Mapping[str, str]) -> Iterator[Samplers]:
    """Raises `OSError` without srun. The step ends with its input, and so with this process."""
    step = subprocess.Popen(
        [
            *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", *_STEP),
            *(sys.executable, "-P", "-m", "perwatt.meter.agent"),
        ],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={name: text for name, text in environ.items() if not name.startswith(_NOT_INHERITED)},
        start_new_session=True,  # Ctrl-C is for the job's own step
    )
    try:
        yield Samplers(step, nodes, options)
    finally:
        for end in (step.terminate, step.kill, step.wait):
            try:
                step.communicate(timeout=_END_S)
                break
            except subprocess.TimeoutExpired:
                end()
