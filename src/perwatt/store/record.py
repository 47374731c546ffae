"""A stored run: a reading, what produced it, and where."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perwatt.reading import Reading


class SlurmJob(NamedTuple):
    job_id: str
    job_name: str | None = None
    nodes: int | None = None
    tasks: int | None = None
    cpus_on_node: int | None = None

    @classmethod
    def around(cls, environ: Mapping[str, str]) -> "SlurmJob | None":
        """The job that a process with this environment is in. Old releases spell names apart."""

        def first(*names: str) -> str | None:
            return next(filter(None, (environ.get(f"SLURM_{name}") for name in names)), None)

        def number(*names: str) -> int | None:
            text = first(*names) or ""
            return int(text) if text.isdecimal() and len(text) < 10 else None

        if (job_id := first("JOB_ID", "JOBID")) is None:
            return None
        return cls(
            job_id,
            first("JOB_NAME"),
            number("JOB_NUM_NODES", "NNODES"),
            number("NTASKS", "NPROCS"),
            number("CPUS_ON_NODE"),
        )


@dataclass(frozen=True)
class Run:
    reading: Reading
    kind: str  # "run", "region", "bench"
    name: str
    host: str
    details: Mapping[str, Any] = field(default_factory=dict)  # any JSON
    command: tuple[str, ...] | None = None
    exit_status: int | None = None
    slurm: SlurmJob | None = None
    id: int | None = None  # given by the store

    @classmethod
    def here(
        cls, reading: Reading, kind: str, name: str, details: Mapping[str, Any] | None = None
    ) -> "Run":
        """A run on this host, in the Slurm job that this process is in."""
        slurm = SlurmJob.around(os.environ)
        return cls(reading, kind, name, os.uname().nodename, details or {}, slurm=slurm)

    def to_json(self, *, traces: bool = False) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": self.kind,
            "name": self.name,
            "command": None if self.command is None else list(self.command),
            "exit_status": self.exit_status,
            **self.reading.to_json(traces=traces),
            "host": self.host,
            "slurm": self.slurm._asdict() if self.slurm else None,
            "details": dict(self.details),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Run":
        return cls(
            Reading.from_json(data),
            data["kind"],
            data["name"],
            data["host"],
            data["details"],
            None if data["command"] is None else tuple(data["command"]),
            data["exit_status"],
            SlurmJob(**data["slurm"]) if data["slurm"] else None,
            data["id"],
        )
