import numpy as np
import pandas as pd
import pytest

from perwatt.errors import InputError

HEADER = (
    "; UnixStartTime: 1700000000\n; TimeZoneString: Asia/Tokyo\n; MaxNodes: -1\n; MaxProcs: 64\n"
)


def row(job, submit, *, wait=5, run=100, cpus=4, cpu_time=-1, asked=8, limit=60, status=1, more=""):
    return f"{job} {submit} {wait} {run} {cpus} {cpu_time} -1 {asked} {limit} -1 {status} 7 1 3 -1 -1 -1 -1{more}\n"  # noqa: E501


def test_columns_and_header(read):
    log = read(HEADER + row(1, 30.5))
    assert log.jobs.iloc[0].to_dict() == {
        "job": 1,
        "submit_s": 30.5,
        "run_s": 100,
        "start_s": 35.5,
        "limit_s": 60,
        "cpus": 4,
        "user": "7",
        "name": "3",
    }
    assert (log.format, log.nodes, log.cpus, log.clock.zone) == ("SWF", None, 64, "Asia/Tokyo")
    assert log.clock.origin == pd.Timestamp(1700000000, unit="s", tz="UTC")


def test_the_users_zone_overrides_the_headers(read):
    assert read(HEADER + row(1, 0), timezone="UTC").clock.zone == "UTC"
    log = read(HEADER.replace("Asia/Tokyo", "Mars") + row(1, 0))
    assert log.clock.zone is None
    assert "Mars" in log.notes[0]


def test_unsorted_rows_keep_their_order_in_ties(read):
    log = read(row(1, 9) + row(3, 2) + row(2, 2))
    assert list(log.jobs["job"]) == [3, 2, 1]
    assert log.clock.origin is None


def test_spacing_comments_and_ragged_lines(read):
    text = "\t " + row(1, 0).replace(" ", " \t ") + "\n  ; a remark\n# another\n"
    log = read(text + row(2, 1, more="  ; why") + row(3, 2, more=" 9") + row(4, 3) + "5 4 0 1")
    assert (list(log.jobs["job"]), log.left_out) == ([1, 2, 3, 4], {"damaged row": 1})


def test_unknowns(read):
    rows = [row(1, 0, cpus=-1, wait=-1, limit=-1), row(2, 0, run=0), row(3, 0, run=-1)]
    rows += [row(4, 0, run=0, cpus=-1, status=5), row(5, 0, cpus=-1, asked=-1), row(6, -1)]
    log = read("".join(rows) + row(2, 0, status=2))
    assert list(log.jobs["cpus"]) == [8, 4]
    assert log.jobs.loc[0, ["start_s", "limit_s"]].isna().all()
    reasons = ["no run time", "never started", "no nodes or CPUs", "no submit time"]
    assert log.left_out == dict.fromkeys([*reasons, "part of a job"], 1)


def test_load_comes_only_from_credible_cpu_times(read):
    log = read(row(1, 0, cpu_time=50) + row(2, 0, cpu_time=101) + row(3, 0))
    np.testing.assert_array_equal(log.jobs["load"], [0.5, 1, np.nan])
    assert "load" not in read(row(1, 0, cpu_time=390) + row(2, 0, cpu_time=200)).jobs


def test_frontiers_nodes_come_from_its_last_column(read):
    log = read(row(1, 0, cpus=280000, more=" 20000 -1 frontier:excl:2500x112"))
    assert list(log.jobs["nodes"]) == [2500]
    assert "cpus" not in log.jobs


def test_columns_are_chosen_by_number(read):
    assert list(read(row(1, 0), columns={"cpus": "8"}).jobs["cpus"]) == [8]
    assert "cpus" not in read(row(1, 0), columns={"nodes": "5"}).jobs
    with pytest.raises(InputError, match="from 1 to 18"):
        read(row(1, 0), columns={"nodes": "NNodes"})


def test_a_bad_number_is_refused_with_its_line(read):
    with pytest.raises(InputError, match="line 6: 'soon' in column '4'"):
        read(HEADER + row(1, 0) + row(2, 0, run="soon"))


def test_a_header_alone_is_refused(read):
    with pytest.raises(InputError, match="no usable job"):
        read(HEADER)
