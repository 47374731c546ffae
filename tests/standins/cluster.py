"""Several nodes on one machine, under a stand-in srun or a real mpiexec."""

import functools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from standins.command import PATIENCE_S
from standins.node import Node

SITE = Path(__file__).with_name("cluster_site")
MPICH = Path(__file__).parents[2] / ".venv-mpi"
_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Cluster:
    """A Slurm allocation whose nodes each have one RAPL package, which moves only when told."""

    def __init__(self, root, monkeypatch, hosts):
        self._patch = monkeypatch
        self.zones = {h: Node(root / h, monkeypatch).zone("0", "package-0") for h in hosts}
        self.nodes = {
            host: {"STANDIN_HOST": host, "PERWATT_SYSFS": str(root / host), "ZONE": str(zone.file)}
            for host, zone in self.zones.items()
        }
        self.set(hosts[0])
        (srun := root / "srun").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -S "{SITE}/srun.py" "$@"\n'
        )
        srun.chmod(0o755)
        monkeypatch.setenv("PATH", str(root), prepend=os.pathsep)
        monkeypatch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
        monkeypatch.setenv("SLURM_JOB_ID", "4711")
        monkeypatch.setenv("SLURM_JOB_NUM_NODES", str(len(hosts)))
        monkeypatch.setenv("PERWATT_RANK_WAIT", f"{PATIENCE_S}s")

    def set(self, host, **variables):
        self.nodes[host] |= variables
        self._patch.setenv("STANDIN_NODES", json.dumps(list(self.nodes.values())))

    def tasks(self, *variables):
        self._patch.setenv("STANDIN_TASKS", json.dumps(dict(enumerate(variables))))


def draw(joules):
    """Shell text with which a task draws energy from its node."""
    add = f'echo $(( $(cat "$ZONE") + {joules} * 1000000 )) > "$ZONE.new"; mv "$ZONE.new" "$ZONE"'
    return f'(flock 9; {add}) 9> "$ZONE.lock"'


def launch(*argv, **options):
    return subprocess.run(
        argv, capture_output=True, text=True, timeout=2 * PATIENCE_S, check=False, **options
    )


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return Cluster(tmp_path / "cluster", monkeypatch, ["n1", "n2"])


@functools.cache
def _own_network():
    """mpiexec listens on every interface, so where it is allowed it gets nothing but loopback."""
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, "-S", "-c", _LOOPBACK_UP]
    return prefix if shutil.which("unshare") and not launch(*prefix, "true").returncode else []


@pytest.fixture
def mpiexec(monkeypatch):
    """The MPICH that `make test` installs, kept to loopback and shared memory."""
    if not (MPICH / "bin/mpiexec").exists():
        stop = pytest.fail if os.environ.get("PERWATT_REQUIRE_MPI") else pytest.skip
        stop("MPICH is absent: 'make test' installs it in .venv-mpi")
    settings = {"MPI4PY_LIBMPI": str(MPICH / "lib/libmpi.so.12"), "UCX_TLS": "self,sm"}
    settings |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "PERWATT_RANK_WAIT": f"{PATIENCE_S}s"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return [
        *_own_network(),
        str(MPICH / "bin/mpiexec"),
        "-launcher",
        "fork",
        "-localhost",
        "127.0.0.1",
    ]
