"""The store on a file system whose locks are local to each node, or absent."""

import errno
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from standins.readings import reading

from perwatt.store import database, lock
from perwatt.store.database import FILE_NAME, LOCK_NAME, StoreError, connect, transaction
from perwatt.store.runs import find_runs, load_run, save

# SQLite takes no lock that another process could see, and no process can look another up.
NODE = """
import sys
from perwatt.reading import Reading
from perwatt.runtime import processes
from perwatt.store import database, runs
database.BUSY_S, database._has_locks = 60, lambda path: False
processes.id_space = lambda: sys.argv[1]
print(flush=True)
sys.stdin.read()
for _ in range(10):
    assert runs.save(Reading(1.0, ()), "run", sys.argv[1], {"filler": "x" * 20_000})
    assert runs.find_runs(limit=1)
"""


def held_elsewhere(home, age_s):
    (home / LOCK_NAME).mkdir()
    (holder := home / LOCK_NAME / "another-node_1_1_0").touch()
    os.utime(holder, (holder.stat().st_mtime - age_s,) * 2)


def test_writers_and_readers_on_nodes_without_common_locks_lose_nothing(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    nodes = [subprocess.Popen([sys.executable, "-c", NODE, name], **pipes) for name in "abcde"]
    for node in nodes:
        with node.stdout:
            node.stdout.readline()
    for node in nodes:
        node.stdin.close()
    assert [node.wait() for node in nodes] == [0] * 5
    assert sorted(run.name for run in find_runs()) == sorted("abcde" * 10)
    with closing(sqlite3.connect(home / FILE_NAME)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert [file.name for file in home.iterdir()] == [FILE_NAME]


def test_a_file_system_that_refuses_locks_is_noticed(home, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(database.fcntl, "lockf", refuse)
    assert save(reading(), "run", "a") == load_run("last").id == 1
    assert not database._has_locks(home / FILE_NAME)


def test_a_dead_nodes_lock_lapses_and_runs_wait_for_that(home, monkeypatch, caplog):
    monkeypatch.setattr(database, "BUSY_S", 0.01)
    save(reading(), "run", "before")
    held_elsewhere(home, age_s=5)
    with pytest.raises(StoreError, match="locked"):
        find_runs()
    assert save(reading(), "run", "meanwhile") is None
    assert "kept" in caplog.text
    monkeypatch.setattr(lock, "LEASE_S", 1)
    assert [run.name for run in find_runs()] == ["before", "meanwhile"]
    assert len(find_runs()) == 2


def test_a_writer_that_lost_its_lock_commits_nothing(home):
    save(reading(), "run", "a")

    def stall():
        with connect(home, create=True) as connection, transaction(connection):
            connection.execute("DELETE FROM runs")
            next((home / LOCK_NAME).iterdir()).unlink()

    with pytest.raises(StoreError, match="lost its lock"):
        stall()
    assert len(find_runs()) == 1


def test_a_folder_name_is_not_read_as_part_of_a_uri(tmp_path, monkeypatch):
    monkeypatch.setenv("PERWATT_HOME", str(tmp_path / "a?b#c%41 d"))
    save(reading(), "run", "a")
    assert (tmp_path / "a?b#c%41 d" / FILE_NAME).stat().st_size > 0
