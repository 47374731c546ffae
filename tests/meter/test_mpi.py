"""Under a real mpiexec, with real mpi4py programs."""

import json
import sys

import pytest
from standins.cluster import cluster as cluster
from standins.cluster import eventually, launch
from standins.cluster import mpiexec as mpiexec
from standins.command import PERWATT
from standins.node import energies, gpu
from standins.node import node as node

import perwatt as pw
from perwatt.errors import InputError
from perwatt.store.runs import find_runs

PRELUDE = """
import os, sys, time
from pathlib import Path
from mpi4py import MPI
comm = MPI.COMM_WORLD

def draw(joules):
    zone = Path(os.environ["ZONE"])
    zone.with_name("new").write_text(str(int(zone.read_text()) + joules * 10**6))
    zone.with_name("new").replace(zone)
"""


def program(text):
    return [sys.executable, "-c", PRELUDE + text]


@pytest.fixture
def zone(node, monkeypatch):
    monkeypatch.setenv("ZONE", str(node.zone("0", "package-0").file))


@pytest.mark.usefixtures("zone")
def test_four_ranks_on_one_node_report_the_energy_of_one_node(mpiexec):
    job = program("assert comm.allreduce(comm.rank) == 6\nif comm.rank == 0: draw(40)")
    done = launch(*mpiexec, "-n", "4", *PERWATT, "run", "--json", "-", "--", *job)
    data = json.loads(done.stdout)
    assert (done.returncode, done.stderr.count("Energy ")) == (0, 1)
    assert (data["energy_j"], data["origin"]) == (pytest.approx(40), "measured")
    assert [(run.details["ranks"], run.reading.complete) for run in find_runs()] == [(4, True)]


@pytest.mark.usefixtures("zone")
@pytest.mark.parametrize("end", ["comm.Abort(3)", "os.kill(os.getpid(), 9)"])
def test_a_job_that_mpiexec_kills_is_recorded_with_what_it_lacks(mpiexec, end):
    job = program(f"comm.Barrier()\nif comm.rank: draw(40); {end}\ncomm.Barrier()")
    assert launch(*mpiexec, "-n", "2", *PERWATT, "run", "--", *job).returncode != 0
    (run,) = eventually(find_runs)
    assert (run.reading.energy_j, run.reading.complete) == (pytest.approx(40), False)
    assert 0 in run.details["missing_ranks"]


def on_hosts(cluster, hosts, argv):
    """mpiexec's arguments for one rank on each of `hosts`."""
    words = []
    for host in hosts:
        words += [":", "-n", "1", "env", *(f"{k}={v}" for k, v in cluster.nodes[host].items())]
        words += argv
    return words[1:]


def test_the_proxies_of_one_mpiexec_are_one_launch(mpiexec, cluster):
    ranks = on_hosts(cluster, ["n1", "n2"], [*PERWATT, "run", *program("draw(10 + comm.rank)")])
    launch(*mpiexec, "-hosts", "127.0.0.1,127.0.0.2", *ranks)
    (run,) = find_runs()
    assert energies(run.reading) == pytest.approx({"n1/package-0": 10, "n2/package-0": 11})


def test_a_region_counts_nodes_and_gpus_once_and_every_rank_gets_it(mpiexec, cluster, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", json.dumps([gpu(number) for number in range(4)]))
    job = program("""
os.environ["CUDA_VISIBLE_DEVICES"] = ["0", "0,1", "3"][comm.rank]
import perwatt as pw
region = pw.measure("solve", comm=comm, sync=False)
with region:
    if comm.rank:
        time.sleep(0.3)  # after the rank that meters n1 has ended
        draw(10 * comm.rank)
assert len(set(comm.allgather(region.reading.energy_j))) == 1
step = pw.measure("step", comm=comm, sync=False)(lambda: None)
step(), step(), step()
""")
    done = launch(*mpiexec, *on_hosts(cluster, ["n1", "n1", "n2"], job))
    assert done.returncode == 0, done.stderr
    (solve,) = find_runs(name="solve")
    parts = energies(solve.reading)
    assert parts.keys() == {"n1/package-0", "n1/gpu-0", "n1/gpu-1", "n2/package-0", "n2/gpu-3"}
    assert (parts["n1/package-0"], parts["n2/package-0"]) == pytest.approx((10, 20))
    assert sum(run.details["calls"] for run in find_runs(name="step")) == 3


@pytest.mark.usefixtures("zone")
@pytest.mark.parametrize("failing", [0, 1])
def test_an_exception_gets_out_while_other_ranks_are_stuck(mpiexec, monkeypatch, failing):
    monkeypatch.setenv("PERWATT_RANK_WAIT", "0.2s")
    job = program(f"""
import perwatt as pw
try:
    with pw.measure("solve", comm=comm):
        if comm.rank == {failing}:
            raise KeyError
        comm.Barrier()
except KeyError:
    comm.Barrier()
""")
    done = launch(*mpiexec, "-n", "2", *job)
    assert done.returncode == 0, done.stderr
    (run,) = find_runs()
    assert run.details["failed_ranks"] == [failing]
    assert run.details["missing_ranks"] == ([] if failing else [1])


def test_what_is_not_a_communicator_is_refused():
    with pytest.raises(InputError, match="COMM_WORLD"):
        pw.measure("solve", comm="world")


def test_a_bad_meter_setting_stops_every_rank_and_hangs_none(mpiexec, monkeypatch):
    monkeypatch.setenv("PERWATT_METER", "no-such-kind")
    job = program("""
import perwatt as pw
from perwatt.errors import InputError
try:
    with pw.measure("solve", comm=comm):
        sys.exit(9)
except InputError as error:
    assert all(comm.allgather("no known kind" in str(error)))
""")
    done = launch(*mpiexec, "-n", "2", *job)
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("zone")
def test_a_decorated_generator_is_metered_to_its_end_under_its_own_name(mpiexec):
    job = program("""
import perwatt as pw
@pw.measure(comm=comm)
def steps():
    yield
    if comm.rank: draw(40)
list(steps())
""")
    launch(*mpiexec, "-n", "2", *job)
    (run,) = find_runs()
    assert (run.name, run.reading.energy_j) == ("steps", pytest.approx(40))


def test_a_region_counts_gpus_that_only_other_ranks_can_see(mpiexec, node):
    job = program(f"""
os.environ["STANDIN_GPUS"] = {[json.dumps([gpu(number)]) for number in range(2)]!r}[comm.rank]
os.environ["PERWATT_METER"] = "command:echo 9"  # which gives way to the GPU inside it
import perwatt as pw
with pw.measure("solve", comm=comm, sync=False):
    time.sleep(0.5)
""")
    launch(*mpiexec, "-n", "2", *job)
    (run,) = find_runs()
    uuids = [part.details["uuid"] for part in run.reading.parts if "uuid" in part.details]
    assert uuids == [gpu(0)["uuid"], gpu(1)["uuid"]]
