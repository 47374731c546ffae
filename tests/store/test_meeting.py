"""Nodes' reports, and the one record that they make."""

import os
import time
from dataclasses import replace

import pytest
from standins.readings import part, reading

from perwatt.meter.repeats import Repeats
from perwatt.reading import Trace
from perwatt.report.reading import summary
from perwatt.runtime import processes
from perwatt.store.meeting import SILENT_S, Meeting, Report, record
from perwatt.store.nodes import combine
from perwatt.store.record import Run
from perwatt.store.runs import find_runs


def report(host, ranks, size, *parts, ended=True):
    return Report(
        Run(reading(*parts), "run", "job", host), dict.fromkeys(ranks, 0), size, True, ended
    )


@pytest.fixture(autouse=True)
def on_other_nodes(monkeypatch):
    monkeypatch.setattr(processes, "id_space", lambda: "")


def fall_silent(home):
    for file in (home / "launches").rglob("*"):
        os.utime(file, (time.time() - 2 * SILENT_S,) * 2)


def test_only_the_last_of_many_nodes_makes_the_record(home):
    reports = [report(f"n{n}", range(64 * n, 64 * n + 64), 64 * 40) for n in range(40)]
    seats = [Meeting(home, "launch") for _ in reports]
    for seat, one in zip(seats, reports, strict=True):
        seat.update(replace(one, ended=False))
    *early, (run,) = [seat.leave(one, 0) for seat, one in zip(seats, reports, strict=True)]
    assert not any(early)
    assert (run.reading.energy_j, run.reading.complete, run.details["ranks"]) == (4000, True, 2560)
    assert [stored.id for stored in find_runs()] == [run.id]
    assert "32 nodes in between" in summary(Repeats([run]))


def test_a_node_that_died_counts_up_to_its_last_report(home):
    Meeting(home, "launch").update(report("n2", [1], 2, ended=False))
    fall_silent(home)
    (run,) = Meeting(home, "launch").leave(report("n1", [0], 2), 0)
    assert (run.reading.energy_j, run.reading.not_covered[0].name) == (
        200,
        "the end of the run on n2",
    )


def test_a_silent_launch_is_recorded_and_replaced_if_it_was_only_suspended(home):
    seat = Meeting(home, "launch")
    seat.update(report("n1", [0, 1], 2, ended=False))
    assert find_runs() == []
    fall_silent(home)
    assert [run.reading.complete for run in find_runs()] == [False]
    seat.leave(report("n1", [0, 1], 2), 0)
    assert [run.reading.complete for run in find_runs()] == [True]


def test_the_remains_of_a_launch_with_the_same_name_stay_apart(home):
    old = report("n1", [0, 1], 2, part(energy_j=7), ended=False)
    long_ago = replace(old.run, reading=replace(old.run.reading, started_at=1.0))
    Meeting(home, "launch").update(replace(old, run=long_ago))
    fall_silent(home)
    (run,) = Meeting(home, "launch").leave(report("n2", [0, 1], 2), 0)
    assert run.reading.energy_j == 100
    assert sorted(stored.reading.energy_j for stored in find_runs()) == [7, 100]


def test_a_host_that_was_metered_twice_counts_once():
    boards = [part("gpu-0", 30, details={"uuid": uuid}) for uuid in "ab"]
    run = record([report("n1", [rank], 2, part(), boards[rank]) for rank in (0, 1)])
    assert (run.reading.energy_j, len(run.reading.covered)) == (160, 3)


def test_a_monitor_that_every_node_asked_counts_once():
    rack = part("rack", 900, details={"monitor": "http://rack:9400"})
    run = combine([Run(reading(rack), "run", "job", host) for host in ("n1", "n2")])
    assert run.reading.energy_j == 900


def test_a_coarser_trace_keeps_energy_and_gaps():
    trace = Trace((1.0, 3.0, 4.0, 5.0, 7.0), (30.0, 60.0, None, 10.0, 20.0))
    assert trace.coarsened(3) == Trace((3.0, 5.0, 7.0), (50.0, None, 20.0))
