import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from standins.command import python
from standins.readings import part, reading

from perwatt.errors import InputError
from perwatt.store import database
from perwatt.store.database import FILE_NAME, StoreError
from perwatt.store.record import Run, SlurmJob
from perwatt.store.runs import attach, find_runs, load_run, save, save_runs


def sql(home, script):
    home.mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / FILE_NAME)) as connection:
        connection.executescript(script)


def ask(home, query):
    with closing(sqlite3.connect(home / FILE_NAME)) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.fixture
def version_1(home):
    sql(home, Path(__file__).with_name("version_1.sql").read_text())


def test_a_run_comes_back_whole():
    original = replace(
        Run.here(reading(part(), part("gpu-0", 300)), "run", "it's; DROP TABLE runs", {"n": [1]}),
        command=("./a", "caf\udce9"),
        exit_status=3,
        slurm=SlurmJob("17_2", "flow", 4, 128, 32),
    )
    assert save_runs([original]) == [1]
    assert load_run(1) == load_run("last") == replace(original, id=1)


def test_a_name_that_is_not_utf8_is_stored_and_found():
    save(reading(), "run", "caf\udce9")
    assert [run.name for run in find_runs(name="caf\udce9")] == ["caf\\udce9"]


def test_runs_are_found_by_kind_name_and_job(monkeypatch):
    save(reading(), "bench", "gemm")
    monkeypatch.setenv("SLURM_JOB_ID", "9")
    save(reading(), "bench", "heat")
    save(reading(), "run", "heat")
    assert [run.id for run in find_runs(kind="bench")] == [1, 2]
    assert [run.id for run in find_runs(kind="run", name="heat", slurm_job_id="9")] == [3]
    assert [run.id for run in find_runs(limit=2)] == [2, 3]


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"SLURM_NTASKS": "4"}, None),
        ({"SLURM_JOBID": "5", "SLURM_NNODES": "2", "SLURM_NPROCS": "x"}, SlurmJob("5", None, 2)),
        (
            {"SLURM_JOB_ID": "5", "SLURM_JOB_NAME": "a", "SLURM_JOB_NUM_NODES": "2"}
            | {"SLURM_NTASKS": "8", "SLURM_CPUS_ON_NODE": "64"},
            SlurmJob("5", "a", 2, 8, 64),
        ),
    ],
)
def test_the_slurm_job_comes_from_the_environment(environ, expected):
    assert SlurmJob.around(environ) == expected


@pytest.mark.parametrize("run_id", [2, "x", "-1", "9" * 30])
def test_an_unknown_id_is_bad_input(run_id):
    save(reading(), "run", "a")
    with pytest.raises(InputError, match="has no run"):
        load_run(run_id)


def test_details_can_be_added_to_a_stored_run():
    save(reading(), "run", "a", {"kept": 1})
    attach("last", "trace", {"energy_j": 5.0})
    assert load_run(1).details == {"kept": 1, "trace": {"energy_j": 5.0}}
    with pytest.raises(InputError, match="has no run"):
        attach(2, "trace", None)


def test_reading_creates_nothing(home):
    assert find_runs() == []
    assert not home.exists()


def test_the_store_is_private_and_fit_for_a_network_file_system(home):
    mask = os.umask(0)
    try:
        save(reading(), "run", "a")
    finally:
        os.umask(mask)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (home, *home.iterdir())] == [0o700, 0o600]
    assert ask(home, "PRAGMA journal_mode") == "delete"


@pytest.mark.usefixtures("version_1")
def test_a_version_1_store_opens_and_grows():
    run = load_run(7)
    assert (run.command, run.slurm) == (("./solver", "-n", "3"), ("4711", "flow", 1, 8, 64))
    assert (run.reading.energy_j, run.reading.uncertainty_j) == (600, 74)
    assert run.reading.part("gpu-0").trace.power_w == (250, 350)
    assert save(reading(), "run", "new") == 8


@pytest.mark.usefixtures("version_1")
def test_a_migration_happens_whole_or_not_at_all(home, monkeypatch):
    released, add = list(database.MIGRATIONS), "ALTER TABLE runs ADD COLUMN note TEXT"
    monkeypatch.setattr(database, "MIGRATIONS", [*released, (add, "not SQL")])
    with pytest.raises(StoreError):
        find_runs()
    assert ask(home, "PRAGMA user_version") == 1
    monkeypatch.setattr(database, "MIGRATIONS", [*released, (add,)])
    assert [run.id for run in find_runs()] == [7]
    assert ask(home, "PRAGMA user_version") == len(released) + 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda home: sql(home, "PRAGMA user_version = 999"), "999, from a newer perwatt"),
        (lambda home: (home / FILE_NAME).write_bytes(b"not a database" * 99), "move it away"),
    ],
)
def test_a_newer_or_damaged_store_is_refused_and_left_alone(home, caplog, spoil, message):
    save(reading(), "run", "a")
    spoil(home)
    before = (home / FILE_NAME).read_bytes()
    with pytest.raises(StoreError, match=message):
        find_runs()
    assert save(reading(), "run", "b") is None
    assert message in caplog.text
    assert (home / FILE_NAME).read_bytes() == before


def test_a_damaged_row_is_named(home):
    save(reading(), "run", "a")
    sql(home, "UPDATE runs SET reading = '{}'")
    with pytest.raises(StoreError, match=r"Run 1 in .* is damaged"):
        find_runs()


def test_saving_never_raises(home, caplog, monkeypatch):
    assert save(reading(), "bench", "a", {"not json": object()}) is None
    assert save(reading(), "bench", "b") == 1
    monkeypatch.setattr(database, "BUSY_S", 0.01)
    with closing(sqlite3.connect(home / FILE_NAME)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert save(reading(), "bench", "c") is None
    assert "locked" in caplog.text


def test_parallel_writers_of_a_new_store_lose_nothing(home):
    script = """
import sys
from perwatt.reading import Reading
from perwatt.store import database, runs
database.BUSY_S = 60
print(flush=True)
sys.stdin.read()
sys.exit(not all(runs.save(Reading(1.0, ()), "run", sys.argv[1]) for _ in range(5)))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, n], **pipes) for n in "abcdef"]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 6
    assert sorted(run.name for run in find_runs()) == sorted("abcdef" * 5)


def test_fault_17_a_writer_killed_in_mid_write_harms_and_blocks_nothing(home):
    save(reading(), "run", "before")
    killed = python("""
import os
from perwatt.runtime.places import home
from perwatt.store.database import connect, transaction
with connect(home(), create=True) as database, transaction(database):
    database.execute("PRAGMA cache_size = 1")  # so that half-done pages reach the file
    database.execute("UPDATE runs SET name = hex(randomblob(200000))")
    os.kill(os.getpid(), 9)
""")
    assert killed.returncode == -9
    assert (home / f"{FILE_NAME}-journal").exists()
    assert save(reading(), "run", "after") == 2
    assert [run.name for run in find_runs()] == ["before", "after"]
    assert ask(home, "PRAGMA integrity_check") == "ok"
