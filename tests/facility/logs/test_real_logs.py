import gzip

import numpy as np
import pandas as pd
import pytest

from perwatt import tables
from perwatt.errors import InputError
from perwatt.facility.logs import read_log

STEPS = {"job step": 23, "never started": 6, "still running": 1}
NO_STEPS = {"never started": 6, "still running": 1}
READABLE = {
    "swf/CEA-Curie-sample.swf.gz": (33_742, {"never started": 2610}),
    "swf/KTH-SP2-filtered.swf.gz": (28_481, {}),
    "swf/KTH-SP2-unfiltered.swf.gz": (28_489, {}),
    "swf/NASA-iPSC-1993-3.1-cln.swf.gz": (18_239, {}),
    "swf/RICC-2010-2.swf.gz": (447_794, {}),
    "swf/wagap-2013.swf.gz": (17_898, {"negative run time": 2}),
    "swf-schedules/CEA-curie.pyss-easy.swf.gz": (295_540, {}),
    "sacct/parsable2.txt": (19, STEPS | {"job step": 22}),
    "sacct/parsable2_ALL.txt": (20, STEPS),
    "sacct/parsable2_berlin.txt": (20, NO_STEPS),
    "sacct/parsable2_by_jobid.txt": (20, STEPS | {"never started": 9}),
    "sacct/parsable2_dups.txt": (20, STEPS),
    "sacct/parsable2_epoch.txt": (20, NO_STEPS),
    "sacct/parsable_X.txt": (19, NO_STEPS),
    "sacct/sacct_22.05.json": (20, NO_STEPS),
    "sacct/sample_eagle_data.csv": (1000, {}),
    "sacct/ubccr_sacct_dump2101.log": (6, {"never started": 6, "job step": 2, "damaged row": 1}),
    "jobs-nrel/ground_truth.parquet": (161_266, {}),
    "jobs-surf/tasks.parquet": (7850, {}),
}
REFUSED = ["sacct/csd3_july2023_sample.csv", "sacct/default_table.txt"]


def test_no_file_is_overlooked(shared_data):
    files = [f"{d}/{path.name}" for d in ("swf", "sacct") for path in (shared_data / d).iterdir()]
    assert set(files) <= {*READABLE, *REFUSED}


@pytest.mark.parametrize("name", READABLE)
def test_every_row_is_accounted_for(shared_data, name):
    log = read_log(shared_data / name)
    assert (len(log.jobs), log.left_out) == READABLE[name]
    assert log.rows == len(log.jobs) + sum(log.left_out.values())
    assert log.jobs["submit_s"].is_monotonic_increasing
    assert (log.jobs["run_s"] >= 0).all()
    assert (log.jobs.filter(["nodes", "cpus"]) > 0).any(axis=1).all()


@pytest.mark.parametrize("name", REFUSED)
def test_a_log_without_submit_times_is_refused(shared_data, name):
    with pytest.raises(InputError, match=r"no column for the submit time.*--column submit="):
        read_log(shared_data / name)


def test_starts_can_stand_in_for_submit_times(shared_data):
    with pytest.raises(InputError, match="--column submit=Start"):
        read_log(shared_data / REFUSED[0])
    log = read_log(shared_data / REFUSED[0], columns={"submit": "Start"})
    assert (len(log.jobs), log.left_out) == (1869, {"never started": 131})
    assert log.jobs["submit_s"].equals(log.jobs["start_s"])


def test_kth_is_as_a_plain_reading_gives_it(shared_data):
    path = shared_data / "swf/KTH-SP2-filtered.swf.gz"
    with gzip.open(path) as file:
        plain = np.loadtxt(file, comments=";")
    log = read_log(path)
    found = log.jobs[["job", "submit_s", "run_s", "cpus", "limit_s"]]
    np.testing.assert_array_equal(found, plain[:, [0, 1, 3, 4, 8]])
    np.testing.assert_array_equal(log.jobs["start_s"], plain[:, 1] + plain[:, 2])
    assert (log.nodes, log.cpus, log.clock.zone) == (100, 100, "Europe/Stockholm")
    assert log.clock.wall(np.zeros(1), "")[0] == pd.Timestamp("1996-09-23 14:00:31")


