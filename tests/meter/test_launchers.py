import os
import shlex

import pytest

from perwatt.meter.launchers import Launch, job_environment, launches

ONE_NODE = {"SLURM_JOB_NUM_NODES": "1", "SLURMD_NODENAME": "here"}
FOUR_NODES = {"SLURM_JOB_NUM_NODES": "4", "SLURMD_NODENAME": "here"}
LOGIN_NODE = {"SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_NODELIST": "far-away-17"}


def remote(line, environ):
    return {launch.launcher for launch in launches(shlex.split(line), environ) if launch.remote}


@pytest.mark.parametrize(
    ("line", "environ", "launcher"),
    [
        ("srun ./app", {}, "srun"),
        ("/opt/slurm/bin/srun ./app", FOUR_NODES, "srun"),
        ("srun ./app", LOGIN_NODE, "srun"),
        ("srun -N2 ./app", ONE_NODE, "srun"),
        ("srun --nodes=2 ./app", ONE_NODE, "srun"),
        ("ssh far ./app", {}, "ssh"),
        ("sbatch job.sh", {}, "sbatch"),
        ("mpirun -n 8 ./app", FOUR_NODES, "mpirun"),
        ("mpirun -n 8 ./app", {"LSB_MCPU_HOSTS": "far1 4 far2 4"}, "mpirun"),
        ("mpirun --map-by node -H localhost,far:4 ./app", {}, "mpirun"),
        ("mpiexec.hydra -genv A B -hosts=far1,far2 ./app", {}, "mpiexec"),
        ("mpiexec -f no-such-file ./app", {}, "mpiexec"),
        ("torchrun --nnodes 2 train.py", {}, "torchrun"),
        ("env A=1 timeout -k 5 10m nice -n 3 ssh far ./app", {}, "ssh"),
        ("bash -lc 'cd work&&A=1 srun ./app | tee log'", {}, "srun"),
        ("sh -c 'for h in a b\ndo ssh $h ./app\ndone'", {}, "ssh"),
    ],
)
def test_work_on_other_nodes_is_recognised(line, environ, launcher):
    assert remote(line, environ) == {launcher}


@pytest.mark.parametrize(
    ("line", "environ"),
    [
        ("./app srun", FOUR_NODES),
        ("grep ssh /etc/services", {}),
        ("sh -c 'echo srun; man ssh # ssh far'", {}),
        ('sh -c "it\'s unbalanced"', {}),
        ("mpirun -n 4 ./app", {}),
        ("mpirun -n 4 ./app", ONE_NODE),
        ("mpirun -n 4 true -f input -H far", {}),
        (f"mpirun -H localhost:2,{os.uname().nodename} ./app", FOUR_NODES),
        ("torchrun --nproc-per-node 8 train.py", {}),
    ],
)
def test_local_work_is_left_alone(line, environ):
    assert launches(shlex.split(line), environ) == set()


def test_srun_on_the_only_node_is_local_but_not_among_the_commands_processes():
    assert launches(["srun", "-n", "4", "./app"], ONE_NODE) == {Launch("srun", remote=False)}


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [("# mine\nlocalhost slots=4\n", set()), ("localhost\nfar\n", {"mpirun"})],
)
def test_host_files_are_read(tmp_path, hosts, expected):
    (file := tmp_path / "hosts").write_text(hosts)
    assert remote(f"mpirun --hostfile {file} ./app", {}) == expected
    assert remote("mpirun ./app", {"PBS_NODEFILE": str(file)}) == expected


def test_a_leading_env_sets_the_jobs_variables():
    argv = ["/usr/bin/env", "A=1=2", "./app", "B=3"]
    assert job_environment(argv, {"A": "0", "C": "4"}) == {"A": "1=2", "C": "4"}
