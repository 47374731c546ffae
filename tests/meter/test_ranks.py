import pytest

from perwatt.meter.ranks import find_rank

STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "2", "SLURM_PROCID": "6", "SLURM_NODEID": "3"}
STEP |= {"SLURM_STEP_NUM_TASKS": "7", "SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "8", "PMIX_NAMESPACE": "a@1"}
OPEN_MPI |= {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}
HYDRA = {"PMI_RANK": "1", "PMI_SIZE": "8", "MPI_LOCALNRANKS": "4"}
PALS = {"PALS_RANKID": "5", "PALS_LOCAL_SIZE": "4", "PALS_APID": "a"}


@pytest.mark.parametrize(
    ("environ", "naming", "expected"),
    [
        (STEP, "SLURM_STEP_ID", (6, 7, 1)),
        (STEP | {"PMI_RANK": "6", "PMI_SIZE": "7"}, "SLURM_JOB_ID", (6, 7, 1)),
        (STEP | OPEN_MPI, "PMIX_NAMESPACE", (1, 8, 4)),
        (STEP | HYDRA | {"I_MPI_HYDRA_UUID": "a"}, "I_MPI_HYDRA_UUID", (1, 8, 4)),
        (PALS, "PALS_APID", (5, None, 4)),
    ],
)
def test_a_rank_and_its_launch_come_from_the_variables(environ, naming, expected):
    rank = find_rank(environ)
    assert rank[:3] == expected
    assert "" != rank.launch != find_rank(environ | {naming: "99"}).launch


@pytest.mark.parametrize(
    "environ",
    [
        {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "64"},  # a batch script
        STEP | {"SLURM_STEP_ID": "4294967290"},  # salloc's shell
        STEP | {"SLURM_PTY_PORT": "4000"},
        STEP | OPEN_MPI | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"},
        OPEN_MPI | {"OMPI_COMM_WORLD_RANK": "many"},
    ],
)
def test_what_is_no_rank_among_others(environ):
    assert find_rank(environ) is None


def test_hydras_variables_without_hydra_name_no_launch():
    assert find_rank(HYDRA).launch == ""