def test_aleas_unix_times_are_dates_and_its_cpu_times_no_load(shared_data):
    log = read_log(shared_data / "swf/wagap-2013.swf.gz")
    assert log.clock.origin == pd.Timestamp(1356996147, unit="s", tz="UTC")
    assert list(log.jobs["submit_s"][:2]) == [0, 548]
    assert "load" not in log.jobs


def test_nrel_energy(shared_data):
    jobs = read_log(shared_data / "jobs-nrel/ground_truth.parquet").jobs
    assert (jobs["power_w"] * jobs["run_s"]).sum() == pytest.approx(1.99326e12, rel=1e-5)
    assert (jobs["power_w"].isna().sum(), (jobs["run_s"] == 0).sum()) == (6937, 1753)


def test_surf_loads_come_from_fragments(shared_data):
    tasks, fragments = (shared_data / f"jobs-surf/{n}.parquet" for n in ("tasks", "fragments"))
    jobs = read_log(tasks, load=fragments).jobs.set_index("job")
    usage = pd.read_parquet(fragments).groupby("id")["cpu_usage"].mean()
    loads = jobs["load"].dropna()
    np.testing.assert_allclose(loads, usage[loads.index.astype(str)] / 33600)
    assert (len(loads), jobs.loc[2133099, "run_s"]) == (6295, 27935)
    assert jobs["start_s"].equals(jobs["submit_s"])


@pytest.mark.parametrize(
    ("name", "zone"),
    [
        ("parsable2_dups.txt", "UTC"),
        ("parsable2_ALL.txt", "UTC"),
        ("parsable2_by_jobid.txt", "UTC"),
        ("parsable2_berlin.txt", "Europe/Berlin"),
        ("sacct_22.05.json", None),
    ],
)
def test_all_dumps_of_one_cluster_agree(shared_data, name, zone):
    logs = [
        read_log(shared_data / "sacct" / n, timezone=zone) for n in (name, "parsable2_epoch.txt")
    ]
    assert logs[0].clock == logs[1].clock
    ours, epochs = (sorted(log.jobs.itertuples(index=False)) for log in logs)
    assert ours == epochs
    jobs = {job.job: job for job in ours}
    assert [jobs[key].name for key in ("17", "18", "25")] == ["pipe|name", "new\nline", "größe"]
    assert {"19_1", "19_2", "19_3", "22+0", "22+1"} < jobs.keys()
    assert (jobs["16"].submit_s, jobs["16"].run_s) == (34, 5)  # held, then suspended


def test_buffalos_pipes_are_put_back(shared_data):
    jobs = read_log(shared_data / "sacct/ubccr_sacct_dump2101.log").jobs
    assert list(jobs["name"][3:]) == ["Job| Name003", "Job| Name |003", "Jo| bNa| me003"]
    assert set(jobs["cpus"][1:]) == {40}


@pytest.mark.parametrize(
    ("name", "chars"),
    [
        ("sacct/parsable2_dups.txt", 730),
        ("sacct/sacct_22.05.json", 1000),
        ("sacct/sample_eagle_data.csv", 20_000),
        ("swf/KTH-SP2-filtered.swf.gz", 200_000),
    ],
)
def test_the_size_of_blocks_changes_nothing(shared_data, monkeypatch, name, chars):
    whole = read_log(shared_data / name)
    monkeypatch.setattr(tables.files, "BLOCK_CHARS", chars)
    pieces = read_log(shared_data / name)
    pd.testing.assert_frame_equal(pieces.jobs, whole.jobs, check_categorical=False)
    assert (pieces.rows, pieces.left_out) == (whole.rows, whole.left_out)
