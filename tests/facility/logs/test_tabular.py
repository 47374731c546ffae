import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perwatt import tables
from perwatt.errors import InputError
from perwatt.facility.logs import read_log


def values(log, *names):
    return log.jobs[list(names)].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "submit,runtime,nodes,time_limit,power\n10,120,2,3600,500",
        "submit_s,run_s,nodes,limit_s,energy_j\n10,120,2,3600,60000",
        "job,submit_s,start_s,end_s,nodes,energy_j,walltime\n1,10,15,135,2,60000,1:00:00",
        "Arrival Time;Duration (min);Node count;Limit [h];Power [kW]\n10;2;2;1;0,5",
        "SubmitTime\twalltime\tnum_nodes\testimate\twatts_per_node\n10\t00:02:00\t2\t1 h\t250",
    ],
)
def test_spellings_and_units(read, text):
    log = read(text)
    assert values(log, "submit_s", "run_s", "nodes", "limit_s", "power_w") == [
        [10, 120, 2, 3600, 500]
    ]
    assert log.clock.origin is None


def test_chosen_columns_and_units(read):
    text = "at,dur,N,power,energy\n5,1500,2,0.1,9\n"
    chosen = {"submit": "at:min", "runtime": "dur:ms", "NNodes": "n", "power_per_node": "power:kW"}
    assert values(read(text, columns=chosen), "submit_s", "run_s", "power_w") == [[300, 1.5, 200]]
    assert (
        "power_w" not in read("submit,runtime,nodes,power\n0,1,1,high", columns={"power": ""}).jobs
    )


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("submit,runtime,size\n0,1,2", {}, r"size \(such as NNodes.*--column nodes=NAME.*size\."),
        ("submit,nodes\n0,1", {}, "--column runtime=NAME"),
        ("submit,runtime,cpus,watts_per_node\n0,1,2,3", {}, "which watts_per_node needs"),
        ("submit,runtime,nodes\n0,1,2", {"nodes": "N"}, "no column 'N'"),
        ("submit,runtime,nodes\n0,1,2", {"colour": "nodes"}, "no role 'colour'"),
        ("submit,runtime,nodes\n0,1,2", {"runtime": "runtime:kW"}, "does not convert to s"),
        ("submit,runtime,nodes\n0,1,2\n0,1,two", {}, "line 3: 'two' in column 'nodes'"),
        ("submit,runtime,nodes,load\n0,1,2,85", {}, "in percent"),
        ("submit,runtime,nodes\n45322.33,1,2", {}, "spreadsheet's day number"),
        ("submit,runtime,nodes\n01/02/2024,1,2", {}, "day or the month"),
        ("submit,start,runtime,nodes\n2024-01-01,5,1,2", {}, "'start' holds elapsed seconds"),
        ("submit,start,runtime,nodes\n2024-01-01,1704067200,1,2", {}, "--timezone"),
        (
            "submit,start,end,runtime,nodes\n" + "2024-01-01," * 2 + "2024-01-02,24,2",
            {},
            "runtime:h",
        ),
        ("submit,runtime,nodes\n", {}, "no rows"),
    ],
)
def test_refusals(read, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(text, columns=columns)


def test_second_zero_is_the_first_submission_in_use(read):
    log = read("submit,runtime,nodes\n1700000000000,,1\n1700000060000,1,1\n1700000030000,1,1")
    assert log.clock.origin == pd.Timestamp(1700000030, unit="s", tz="UTC")
    assert values(log, "job", "submit_s") == [[3, 0], [2, 30]]


def test_later_rows_settle_the_order_of_day_and_month(read, monkeypatch):
    monkeypatch.setattr(tables.files, "BLOCK_CHARS", 60)
    log = read("submit,runtime,nodes\n" + "".join(f"{d:02}/02/2024,1,1\n" for d in range(1, 20)))
    assert values(log, "job", "submit_s") == [[day + 1, day * 86400] for day in range(19)]


def test_zero_watts_are_missing(read):
    log = read("submit,runtime,nodes,power,energy\n0,10,1,0,0\n0,10,1,,50\n0,0,1,,50")
    np.testing.assert_array_equal(log.jobs["power_w"], [np.nan, 5, np.nan])


def test_identical_rows_are_duplicates_only_where_ids_are_keys(read):
    rows = ["0,10,1", "0,10,1", "0,20,1"]
    for ids, jobs in ("112", 2), ("111", 3), ("abc", 3), ("aab", 2):
        text = "\n".join(f"{job},{row}" for job, row in zip(ids, rows, strict=True))
        assert len(read(f"job,submit,runtime,nodes\n{text}").jobs) == jobs
    assert len(read("\n".join(["submit,runtime,nodes", *rows])).jobs) == 3


def test_repairs_and_doubts_are_noted(read):
    log = read("submit,start,runtime,nodes,time_limit\n10,8,600,1,10")
    assert values(log, "submit_s", "limit_s") == [[8, 10]]
    assert "time_limit=NAME:min" in log.notes[0]
    assert "started before" in log.notes[1]


def test_gpu_tasks(read):
    log = read("submit,runtime,cpus,gpu_speedup,memory_share,pcie_share [%]\n0,1,1,4,30%,20")
    assert values(log, "gpu_speedup", "memory_share", "pcie_share") == [[4, 0.3, 0.2]]


def test_pm100(tmp_path):
    at = pd.Timestamp("2020-05-06 10:00Z")
    job = {"job_id": 5, "submit_time": at, "start_time": at, "run_time": 60, "time_limit": 30}
    job |= {"nodes": [4, 9], "num_nodes_alloc": 2, "num_cores_alloc": 256, "num_cores_req": 4}
    job |= {"user_id": 12, "node_power_consumption": [1000, 1400]}
    pd.DataFrame([job]).to_parquet(tmp_path / "job_table")
    log = read_log(tmp_path / "job_table")
    assert values(log, "limit_s", "nodes", "cpus", "power_w", "user") == [
        [1800, 2, 256, 1200, "12"]
    ]


def test_f_data():
    job = {"jid": "jid_1", "usr": "u", "jnam": "n", "nnumr": 3, "nnuma": 4, "cnumat": 192}
    job |= {"adt": "2021-04-02 10:00:00+09", "sdt": "2021-04-02 10:10:00+09", "duration": 60.0}
    log = read_log(pd.DataFrame([job | {"elpl": 3600.0, "avgpcon": 440.0}]))
    assert values(log, "job", "start_s", "limit_s", "nodes", "power_w") == [
        ["jid_1", 600, 3600, 4, 440]
    ]


def test_loads_from_a_second_table(read, tmp_path):
    loads = tmp_path / "loads"
    loads.write_text("job,load,duration\n1,1,30\n1,0.2,10\n9,1,1\n")
    log = read("job,submit,runtime,nodes\n1,0,40,1\n2,0,40,1", load=loads)
    np.testing.assert_array_equal(log.jobs["load"], [0.8, np.nan])
    with pytest.raises(InputError, match="for no job"):
        read("job,submit,runtime,nodes\n3,0,40,1", load=loads)
    loads.write_text("id,duration,cpu_usage\n1,30,2000\n")
    with pytest.raises(InputError, match="no column cpu_capacity"):
        read("job,submit,runtime,nodes\n1,0,40,1", load=loads)


CELL = st.none() | st.integers(-1, 5)


@settings(max_examples=60)
@given(st.lists(st.tuples(*[CELL] * 7), max_size=12), st.integers(2, 13))
def test_any_table_gives_a_sound_log(rows, batch):
    names = ["job", "submit", "start", "runtime", "nodes", "time_limit", "power"]
    frame = pd.DataFrame([*rows, (9, 3, 4, 5, 1, 9, 9)], columns=names, dtype=float)
    before = frame.copy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables.table, "BATCH_ROWS", batch)
        log = read_log(frame)
    jobs = log.jobs
    assert frame.equals(before)
    assert len(frame) == log.rows == len(jobs) + sum(log.left_out.values())
    assert jobs["submit_s"].is_monotonic_increasing
    assert ((jobs["run_s"] >= 0) & (jobs["nodes"] > 0)).all()
    assert not (jobs["start_s"] < jobs["submit_s"]).any()
    assert not (jobs[["limit_s", "power_w"]] <= 0).any(axis=None)
    assert (log.left_out, len(jobs)) == ((whole := read_log(frame)).left_out, len(whole.jobs))
